"""Giving small, plain findings their whole contrast back.

The other steps treat a peak near the noise as they treat noise, and leave it about 70% of its height. A peak that the
noise of a whole series would not make gets the rest back, by degrees. Its height is taken above any edge or line that
it lies on. It comes back as a smooth spot, since its measured pixels would bring their noise with them.
"""

import numpy as np

from ...cache import kernel
from ..arrays import Floats, Indices, Spacing
from ..matching.intrinsics import U
from .blocks import TILE
from .blur import blur, gaussian, ramp
from .finding_band import Band, measure_band
from .noise_map import NoiseMap
from .scales import ASSUMED_MM

# A peak's height in SDs: the share that it gets back. Wide peaks are those of the smoothed detail. In 240 slices of
# liver, the highest that noise makes is about 5.5 SDs, and passes 6.2 in one series of a hundred. Narrow peaks, for
# findings of about 1 mm, are three times as many.
WIDE, NARROW = {5.2: 0, 6.12: 0.2, 6.65: 1}, {5.4: 0, 6.3: 0.25, 6.8: 1}
NARROW_SMOOTHING_MM = 0.48
NARROW_LEAD = (0.7, 0.9)  # a narrow peak's height over the wide one's there. Below this, it is noise on a wider thing.
WIDE_MM, NARROW_MM = 0.75, 0.6  # the SD of the spot that is given back
APART = 2  # a peak is the extreme of the pixels up to this far from it
# A peak's least curvature over its greatest. Streaks are stronger than the noise around them, but their peaks are long.
ROUND = (0.4, 0.6)
# A peak's base is the highest of twelve lines through it, each sampled this many mm away on both sides.
WIDE_BASE, NARROW_BASE = (3.15, 4.2), (2.1, 3.15, 4.2)
REAL_BASE = (0.7, 1.6)  # in SDs. Noise alone seldom makes one higher than the first.
UNEVEN_SD = 1.0  # the most by which a line counts as higher than its lower side
_LINES = np.array([(np.sin(angle), np.cos(angle)) for angle in np.arange(12) * np.pi / 12])


