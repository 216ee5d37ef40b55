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

# The service's user must be able to read it. pip runs from its own wheel, since some systems package it apart.
umask 022
"$python" -m venv --without-pip "$target"
PIP_CONFIG_FILE=/dev/null "$target/bin/python" "$(echo "$here"/wheels/pip-*.whl)/pip" --isolated install --quiet \
  --disable-pip-version-check --no-index --no-deps --force-reinstall --require-hashes \
  --find-links "$here/wheels" --requirement "$here/requirements.txt"
echo "Installed $target/bin/quietscan. To go on, see $here/docs/deployment.md."
