"""The methods' databases and their files: plain arrays in a .npz, with a format version and no pickle."""

import hashlib
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .adaptive.blocks import STRIDE
from .adaptive.matches import PATCH_SIZE
from .adaptive.network import CONTEXT, PATCH
from .matching.forest import Forest, build_forest

METHODS = ("adaptive", "paper")
LARGEST_UNPACKED_BYTES = 1 << 30
# The arrays of each method and format. A named length must be the same wherever it appears.
Layout = dict[str, tuple[int | str, ...]]
_NETWORK: Layout = {
    "analysis": ("components", PATCH**2),
    "synthesis": (PATCH**2, "components"),
    "embedding": ("key", "components"),
    "embedding_noise": ("key", CONTEXT),
    "keys": ("entries", "key"),
    "spectra": ("components", "entries"),
    "spectra_noise": ("components", CONTEXT),
    "evidence": ("components", 1),
}
LAYOUTS: dict[str, dict[int, Layout]] = {
    "paper": {1: {"patches": ("patches", "side", "side")}},
    "adaptive": {
        1: _NETWORK | {"window": (PATCH**2, 1)},
        2: _NETWORK | {"offsets": ("components", 1)},
        3: {"patches": ("patches", PATCH_SIZE, PATCH_SIZE)},
    },
}


class DatabaseError(ValueError):
    """A database cannot be used. The message names the file, the cause and the fix."""


@dataclass(frozen=True, eq=False)
class Database:
    """A method's clean patches, or the weights of a network from an earlier release. LAYOUTS lists the arrays."""

    method: str
    arrays: Mapping[str, NDArray[Any]]
    _forests: dict[int, Forest] = field(default_factory=dict, init=False, repr=False)

    @property
    def is_network(self) -> bool:
        return "patches" not in self.arrays

    def forest(self, trees: int) -> Forest:
        """The patches' kd-trees, which are built at their first use."""
        if trees not in self._forests:
            self._forests[trees] = build_forest(self.arrays["patches"], trees)
        return self._forests[trees]

    @cached_property
    def digest(self) -> str:
        """A hash of the content, the same whatever the file's name, date or compression."""
        digest = hashlib.sha256(self.method.encode())
        for name, array in sorted(self.arrays.items()):
            digest.update(f"{name}{array.shape}".encode())
            for part in np.array_split(array.ravel(), array.size // 2**18 + 1):  # a whole copy could take 200 MB
                digest.update(part.astype("<f4").data)
        return digest.hexdigest()

    def save(self, path: Path, compression: int = zipfile.ZIP_DEFLATED) -> None:
        """Write the file whole or not at all."""
        unfinished = path.with_name(f".{path.name}.unfinished")
        version = next(n for n, layout in LAYOUTS[self.method].items() if layout.keys() == self.arrays.keys())
        contents: dict[str, Any] = {"format_version": version, "method": self.method, **self.arrays}
        try:
            with zipfile.ZipFile(unfinished, "w", compression) as archive:
                for name, array in contents.items():
                    with archive.open(f"{name}.npy", "w") as member:
                        np.save(member, array, allow_pickle=False)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)


def built_in_path(method: str) -> Path:
    return Path(__file__).parent / method / "database.npz"


def load_database(path: Path | None, method: str) -> Database:
    """Read a database for a method; with no path, the built-in one."""
    if method not in METHODS:
        raise DatabaseError(f"no method {method!r}; choose one of {', '.join(METHODS)}")
    return _built_in(method) if path is None else _read(Path(path), method)


@cache
def _built_in(method: str) -> Database:
    return _read(built_in_path(method), method)


def _read(path: Path, method: str) -> Database:
    rebuild = f"make one with `quietscan database build IN OUT --method {method}`"
    try:
        arrays = _unpack(path)
        version, made_for = int(arrays.pop("format_version").item()), str(arrays.pop("method"))
    except OSError as error:
        raise DatabaseError(f"{path}: {error.strerror or error}; check the path, or {rebuild}") from error
    except (
        ValueError,
        KeyError,
        TypeError,
        EOFError,
        RuntimeError,
        MemoryError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise DatabaseError(f"{path}: damaged, or not a quietscan database; {rebuild}") from error
    if made_for != method:
        raise DatabaseError(f'{path}: built for the "{made_for}" method, not "{method}"; use that method, or {rebuild}')
    if version not in LAYOUTS[method]:
        newest = max(LAYOUTS[method])
        raise DatabaseError(
            f"{path}: format {version} is newer than this quietscan reads ({newest}); upgrade, or {rebuild}"
        )
    if fault := _fault(arrays, layout := LAYOUTS[method][version]):
        raise DatabaseError(f"{path}: {fault}; {rebuild}")
    if "window" in layout:
        arrays, layout = _from_format_1(arrays), LAYOUTS[method][2]
    kind = None if "patches" in layout else np.float32
    return Database(method, {name: np.ascontiguousarray(arrays[name], kind) for name in layout})


def _from_format_1(arrays: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Format 1 had no offsets, and averaged overlapping patches under a window, which is now part of the synthesis."""
    log_window = arrays["window"].astype(float).reshape(PATCH // STRIDE, STRIDE, PATCH // STRIDE, STRIDE)
    window = np.exp(log_window - log_window.max(axis=(0, 2), keepdims=True))
    window /= window.sum(axis=(0, 2), keepdims=True)
    synthesis = arrays["synthesis"] * window.reshape(-1, 1)
    return arrays | {"synthesis": synthesis, "offsets": np.zeros_like(arrays["evidence"])}


def _unpack(path: Path) -> dict[str, NDArray[Any]]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > LARGEST_UNPACKED_BYTES:
            raise ValueError("larger than any database")
        return {
            name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name), allow_pickle=False)
            for name in archive.namelist()
        }


def _fault(arrays: Mapping[str, NDArray[Any]], layout: Layout) -> str | None:
    lengths: dict[int | str, int] = {}
    for name, axes in layout.items():
        if name not in arrays:
            return f'the array "{name}" is missing'
        array = arrays[name]
        expected = tuple(
            axis if isinstance(axis, int) else lengths.setdefault(axis, length)
            for axis, length in zip(axes, array.shape, strict=False)
        )
        if array.ndim != len(axes) or array.shape != expected or not array.size:
            return f'the array "{name}" has the wrong shape, {array.shape}'
        if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
            return f'the array "{name}" holds values that are not finite numbers'
    if lengths.get("side", 1) % 2 == 0:
        return "its patches have no centre pixel"
    return None
