"""The fine anatomy that a filter keeps in a real scan, where there is no truth to compare with.

Anatomy persists from slice to slice, and noise does not. So the fine detail that a slice shares with slices a little
way to either side is real, and is the finding whose contrast is measured.
"""

from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from ...contrast import Kept, kept
from ..arrays import Mask
from .tissues import filled
from .types import Image

SLAB_SLICES, TILE_PIXELS = 5, 16
_DETAIL_SD_PIXELS = 2
_LEAST_FILLED = 0.7  # of a tile, by its tissue
_CLEAR_SDS = 6  # of a tile's shared detail, were its pixels independent. About four of them make one that is.


def structure_kept(slices: Image, filtered: Mapping[str, Image]) -> dict[str, dict[str, Kept]]:
    """By tissue, then by the name of each filtered slab. Its findings are the tiles that clearly hold some anatomy.

    A slab is the middle of `slices`, which reach as far beyond each of its ends as noise is shared between slices.
    """
    apart, detail = (len(slices) - SLAB_SLICES) // 2, _detail(slices)
    own, beside = detail[apart:-apart], detail[: -2 * apart] + detail[2 * apart :]
    left = {name: _detail(slab) for name, slab in filtered.items()}
    down, across = np.indices(own.shape[1:]) // TILE_PIXELS
    tiles = np.broadcast_to(1 + down * (across.max() + 1) + across, own.shape)
    found = {}
    for tissue, mask in _tissues(slices[apart:-apart]).items():
        products = (own * beside)[mask]
        area, shared, power = (np.bincount(tiles[mask], products**n, tiles.max() + 1) for n in (0, 1, 2))
        is_clear = (area > _LEAST_FILLED * SLAB_SLICES * TILE_PIXELS**2) & (shared > _CLEAR_SDS * np.sqrt(power))
        found[tissue] = {name: kept(own, one, beside, tiles * (mask & is_clear[tiles])) for name, one in left.items()}
    return found


def _smoothed(slices: Image, sd: float) -> Image:
    return np.asarray(ndimage.gaussian_filter(np.maximum(slices, -1024, dtype=np.float32), sd, axes=(1, 2)))


def _detail(slices: Image) -> Image:
    return np.asarray(np.maximum(slices, -1024) - _smoothed(slices, _DETAIL_SD_PIXELS))


def _tissues(slab: Image) -> dict[str, Mask]:
    """Spongy bone is what a cortex encloses, well away from anything as dense as a cortex."""

    def inner(mask: Mask, pixels: int) -> Mask:
        return np.asarray(ndimage.binary_erosion(mask, cross, pixels))

    cross, level = ndimage.generate_binary_structure(2, 1)[None], _smoothed(slab, 1.5)
    cortex = inner(ndimage.binary_dilation(_smoothed(slab, 0.6) > 170, cross, 4), 4)
    bone, body = (np.array([filled(one) for one in masks]) for masks in (cortex, level > -500))
    return {"spongy bone": inner(bone, 5) & inner(level < 420, 2), "lung": inner(body & (_smoothed(slab, 3) < -600), 3)}
