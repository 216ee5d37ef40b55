"""The adaptive method: map the noise, estimate the clean slice by LC-NLM, and subtract a share of the noise."""

import numpy as np

from ..arrays import Floats, Mask, Spacing
from ..database import Database
from .blur import blur
from .bone import spare_bone
from .confidence import confidence, tissue_is_mostly_flat
from .head import headness
from .matches import TREES, detail_of, matched_estimate
from .network import network_estimate
from .noise_map import NoiseMap, map_noise
from .peaks import smoothing, spare_peaks
from .scales import ASSUMED_MM, WorkingGrid, resized
from .strength import Strength, shares_removed
from .wiener import removable, wiener_noise

# How many times the noise's power an estimate must have for a coefficient to be half kept. Matches follow some of the
# noise, and a slice that is its own estimate has all of it.
MATCHED_MARGIN, OWN_MARGIN = 2.0, 8.0
SMALL_MATRIX = 256  # with fewer pixels a side, a slice is either a part of one or has large pixels

# glibc keeps freed memory only up to twice the largest block that it has seen freed. Without this one, which is never
# touched, every slice would fault its working arrays in afresh, and take half as long again.
np.empty(30 << 20, np.uint8)


def denoise(
    hu: Floats, padding: Mask, spacing: Spacing | None, named_head: bool, database: Database, strength: Strength
) -> Floats:
    """Filter a slice whose padding has been filled. It is mirrored at its border, and keeps its range of values."""
    pixel_mm = spacing or ASSUMED_MM
    noise_map, grid = map_noise(hu, padding), WorkingGrid.of(hu.shape, pixel_mm)
    working, working_mm = (grid.reduced(hu), grid.pixel_mm) if grid else (hu, pixel_mm)
    working_map = map_noise(working, resized(padding, grid.shape)) if grid else noise_map
    head = headness(working, working_map, working_mm, spacing is None, named_head)
    trust = min(confidence(working, working_map), confidence(hu, noise_map, is_fine=True) if grid else 1)
    if spacing is None and min(hu.shape) < SMALL_MATRIX:
        trust *= tissue_is_mostly_flat(noise_map)
    shares = trust * shares_removed(working_map, working_mm, head, strength)
    noise = _noise_in(working, working_map, working_mm, shares, database)
    if grid:
        shares = resized(shares, noise_map.block_hu.shape)
        noise = grid.combined(noise, wiener_noise(hu, hu, noise_map, OWN_MARGIN, removable(pixel_mm), shares))
    spare_bone(hu, noise)
    np.subtract(hu, noise, out=noise)
    return noise.clip(hu.min(), hu.max(), out=noise)


def _noise_in(hu: Floats, noise_map: NoiseMap, pixel_mm: Spacing, shares: Floats, database: Database) -> Floats:
    sigma_hu = noise_map.by_pixel(hu.shape)
    detail = detail_of(hu, sigma_hu)
    smoothed = blur(detail, *smoothing(pixel_mm), 1)
    if database.is_network:
        estimate = network_estimate(hu, noise_map, database.arrays)
    else:
        estimate = matched_estimate(hu, sigma_hu, detail, smoothed, database.forest(TREES))
    del sigma_hu, detail
    noise = wiener_noise(hu, estimate, noise_map, MATCHED_MARGIN, removable(pixel_mm), shares)
    spare_peaks(smoothed, noise_map, pixel_mm, noise)
    return noise
