"""A wheel that is built from the working tree, and installed from a bundle for an account with no home."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import numpy as np
from PIL import Image

from needs import ROOT

PACKAGES = ("cli", "daemon", "filters")


def test_the_demo_runs_from_an_installed_wheel(tmp_path):
    source, pip = tmp_path / "source", [sys.executable, "-m", "pip", "--quiet"]
    for folder in PACKAGES:  # a copy, so that the build leaves nothing in the checkout and takes nothing stale from it
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    wanted = {f"quietscan/{path.relative_to(source)}" for path in source.rglob("*") if path.is_file()}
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
    options = {"env": os.environ | {"PYTHON": sys.executable}, "capture_output": True, "text": True}
    done = subprocess.run([install, tmp_path / "env"], **options)
    assert done.returncode == 0, done.stderr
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
    command = [tmp_path / "env/bin/quietscan", "demo"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    assert "the PACS has 26" in done.stdout and "12 derived objects" in done.stdout
    assert list((tmp_path / "tmp").rglob("*.nbc")) and not list(site.rglob("*.nbc"))
    before, after = np.hsplit(np.asarray(Image.open(tmp_path / "quietscan-demo.png"), float), 2)
    assert np.abs(np.diff(after)).mean() < 0.7 * np.abs(np.diff(before)).mean()
