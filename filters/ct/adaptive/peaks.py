"""Giving small, plain findings their whole contrast back.

The other steps treat a peak near the noise as they treat noise, and leave it about 70% of its height. A peak that the
noise of a whole series would not make keeps its measured pixels instead, by degrees.
"""

import numpy as np

from ...cache import kernel
from ..arrays import Floats, Indices, Spacing
from ..matching.intrinsics import U
from .blocks import TILE
from .blur import blur, gaussian, ramp
from .finding_band import Band, measure_band
from .noise_map import NoiseMap

# A peak's height in SDs: the share that it gets back. Wide peaks are those of the smoothed detail. In 240 slices of
# liver, the highest that noise makes is about 5.5 SDs, and passes 6.2 in one series of a hundred. Narrow peaks, for
# findings of about 1 mm, are three times as many.
WIDE, NARROW = {5.4: 0, 6.15: 0.17, 6.65: 1}, {6.4: 0, 6.85: 1}
NARROW_SMOOTHING_MM = 0.48
WIDE_MM, NARROW_MM = 1.7, 1.2  # the radius that is given back
APART = 2  # a peak is the extreme of the pixels up to this far from it
# A peak's least curvature over its greatest. Streaks are stronger than the noise around them, but their peaks are long.
ROUND = (0.4, 0.6)


def plain_peaks(detail: Floats, smoothed: Floats, band: Band, noise_map: NoiseMap, pixel_mm: Spacing) -> Floats:
    """A row for each, bright or dark: how far down and across it lies and its radius, in mm, and its share."""
    narrow = blur(detail, gaussian(NARROW_SMOOTHING_MM / pixel_mm[0]), gaussian(NARROW_SMOOTHING_MM / pixel_mm[1]), 1)
    scales = (smoothed, band, WIDE, WIDE_MM), (narrow, measure_band(narrow, noise_map), NARROW, NARROW_MM)
    peaks = []
    for image, noise, by_height, radius_mm in scales:
        places = _extremes(image, np.float32(0.93 * min(by_height)) * noise.local_sd.repeat(TILE, 1))
        heights, roundness = _shapes(image, places)
        shares = np.interp(heights / noise.local_sd[*places.T // TILE], list(by_height), list(by_height.values()))
        shares *= ramp(roundness, *ROUND)
        peaks.append(np.column_stack([(places + 0.5) * pixel_mm, np.full(len(places), radius_mm), shares])[shares > 0])
    return np.vstack(peaks, dtype=np.float32)


@kernel(fastmath=True)
def spare_peaks(peaks: Floats, pixel_mm: Spacing, noise: Floats) -> None:
    """Take each peak's share out of the `noise` to subtract, in a disc whose edge fades."""
    down, across = pixel_mm
    for peak in range(len(peaks)):
        y_mm, x_mm, radius, share = peaks[peak, 0], peaks[peak, 1], peaks[peak, 2], peaks[peak, 3]
        for y in range(max(int((y_mm - radius) / down), 0), min(int((y_mm + radius) / down) + 1, noise.shape[0])):
            for x in range(
                max(int((x_mm - radius) / across), 0), min(int((x_mm + radius) / across) + 1, noise.shape[1])
            ):
                inside = 1 - (((y + 0.5) * down - y_mm) ** 2 + ((x + 0.5) * across - x_mm) ** 2) / radius**2
                noise[y, x] *= 1 - share * min(max(1.5 * inside, 0), 1)


@kernel(fastmath=True)
def _extremes(smoothed: Floats, least: Floats) -> Indices:
    """The row and column of each peak of the `least` size or more."""
    height, width = smoothed.shape
    found, count = np.empty((smoothed.size // APART**2, 2), np.intp), 0
    flags = np.zeros(width // 8 + 1, np.uint64)  # so that eight can be passed over at once
    is_peak = flags.view(np.uint8)
    for row in range(APART, height - APART):
        for column in range(APART, width - APART):  # a quick sieve, which vectorises
            left, middle, right = U(column - 1), U(column), U(column + 1)
            value = smoothed[row, middle]
            beside = max(value * smoothed[row, left], value * smoothed[row, right], least[row // TILE, middle] ** 2)
            for y in (row - 1, row + 1):
                beside = max(beside, value * smoothed[y, left], value * smoothed[y, middle], value * smoothed[y, right])
            is_peak[middle] = value * value >= beside
        for group in range(len(flags)):
            if flags[group]:
                for column in range(8 * group, 8 * group + 8):
                    if is_peak[U(column)] and count < len(found) and _is_extreme(smoothed, row, column):
                        found[count, 0], found[count, 1] = row, column
                        count += 1
    return found[:count]


@kernel(fastmath=True, forceinline=True)
def _is_extreme(smoothed: Floats, row: int, column: int) -> bool:
    value, greatest = smoothed[row, column], np.float32(0)
    for y in range(-APART, APART + 1):
        for x in range(-APART, APART + 1):
            greatest = max(greatest, smoothed[U(row + y), U(column + x)] * value)
    return bool(greatest <= value * value)


def _shapes(smoothed: Floats, places: Indices) -> tuple[Floats, Floats]:
    """By a paraboloid through each peak: its size at its top, which may lie between pixels, and its roundness."""
    width = smoothed.shape[1]
    middles, steps = places[:, 0] * width + places[:, 1], np.c_[[width, 1, width + 1, width - 1]]
    top = smoothed.take(middles)
    before, after = smoothed.take(middles - steps[:2]), smoothed.take(middles + steps[:2])
    rise = np.sum((after - before) ** 2 / (8 * abs(2 * top - before - after) + 1e-6), axis=0)
    down, across, falling, rising = (
        2 * top - smoothed.take(middles - APART * steps) - smoothed.take(middles + APART * steps)
    )
    total, difference = abs(down + across), np.hypot(down - across, (falling - rising) / 2)
    return abs(top) + rise, (total - difference) / (total + difference + 1e-6)
