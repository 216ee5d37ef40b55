"""How much of the noise that the filter finds is removed: by frequency, and by strength, dose and tissue.

Every strength subtracts the same estimate of the noise, and a higher one more of it.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..arrays import Floats, Spacing
from .blocks import ACROSS, DOWN, SIDE, by_block, frequencies
from .blur import ramp
from .confidence import tissue_is_flat_somewhere
from .noise_map import NoiseMap

# The noise SD of a body scan. The range is wide, so that the share changes little between neighbouring slices.
ROUTINE_HU, NOISY_HU = 10.3, 19.0
STREAKS = 0.25  # how far they count towards it
# A head is routinely scanned with this much less noise, and its findings are faint, so it gets less of the share.
HEAD_NOISE, HEAD_SHARE = 1 / 2.2, 0.8
# Lung and bone are read in wide windows, where noise matters less and fine detail more. Each pair gives a block's mean
# where the share begins to fall, and where it has fallen to this part of itself.
LUNG_HU, LUNG_SHARE = (-300, -600), 0.42
BONE_HU, BONE_SHARE = (250, 600), 0.6
# Findings lie below a frequency at which nothing is removed. Above it, what is left falls off about as the ratio of a
# 2 mm finding's spectrum to the noise's, which keeps the most of its contrast for the noise that stays.
FALL_OFF_MM2 = 12.0
# Between these pixel sizes, anatomy becomes as fine as the noise, and an axis ceases to tell the two apart.
COARSE_MM = (1.0, 2.5)
LEAST_REMOVABLE = 0.08  # in the mean coefficient. Less than this is lost in rounding to whole HU.
# By the noise's `coarseness`, set from searches so that none finds less than with no filter. A steeper
# change would make neighbouring slices differ by chance, which also hides findings.
# - that frequency, per mm. Fine noise is weak below it, so a wider band is spared at little cost;
# - a factor on the share;
# - the power, over that of the low frequencies, at which the share is halved. In coarse noise, a small finding shows
#   best at the fine frequencies where the noise is weak.
BY_COARSENESS = {
    1.1: (0.158, 1, 0),
    1.65: (0.125, 1, 0),
    1.95: (0.115, 0.87, 0.02),
    2.3: (0.11, 0.72, 0.14),
    2.9: (0.11, 0.55, 0.6),
    4: (0.11, 0.33, 2),
    5.5: (0.11, 0, 2),
}


@dataclass(frozen=True)
class Strength:
    """The share removed at routine dose, and in a noisy scan."""

    routine: float
    noisy: float


STRENGTHS = {"low": Strength(0.1, 0.6), "medium": Strength(0.17, 0.775), "high": Strength(0.6, 0.95)}


@lru_cache(maxsize=8)
def is_too_coarse(shape: tuple[int, ...], pixel_mm: Spacing) -> bool:
    """Whether a slice's pixels are too few to measure its noise in, or too large for any of it to be removed."""
    narrowest = min(spared_per_mm for spared_per_mm, _, _ in BY_COARSENESS.values())
    return bool(min(shape) < 2 * SIDE or _above(narrowest, pixel_mm).mean() < LEAST_REMOVABLE)


def removable(noise_map: NoiseMap, pixel_mm: Spacing, coarseness: float) -> Floats:
    """For each of a block's coefficients, the share of its noise that can go without hiding a finding."""
    power = np.minimum(noise_map.typical / noise_map.typical[abs(DOWN + ACROSS - 2.5) < 1].mean(), 1)
    columns = zip(*BY_COARSENESS.values(), strict=True)
    spared_per_mm, factor, weak = (float(np.interp(coarseness, list(BY_COARSENESS), each)) for each in columns)
    return np.asarray(_above(spared_per_mm, pixel_mm) * factor * (1 + weak) * power / (power + weak), np.float32)


def _above(spared_per_mm: float, pixel_mm: Spacing) -> Floats:
    fineness = np.interp(pixel_mm, COARSE_MM, [1, 0])
    frequency = np.maximum(frequencies(pixel_mm / (fineness + 1e-9)), spared_per_mm)
    kept = spared_per_mm / frequency * np.exp(FALL_OFF_MM2 * (spared_per_mm**2 - frequency**2))
    return np.asarray((1 - kept) * fineness.mean(), np.float32)


def shares_removed(noise_map: NoiseMap, headness: float, strength: Strength) -> Floats:
    """The share for each block of the noise map."""
    noisiness = _noisiness(noise_map, headness) * tissue_is_flat_somewhere(noise_map)
    by_dose = (strength.routine + noisiness * (strength.noisy - strength.routine)) * HEAD_SHARE**headness
    lung, bone = ramp(noise_map.block_hu, *LUNG_HU), ramp(noise_map.block_hu, *BONE_HU)
    return np.asarray(by_dose * (1 - (1 - LUNG_SHARE) * lung - (1 - BONE_SHARE) * bone), np.float32)


def _noisiness(noise_map: NoiseMap, headness: float) -> float:
    """0 for a quiet scan at routine dose, rising to 1 at about a quarter of that dose.

    It goes by the geometric mean of the noise over the tissue. Streaks count little, since they come and go from
    slice to slice.
    """
    log_hu = by_block(np.log(noise_map.sigma_hu**STREAKS * noise_map.unstreaked_hu ** (1 - STREAKS), dtype=np.float32))
    level = (log_hu[noise_map.tissue] if noise_map.tissue.any() else log_hu).mean() - headness * np.log(HEAD_NOISE)
    return float(ramp(level, np.log(ROUTINE_HU), np.log(NOISY_HU)))
