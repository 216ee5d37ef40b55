"""Telling a head from a trunk by its outline, which a craniectomy, a thin skull or the face hardly changes."""

import numpy as np

from ..arrays import Floats, Indices, Spacing
from .blocks import STRIDE, by_block
from .blur import ramp
from .noise_map import TISSUE_ABOVE_HU, NoiseMap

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
    tissue = noise_map.tissue
    if not tissue.any():
        return float(named_head)
    height, width = (4 * STRIDE * mm * (_spread(tissue.sum(axis=1 - axis)) + 0.1) for axis, mm in enumerate(pixel_mm))
    small, not_wide = _degree(np.sqrt(height * width), DIAMETER_MM), _degree(height / width, NOT_WIDE)
    if named_head:
        return max(small, is_assumed * not_wide)
    if not (shape := max(small * not_wide, is_assumed * _degree(height / width, UPRIGHT))):
        return 0.0
    bone_hu = BONE_ABOVE_HU + 3 * float(by_block(noise_map.sigma_hu)[tissue].mean())
    bone = np.count_nonzero(hu[::2, ::2] > bone_hu) * 4 / (tissue.sum() * STRIDE**2)
    around = 0.5 + 0.492 * np.exp(2j * np.pi * np.arange(128) / 128) + 0.5j
    rim_hu = hu[(around.imag * hu.shape[0]).astype(int), (around.real * hu.shape[1]).astype(int)]
    cut_off = np.mean((rim_hu > TISSUE_ABOVE_HU) & (rim_hu < bone_hu))
    return shape * _degree(bone, BONE_SHARE) * _degree(cut_off, CUT_OFF_SHARE)


def _spread(counts: Indices) -> float:
    """The SD of the places that these are the counts of."""
    places = np.arange(len(counts))
    return float(np.sqrt(max(counts @ places**2 / counts.sum() - (counts @ places / counts.sum()) ** 2, 0)))


def _degree(value: float, ends: tuple[float, float]) -> float:
    return float(ramp(value, *ends))
