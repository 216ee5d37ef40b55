"""Checks on a noise map, which takes the flattest parts of a slice for noise even where nothing is flat."""

import numpy as np

from ...cache import kernel
from ..arrays import Floats, Mask
from ..matching.intrinsics import U
from .blocks import STRIDE, TILE, by_block
from .noise_map import NoiseMap

# Each pair gives where confidence begins to fall, and where it is gone.
QUIET_SHARES = {0.1: 0.08, 0.32: 0.25}  # a size in SDs: the share of Gaussian noise that is smaller
EXCESS, FINE_EXCESS = (1.1, 1.45), (1.35, 1.75)  # over those shares. The map of small pixels is rougher.
FLATTEST, STEP_SD = 0.04, (0.7, 1.5)  # noise alone makes the means of neighbouring blocks span about 0.4 of its SD
ONE_SIDED = (40, 70)  # the strongest direction's power over the weakest's. Streaks between the shoulders reach 30.
FLAT_SHARE = (0.25, 0.4)  # this one rises
AIR_FLATNESS = 0.04  # air never has more, and is not sampled
SPACING = 5  # of the pixels that are sampled along a row


def confidence(hu: Floats, noise_map: NoiseMap, is_fine: bool = False) -> float:
    """From 1 down to 0, as what the map measured looks less like noise."""
    return _is_everywhere(hu, noise_map, FINE_EXCESS if is_fine else EXCESS) * _has_every_direction(noise_map)


def _is_everywhere(hu: Floats, noise_map: NoiseMap, limits: tuple[float, float]) -> float:
    """From 1 down to 0 if too many pixels of tissue are quieter than the map allows.

    Then what it measured is sparse, as burned-in lines and the edges on large pixels are, and noise is not.
    """
    sizes, weights, is_tissue = _curvatures(hu, noise_map.sigma_hu, noise_map.flatness, noise_map.tissue)
    tissue = sizes[is_tissue > 0]
    if not (len(tissue) and weights.any()):
        return 1.0
    typical = np.sqrt(np.average(np.square(sizes), weights=weights))
    # Two standard errors are allowed for, which matters in a small image.
    excess = max(
        np.count_nonzero(tissue <= size * typical) / (share * len(tissue)) - 2 / np.sqrt(share * len(tissue))
        for size, share in QUIET_SHARES.items()
    )
    return float(np.interp(excess, limits, [1, 0]))


def _has_every_direction(noise_map: NoiseMap) -> float:
    """From 1 down to 0 if nearly all that was measured runs one way, as lines and the steps between thick slices do."""
    by_direction = noise_map.by_direction
    return float(np.interp(by_direction.max() / by_direction.min(), ONE_SIDED, [1, 0]))


def tissue_is_mostly_flat(noise_map: NoiseMap) -> float:
    """From 1 down to 0 if little of the tissue holds noise alone. Then the pixels may be large."""
    flatness = noise_map.flatness[noise_map.tissue]
    return float(np.interp(flatness.mean(), FLAT_SHARE, [0, 1])) if len(flatness) else 1.0


def tissue_is_flat_somewhere(noise_map: NoiseMap) -> float:
    """From 1 down to 0 if even the flattest tissue has more structure than its noise, which is then overstated."""
    steps = (noise_map.steps_hu / by_block(noise_map.sigma_hu))[noise_map.tissue]
    if not len(steps):
        return 1.0
    return float(np.interp(np.partition(steps, rank := int(FLATTEST * len(steps)))[rank], STEP_SD, [1, 0]))


@kernel(fastmath=True, error_model="numpy")
def _curvatures(hu: Floats, sigma_hu: Floats, flatness: Floats, tissue: Mask) -> Floats:
    """For a lattice of pixels: the size of the Laplacian ÷ the noise SD, and their block's `flatness` and `tissue`."""
    height, width = hu.shape
    found, count = np.empty((3, (height // 3 + 1) * (width // SPACING + 1)), np.float32), 0
    for band in range(1, height - 3, 3):
        for column in range(1 + band % SPACING, width - 1, SPACING):
            row = band + column % 3  # so that the lattice cannot fall into step with a grid of lines
            block = U((row + STRIDE // 2) // STRIDE), U((column + STRIDE // 2) // STRIDE)
            if not tissue[block] and flatness[block] < AIR_FLATNESS:
                continue
            around = hu[row - 1, column] + hu[row + 1, column] + hu[row, column - 1] + hu[row, column + 1]
            dither = count * 0.618 % 1 - 0.5  # or whole HU would put too many pixels at exactly zero
            found[0, count] = abs(4 * hu[row, column] - around + dither) / sigma_hu[row // TILE, column // TILE]
            found[1, count], found[2, count] = flatness[block], tissue[block]
            count += 1
    return found[:, :count]
