"""How much of the noise that the filter finds is removed: by strength, dose, texture and tissue.

Every strength subtracts the same estimate of the noise, and a higher one more of it.
"""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Spacing
from ..noise import SOFT_TISSUE_HU
from .confidence import tissue_is_flat_somewhere
from .noise_map import BLOCK, DIRECTIONS, RING_CYCLES, NoiseMap, by_block
from .wiener import COARSE_MM

# The noise SD of a body scan. The range is wide, so that the share changes little between neighbouring slices.
ROUTINE_HU, NOISY_HU = 9.5, 21.0
# A head is routinely scanned with this much less noise, and its findings are faint, so it gets less of the share.
HEAD_NOISE, HEAD_SHARE = 1 / 2.6, 0.76
# The noise map's mean frequency, per mm, at which nothing is removed, and from which the whole share is. Noise this
# coarse is as wide as a finding, which then shows only by its finest detail. A standard kernel gives 0.34 to 0.43.
FINE_ENOUGH = (0.24, 0.31)
# Lung is read in a wide window, where noise matters less and fine detail more. HU: the factor on the share.
BY_TISSUE = {-980: 1.0, -930: 0.62, -600: 0.62, -300: 1.0}


@dataclass(frozen=True)
class Strength:
    """The share removed at routine dose, and in a noisy scan."""

    routine: float
    noisy: float


STRENGTHS = {"low": Strength(0.15, 0.6), "medium": Strength(0.25, 0.83), "high": Strength(0.6, 0.95)}


def shares_removed(noise_map: NoiseMap, pixel_mm: Spacing, headness: float, strength: Strength) -> Floats:
    """The share for each block of the noise map."""
    noisiness = _noisiness(noise_map, headness) * tissue_is_flat_somewhere(noise_map)
    by_dose = (strength.routine + noisiness * (strength.noisy - strength.routine)) * HEAD_SHARE**headness
    by_tissue = np.interp(np.fmax(noise_map.block_hu, min(BY_TISSUE)), list(BY_TISSUE), list(BY_TISSUE.values()))
    return np.asarray(by_dose * _fineness(noise_map, pixel_mm) * by_tissue, np.float32)


def _fineness(noise_map: NoiseMap, pixel_mm: Spacing) -> float:
    """Large pixels make any noise coarse, and the Wiener step already allows for them."""
    cycles = np.average(RING_CYCLES, weights=noise_map.typical.sum(axis=1))
    return float(np.interp(cycles / BLOCK / np.minimum(pixel_mm, COARSE_MM[0]).mean(), FINE_ENOUGH, [0, 1]))


def _noisiness(noise_map: NoiseMap, headness: float) -> float:
    """0 for a quiet scan at routine dose, rising to 1 at about a quarter of that dose.

    It goes by the geometric mean of the noise over the tissue and the directions. Streaks come and go from slice to
    slice, and hardly move that.
    """
    by_direction = DIRECTIONS * noise_map.typical.sum(axis=0)[:, None, None] * noise_map.levels
    log_hu, tissue = by_block(np.log(by_direction).mean(axis=0) / 2), noise_map.block_hu > SOFT_TISSUE_HU[0]
    level = (log_hu[tissue] if tissue.any() else log_hu).mean() - headness * np.log(HEAD_NOISE)
    return float(np.interp(level, np.log([ROUTINE_HU, NOISY_HU]), [0, 1]))
