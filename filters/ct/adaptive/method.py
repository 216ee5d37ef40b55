"""The adaptive method: map the noise, estimate it patch by patch, and subtract a share of it."""

import numpy as np

from ..arrays import Floats, Mask
from ..database import Database
from . import kernels
from .bone import spare_bone
from .grid import STRIDE, PatchGrid
from .kernels import PATCH
from .network import Network
from .noise_map import TEXTURE_FEATURES, map_noise
from .strength import Strength, shares_removed

MARGIN = PATCH - STRIDE  # pixels nearer than this to the edge are covered by too few patches
BATCH = 192  # patches at once: few enough that the work stays in the processor's cache


def denoise(hu: Floats, padding: Mask, database: Database, strength: Strength) -> Floats:
    """Filter a slice whose padding has been filled. It is mirrored at its border, and keeps its range of values."""
    noise_map = map_noise(hu, padding)
    padded = np.pad(hu, [(MARGIN, MARGIN + -side % STRIDE) for side in hu.shape], "symmetric")
    grid = PatchGrid(padded.shape[0], padded.shape[1], PATCH)
    planes, starts = grid.polyphase_split(padded), grid.starts()
    rows, columns = (centres - MARGIN for centres in grid.centres())
    tiles = noise_map.tiles_at(rows, columns)[: grid.patches]
    textures, sigma_hu = noise_map.texture.reshape(TEXTURE_FEATURES, -1), noise_map.sigma_hu.take(tiles)
    scale = -sigma_hu * shares_removed(noise_map, strength).take(noise_map.blocks_at(rows, columns)[: grid.patches])

    change, network = np.zeros_like(planes), Network(database.arrays, BATCH)
    for first in range(0, grid.patches, BATCH):
        batch = slice(first, first + BATCH)
        network.run(planes, starts + first, sigma_hu[batch], textures, tiles[batch])
        kernels.scatter(network.noise, scale[batch], starts + first, change)
    change = grid.polyphase_merge(change)[MARGIN : MARGIN + hu.shape[0], MARGIN : MARGIN + hu.shape[1]].copy()
    spare_bone(hu, change)
    change += hu
    return change.clip(hu.min(), hu.max(), out=change)
