"""One noise figure for a slice, measured from the slice alone."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..cache import kernel
from .arrays import Floats, Mask

SOFT_TISSUE_HU = (-200, 300)
REGION = 12  # side of the squares in which `soft_tissue_noise` measures
FEWEST_REGIONS = 4
UNEVEN = 0.4  # in a region where this share of the variance lies between its quarters, it is an edge's and not noise


def soft_tissue_noise(versions: Sequence[Floats], padding: Mask) -> list[float]:
    """The noise SD in HU as a physicist takes it, in small uniform regions of soft tissue (or of whatever there is).

    The regions are chosen in the first version of the slice, and measured in each.
    """
    side = min(REGION, *padding.shape) // 2 * 2
    if side < 4:
        return [0.0] * len(versions)

    statistics = [_region_statistics(hu, padding, side) for hu in versions]
    mean, variance, between_quarters, padded = statistics[0]
    even = (between_quarters <= UNEVEN * variance) & (padded == 0)
    # A region across thin bone in air has the mean of soft tissue too, but its neighbours do not.
    tissue = ndimage.binary_erosion((mean > SOFT_TISSUE_HU[0]) & (mean < SOFT_TISSUE_HU[1]), border_value=1)
    choices = (even & tissue, even & (variance > 0))  # clipped air has no noise to measure
    usable = next((chosen for chosen in choices if chosen.sum() >= FEWEST_REGIONS), padded == 0)
    if not usable.any():
        return [0.0] * len(versions)
    # Climb from the quiet end to the first cluster of regions: those above it hold anatomy as well.
    level = np.quantile(variance[usable], 0.15)
    for _ in range(6):
        quiet = usable & (variance <= 1.8 * level)
        level = np.median(variance[quiet])
    return [float(np.sqrt(np.median(each[1][quiet]))) for each in statistics]


def _region_statistics(hu: Floats, padding: Mask, side: int) -> Floats:
    """For each square: its mean, its variance, the variance of its quarters' means, and its share of padding."""
    rows, columns = (length // side for length in hu.shape)
    sums = _square_sums(hu, padding, side // 2)[:, : 2 * rows, : 2 * columns] / (side // 2) ** 2
    means, squares, padded = (np.array([part[y::2, x::2] for y, x in np.ndindex(2, 2)]) for part in sums)
    mean = means.mean(axis=0)
    variance = np.maximum(squares.mean(axis=0) - mean**2, 0) * side**2 / (side**2 - 1)
    return np.array([mean, variance, means.var(axis=0), padded.mean(axis=0)], np.float32)


@kernel()
def _square_sums(hu: Floats, padding: Mask, side: int) -> NDArray[np.float64]:
    """Over each square, the sums of the values, of their squares, and of the padding."""
    sums = np.zeros((3, hu.shape[0] // side, hu.shape[1] // side))
    for band in range(sums.shape[1]):
        totals, squares, padded = np.zeros(hu.shape[1]), np.zeros(hu.shape[1]), np.zeros(hu.shape[1])
        for row in range(band * side, (band + 1) * side):
            for column in range(hu.shape[1]):
                value = 0.0 if padding[row, column] else np.float64(hu[row, column])
                totals[column] += value
                squares[column] += value * value
                padded[column] += padding[row, column]
        for square in range(sums.shape[2]):
            for column in range(square * side, (square + 1) * side):
                sums[0, band, square] += totals[column]
                sums[1, band, square] += squares[column]
                sums[2, band, square] += padded[column]
    return sums