def plain_peaks(detail: Floats, smoothed: Floats, band: Band, noise_map: NoiseMap, pixel_mm: Spacing) -> Floats:
    """A row for each, bright or dark: how far down and across it lies and its spot's SD, in mm, and its share."""
    smoothing = NARROW_SMOOTHING_MM / pixel_mm[0], NARROW_SMOOTHING_MM / pixel_mm[1]
    narrow = blur(detail, gaussian(smoothing[0]), gaussian(smoothing[1]), 1)
    scales = (
        (smoothed, band, WIDE, WIDE_BASE, WIDE_MM),
        (narrow, measure_band(narrow, smoothing, noise_map), NARROW, NARROW_BASE, NARROW_MM),
    )
    peaks = []
    for image, noise, by_height, away, spot_mm in scales:
        places = _extremes(image, np.float32(0.93 * min(by_height)) * noise.local_sd.repeat(TILE, 1))
        offsets = _LINES[:, None] * np.array(away)[:, None] / np.minimum(pixel_mm, ASSUMED_MM)
        sd = noise.local_sd[*places.T // TILE]
        down, across, heights, bases, roundness = _shapes(image, places, sd, np.rint(offsets).astype(np.intp))
        heights -= bases * ramp(bases, *REAL_BASE)
        shares = np.interp(heights, list(by_height), list(by_height.values())) * ramp(roundness, *ROUND)
        if image is narrow:
            shares *= ramp(heights * band.local_sd[*places.T // TILE] / (abs(smoothed[*places.T]) + 1e-6), *NARROW_LEAD)
        peaks.append(np.c_[down * pixel_mm[0], across * pixel_mm[1], np.full(len(places), spot_mm), shares][shares > 0])
    return np.vstack(peaks, dtype=np.float32)


@kernel(fastmath=True)
def spare_peaks(peaks: Floats, pixel_mm: Spacing, noise: Floats) -> None:
    """Take each peak's share of its contrast out of the `noise` to subtract, as a spot whose mean is zero."""
    for peak in range(len(peaks)):
        top, rows = _bell(peaks[peak, 0], 2 * peaks[peak, 2], pixel_mm[0], noise.shape[0])
        left, columns = _bell(peaks[peak, 1], 2 * peaks[peak, 2], pixel_mm[1], noise.shape[1])
        surround = np.float32(np.sum(rows**4) * np.sum(columns**4) / (rows.sum() * columns.sum()))
        taken, own = np.float32(0), np.float32(0)
        for y in range(len(rows)):
            for x in range(len(columns)):
                wide = rows[y] * columns[x]
                taken += noise[U(top + y), U(left + x)] * wide**4
                own += (wide**4 - surround * wide) * wide**4
        height = peaks[peak, 3] * taken / (own + np.float32(1e-3))
        for y in range(len(rows)):
            for x in range(len(columns)):
                wide = rows[y] * columns[x]
                noise[U(top + y), U(left + x)] -= height * (wide**4 - surround * wide)


@kernel(fastmath=True)
def _bell(middle_mm: float, sd_mm: float, pixel_mm: float, length: int) -> tuple[int, Floats]:
    """A Gaussian out to 2.5 SDs: its first pixel, and its values."""
    first = max(int((middle_mm - 2.5 * sd_mm) / pixel_mm), 0)
    values = np.empty(min(int((middle_mm + 2.5 * sd_mm) / pixel_mm) + 1, length) - first, np.float32)
    for index in range(len(values)):
        values[index] = np.exp(-0.5 * (((first + index + 0.5) * pixel_mm - middle_mm) / sd_mm) ** 2)
    return first, values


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


@kernel(fastmath=True, error_model="numpy")
def _shapes(smoothed: Floats, places: Indices, sd: Floats, offsets: Indices) -> Floats:
    """Of each peak: how far down and across its top lies, which may be between pixels; its height and its base, in
    its `sd`; and its roundness. A line of `offsets` that is high on one side only is a slope, and no base.
    """
    found, (height, width) = np.empty((5, len(places)), np.float32), smoothed.shape
    for peak in range(len(places)):
        y, x = places[peak, 0], places[peak, 1]
        top, size, base = smoothed[y, x], abs(smoothed[y, x]), 0.0
        for axis in range(2):  # by a parabola
            before, after = smoothed[y - 1 + axis, x - axis], smoothed[y + 1 - axis, x + axis]
            shift = (after - before) * np.sign(top) / (2 * abs(2 * top - before - after) + 1e-6)
            found[axis, peak], size = places[peak, axis] + 0.5 + shift, size + abs(shift * (after - before)) / 4
        above, middle, below = smoothed[y - APART], smoothed[y], smoothed[y + APART]
        down, across = 2 * top - above[x] - below[x], 2 * top - middle[x - APART] - middle[x + APART]
        skew = (above[x + APART] + below[x - APART] - above[x - APART] - below[x + APART]) / 2
        total, difference = abs(down + across), np.sqrt((down - across) ** 2 + skew**2)
        found[2, peak], found[4, peak] = size / sd[peak], (total - difference) / (total + difference + 1e-6)
        scale = np.sign(top) / (sd[peak] * offsets.shape[1])
        for line in range(len(offsets) if found[4, peak] > ROUND[0] else 0):  # most peaks in anatomy are not round
            ahead, behind = np.float32(0), np.float32(0)
            for point in range(offsets.shape[1]):
                dy, dx = offsets[line, point, 0], offsets[line, point, 1]
                ahead += smoothed[U(min(max(y + dy, 0), height - 1)), U(min(max(x + dx, 0), width - 1))]
                behind += smoothed[U(min(max(y - dy, 0), height - 1)), U(min(max(x - dx, 0), width - 1))]
            base = max(base, min(scale * (ahead + behind) / 2, min(scale * ahead, scale * behind) + UNEVEN_SD))
        found[3, peak] = base
    return found
