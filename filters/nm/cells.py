"""Local statistics, gathered in cells of 4×4 pixels and two views. Each cell gets one model of its own."""

from collections.abc import Callable, Iterator

import numpy as np

from ..cache import kernel
from .frames import Indices, Singles
from .smoothing import Neighbourhood, mean_over, square

SIDE = 4
DEPTH = 2

_LEVEL = Neighbourhood(square(1, 1, 2))
_LEVEL_FLOOR_COUNTS = 0.2
_NEXT_SLAB_WEIGHT = np.float32(0.5)


def widen(sums: Singles, rounds: int) -> Singles:
    """Spread the sums of each cell over the cells around it, by (1, 2, 1) / 4 each way in each round.

    Dead cells receive too: their models are blended into the live pixels beside them.
    """
    open_cells = np.ones_like(sums[0])
    open_cells[:, -1] = 0
    return mean_over(sums, open_cells, Neighbourhood(square(1) * rounds))


def pooled_products(
    stack: Singles, live: Singles, images_of: Callable[[slice], Singles], pairs: Indices
) -> Iterator[tuple[slice, Singles, Singles]]:
    """Go through the stack a slab of cells at a time, so that memory does not grow with the number of images.

    Yields the slab's views, its images, and its sums in each cell: one for the product of each pair of images, and a
    last one for the stack itself, which is the Poisson variance. The sums take in the slabs before and after, and
    weigh each pixel against its count level, lest a bright organ set the model of its faint surroundings.
    """

    def measure(first: int) -> tuple[slice, Singles, Singles]:
        views = slice(first, first + DEPTH)
        images = images_of(views)
        weights = live / (mean_over(stack, live, _LEVEL, views) + _LEVEL_FLOOR_COUNTS)
        sums = np.empty((len(pairs) + 1, live.shape[0] // SIDE, live.shape[1] // SIDE), np.float32)
        _sum_products(images, np.sqrt(weights), pairs, sums[:-1])
        _sum_products(np.sqrt(stack[None, views]), np.sqrt(weights), np.zeros((1, 2), np.int64), sums[-1:])
        return views, images, sums

    views, images, sums = measure(0)
    pooled = sums
    for first in range(DEPTH, len(stack), DEPTH):
        next_views, next_images, next_sums = measure(first)
        yield views, images, pooled + _NEXT_SLAB_WEIGHT * next_sums
        pooled = next_sums + _NEXT_SLAB_WEIGHT * sums
        views, images, sums = next_views, next_images, next_sums
    yield views, images, pooled


@kernel(fastmath=True)
def _sum_products(images: Singles, scale: Singles, pairs: Indices, out: Singles) -> None:
    """out[n] = the sum in each cell of scale² × images[i] × images[j], where (i, j) = pairs[n]."""
    count, views, _, columns = images.shape
    strip = np.zeros((count, DEPTH * SIDE, columns), np.float32)
    totals = np.empty(columns, np.float32)
    for down in range(out.shape[1]):
        for image in range(count):
            for line in range(views * SIDE):
                view, row = line // SIDE, down * SIDE + line % SIDE
                source, factor, target = images[image, view, row], scale[view, row], strip[image, line]
                for column in range(columns):
                    target[column] = source[column] * factor[column]
        for pair in range(len(pairs)):
            first, second = np.uint64(pairs[pair, 0]), np.uint64(pairs[pair, 1])
            for column in range(columns):
                total = np.float32(0)
                for line in range(DEPTH * SIDE):
                    total += strip[first, line, column] * strip[second, line, column]
                totals[column] = total
            for across in range(columns // SIDE):
                total = np.float32(0)
                for column in range(SIDE):
                    total += totals[across * SIDE + column]
                out[pair, down, across] = total


@kernel(fastmath=True)
def add_blend(images: Singles, coefficients: Singles, out: Singles) -> None:
    """out += the sum of images[n] × coefficients[n], the coefficients running linearly between cell centres."""
    count, views, rows, columns = images.shape
    cell_rows, cell_columns = coefficients.shape[1:]
    wide = np.empty((cell_rows, columns), np.float32)
    for image in range(count):
        for column in range(columns):
            left, right, share = _between(column, cell_columns)
            for down in range(cell_rows):
                start = coefficients[image, down, left]
                wide[down, column] = start + share * (coefficients[image, down, right] - start)
        for view in range(views):
            for row in range(rows):
                top, bottom, share = _between(row, cell_rows)
                for column in range(columns):
                    coefficient = wide[top, column] + share * (wide[bottom, column] - wide[top, column])
                    out[view, row, column] += coefficient * images[image, view, row, column]


@kernel()
def _between(pixel: int, cells: int) -> tuple[int, int, np.float32]:
    """The cells whose centres lie either side of a pixel, and how far along from the first it is."""
    position = max((pixel + 0.5) / SIDE - 0.5, 0.0)
    before = int(position)
    return before, min(before + 1, cells - 1), np.float32(position - before)
