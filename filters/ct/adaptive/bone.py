"""Sparing bone.

It is read in a wide window, where noise matters less than fine detail, so less is removed from it. And it is thin, so
any smoothing moves some of its density into the tissue beside it; that is given back.
"""

import numpy as np

from ...cache import kernel
from ..arrays import Floats
from .blur import blur, gaussian

SOFT_HU, BONE_HU = 350.0, 450.0  # between these, a pixel counts partly as bone
SMOOTHING = gaussian(1)
SPARED = 0.35  # of the change
CELL = 8  # the loss is summed over squares of this side, and spread over the bone in a few of them


def spare_bone(hu: Floats, change: Floats) -> None:
    """Reduce the filter's change in bone, in place, and make it average to nothing over each piece."""
    bone = blur(hu, SMOOTHING, SMOOTHING, 1)
    changed, amount = (blur(sums, SMOOTHING, SMOOTHING, 1) for sums in _reduce(bone, change))
    _subtract(bone, changed / (amount + np.float32(0.1)), change)


@kernel(fastmath=True)
def _reduce(bone: Floats, change: Floats) -> Floats:
    """Turn `bone` from HU into how far each pixel is bone, and reduce the change. Returns each cell's sums of both."""
    height, width = change.shape
    sums = np.zeros((2, height // CELL + 1, width // CELL + 1), np.float32)
    for row in range(height):
        line = bone[row]
        for column in range(width):
            share = (line[column] - np.float32(SOFT_HU)) / np.float32(BONE_HU - SOFT_HU)
            line[column] = min(max(share, np.float32(0)), np.float32(1))
        for column in range(width):
            if line[column]:
                change[row, column] *= 1 - SPARED * line[column]
                sums[0, row // CELL, column // CELL] += line[column] * change[row, column]
                sums[1, row // CELL, column // CELL] += line[column] * line[column]
    return sums


@kernel(fastmath=True)
def _subtract(bone: Floats, mean_change: Floats, change: Floats) -> None:
    for row in range(change.shape[0]):
        for column in range(change.shape[1]):
            if bone[row, column]:
                change[row, column] -= bone[row, column] * mean_change[row // CELL, column // CELL]
