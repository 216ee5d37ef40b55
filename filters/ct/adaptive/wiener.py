"""The Wiener step: an estimate of the clean slice says how much of each local frequency of the measured one is noise.

The result is made of the measured slice's own coefficients, scaled down. Nothing of a database's patches is pasted in.
"""

import numpy as np

from ...cache import kernel
from ..arrays import Floats
from ..vectors import LANES, Vector, load, store, zeros
from .blocks import SIDE, STRIDE, by_block, eight, pixels, transform_across, transform_down
from .noise_map import TURNS, NoiseMap

# A block's weight at each pixel, down or across. Overlapping copies sum to 1.
WINDOW = (np.sin(np.pi * (np.arange(SIDE) + 0.5) / SIDE) ** 2).astype(np.float32)


def wiener_noise(
    noise_map: NoiseMap, estimate: Floats, margin: float, removable: Floats, bands: Floats
) -> tuple[Floats, Floats]:
    """The noise in the mapped slice, and how strong it was in each block. The noise and the `estimate` are `split`.

    A coefficient is half noise where the estimate has `margin` times the noise's power. Its `removable` share of that
    is returned. For each of two `bands`, which weight the coefficients, a block gets the power that was taken for
    noise, in units of the typical, and then what that would be if it were typical: (2, 2, rows, columns).
    """
    tables = np.vstack([margin * noise_map.typical * TURNS, removable, *(bands / noise_map.typical), *bands])
    tables = np.ascontiguousarray(tables.T, np.float32)
    return _filter_blocks(noise_map.phased, estimate, by_block(noise_map.levels), tables)


@kernel()
def _filter_blocks(measured: Floats, estimate: Floats, levels: Floats, tables: Floats) -> tuple[Floats, Floats]:
    (_, rows, columns), step = levels.shape, measured.shape[2]
    noise, taken = np.zeros_like(measured), np.empty((2, 2, rows, columns), np.float32)
    noisy_lines, clean_lines = np.empty_like(measured[:SIDE]), np.empty_like(measured[:SIDE])
    # The left and the right halves of a row's blocks, transformed back across but not yet down.
    halves, spare = np.zeros((2, SIDE, STRIDE, step), np.float32), np.empty(SIDE * LANES, np.float32)
    area, right = rows * columns, halves[0].size + 1
    for row in range(rows):
        transform_down(measured, row, noisy_lines)
        transform_down(estimate, row, clean_lines)
        for column in range(0, columns, LANES):
            at = row * columns + column
            level = load(levels, at), load(levels, area + at), load(levels, 2 * area + at)
            first = second = first_typical = second_typical = zeros()
            for down in range(SIDE):
                noisy, clean = transform_across(noisy_lines, down, column), transform_across(clean_lines, down, column)
                for across in range(SIDE):
                    k = down * SIDE + across
                    gain = _gain(
                        level[0] * tables[k, 0] + level[1] * tables[k, 1] + level[2] * tables[k, 2], clean[across]
                    )
                    found = gain * noisy[across]
                    store(spare, across * LANES, found * tables[k, 3])
                    first, second = first + found * found * tables[k, 4], second + found * found * tables[k, 5]
                    first_typical = first_typical + gain * gain * tables[k, 6]
                    second_typical = second_typical + gain * gain * tables[k, 7]
                values = pixels(eight(spare, 0, LANES, STRIDE * LANES))
                for x in range(SIDE):
                    place = x // STRIDE * right + (down * STRIDE + x % STRIDE) * step + column
                    store(halves, place, values[x] * WINDOW[x])
            for layer, total in enumerate((first, second, first_typical, second_typical)):
                store(taken, layer * area + at, total)
        _add_row(halves, row, noise)
    return noise, taken


@kernel(forceinline=True)
def _gain(power: Vector, clean: Vector) -> Vector:
    """1 ÷ (1 + (clean² ÷ power)²). The outer square keeps the filter all but linear where there is only noise."""
    squared = power * power + 1e-12
    return squared / (squared + (clean * clean) * (clean * clean))


@kernel()
def _add_row(halves: Floats, row: int, noise: Floats) -> None:
    """Finish a row of blocks, and add it to the `split` noise, but for its first columns, which are reflection."""
    step, right = noise.shape[2], halves[0].size
    width = STRIDE * step
    for phase in range(STRIDE):
        for column in range(phase * step + 1, (phase + 1) * step, LANES):
            a = eight(halves, column, width, column + STRIDE * width)
            b = eight(halves, right + column, width, right + column + STRIDE * width)
            values = pixels(
                (a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3], a[4] + b[4], a[5] + b[5], a[6] + b[6], a[7] + b[7])
            )
            for y in range(SIDE):
                place = (STRIDE * row + y) * width + column
                store(noise, place, load(noise, place) + values[y] * WINDOW[y])
