"""What a test needs from outside the repository. A missing thing skips the test, or fails it in CI."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def missing(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def shared(relative):
    """A path under ../shared, such as "data/ct/series"."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        missing(f"needs ../shared/{relative}")
    return path


def program(name):
    """A system program. The virtual environment is passed over: pynetdicom puts its own storescu there."""
    path = shutil.which(name, path="/usr/local/bin:/usr/bin:/bin:/usr/sbin")
    if path is None:
        missing(f"needs the program {name}")
    return path
