"""The Wiener step: an estimate of the clean slice says how much of each local frequency of the measured one is noise.

The result is made of the measured slice's own coefficients, scaled down. Nothing of a database's patches is pasted in.
"""

from functools import cache

import numpy as np
from scipy import fft

from ...cache import kernel
from ..arrays import Floats, Indices, Spacing
from .grid import STRIDE, PatchGrid, gather, scatter
from .matmul import aligned, multiply
from .noise_map import DIRECTIONS, NoiseMap, power_at

SIDE = 8
BATCH = 64  # blocks at once: few enough that the work stays in the processor's nearest cache
FREQUENCIES = np.arange(SIDE) / (2 * SIDE)  # of a block's cosines, in cycles a pixel
# Findings lie below FINDINGS_PER_MM, where nothing is removed. Above it, what is left falls off as the ratio of a 2 mm
# finding's spectrum to the noise's, which keeps the most of its contrast for the noise that stays.
FINDINGS_PER_MM, FALL_OFF_MM2 = 0.118, 9.6
# Between these pixel sizes, anatomy becomes as fine as the noise, and an axis ceases to tell the two apart.
COARSE_MM = (1.0, 2.5)


def removable(pixel_mm: Spacing) -> Floats:
    """For each of a block's coefficients, the share that lies above the band of findings."""
    fineness = np.interp(pixel_mm, COARSE_MM, [1, 0])
    down, across = np.outer(fineness / pixel_mm, FREQUENCIES)
    frequency = np.maximum(np.hypot(down[:, None], across), FINDINGS_PER_MM).ravel()
    kept = FINDINGS_PER_MM / frequency * np.exp(FALL_OFF_MM2 * (FINDINGS_PER_MM**2 - frequency**2))
    return np.asarray((1 - kept) * fineness.mean(), np.float32)


def wiener_noise(
    hu: Floats, estimate: Floats, noise_map: NoiseMap, margin: float, by_coefficient: Floats, by_block: Floats
) -> Floats:
    """The noise to subtract from `hu`, found in 8×8 cosine transforms at every fourth row and column.

    A coefficient is half kept where the estimate has `margin` times the noise's power. The noise is then scaled
    `by_coefficient`, and `by_block` of the noise map.
    """
    grid = PatchGrid.covering(hu.shape, SIDE)
    centres = grid.centres()
    levels = noise_map.levels.reshape(DIRECTIONS, -1).take(noise_map.tiles_at(*centres), axis=1)
    shares = by_block.take(noise_map.blocks_at(*centres)[: grid.patches])
    powers = np.float32(margin) * power_at(noise_map, FREQUENCIES)
    planes = grid.split(hu)
    noise, working = np.zeros_like(planes), aligned(4 * SIDE**2 + DIRECTIONS, BATCH)
    _filter_blocks(
        planes, grid.split(estimate), grid.starts(), *_cosines(), powers, levels, by_coefficient, shares, working, noise
    )
    return grid.merged(noise, hu.shape)


@cache
def _cosines() -> tuple[Floats, Floats]:
    """The transform, and its inverse under a window whose overlapping copies sum to 1."""
    forward = fft.dct(np.eye(SIDE), norm="ortho", axis=0)
    window = np.sin(np.pi * (np.arange(SIDE) + 0.5) / SIDE)
    window /= window + np.roll(window, STRIDE)
    return np.ascontiguousarray(forward, np.float32), np.ascontiguousarray(window[:, None] * forward.T, np.float32)


@kernel(fastmath=True, error_model="numpy")
def _filter_blocks(
    measured: Floats,
    estimate: Floats,
    starts: Indices,
    forward: Floats,
    inverse: Floats,
    powers: Floats,
    levels: Floats,
    by_coefficient: Floats,
    shares: Floats,
    working: Floats,
    noise: Floats,
) -> None:
    area = SIDE * SIDE
    blocks, signal, power = working[:area], working[area : 2 * area], working[2 * area : 3 * area]
    spare, level = working[3 * area : 4 * area], working[4 * area :]
    for first in range(0, len(shares), BATCH):
        count = min(BATCH, len(shares) - first)
        for planes, target in ((measured, blocks), (estimate, signal)):
            gather(planes, starts, first, count, target)
            _transform(forward, target, spare)
        for direction in range(DIRECTIONS):
            level[direction, :count] = levels[direction, first : first + count]
        multiply(powers, level, power)
        for k in range(area):
            for n in range(count):
                # Squaring the ratio makes the gain almost nil, and so almost linear, where there is only noise.
                ratio = min(signal[k, n] * signal[k, n] / power[k, n], np.float32(1e6))
                blocks[k, n] *= by_coefficient[k] / (np.float32(1) + ratio * ratio)
        _transform(inverse, blocks, spare)
        scatter(blocks, shares[first : first + count], starts, first, noise)


@kernel()
def _transform(matrix: Floats, blocks: Floats, spare: Floats) -> None:
    """Multiply each block by `matrix`, down and then across."""
    multiply(matrix, blocks.reshape(SIDE, -1), spare.reshape(SIDE, -1))
    for top in range(0, SIDE * SIDE, SIDE):
        multiply(matrix, spare[top : top + SIDE], blocks[top : top + SIDE])
