"""numba's cache of compiled kernels, made safe against upgrades, power cuts and accounts with no home.

With `cache=True` alone, numba notices a change only in the kernel's own file, although it compiles in the constants
and kernels of other files. It also trusts whatever it finds on disk, and raises if it has nowhere to write.

    <root>/<installation>/<module>-<build>/<kernel>/    numba's files, and their checksum
"""

import ast
import fcntl
import hashlib
import os
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
import numpy as np
from numba.core import config
from numba.core.caching import FunctionCache

_FILTERS = Path(__file__).resolve().parent
_KEEP_UNUSED_S = 30 * 86400

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[_Function], _Function]:
    """`numba.njit` with these options and this cache. With nowhere to write, each process compiles for itself."""

    def compiled(function: _Function) -> _Function:
        dispatcher: Any = numba.njit(**options)(function)
        with suppress(OSError):
            if build := _build_folder(Path(function.__code__.co_filename).resolve()):
                dispatcher._cache = _CheckedCache(function, build)
        return cast(_Function, dispatcher)

    return compiled


class _CheckedCache(FunctionCache):
    """Damaged machine code may crash or compute wrongly, so it is checked before numba reads it."""

    def __init__(self, function: Callable[..., Any], build: Path) -> None:
        self._root, self._folder = build.parent.parent, build / function.__name__
        self._checksum_file = self._folder / "checksum"
        self._folder.mkdir(exist_ok=True)
        usual = vars(config)["CACHE_DIR"]
        vars(config)["CACHE_DIR"] = str(self._folder)
        try:
            super().__init__(function)  # type: ignore[no-untyped-call]
        finally:
            vars(config)["CACHE_DIR"] = usual

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(OSError), self._checked():
            return super().load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError), self._checked():  # a full disk must not stop the filter
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]
            self._checksum_file.write_bytes(self._checksum())

    @contextmanager
    def _checked(self) -> Iterator[None]:
        """Locks out the other workers, and empties the folder unless it holds just what the last writer left."""
        _make_private(self._root)
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._checksum_file.open("a+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self._checksum_file.read_bytes() != self._checksum():
                shutil.rmtree(self.cache_path, ignore_errors=True)
            yield

    def _checksum(self) -> bytes:
        return _digest(*(path.read_bytes() for path in sorted(Path(self.cache_path).glob("*")))).encode()


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:16]


def _make_private(folder: Path) -> None:
    """Whoever can write to the cache can run code in our processes. Raises OSError unless that is only us."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError(f"{folder} is not private")


def _roots() -> Iterator[Path]:
    for variable in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"):
        if os.environ.get(variable):
            yield Path(os.environ[variable], "quietscan").absolute()
    with suppress(OSError, RuntimeError):  # the account has no home
        if Path.home().is_dir():
            yield Path.home() / ".cache/quietscan"
    yield Path(tempfile.gettempdir(), f"quietscan-{os.geteuid()}")


@cache
def _build_folder(source: Path) -> Path | None:
    """The folder for one module's kernels, in the first root that can be written."""
    installation = _digest(os.fsencode(sys.prefix), os.fsencode(_FILTERS))
    module = ".".join(Path(os.path.relpath(source, _FILTERS)).with_suffix("").parts).lstrip(".")
    toolchain = f"{sys.version} {numba.__version__} {llvmlite.__version__} {np.__version__}"
    build = _digest(toolchain.encode(), *(path.read_bytes() for path in sorted(_with_imports(source))))
    for root in _roots():
        with suppress(OSError):
            _make_private(root)
            folder = root / installation / f"{module}-{build}"
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            os.utime(folder)
            _clear_old_builds(folder, module)
            return folder
    return None


def _clear_old_builds(current: Path, module: str) -> None:
    """This installation's other builds of the module go at once. Any other folder goes when it is long unused."""
    for folder in current.parent.parent.glob(f"{'[0-9a-f]' * 16}/*-{'[0-9a-f]' * 16}"):
        with suppress(OSError):  # another worker was quicker, or the installation has more folders
            replaced = folder.parent == current.parent and folder.name.rpartition("-")[0] == module
            if folder != current and (replaced or time.time() - folder.stat().st_mtime > _KEEP_UNUSED_S):
                shutil.rmtree(folder)
                folder.parent.rmdir()


def _with_imports(source: Path) -> set[Path]:
    """The file, and every file of ours whose constants or kernels can reach it."""
    found, unread = set(), [source]
    while unread:
        if (path := unread.pop()) not in found:
            found.add(path)
            unread += _imports(path)
    return found


@cache
def _imports(source: Path) -> list[Path]:
    """Imports within filters/ are relative."""
    files = []
    for node in ast.walk(ast.parse(source.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = source.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                name = base / alias.name
                places = (name.with_suffix(".py"), name / "__init__.py", base / "__init__.py", base.with_suffix(".py"))
                files += [path for path in places if path.is_file()][:1]
    return files
