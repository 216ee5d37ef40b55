"""The methods' databases and their files: plain arrays in a .npz, with a format version and no pickle."""

import hashlib
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .adaptive.grid import STRIDE
from .adaptive.kernels import PATCH
from .adaptive.matmul import ROW_MULTIPLE
from .adaptive.network import CONTEXT

METHODS = ("adaptive", "paper")
FORMAT_VERSIONS = {"adaptive": 2, "paper": 1}
LARGEST_UNPACKED_BYTES = 1 << 30
# The arrays of each method. A named length must be the same wherever it appears.
Layout = dict[str, tuple[int | str, ...]]
LAYOUTS: dict[str, Layout] = {
    "paper": {"patches": ("patches", "side", "side")},
    "adaptive": {
        "analysis": ("components", PATCH**2),
        "synthesis": (PATCH**2, "components"),
        "embedding": ("key", "components"),
        "embedding_noise": ("key", CONTEXT),
        "keys": ("entries", "key"),
        "spectra": ("components", "entries"),
        "spectra_noise": ("components", CONTEXT),
        "evidence": ("components", 1),
        "offsets": ("components", 1),
    },
}
ADAPTIVE_FORMAT_1: Layout = {name: axes for name, axes in LAYOUTS["adaptive"].items() if name != "offsets"}
ADAPTIVE_FORMAT_1["window"] = (PATCH**2, 1)


class DatabaseError(ValueError):
    """A database cannot be used. The message names the file, the cause and the fix."""


@dataclass(frozen=True, eq=False)
class Database:
    """The paper method's clean patches, or the weights of the adaptive method's network; LAYOUTS lists the arrays."""

    method: str
    arrays: Mapping[str, NDArray[Any]]
    is_outdated: bool = False  # read from a format whose network was not trained to keep fine findings

    @cached_property
    def digest(self) -> str:
        """A hash of the content, the same whatever the file's name, date or compression."""
        digest = hashlib.sha256(self.method.encode())
        for name, array in sorted(self.arrays.items()):
            digest.update(f"{name}{array.shape}".encode())
            for part in np.array_split(array.ravel(), array.size // 2**18 + 1):  # a whole copy could take 200 MB
                digest.update(part.astype("<f4").data)
        return digest.hexdigest()

    def save(self, path: Path) -> None:
        """Write the file whole or not at all."""
        unfinished = path.with_name(f".{path.name}.unfinished")
        version = FORMAT_VERSIONS[self.method]
        contents: dict[str, Any] = {"format_version": version, "method": self.method, **self.arrays}
        try:
            with unfinished.open("wb") as file:
                np.savez_compressed(file, **contents)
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
    if version > (newest := FORMAT_VERSIONS[method]):
        raise DatabaseError(
            f"{path}: format {version} is newer than this quietscan reads ({newest}); upgrade, or {rebuild}"
        )
    outdated = method == "adaptive" and version == 1
    if fault := _fault(arrays, ADAPTIVE_FORMAT_1 if outdated else LAYOUTS[method]):
        raise DatabaseError(f"{path}: {fault}; {rebuild}")
    if outdated:
        arrays = _from_format_1(arrays)
    kind = np.float32 if method == "adaptive" else None
    return Database(method, {name: np.ascontiguousarray(arrays[name], kind) for name in LAYOUTS[method]}, outdated)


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
    if any(lengths.get(axis, 0) % ROW_MULTIPLE for axis in ("components", "key", "entries")):
        return f"its components, keys and codebook entries do not come in multiples of {ROW_MULTIPLE}"
    return None
