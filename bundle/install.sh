#!/bin/sh
# Install or upgrade quietscan from this folder, with no network: ./install.sh [FOLDER]
set -eu
here=$(cd "$(dirname "$0")" && pwd)
target=${1:-/opt/quietscan}
python=${PYTHON:-python@VERSION@}

(cd "$here" && sha256sum --check --quiet SHA256SUMS)
if ! "$python" -c 'import platform, sys; sys.exit("%d.%d %s" % (*sys.version_info[:2], platform.machine()) != "@VERSION@ @MACHINE@")'; then
  echo "This bundle needs Python @VERSION@ on @MACHINE@. Name it with PYTHON=, or build a bundle for this server." >&2
  exit 1
fi

parts="bin include lib lib64 share pyvenv.cfg"  # of a virtual environment; whatever else is in the folder stays
if [ -e "$target/bin" ] && [ ! -e "$target/pyvenv.cfg" ] && [ ! -e "$target/.old" ]; then
  echo "$target holds other programs. Name a folder for quietscan alone." >&2
  exit 1
fi

# The service's user must be able to read it.
umask 022
mkdir -p "$target"
target=$(cd "$target" && pwd)
new=$target/.new old=$target/.old

move() {
  for part in $parts; do
    if [ -e "$1/$part" ] || [ -L "$1/$part" ]; then
      rm -rf "${2:?}/$part"
      mv "$1/$part" "$2/"
    fi
  done
}

# There is an $old only during the change-over, or if a run was killed in it.
roll_back() {
  if [ -d "$old" ]; then
    move "$old" "$target"
    rmdir "$old"
  fi
  rm -rf "$new"
}

roll_back
trap 'roll_back; echo "Nothing was changed: any earlier installation in $target can be started again." >&2' EXIT
trap 'exit 1' HUP INT TERM

# A fresh environment, since an old one stays tied to its Python. pip runs from its wheel: some systems package it apart.
"$python" -m venv --without-pip "$new"
PIP_CONFIG_FILE=/dev/null "$new/bin/python" "$(echo "$here"/wheels/pip-*.whl)/pip" --isolated install --quiet \
  --disable-pip-version-check --no-index --no-deps --ignore-installed --require-hashes \
  --find-links "$here/wheels" --requirement "$here/requirements.txt"
"$new/bin/quietscan" --help > /dev/null

# Its scripts name the folder that they were made in.
"$python" - "$new" "$target" <<'END'
import os, pathlib, sys
new, target = map(os.fsencode, sys.argv[1:])
for path in pathlib.Path(sys.argv[1], "bin").iterdir():
    if path.is_file() and not path.is_symlink():
        path.write_bytes(path.read_bytes().replace(new, target))
END

mkdir "$old"
move "$target" "$old"
move "$new" "$target"
"$target/bin/quietscan" --help > /dev/null
mv "$old" "$new/replaced"
trap - EXIT
rm -rf "$new"
echo "Installed $target/bin/quietscan. To go on, see $here/docs/deployment.md."
