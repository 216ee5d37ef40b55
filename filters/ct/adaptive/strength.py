"""How much of the noise that the network finds is removed: by strength, by dose and by tissue.

The network is not told the strength. So every strength subtracts the same estimate, and a higher one more of it.
"""

from dataclasses import dataclass

import numpy as np

from ...cache import kernel
from ..arrays import Floats, Mask
from ..noise import SOFT_TISSUE_HU
from .noise_map import NoiseMap, by_block

ROUTINE_HU, NOISY_HU = 13.0, 21.5  # the noise SD of a body scan with a standard kernel
HEAD_FACTOR = 2.6  # a head is read in a narrow window, and routinely scanned with this much less noise
# At one dose a sharp kernel has far more fine noise, but much the same coarse noise. Its SD goes as this power of its
# coarse share, relative to a standard kernel's.
STANDARD_COARSE_SHARE, SHARPNESS_POWER = 0.68, -0.85
USUAL_SPREAD = 1.3  # the middle of a body is about this much noisier than its average
# Lung is read in a wide window, where noise matters less and fine detail more. HU: the factor on the share.
BY_TISSUE = {-980: 1.0, -930: 0.75, -600: 0.75, -300: 1.0}
SKULL_ABOVE_HU, FAT_BELOW_HU = 180, -30


@dataclass(frozen=True)
class Strength:
    """The share removed at routine dose, and in a noisy scan."""

    routine: float
    noisy: float


STRENGTHS = {"low": Strength(0.15, 0.55), "medium": Strength(0.25, 0.77), "high": Strength(0.55, 0.88)}


def shares_removed(noise_map: NoiseMap, strength: Strength) -> Floats:
    """The share for each block of the noise map."""
    by_dose = by_block(strength.routine + _noisiness(noise_map) * (strength.noisy - strength.routine))
    by_tissue = np.interp(np.nan_to_num(noise_map.block_hu), list(BY_TISSUE), list(BY_TISSUE.values()))
    return np.asarray(by_dose * by_tissue, np.float32)


def _noisiness(noise_map: NoiseMap) -> Floats:
    """For each tile: 0 in a quiet scan at routine dose, rising to 1 at about a quarter of that dose.

    It goes by the slice's average, so that a slice is treated evenly, but for regions that are much noisier than that.
    """
    sigma_hu, tissue = by_block(noise_map.sigma_hu), noise_map.block_hu > SOFT_TISSUE_HU[0]
    average_hu = sigma_hu[tissue].mean() if tissue.any() else sigma_hu.mean()
    for_head = np.interp(_share_inside_bone(noise_map.block_hu), [0.1, 0.3], [1, HEAD_FACTOR])
    level_hu = np.maximum(noise_map.sigma_hu / USUAL_SPREAD, average_hu) * for_head
    noisy_hu = NOISY_HU * np.clip(noise_map.coarse_share / STANDARD_COARSE_SHARE, 0.3, 1) ** SHARPNESS_POWER
    return np.asarray(np.interp(np.log(level_hu), np.log([ROUTINE_HU, noisy_hu]), [0, 1]), np.float32)


def _share_inside_bone(block_hu: Floats) -> float:
    """The share of the tissue that, like brain, meets bone before fat or air on all four sides."""
    inside = np.ones(block_hu.shape, bool)
    for turns in range(4):
        inside &= np.rot90(_bone_above(np.ascontiguousarray(np.rot90(block_hu, turns))), -turns)
    tissue = (block_hu > SOFT_TISSUE_HU[0]) & (block_hu <= SKULL_ABOVE_HU)
    return float(np.sum(inside & tissue) / max(tissue.sum(), 1))


@kernel()
def _bone_above(block_hu: Floats) -> Mask:
    found = np.zeros(block_hu.shape, np.bool_)
    for row in range(1, len(block_hu)):
        for column in range(block_hu.shape[1]):
            hu = block_hu[row, column]
            found[row, column] = (hu > SKULL_ABOVE_HU) | ((hu > FAT_BELOW_HU) & found[row - 1, column])
    return found
