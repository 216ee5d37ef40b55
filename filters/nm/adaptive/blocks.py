"""Local statistics, gathered in blocks of 4×4 pixels. Each block gets one model of its own."""

import numpy as np

from ...cache import kernel
from ..frames import Indices, Singles
from .smoothing import mean_over, square

SIDE = 4

_LEVEL = square(1, 1, 2)
_LEVEL_FLOOR_COUNTS = 0.2


def widen(sums: Singles, rounds: int) -> Singles:
    """Spread the sums of each block over the blocks around it, by (1, 2, 1) / 4 each way in each round.

    Dead blocks receive too: their models are blended into the live pixels beside them.
    """
    open_blocks = np.ones_like(sums[0])
    open_blocks[:, -1] = 0
    return mean_over(sums, open_blocks, square(1) * rounds)


def block_products(images: Singles, pairs: Indices, variance: Singles, live: Singles) -> Singles:
    """Sums in each block: one for the product of each pair of images, and a last one for the noise's variance.

    Each pixel is weighed against its count level, lest a bright organ set the model of its faint surroundings.
    """
    scale = np.sqrt(live / (mean_over(variance, live, _LEVEL) + np.float32(_LEVEL_FLOOR_COUNTS)))
    sums = np.empty((len(pairs) + 1, live.shape[0] // SIDE, live.shape[1] // SIDE), np.float32)
    _sum_products(images, scale, pairs, sums[:-1])
    _sum_products(np.sqrt(variance[None]), scale, np.zeros((1, 2), np.int64), sums[-1:])
    return sums


@kernel()
def _sum_products(images: Singles, scale: Singles, pairs: Indices, out: Singles) -> None:
    """out[n] = the sum in each block of scale² × images[i] × images[j], where (i, j) = pairs[n]."""
    count, _, columns = images.shape
    strip = np.zeros((count, SIDE, columns), np.float32)
    totals = np.empty(columns, np.float32)
    for down in range(out.shape[1]):
        for image in range(count):
            for line in range(SIDE):
                source, factor, target = (
                    images[image, down * SIDE + line],
                    scale[down * SIDE + line],
                    strip[image, line],
                )
                for column in range(columns):
                    target[column] = source[column] * factor[column]
        for pair in range(len(pairs)):
            first, second = np.uint64(pairs[pair, 0]), np.uint64(pairs[pair, 1])
            for column in range(columns):
                total = np.float32(0)
                for line in range(SIDE):
                    total += strip[first, line, column] * strip[second, line, column]
                totals[column] = total
            for across in range(columns // SIDE):
                total = np.float32(0)
                for column in range(SIDE):
                    total += totals[across * SIDE + column]
                out[pair, down, across] = total


@kernel()
def add_blend(images: Singles, coefficients: Singles, out: Singles) -> None:
    """out += the sum of images[n] × coefficients[n], the coefficients running linearly between block centres."""
    count, rows, columns = images.shape
    block_rows, block_columns = coefficients.shape[1:]
    wide = np.empty((block_rows, columns), np.float32)
    for image in range(count):
        for column in range(columns):
            left, right, share = _between(column, block_columns)
            for down in range(block_rows):
                start = coefficients[image, down, left]
                wide[down, column] = start + share * (coefficients[image, down, right] - start)
        for row in range(rows):
            top, bottom, share = _between(row, block_rows)
            for column in range(columns):
                coefficient = wide[top, column] + share * (wide[bottom, column] - wide[top, column])
                out[row, column] += coefficient * images[image, row, column]


@kernel()
def _between(pixel: int, blocks: int) -> tuple[int, int, np.float32]:
    """The blocks whose centres lie either side of a pixel, and how far along from the first it is."""
    position = max((pixel + 0.5) / SIDE - 0.5, 0.0)
    before = int(position)
    return before, min(before + 1, blocks - 1), np.float32(position - before)
