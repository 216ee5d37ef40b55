"""`quietscan demo`, from a wheel that is built from a git URL and installed outside the checkout."""

import os
import subprocess
import sys
import sysconfig
import zipfile

import numpy as np
from PIL import Image

from needs import ROOT, missing, program
from rig.catalogue import ct_series, other, write_all
from rig.processes import quietscan


def test_the_demo_runs_from_an_installed_wheel(tmp_path):
    git = program("git")
    if not (ROOT / ".git").exists():
        missing("needs a git checkout")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, f"git+{ROOT.as_uri()}"], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    packed = {entry.filename: entry.file_size for entry in zipfile.ZipFile(wheel).infolist()}
    tracked = subprocess.check_output(
        [git, "ls-tree", "-r", "--name-only", "HEAD", "cli", "daemon", "filters"], cwd=ROOT
    )
    assert {f"quietscan/{name}" for name in tracked.decode().split()} <= set(packed)
    assert 0 < sum(size for name, size in packed.items() if name.endswith(".npz")) <= 5_000_000

    # A new environment that borrows the dependencies. A path added this way does not bring the editable install.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    subprocess.run([*pip, "--python", tmp_path / "env/bin/python", "install", "--no-deps", wheel], check=True)
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    command = [tmp_path / "env/bin/quietscan", "demo"]
    cache = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | cache, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    assert "the PACS has 26" in done.stdout and "12 derived objects" in done.stdout
    assert list((tmp_path / "cache").rglob("*.nbc")) and not list(site.rglob("*.nbc"))
    before, after = np.hsplit(np.asarray(Image.open(tmp_path / "quietscan-demo.png"), float), 2)
    assert np.abs(np.diff(after)).mean() < 0.7 * np.abs(np.diff(before)).mean()


def test_the_demo_takes_a_folder(tmp_path):
    done = quietscan("demo", write_all([*ct_series(2), other()], tmp_path / "scans"), cwd=tmp_path)
    assert done.returncode == 0 and "Sent 3 objects" in done.stdout and "the PACS has 5" in done.stdout
    assert Image.open(tmp_path / "quietscan-demo.png").size == (1028, 512)
