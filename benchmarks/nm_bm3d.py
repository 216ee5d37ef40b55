"""The peer of the NM benchmarks: BM3D after Anscombe's transform. `bm3d` is licensed for non-commercial use only."""

import bm3d
import numpy as np
from numpy.typing import NDArray


def anscombe_bm3d(stack: NDArray[np.integer]) -> NDArray[np.float64]:
    """Frame by frame, on one thread, with Mäkitalo and Foi's closed form of the unbiased inverse."""
    profile = bm3d.BM3DProfile()
    profile.num_threads = 1
    root = np.sqrt(3 / 2)  # the transform of no counts
    smooth = np.maximum([bm3d.bm3d(2 * np.sqrt(frame + 3 / 8), 1.0, profile) for frame in stack], root)
    counts = smooth**2 / 4 - 1 / 8 + root / (4 * smooth) - 11 / (8 * smooth**2) + 5 * root / (8 * smooth**3)
    return np.maximum(counts, 0)
