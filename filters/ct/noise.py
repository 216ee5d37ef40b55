"""One noise figure for a slice, measured where its noise map found nothing but noise."""

from collections.abc import Sequence

import numpy as np

from ..cache import kernel
from .adaptive.blocks import STRIDE
from .adaptive.noise_map import SOFT_TISSUE_BELOW_HU, NoiseMap
from .arrays import Floats, Indices, Spacing
from .matching.intrinsics import U

# The side of a square region. A smaller one would miss the coarse part of the noise, which is most of what is left.
REGION_MM, REGION_PIXELS = 8.5, (12, 32)
FLAT_ENOUGH = 0.3  # of the flattest region's flatness
MOST_PIXELS = 60_000


def soft_tissue_noise(versions: Sequence[Floats], noise_map: NoiseMap, pixel_mm: Spacing) -> list[float]:
    """The noise SD in HU as a physicist takes it, in small uniform regions of soft tissue (or of whatever there is).

    The map is of the first version of the slice. Only the regions that it shows to be flat are read, in each version.
    """
    step = min(round(np.clip(REGION_MM / max(pixel_mm), *REGION_PIXELS) / STRIDE), min(versions[0].shape) // STRIDE)
    if step < 2:
        return [0.0] * len(versions)
    side, is_soft = STRIDE * step, noise_map.tissue & (noise_map.block_hu < SOFT_TISSUE_BELOW_HU)
    flatness = noise_map.flatness * (is_soft + np.float32(0.1))
    for axis, length in enumerate(versions[0].shape):  # the least of the blocks within each region
        starts = step * np.arange(length // side)
        flatness = np.min([flatness.take(starts + block, axis) for block in range(1, step)], axis=0)
    corners = side * np.argwhere(flatness >= FLAT_ENOUGH * flatness.max())
    corners = np.ascontiguousarray(corners[:: len(corners) * side**2 // MOST_PIXELS + 1])
    return [float(np.sqrt(np.median(_variances(hu, corners, side)))) for hu in versions]


@kernel(fastmath=True)
def _variances(hu: Floats, corners: Indices, side: int) -> Floats:
    variances = np.empty(len(corners), np.float32)
    for region in range(len(corners)):
        top, left, total, squares = corners[region, 0], corners[region, 1], 0.0, 0.0
        for y in range(top, top + side):
            for x in range(left, left + side):
                value = float(hu[U(y), U(x)] - hu[top, left])
                total, squares = total + value, squares + value * value
        variances[region] = max(squares - total * total / side**2, 0) / (side**2 - 1)
    return variances
