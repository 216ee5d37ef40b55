"""Giving small, plain findings their whole contrast back.

The other steps treat a peak near the noise as they treat noise, and leave it about 70% of its height. A peak that noise
could not have made gets the rest back, by degrees.
"""

import numpy as np

from ...cache import kernel
from ..arrays import Floats, Spacing
from ..matching.intrinsics import U
from .blur import REACH, TAPS, gaussian
from .grid import STRIDE
from .matches import STEPS_PER_SD
from .noise_map import NoiseMap

SMOOTHING_MM = 0.6  # the blur under which a 2 mm finding stands out best
SOME_SD, ALL_SD = 4.85, 6.0  # noise passes the first about once in a million pixels
MEASURED_MM, RESTORED_MM = 0.43, 0.68  # the SDs of the Gaussians that measure what was lost, and that put it back
APART = 2  # a peak is the extreme of the pixels up to this far from it


def smoothing(pixel_mm: Spacing) -> tuple[Floats, Floats]:
    return gaussian(SMOOTHING_MM / pixel_mm[0]), gaussian(SMOOTHING_MM / pixel_mm[1])


def spare_peaks(smoothed: Floats, noise_map: NoiseMap, pixel_mm: Spacing, noise: Floats) -> None:
    """Take the shape of each plain peak of the `smoothed` detail, bright or dark, out of the `noise` to subtract."""
    sizes = np.abs(smoothed[::STRIDE, ::STRIDE])
    weights = np.square(noise_map.flatness[: sizes.shape[0], : sizes.shape[1]] + np.float32(1e-9))
    sd = STEPS_PER_SD / 2  # smoothing about halves the noise
    for _ in range(3):  # the mean of the sizes under 3 SDs is 0.791 SD
        near = weights * (sizes <= 3 * sd)
        sd = float(np.sum(sizes * near) / near.sum() / 0.791) if near.any() else 2 * sd
    measured, restored = (np.outer(*(gaussian(sd_mm / mm) for mm in pixel_mm)) for sd_mm in (MEASURED_MM, RESTORED_MM))
    restored *= (1 + (MEASURED_MM / RESTORED_MM) ** 2) / restored.max()
    if sd:
        _restore(smoothed, SOME_SD * sd, ALL_SD * sd, measured, restored, noise)


@kernel(fastmath=True)
def _restore(smoothed: Floats, some: float, whole: float, measured: Floats, restored: Floats, noise: Floats) -> None:
    height, width = smoothed.shape
    is_peak, least = np.zeros(width, np.bool_), np.float32(0.85 * some)
    for row in range(REACH, height - REACH):
        above, line, below = smoothed[row - 1], smoothed[row], smoothed[row + 1]
        for column in range(REACH, width - REACH):  # a quick sieve, which vectorises
            value, left, right = line[U(column)], line[U(column - 1)], line[U(column + 1)]
            highest = max(max(left, right), max(above[U(column)], below[U(column)]))
            lowest = min(min(left, right), min(above[U(column)], below[U(column)]))
            is_peak[U(column)] = (value >= max(highest, least)) | (value <= min(lowest, -least))
        for column in range(REACH, width - REACH):
            if is_peak[U(column)] and _is_extreme(smoothed, row, column):
                around = noise[row - REACH : row + REACH + 1, column - REACH : column + REACH + 1]
                lost = 0.0
                for y, x in np.ndindex(TAPS, TAPS):
                    lost += float(measured[y, x] * around[y, x])
                lost *= min(max((_summit(smoothed, row, column) - some) / (whole - some), 0.0), 1.0)
                for y, x in np.ndindex(TAPS, TAPS):
                    around[y, x] -= lost * restored[y, x]


@kernel(fastmath=True)
def _summit(smoothed: Floats, row: int, column: int) -> float:
    """A peak's size at its top, which may lie between pixels, by a parabola each way."""
    top = value = float(smoothed[row, column])
    for down, across in ((1, 0), (0, 1)):
        before, after = float(smoothed[row - down, column - across]), float(smoothed[row + down, column + across])
        if before != after:
            top += (before - after) ** 2 / (8 * (2 * value - before - after))
    return abs(top)


@kernel(fastmath=True)
def _is_extreme(smoothed: Floats, row: int, column: int) -> bool:
    value = smoothed[row, column]
    for y in range(row - APART, row + APART + 1):
        for x in range(column - APART, column + APART + 1):
            if smoothed[y, x] * value > value * value:
                return False
    return True
