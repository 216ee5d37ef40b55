"""Where numba keeps the compiled kernels: in a private folder, with one directory for each build.

Left to itself, numba notices a change only in a kernel's own file, although it compiles in the constants and kernels of
other files. It also raises if it has nowhere to write, or finds a file that a power cut has spoilt.

    <root>/<installation>/<build>/    numba's files; deleting any of these directories is always safe
"""

import fcntl
import hashlib
import os
import pickletools
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
import numpy as np

_FILTERS = Path(__file__).resolve().parent
_KEEP_UNUSED_S = 30 * 86400
_ROOM_BYTES = 32 << 20  # a few times what all the kernels take

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[_Function], _Function]:
    """`numba.njit` with these options and this cache. With nowhere to write, each process compiles for itself."""

    def compiled(function: _Function) -> _Function:
        build, settings = _build_folder(), cast(Any, numba.config)
        usual, settings.CACHE_DIR = settings.CACHE_DIR, str(build)  # for now: the caller may have kernels too
        try:
            return cast(_Function, numba.njit(cache=build is not None, **options)(function))
        finally:
            settings.CACHE_DIR = usual

    return compiled


@cache
def _build_folder() -> Path | None:
    """In the first root that is private, can be written and has room."""
    toolchain = f"{sys.version} {numba.__version__} {llvmlite.__version__} {np.__version__}"
    installation = _digest(os.fsencode(sys.prefix), os.fsencode(_FILTERS))
    build = _digest(toolchain.encode(), *(path.read_bytes() for path in sorted(_FILTERS.rglob("*.py"))))
    for root in _roots():
        with suppress(OSError):
            _make_private(root)
            if shutil.disk_usage(root).free > _ROOM_BYTES:
                _prepare(root / installation / build)
                return root / installation / build
    return None


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:16]


def _roots() -> Iterator[Path]:
    for variable in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"):
        if os.environ.get(variable):
            yield Path(os.environ[variable], "quietscan").absolute()
    with suppress(OSError, RuntimeError):  # the account has no home
        if Path.home().is_dir():
            yield Path.home() / ".cache/quietscan"
    yield Path(tempfile.gettempdir(), f"quietscan-{os.geteuid()}")


def _make_private(folder: Path) -> None:
    """Whoever can write to the cache can run code in our processes. Raises OSError unless that is only us."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError(f"{folder} is not private")


def _prepare(build: Path) -> None:
    """Delete it if it is damaged, and this installation's other builds, and any installation that is long unused."""
    installation, root = build.parent, build.parent.parent
    with (root / "lock").open("w") as lock:  # workers start together
        fcntl.flock(lock, fcntl.LOCK_EX)
        build.mkdir(parents=True, exist_ok=True)
        os.utime(installation)
        unwanted = [folder for folder in installation.iterdir() if folder != build]
        unwanted += [old for old in root.glob("[0-9a-f]" * 16) if time.time() - old.stat().st_mtime > _KEEP_UNUSED_S]
        unwanted += [] if all(map(_is_whole, build.rglob("*.nb[ic]"))) else [build]
        for folder in unwanted:
            shutil.rmtree(folder, ignore_errors=True)


def _is_whole(path: Path) -> bool:
    """numba's files are pickles, and it does not sync them. A power cut can leave one short, or filled with zeros."""
    with path.open("rb") as file:
        try:
            while list(pickletools.genops(file)) and file.peek(1):  # an index is several
                pass
        except ValueError:
            return False
    return True
