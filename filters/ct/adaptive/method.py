"""The adaptive method: map the noise, estimate the clean slice by LC-NLM, and subtract a share of the noise."""

from functools import cache

import numpy as np

from ..arrays import Floats, Mask, Spacing
from ..database import Database
from .blocks import merged, split
from .bone import keep_density
from .confidence import confidence, tissue_is_mostly_flat
from .finding_band import coarseness, measure_band
from .head import headness
from .matches import SMOOTHING_SD, TREES, detail_of, matched_estimate
from .network import network_estimate
from .noise_map import NoiseMap, map_noise
from .peaks import plain_peaks, spare_peaks
from .scales import ASSUMED_MM, WorkingGrid, resized
from .strength import Strength, is_too_coarse, removable, shares_removed
from .texture import FINE_TEXTURE_PER_MM, TEXTURE_PER_MM, texture_bands, texture_factors, within_bone
from .wiener import wiener_noise

# How many times the noise's power an estimate must have for a coefficient to be half kept. Matches follow little of the
# noise, though more in streaks. A slice that is its own estimate has all of it, so there the half is at six SDs.
MATCHED_MARGIN, OWN_MARGIN = 2.2, 36.0
SMALL_MATRIX = 256  # with fewer pixels a side, a slice is either a part of one or has large pixels


def denoise(
    hu: Floats,
    padding: Mask,
    noise_map: NoiseMap,
    spacing: Spacing | None,
    named_head: bool,
    database: Database,
    strength: Strength,
) -> Floats:
    """Filter a slice whose padding has been filled. It is mirrored at its border, and keeps its range of values."""
    pixel_mm = spacing or ASSUMED_MM
    if is_too_coarse(hu.shape, pixel_mm):
        return hu.copy()
    _keep_freed_memory()
    grid = WorkingGrid.of(hu.shape, pixel_mm)
    working, working_mm = (grid.reduced(hu), grid.pixel_mm) if grid else (hu, pixel_mm)
    working_map = map_noise(working, resized(padding, grid.shape)) if grid else noise_map
    head = headness(working, working_map, working_mm, spacing is None, named_head)
    trust = min(confidence(working, working_map), confidence(hu, noise_map, is_fine=True) if grid else 1)
    if spacing is None and min(hu.shape) < SMALL_MATRIX:
        trust *= tissue_is_mostly_flat(noise_map)
    shares = trust * shares_removed(working_map, head, strength)

    detail, smoothed, smooth_hu = detail_of(working, working_map.sigma_hu)
    if database.is_network:
        estimate = network_estimate(working, working_map, database.arrays)
    else:
        estimate = matched_estimate(working, working_map, detail, smoothed, database.forest(TREES))
    band, bone = measure_band(smoothed, SMOOTHING_SD, working_map), within_bone(smooth_hu, working_map, working_mm)
    coarse = coarseness(band, working_map, working_mm)
    noise, factors = _noise_in(working_map, working_mm, split(estimate), coarse, bone)
    if grid:  # the frequencies that it lacks are filtered on the slice's own, with no matching
        steps, (rows, columns) = np.divide(grid.shape, hu.shape), noise_map.block_hu.shape
        fine, fine_factors = _noise_in(
            noise_map, pixel_mm, None, coarse, resized(bone, (rows // 2, columns // 2), steps)
        )
        factors = np.minimum(factors, resized(fine_factors, factors.shape, 1 / steps))

    shares *= factors
    noise = merged(noise, shares, *working.shape)
    keep_density(smooth_hu, smoothed, band.local_sd, working_map, noise)
    if grid:
        noise = grid.combined(noise, merged(fine, resized(shares, (rows, columns), steps), *hu.shape))
    spare_peaks(plain_peaks(detail, smoothed, band, working_map, working_mm), pixel_mm, noise)
    np.subtract(hu, noise, out=noise)
    return noise.clip(hu.min(), hu.max(), out=noise)


@cache
def _keep_freed_memory() -> None:
    """glibc keeps freed memory only up to twice the largest block that it has seen freed, so show it a large one.

    Otherwise every slice faults its working arrays in afresh, and takes half as long again. The block is never touched.
    """
    np.empty(30 << 20, np.uint8)


def _noise_in(
    noise_map: NoiseMap, pixel_mm: Spacing, estimate: Floats | None, coarse: float, bone: Floats
) -> tuple[Floats, Floats]:
    """The mapped slice's noise, `split`, and each block's factor on it for texture. It may be its own estimate."""
    clean, margin, band_per_mm = (
        (noise_map.phased, OWN_MARGIN, FINE_TEXTURE_PER_MM)
        if estimate is None
        else (estimate, MATCHED_MARGIN, TEXTURE_PER_MM)
    )
    by_frequency, bands = removable(noise_map, pixel_mm, coarse), texture_bands(pixel_mm, band_per_mm)
    noise, taken = wiener_noise(noise_map, clean, margin, by_frequency, bands)
    return noise, texture_factors(taken, noise_map, pixel_mm, bone)
