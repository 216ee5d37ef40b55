"""One noise figure for a slice, measured from the slice alone."""

import numpy as np
from numba import njit

from .arrays import Floats, Mask

SOFT_TISSUE_HU = (-200, 300)
REGION = 12  # side of the squares in which `soft_tissue_noise` measures


def soft_tissue_noise(hu: Floats, padding: Mask) -> float:
    """The noise SD in HU as a physicist takes it, in small uniform regions of soft tissue (or of whatever there is)."""
    side = min(REGION, *hu.shape)
    if side < 3:
        return 0.0

    mean, variance = _region_statistics(hu, padding, side).T
    tissue = (mean > SOFT_TISSUE_HU[0]) & (mean < SOFT_TISSUE_HU[1])
    variance = variance[tissue] if tissue.any() else variance
    if not len(variance):
        return 0.0
    # Climb from the quiet end to the first cluster of regions: those above it hold anatomy as well.
    level = np.quantile(variance, 0.15)
    for _ in range(6):
        level = np.median(variance[variance <= 1.8 * level])
    return float(np.sqrt(level))


@njit(cache=True)
def _region_statistics(hu: Floats, padding: Mask, side: int) -> Floats:
    """The mean and the variance of each square that is free of padding."""
    found, count = np.empty((hu.size // side**2, 2), np.float32), 0
    for top in range(0, hu.shape[0] - side + 1, side):
        totals, squares, padded = np.zeros(hu.shape[1]), np.zeros(hu.shape[1]), np.zeros(hu.shape[1], np.bool_)
        for row in range(top, top + side):
            for column in range(hu.shape[1]):
                value = np.float64(hu[row, column])
                totals[column] += value
                squares[column] += value * value
                padded[column] |= padding[row, column]
        for left in range(0, hu.shape[1] - side + 1, side):
            total, square, unusable = 0.0, 0.0, False
            for column in range(left, left + side):
                total, square, unusable = total + totals[column], square + squares[column], unusable | padded[column]
            if not unusable:
                found[count, 0], found[count, 1] = total / side**2, max(square - total**2 / side**2, 0) / (side**2 - 1)
                count += 1
    return found[:count]
