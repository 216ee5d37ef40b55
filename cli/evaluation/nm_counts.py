"""Whether an object's counts are Poisson closely enough for the error by count splitting to mean anything.

This is stricter than the node's own test, which only decides whether the filter can help.
"""

import numpy as np
from scipy import ndimage

from quietscan.filters.nm.poisson import variance_to_mean
from quietscan.filters.search import Array

from .frames import spread
from .records import Poisson

POISSON_ENOUGH = (0.8, 1.3)  # variance over mean. The error by count splitting is off by half its distance from 1.
_LEVELS = (0.3, 1, 3, 10, 30, 100)  # counts in a pixel
_FEWEST_PIXELS = _FEWEST_COUNTS = 2000
_MOST_PIXELS = 1 << 20


def poisson_figures(counts: Array, maximum: int) -> Poisson:
    typical, lowest = variance_to_mean(counts, maximum=maximum), _lowest_ratio(counts)
    least, most = POISSON_ENOUGH
    is_poisson = (typical is None or least <= typical <= most) and (lowest is None or lowest >= least)
    return Poisson(variance_to_mean=typical, lowest_variance_to_mean=lowest, is_poisson=is_poisson)


def _lowest_ratio(counts: Array) -> float | None:
    """Of variance to mean, among regions of like brightness. Anatomy can raise one, but only processing lowers it."""
    frames = np.array(spread(list(counts), max(_MOST_PIXELS // counts[0].size, 1)), np.float64)

    def both_ways(middle: float) -> Array:
        down = ndimage.correlate1d(frames, [1, middle, 1], axis=1)
        return np.asarray(ndimage.correlate1d(down, [1, middle, 1], axis=2)[:, 1:-1, 1:-1]).ravel()

    level = np.digitize(ndimage.gaussian_filter(frames, 3, axes=(1, 2))[:, 1:-1, 1:-1], _LEVELS).ravel()
    found, expected = np.bincount(level, both_ways(-2) ** 2), np.bincount(level, both_ways(4))
    is_sure = (np.bincount(level) >= _FEWEST_PIXELS) & (expected >= 36 * _FEWEST_COUNTS)
    return float(np.min(found[is_sure] / expected[is_sure])) if is_sure.any() else None
