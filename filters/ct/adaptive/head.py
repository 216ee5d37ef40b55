"""Telling a head from a trunk by its outline, which a craniectomy, a thin skull or the face hardly changes."""

import numpy as np

from ..arrays import Floats, Spacing
from ..noise import SOFT_TISSUE_HU
from .grid import STRIDE
from .noise_map import NoiseMap, by_block

# Each pair gives where a measure stops speaking for a head, and where it speaks for one fully.
DIAMETER_MM = (250, 205)
NOT_WIDE, UPRIGHT = (0.7, 0.88), (1.0, 1.12)  # height ÷ width. A trunk is wider than it is deep.
BONE_SHARE = (0.005, 0.02)
CUT_OFF_SHARE = (0.4, 0.2)  # of the field's rim that lies in soft tissue, as in a scan of the heart or spine alone
BONE_ABOVE_HU = 180  # and three SDs of the noise


def headness(hu: Floats, noise_map: NoiseMap, pixel_mm: Spacing, is_assumed: bool, named_head: bool) -> float:
    """From 0 for a trunk to 1 for a head, changing as slowly from slice to slice as the outline does.

    A header that names the head is believed, but for the large sections of a scan that runs on into the trunk.
    If the pixel spacing `is_assumed`, so is the size, and the section's proportions stand in for it.
    """
    tissue = noise_map.block_hu > SOFT_TISSUE_HU[0]
    if not tissue.any():
        return float(named_head)
    height, width = (4 * STRIDE * mm * (np.std(at) + 0.1) for at, mm in zip(np.nonzero(tissue), pixel_mm, strict=True))
    small, not_wide = _degree(np.sqrt(height * width), DIAMETER_MM), _degree(height / width, NOT_WIDE)
    if named_head:
        return max(small, is_assumed * not_wide)
    bone_hu = BONE_ABOVE_HU + 3 * float(by_block(noise_map.sigma_hu)[tissue].mean())
    bone = np.count_nonzero(hu[::2, ::2] > bone_hu) * 4 / (tissue.sum() * STRIDE**2)
    around = 0.5 + 0.492 * np.exp(2j * np.pi * np.arange(128) / 128) + 0.5j
    rim_hu = hu[(around.imag * hu.shape[0]).astype(int), (around.real * hu.shape[1]).astype(int)]
    cut_off = np.mean((rim_hu > SOFT_TISSUE_HU[0]) & (rim_hu < bone_hu))
    shape = max(small * not_wide, is_assumed * _degree(height / width, UPRIGHT))
    return shape * _degree(bone, BONE_SHARE) * _degree(cut_off, CUT_OFF_SHARE)


def _degree(value: float, ends: tuple[float, float]) -> float:
    return float(np.clip((value - ends[0]) / (ends[1] - ends[0]), 0, 1))
