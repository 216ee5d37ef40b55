"""How a phantom's CT number varies across a slice, and from slice to slice."""

from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from ..arrays import Indices, Mask
from .intervals import SECTORS, sector_of
from .section import Section

_DEPTHS = 0.1, 0.35, 0.7  # where the outer ring, the inner ring and the centre start, as shares of the radius
_STEP_HU = 4


def uniformity_regions(section: Section, uniform: Mask) -> Indices:
    """Labels for the centre and the sectors of two rings. 0 is the rest, and any region that is not half uniform."""
    depth = ndimage.distance_transform_edt(np.pad(section.outline, 1))[1:-1, 1:-1]
    ring = np.searchsorted(_DEPTHS, depth / depth.max())
    sector = sector_of(*(np.indices(depth.shape) - np.reshape(section.centre, (2, 1, 1))))
    labels = np.where(ring % len(_DEPTHS), ring * SECTORS + sector, ring)
    is_whole = 2 * np.bincount(labels.ravel(), uniform.ravel()) > np.bincount(labels.ravel())
    return np.asarray(labels * (uniform & is_whole[labels]))


def steady_levels(sections: Mapping[int, Section]) -> dict[int, float]:
    """The main material's HU in each slice, but for those on the slope from one module to the next."""
    levels = [section.level_hu for section in sections.values()]
    around = zip(sections, levels, levels[:1] + levels[:-1], levels[1:] + levels[-1:], strict=True)
    return {n: hu for n, hu, *ends in around if not min(ends) + 1 < hu < max(ends) - 1 or np.ptp(ends) < _STEP_HU}
