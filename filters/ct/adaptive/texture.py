"""Sparing texture that looks like noise, as trabecular bone does.

Block by block the two cannot be told apart. But noise is back-projected, so what a ray adds is the same all along it.
Where the Wiener step takes more power than it does elsewhere on the same rays, the rest is anatomy.
"""

import numpy as np

from ...cache import kernel
from ..arrays import Floats, Mask, Spacing
from ..matching.intrinsics import U
from .blocks import ACROSS, DOWN, STRIDE, frequencies
from .blur import blur, gaussian, ramp
from .noise_map import TURNS, NoiseMap

CELL = 2 * STRIDE  # the pixels to a side of the squares that are compared
TEXTURE_PER_MM, FINE_TEXTURE_PER_MM = (0.15, 0.5), (0.5, 0.9)  # on the working grid, and on small pixels
HERE, ELSEWHERE, WIDER = gaussian(0.9), gaussian(1.5), gaussian(2)  # in cells
DRIFT_PER_MM = 0.005  # of the noise's log power along a row or column, since a band holds other rays too
# The excess at which sparing begins, and is complete. Streaks and real anatomy lift soft tissue to about
# 1.5. In bone it is worth keeping some noise to keep faint trabeculae.
EXCESS, EXCESS_IN_BONE = (1.55, 2.15), (1.12, 1.5)
SPARED = 0.87  # of the share
CORTEX_HU, WIDEST_BONE_MM = 220, 110  # the first is of the smoothed slice


def texture_bands(pixel_mm: Spacing, limits_per_mm: tuple[float, float]) -> Floats:
    """Weights for the waves across a block, which the rays down its column make, and for the waves down it."""
    frequency = frequencies(pixel_mm)
    bands = TURNS[::2] * (limits_per_mm[0] < frequency) * (frequency < limits_per_mm[1]) * (DOWN + ACROSS > 1)
    return np.asarray(bands / (bands.sum(axis=1, keepdims=True) + 1e-9), np.float32)


def within_bone(smooth_hu: Floats, noise_map: NoiseMap, pixel_mm: Spacing) -> Floats:
    """For each cell, from 0 to 1: whether cortex encloses it in four directions. Fatty marrow has no HU of its own."""
    rows, columns = (length // 2 for length in noise_map.block_hu.shape)
    gaps = np.where(_greatest(smooth_hu, rows, columns) > CORTEX_HU, np.float32(0), np.float32(np.inf))
    down, across = (np.add(*_least_along(gaps, axis, CELL * mm)) for axis, mm in enumerate(pixel_mm))
    diagonal = np.float32(CELL * np.hypot(*pixel_mm))
    chords = [down, across, *(np.add(*_least_down(gaps, diagonal, slant)) for slant in (-1, 1))]
    return blur((np.max(chords, axis=0) < WIDEST_BONE_MM).astype(np.float32), HERE, HERE, 1)


def texture_factors(taken: Floats, noise_map: NoiseMap, pixel_mm: Spacing, bone: Floats) -> Floats:
    """For each block, the factor on the noise to subtract. `taken` is from `wiener_noise`."""
    down, across = (
        _excess(sums[0], sums[1], axis, pixel_mm[axis]) for axis, sums in enumerate(_cell_sums(taken, noise_map.tissue))
    )
    # A bundle of streaks has an excess in one direction only. In bone, so may trabeculae that run one way.
    # The lower limit in bone is past the reach of chance only over a wider area.
    both = np.minimum(np.sqrt(down * across), EXCESS[1]) * bone
    in_bone = blur(both, WIDER, WIDER, 1) / (blur(bone, WIDER, WIDER, 1) + np.float32(1e-3))
    factors = 1 - SPARED * np.maximum(ramp(np.minimum(down, across), *EXCESS), bone * ramp(in_bone, *EXCESS_IN_BONE))
    return blur(factors.repeat(2, 1).repeat(2, 0), HERE, HERE, 1)


def _excess(power: Floats, typical: Floats, axis: int, mm: float) -> Floats:
    """Each cell's power, over the least in the tissue along that axis."""
    here = blur(power, HERE, HERE, 1) / (blur(typical, HERE, HERE, 1) + np.float32(0.05))
    around, amount = (blur(each, ELSEWHERE, ELSEWHERE, 1) + np.float32(1e-9) for each in (power, typical))
    log_power = np.where(amount > 0.35, np.log(around / amount), np.float32(np.inf))
    return np.asarray(here * np.exp(-np.minimum(*_least_along(log_power, axis, DRIFT_PER_MM * CELL * mm))))


def _least_along(values: Floats, axis: int, rise: float) -> tuple[Floats, Floats]:
    """The least value before each place and the least after it, each raised by `rise` for every step between them."""
    before, after = _least_down(np.ascontiguousarray(values.swapaxes(0, axis)), np.float32(rise), 0)
    return before.swapaxes(0, axis), after.swapaxes(0, axis)


@kernel()
def _least_down(values: Floats, rise: np.float32, slant: int) -> tuple[Floats, Floats]:
    """The same down lines that move `slant` columns in each row."""
    above, below = values.copy(), values.copy()
    for row in range(1, len(values)):
        last = len(values) - 1 - row
        for column in range(abs(slant), values.shape[1] - abs(slant)):
            above[row, U(column)] = min(above[row, U(column)], above[row - 1, U(column - slant)] + rise)
            below[last, U(column)] = min(below[last, U(column)], below[last + 1, U(column + slant)] + rise)
    return above, below


@kernel(fastmath=True)
def _cell_sums(taken: Floats, tissue: Mask) -> Floats:
    """By band, and then as in `taken`: the mean over each cell, where only tissue counts."""
    sums = np.zeros((2, 2, len(tissue) // 2, tissue.shape[1] // 2), np.float32)
    for kind, band, row in np.ndindex(2, 2, len(tissue)):
        for cell in range(sums.shape[3]):
            left, right = U(2 * cell), U(2 * cell + 1)
            total = (
                taken[kind, band, row, left] * tissue[row, left] + taken[kind, band, row, right] * tissue[row, right]
            )
            sums[band, kind, row // 2, cell] += total * np.float32(0.25)
    return sums


@kernel(fastmath=True)
def _greatest(hu: Floats, rows: int, columns: int) -> Floats:
    """In each cell."""
    greatest, line = np.empty((rows, columns), np.float32), np.empty(CELL * columns, np.float32)
    for row in range(rows):
        line[:] = -1000
        for y in range(CELL * row, min(CELL * (row + 1), len(hu)), 2):
            for x in range(hu.shape[1]):
                line[x] = max(line[x], hu[y, x])
        for column in range(columns):
            left = CELL * column
            greatest[row, column] = max(line[left], line[left + 2], line[left + 4], line[left + 6])
    return greatest
