"""Tissues, found by their HU."""

import numpy as np
from scipy import ndimage

from ..arrays import Mask
from .types import Image, Range

TISSUES_HU: dict[str, Range] = {
    "lung": (-950, -650),
    "fat": (-150, -50),
    "soft tissue": (0, 200),
    "bone": (250, 2000),
}
_LEAST_BRAIN_MM2, _WIDEST_HEAD_MM2 = 4000, 45_000


def filled(mask: Mask) -> Mask:
    """With its holes filled. The same as `binary_fill_holes`, in a fraction of the time."""
    labels = ndimage.label(np.pad(~mask, 1, constant_values=True))[0]
    return np.asarray(labels[1:-1, 1:-1] != labels[0, 0])


def largest(mask: Mask) -> Mask:
    """The largest connected part."""
    labels, count = ndimage.label(mask)
    return np.asarray(labels == 1 + np.bincount(labels.ravel())[1:].argmax()) if count else mask


def tissue_mask(hu: Image, tissue_hu: Range, margin: int = 3) -> Mask:
    """The pixels inside the body that lie at least `margin` pixels deep in a tissue."""
    return tissue_masks(hu, {"": tissue_hu}, margin)[""]


def tissue_masks(hu: Image, tissues_hu: dict[str, Range] = TISSUES_HU, margin: int = 3) -> dict[str, Mask]:
    smooth = ndimage.gaussian_filter(np.asarray(hu, np.float32), 2)
    body = filled(smooth > -500)
    return {
        name: ndimage.minimum_filter(body & (smooth >= lowest) & (smooth <= highest), 2 * margin + 1, mode="constant")
        for name, (lowest, highest) in tissues_hu.items()
    }


def hu_shifts(before: Image, after: Image, masks: dict[str, Mask] | None = None) -> dict[str, float]:
    """How far each tissue's mean moved, for those that the slice has. Pass `tissue_masks(before)` if it is at hand."""
    change, masks = np.asarray(after, float) - before, masks or tissue_masks(before)
    return {name: float(change[mask].mean()) for name, mask in masks.items() if mask.sum() >= 200}


def shows_brain(hu: Image, spacing_mm: float) -> bool:
    """Whether a closed ring of bone holds soft tissue that fills much of a head-sized body."""
    smooth = ndimage.gaussian_filter(np.asarray(hu, np.float32), 1)
    bone, body = smooth > 200, largest(filled(smooth > -500))
    inside = largest(filled(bone) & ~bone & body)
    least = max(_LEAST_BRAIN_MM2 / spacing_mm**2, 0.35 * body.sum())
    is_head_sized = body.sum() * spacing_mm**2 < _WIDEST_HEAD_MM2
    return bool(is_head_sized and inside.sum() > least and 10 < np.median(smooth[inside]) < 60)
