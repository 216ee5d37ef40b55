"""The noise at the frequencies of small findings, which decides what stands out and what may safely be removed.

The noise map gives only a rough figure, since anatomy is strong in this band even in blocks that are flat by their
finer frequencies. That figure stands where no tissue is clear of edges, as in a wrist.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...cache import kernel
from ..arrays import Floats, Spacing
from ..matching.intrinsics import U
from .blocks import ACROSS, DOWN, MARGIN, STRIDE, by_block, frequencies
from .blur import gaussian, local_maximum, ramp
from .matches import BACKGROUND_SD, SMOOTHED_VARIANCE, STEPS_PER_SD
from .noise_map import SOFT_TISSUE_BELOW_HU, NoiseMap, pooled, weighted_quantile

# The SD is measured in the blocks with nothing higher than this near them. In noise alone, it then reads this much low.
QUIET_SD, LEFT_OUT = 2.7, 1.13
AROUND, PRIOR = gaussian(2), 3  # in tiles; and how many blocks the whole slice's SD counts as
ROUGH = 1.3  # the SD is 0.7 to 1.4 times what the map's cosines give
EVEN = 1.05  # chance makes a tile this much more even in direction than the rest
FINE_PER_MM, FINE_WIDTH = 0.36, 0.04  # where a standard kernel's noise begins to fall
# Real fat and muscle hold strands too faint for that cut. At quarter dose, they add up to this much to its power.
STRANDS = 0.5
LOOSE_SD = 4.5
# A height in SDs: the shares of the tissue with something that high nearby, from which it begins to count as busy, and
# counts fully. Anatomy passes both. Many faint findings, or a few strong ones, pass only one.
BUSY = {3.5: (0.25, 0.45), 9: (0.005, 0.018)}


@dataclass(frozen=True)
class Band:
    """The noise in a smoothed version of a slice's detail."""

    sd: float
    local_sd: Floats  # around each tile
    power: Floats  # the detail's mean square in each block
    highest: Floats  # and its greatest size, in and around each


def measure_band(smoothed: Floats, smoothing: Spacing, noise_map: NoiseMap) -> Band:
    """The SD is reached by reweighting, from the fifth of the blocks that are quietest. `smoothing` is in pixels."""
    power, highest = _by_block(smoothed, *noise_map.flatness.shape)
    highest, flatness = local_maximum(highest), noise_map.flatness.copy()
    flatness *= noise_map.tissue + np.float32(1e-3)
    rough = _rough_sd(smoothing, noise_map)
    sd = min(weighted_quantile(highest[1::4, 1::4].ravel(), flatness[1::4, 1::4].ravel(), 0.2) / 1.7, 2 * rough)
    for _ in range(3):
        weight = np.asarray(flatness * (highest <= QUIET_SD * sd) + 1e-15, np.float32)
        sd = max(float(np.sqrt((np.sum(power * weight) + PRIOR * rough**2) / (weight.sum() + PRIOR))), 1e-3)
    # Fine streaks raise the map's SD but not this band. If they lie where it was measured, it is higher elsewhere.
    evenness = noise_map.unstreaked_hu / noise_map.sigma_hu
    expected = sd * np.maximum(evenness / (EVEN * np.sum(by_block(evenness) * weight) / weight.sum()), 1)
    local_sd = expected * np.sqrt(pooled(power[None] / by_block(expected**2), weight, AROUND, PRIOR)[0])
    return Band(LEFT_OUT * sd, LEFT_OUT * local_sd, power, highest)


def _rough_sd(smoothing: Spacing, noise_map: NoiseMap) -> float:
    share = np.mean(noise_map.typical * _gains(smoothing)) / noise_map.by_direction.mean()
    return float(ROUGH / LEFT_OUT * STEPS_PER_SD * np.sqrt(share))


@lru_cache(maxsize=8)
def _gains(smoothing: Spacing) -> Floats:
    """The share of each of a block's coefficients' power that reaches the smoothed detail."""
    kept, background = (np.exp(-2 * (np.pi * frequencies(np.reciprocal(sd))) ** 2) for sd in (smoothing, BACKGROUND_SD))
    return np.asarray((kept * (1 - background)) ** 2 * np.where(DOWN * ACROSS, 1, 0.5), np.float32)


def coarseness(band: Band, noise_map: NoiseMap, pixel_mm: Spacing) -> float:
    """The noise's power in the `band` of `detail_of`'s smoothing, near 0.12 cycles/mm, over that at FINE_PER_MM.

    It is about 0.5 for a sharp kernel, 1 to 1.8 for a standard one, and more for a smooth or an iterative one.
    """
    near_fine = np.exp(-0.5 * ((frequencies(np.minimum(pixel_mm, 1)) - FINE_PER_MM) / FINE_WIDTH) ** 2) + 1e-9
    fine = np.average(noise_map.typical, weights=near_fine) / noise_map.by_direction.mean()
    # In uniform tissue, a looser cut leaves out all that there is to leave, and varies less by chance.
    weight = noise_map.flatness * (noise_map.tissue & (band.highest <= LOOSE_SD * band.sd))
    uniform = (np.sum(band.power * weight) + PRIOR * band.sd**2) / (weight.sum() + PRIOR)
    busy = band.sd**2 / (1 + STRANDS)
    variance = uniform + _busyness(band, noise_map) * (busy - uniform)
    return float(variance / STEPS_PER_SD**2 / SMOOTHED_VARIANCE / fine)


def _busyness(band: Band, noise_map: NoiseMap) -> float:
    """From 0 for soft tissue that is mostly uniform, as a phantom's is, to 1 where most of it shows some structure."""
    elsewhere = (~noise_map.tissue | (noise_map.block_hu > SOFT_TISSUE_BELOW_HU)).astype(np.float32)
    heights = band.highest[local_maximum(local_maximum(local_maximum(elsewhere))) == 0] / band.sd
    shares = {sd: np.count_nonzero(heights > sd) / (len(heights) or 1) for sd in BUSY}
    return min(float(ramp(share, *BUSY[sd])) for sd, share in shares.items())


@kernel(fastmath=True)
def _by_block(smoothed: Floats, rows: int, columns: int) -> tuple[Floats, Floats]:
    """The mean square and the greatest size of the 4×4 pixels in the middle of each block."""
    power, highest = np.zeros((rows, columns), np.float32), np.zeros((rows, columns), np.float32)
    squares, sizes = np.zeros(STRIDE * columns, np.float32), np.zeros(STRIDE * columns, np.float32)
    for row in range(rows):
        squares[:], sizes[:] = 0, 0
        for y in range(max(STRIDE * row - MARGIN // 2, 0), min(STRIDE * row + MARGIN // 2, len(smoothed))):
            for x in range(smoothed.shape[1]):
                at = U(x + MARGIN // 2)
                squares[at], sizes[at] = squares[at] + smoothed[y, x] ** 2, max(sizes[at], abs(smoothed[y, x]))
        for column in range(columns):
            a, b, c, d = U(STRIDE * column), U(STRIDE * column + 1), U(STRIDE * column + 2), U(STRIDE * column + 3)
            power[row, column] = (squares[a] + squares[b] + squares[c] + squares[d]) * np.float32(1 / STRIDE**2)
            highest[row, column] = max(sizes[a], sizes[b], sizes[c], sizes[d])
    return power, highest
