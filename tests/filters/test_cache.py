"""The cache of compiled kernels, tried on a small package that has the real cache module in it."""

import importlib
import os
import shutil
import sys
import tempfile
from types import SimpleNamespace

import numba
import pytest

from needs import ROOT

KERNEL = """
from .cache import kernel
from .constants import GAIN

@kernel()
def scaled(value):
    return GAIN * value
"""


class Installation:
    def __init__(self, folder):
        self.package = folder / "trial_filters"
        self.package.mkdir(parents=True)
        (self.package / "kernels.py").write_text(KERNEL)
        self.set_gain(2)
        shutil.copy(ROOT / "filters/cache.py", self.package)

    def set_gain(self, gain):
        (self.package / "constants.py").write_text(f"GAIN = {gain}")

    def start(self):
        """As a new process would: the kernel's answer, and whether it had to be compiled."""
        sys.path.insert(0, str(self.package.parent))
        importlib.invalidate_caches()
        try:
            scaled = importlib.import_module("trial_filters.kernels").scaled
            return scaled(10), "cached" if scaled.stats.cache_hits else "compiled"
        finally:
            sys.path.remove(str(self.package.parent))
            for module in [module for module in sys.modules if module.startswith("trial_filters")]:
                del sys.modules[module]


@pytest.fixture
def installed(tmp_path, monkeypatch):
    for folder in ("home", "tmp"):
        (tmp_path / folder).mkdir()
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return Installation(tmp_path / "site")


def kernels(folder):
    return list(folder.rglob("*.nbc"))


def test_a_constant_changed_in_another_file_makes_a_new_build_in_place_of_the_old(installed, tmp_path):
    assert [installed.start(), installed.start()] == [(20, "compiled"), (20, "cached")]
    installed.set_gain(3)
    assert installed.start() == (30, "compiled")
    assert len(kernels(tmp_path / "home")) == 1
    assert not kernels(installed.package)
    assert (tmp_path / "home/.cache/quietscan").stat().st_mode & 0o777 == 0o700


def test_the_callers_own_kernels_are_cached_where_they_were(installed):
    usual = numba.config.CACHE_DIR
    installed.start()
    assert usual == numba.config.CACHE_DIR


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_build_that_a_power_cut_has_damaged_is_made_again(installed, tmp_path, pattern):
    installed.start()
    for damage in (
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: data[:8] + bytes(len(data) - 12) + data[-4:],
    ):
        (path,) = (tmp_path / "home").rglob(pattern)
        path.write_bytes(damage(path.read_bytes()))
        assert [installed.start(), installed.start()] == [(20, "compiled"), (20, "cached")]


def test_another_installations_kernels_stay_until_they_are_long_unused(installed, tmp_path):
    (other := Installation(tmp_path / "other")).set_gain(5)
    assert [each.start() for each in (other, installed, other)] == [(50, "compiled"), (20, "compiled"), (50, "cached")]
    for installation in tmp_path.glob("home/.cache/quietscan/*"):
        os.utime(installation, (0, 0))
    assert installed.start() == (20, "cached")
    assert len(kernels(tmp_path / "home")) == 1


def test_an_account_with_no_home_has_a_private_cache_or_none(installed, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "nonexistent"))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(installed.package / "cache.py/not a folder"))
    assert [installed.start(), installed.start()] == [(20, "compiled"), (20, "cached")]
    (root,) = (tmp_path / "tmp").iterdir()
    root.chmod(0o777)
    assert installed.start() == (20, "compiled")
    assert not kernels(installed.package)


def test_a_full_disk_does_not_stop_a_kernel(installed, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    assert installed.start() == (20, "compiled")
    assert not kernels(tmp_path)


def test_every_kernel_goes_through_this_cache():
    sources = {path: path.read_text() for path in (ROOT / "filters").rglob("*.py") if path.name != "cache.py"}
    assert [path.name for path, source in sources.items() if "cache=True" in source or "from quietscan" in source] == []
