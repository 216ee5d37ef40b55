"""Sparing bone.

It is read in a wide window, where noise matters less than fine detail, so less is removed from it. And it is thin, so
any smoothing moves some of its density into the tissue beside it; that is given back.
"""

import numpy as np
from scipy import ndimage

from ...cache import kernel
from ..arrays import Floats

SOFT_HU, BONE_HU = 350.0, 450.0  # between these, a pixel counts partly as bone
BINOMIAL = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)  # a blur with an SD of one pixel
SPARED = 0.35  # of the change
CELL = 8  # the loss is summed over squares of this side, and spread over the bone in a few of them


def spare_bone(hu: Floats, change: Floats) -> None:
    """Reduce the filter's change in bone, in place, and make it average to nothing over each piece."""
    bone, sums = _reduce(np.pad(hu, len(BINOMIAL) // 2, "edge"), change)
    changed, amount = ndimage.gaussian_filter(sums, (0, 1, 1), truncate=2)
    _subtract(bone, changed / (amount + np.float32(0.1)), change)


@kernel(fastmath=True)
def _reduce(padded: Floats, change: Floats) -> tuple[Floats, Floats]:
    """Reduces the change. Returns how far each pixel is bone, and each cell's sums of the change and of the bone."""
    height, width = change.shape
    bone = np.empty((height, width), np.float32)
    sums = np.zeros((2, height // CELL + 1, width // CELL + 1), np.float32)
    down = np.empty(padded.shape[1], np.float32)
    for row in range(height):
        line = bone[row]
        for column in range(len(down)):
            total = np.float32(0)
            for tap in range(len(BINOMIAL)):
                total += np.float32(BINOMIAL[tap]) * padded[row + tap, column]
            down[column] = total
        for column in range(width):
            total = np.float32(-SOFT_HU)
            for tap in range(len(BINOMIAL)):
                total += np.float32(BINOMIAL[tap]) * down[column + tap]
            line[column] = min(max(total / np.float32(BONE_HU - SOFT_HU), np.float32(0)), np.float32(1))
        for column in range(width):
            if line[column]:
                change[row, column] *= 1 - SPARED * line[column]
                sums[0, row // CELL, column // CELL] += line[column] * change[row, column]
                sums[1, row // CELL, column // CELL] += line[column] * line[column]
    return bone, sums


@kernel(fastmath=True)
def _subtract(bone: Floats, mean_change: Floats, change: Floats) -> None:
    for row in range(change.shape[0]):
        for column in range(change.shape[1]):
            if bone[row, column]:
                change[row, column] -= bone[row, column] * mean_change[row // CELL, column // CELL]
