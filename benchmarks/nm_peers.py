"""The peers of the NM benchmarks, both frame by frame. `bm3d` is licensed for non-commercial use only."""

import hashlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import fft

Floats = NDArray[np.float64]

DEFAULT_CACHE = Path.home() / ".cache/quietscan-bm3d"


def butterworth(counts: NDArray[np.integer], cutoff: float) -> Floats:
    """Of order 5, as in the clinic. The cut-off is in cycles a pixel."""
    down, across = np.ix_(*(np.arange(length) / (2 * length) for length in counts.shape[-2:]))
    response = (1 + (np.hypot(down, across) / cutoff) ** 10) ** -0.5
    return np.maximum(fft.idctn(fft.dctn(counts, axes=(-2, -1)) * response, axes=(-2, -1)), 0)


def anscombe_bm3d(counts: NDArray[np.integer], sigma: float = 1.0, cache: Path | None = None) -> Floats:
    """On one thread, with Mäkitalo and Foi's closed form of the unbiased inverse. A `sigma` below 1 filters less."""
    key = hashlib.sha256(f"{counts.shape} {sigma}".encode() + counts.astype(np.int64).tobytes()).hexdigest()
    if cache and (cache / f"{key}.npy").exists():
        return np.load(cache / f"{key}.npy")
    import bm3d

    profile = bm3d.BM3DProfile()
    profile.num_threads = 1
    root = np.sqrt(3 / 2)  # the transform of no counts
    frames = counts.reshape(-1, *counts.shape[-2:])
    smooth = np.maximum([bm3d.bm3d(2 * np.sqrt(frame + 3 / 8), sigma, profile) for frame in frames], root)
    unbiased = smooth**2 / 4 - 1 / 8 + root / (4 * smooth) - 11 / (8 * smooth**2) + 5 * root / (8 * smooth**3)
    result = np.maximum(unbiased, 0).reshape(counts.shape)
    if cache:
        cache.mkdir(parents=True, exist_ok=True)
        np.save(cache / f"{key}.npy", result)
    return result
