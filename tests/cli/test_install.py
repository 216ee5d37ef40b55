"""A wheel that is built from the working tree, and installed from a bundle for an account with no home."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile

from needs import ROOT

PACKAGES = ("cli", "daemon", "filters", "top")
# Every command, both databases, and a few kernels: compiling them all would take most of a minute.
FIRST_USE = """
import numpy as np
from quietscan.cli.main import program
from quietscan.filters.ct import estimate_noise, load_database

program(), load_database(None, "adaptive"), load_database(None, "paper")
assert 15 < estimate_noise(np.random.default_rng(0).normal(40, 20, (128, 128))) < 25
"""


def test_a_bundle_installs_with_no_index_and_its_wheel_is_complete(tmp_path):
    source, pip = tmp_path / "source", [sys.executable, "-m", "pip", "--quiet"]
    for folder in PACKAGES:  # a copy, so that the build leaves nothing in the checkout and takes nothing stale from it
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    files = (str(path.relative_to(source)) for path in source.rglob("*") if path.is_file())
    wanted = {"quietscan/" + file.removeprefix("top/") for file in files}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path / "wheels", source, "pip"], check=True)
    (wheel,) = tmp_path.glob("wheels/quietscan-*.whl")
    packed = {entry.filename: entry.file_size for entry in zipfile.ZipFile(wheel).infolist()}
    assert wanted - set(packed) == set()
    assert 0 < sum(size for name, size in packed.items() if name.endswith(".npz")) <= 5_000_000

    subprocess.run([sys.executable, ROOT / "bundle/pack.py", wheel.parent, tmp_path], check=True)
    subprocess.run(["tar", "xf", *tmp_path.glob("*.tar")], cwd=tmp_path, check=True)
    (install,) = tmp_path.glob("quietscan-*/install.sh")
    listed = json.loads(install.with_name("sbom.cdx.json").read_text())
    assert [component["name"] for component in listed["components"]] == ["pip"]
    assert listed["metadata"]["component"]["hashes"][0]["content"] == hashlib.sha256(wheel.read_bytes()).hexdigest()
    # An installation whose Python has gone is kept while the new one cannot start, for want of its dependencies.
    (tmp_path / "env/bin").mkdir(parents=True)
    (tmp_path / "env/bin/python").symlink_to("/nonexistent/python3.9")
    for name in ("pyvenv.cfg", "bin/old", "site.npz"):
        (tmp_path / "env" / name).touch()
    before = set((tmp_path / "env").rglob("*"))
    options = {"env": os.environ | {"PYTHON": sys.executable}, "capture_output": True, "text": True}
    done = subprocess.run([install, tmp_path / "env"], **options)
    assert done.returncode == 1 and "Nothing was changed" in done.stderr and set(tmp_path.glob("env/**/*")) == before
    options["env"]["PYTHONPATH"] = sysconfig.get_path("purelib")
    done = subprocess.run([install, tmp_path / "env"], **options)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "env/site.npz").exists() and not [*tmp_path.glob("env/bin/old"), *tmp_path.glob("env/.[no]*")]
    (install.parent / "wheels" / wheel.name).write_bytes(wheel.read_bytes()[:-1])
    assert f"{wheel.name}: FAILED" in subprocess.run([install, tmp_path / "other"], **options).stdout
    assert not (tmp_path / "other").exists()

    # The environment borrows the dependencies. A path added this way does not bring the editable install.
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (tmp_path / "tmp").mkdir()
    environment = {
        name: value for name, value in os.environ.items() if name not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
    }
    environment |= {"HOME": str(tmp_path / "nonexistent"), "TMPDIR": str(tmp_path / "tmp")}
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
    done = subprocess.run([tmp_path / "env/bin/quietscan", "sample", "unit"], **options)
    assert f"ExecStart={tmp_path}/env/bin/quietscan run" in done.stdout, done.stderr
    done = subprocess.run([tmp_path / "env/bin/python", "-c", FIRST_USE], **options)
    assert done.returncode == 0, done.stderr
    assert list((tmp_path / "tmp").rglob("*.nbc"))
    assert not list(site.rglob("*.nbc"))
