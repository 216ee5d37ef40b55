"""Keeping thin bone's density. Any smoothing moves some of it into the tissue beside it, and that is given back."""

import numpy as np

from ...cache import kernel
from ..arrays import Floats
from ..matching.intrinsics import U
from .blocks import STRIDE, TILE
from .blur import blur, gaussian, local_maximum
from .matches import STEPS_PER_SD
from .noise_map import NoiseMap

SOFT_HU, BONE_HU = 250.0, 350.0  # between these, a smoothed pixel counts partly as bone
PLAIN_SD = (6.0, 6.8)  # and between these heights above the noise, in SDs, which no series of noise reaches
RIM_SD = 20.0  # the rim of anything wide counts fully only from here, so that noise cannot pick specks out of it
SMOOTHING = gaussian(1)
SPARED = 0.95  # of the change
CELL = 8  # the loss is summed over squares of this side, and spread over the bone in a few of them
F = np.float32


def keep_density(smooth_hu: Floats, smoothed: Floats, sd: Floats, noise_map: NoiseMap, change: Floats) -> None:
    """Reduce the filter's change in thin bone, in place, and make it average to nothing over each piece.

    Such bone is dense, and its `smoothed` detail is far above the noise's `sd`. By density alone, the noise peaks in an
    enhanced vessel would count too, and be given back as specks.
    """
    wide_hu = -local_maximum(-noise_map.block_hu)  # the level of what is over 16 pixels wide, spread to cover its rim
    for _ in range(3):
        wide_hu = local_maximum(wide_hu)
    per_sd = np.array([1 / sd, F(STEPS_PER_SD) / (sd * noise_map.sigma_hu)]).repeat(TILE, 2)
    bone, sums = _reduce(smooth_hu, smoothed, wide_hu.repeat(STRIDE, 1), per_sd, change)
    changed, amount = (blur(each, SMOOTHING, SMOOTHING, 1) for each in sums)
    _subtract(bone, (changed / (amount + F(0.1))).repeat(CELL, 1), change)


@kernel(fastmath=True)
def _reduce(
    smooth_hu: Floats, smoothed: Floats, wide_hu: Floats, per_sd: Floats, change: Floats
) -> tuple[Floats, Floats]:
    """How far each pixel is thin bone; and each cell's sums of that times the reduced change, and times itself."""
    height, width = change.shape
    bone, sums = np.empty_like(change), np.empty((2, -(-height // CELL), -(-width // CELL)), F)
    lines, least = np.empty((2, CELL * sums.shape[2]), F), F(PLAIN_SD[0])
    for band in range(sums.shape[1]):
        lines[:] = 0
        for row in range(CELL * band, min(CELL * (band + 1), height)):
            for x in range(width):
                dense = (smooth_hu[row, x] - F(SOFT_HU)) / F(BONE_HU - SOFT_HU)
                high = smoothed[row, x] * per_sd[0, U(row // TILE), x]
                thin = min((smooth_hu[row, x] - wide_hu[U(row // STRIDE), x]) * per_sd[1, U(row // TILE), x], high)
                plain = max((thin - least) / F(PLAIN_SD[1] - PLAIN_SD[0]), (high - least) / F(RIM_SD - PLAIN_SD[0]))
                bone[row, x] = max(min(dense, plain, F(1)), F(0))
            for x in range(width):
                change[row, x] *= F(1) - F(SPARED) * bone[row, x]
                lines[0, x] += bone[row, x] * change[row, x]
                lines[1, x] += bone[row, x] * bone[row, x]
        for layer in range(2):
            for cell in range(sums.shape[2]):
                total = F(0)
                for x in range(CELL):
                    total += lines[layer, U(CELL * cell + x)]
                sums[layer, band, cell] = total
    return bone, sums


@kernel(fastmath=True)
def _subtract(bone: Floats, mean_change: Floats, change: Floats) -> None:
    for row in range(change.shape[0]):
        for column in range(change.shape[1]):
            change[row, column] -= bone[row, column] * mean_change[row // CELL, column]
