"""A slice as 8×8 blocks at every fourth row and column, and their cosine transforms.

Block (i, j) is centred on the top left corner of pixel (4i, 4j), so every pixel lies in four blocks. Kernels work on
LANES blocks of a row at once. They transform the row's eight lines of pixels downwards, and then each block across.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...cache import kernel
from ..arrays import Floats
from ..matching.intrinsics import U
from ..matching.search import by_phase
from ..vectors import LANES, MOST_LANES, Vector, load, store

SIDE, STRIDE = 8, 4
MARGIN = SIDE - STRIDE
BLOCKS_PER_TILE = 4  # each way
TILE = STRIDE * BLOCKS_PER_TILE
# Each of a block's coefficients has this many half cycles down and across it.
DOWN, ACROSS = np.indices((SIDE, SIDE)).reshape(2, -1)
C1, C2, C3, C4, C5, C6, C7 = (math.cos(n * math.pi / 16) / 2 for n in range(1, 8))

Eight = tuple[Vector, ...]


def frequencies(pixel_mm: Any) -> NDArray[np.float64]:
    """Of each coefficient, in cycles per mm."""
    return np.asarray(np.hypot(DOWN / pixel_mm[0], ACROSS / pixel_mm[1]) / (2 * SIDE))


def grid_of(shape: tuple[int, ...]) -> tuple[int, int]:
    """The rows and columns of blocks that cover a slice, made up to whole tiles and whole vectors."""
    rows, columns = (-(-length // STRIDE) + 1 for length in shape)
    return rows + -rows % BLOCKS_PER_TILE, columns + -columns % MOST_LANES


def split(hu: Floats) -> Floats:
    """The slice, mirrored to fill its grid, `by_phase`."""
    rows, columns = grid_of(hu.shape)
    return by_phase(mirrored(hu, STRIDE * (rows + 1), STRIDE * (columns + 1)), STRIDE)


def by_block(by_tile: Floats) -> Floats:
    return by_tile.repeat(BLOCKS_PER_TILE, -1).repeat(BLOCKS_PER_TILE, -2)


@kernel()
def mirrored(image: Floats, height: int, width: int) -> Floats:
    """The image, MARGIN pixels down and across in one of this size, which its reflections fill."""
    result, (rows, columns) = np.empty((height, width), np.float32), image.shape
    beside = [(x, _reflected(x - MARGIN, columns)) for x in range(width) if not 0 <= x - MARGIN < columns]
    for y in range(height):
        row = _reflected(y - MARGIN, rows)
        for x in range(columns):
            result[y, U(MARGIN + x)] = image[row, x]
        for x, column in beside:
            result[y, x] = image[row, column]
    return result


@kernel()
def _reflected(place: int, length: int) -> int:
    return min(place % (2 * length), (-1 - place) % (2 * length))


@kernel(fastmath=True)
def merged(phased: Floats, factors: Floats, height: int, width: int) -> Floats:
    """The reverse of `split`, times a factor that is given for each block and interpolated between them."""
    image, line = np.empty((height, width), np.float32), np.empty(STRIDE * factors.shape[1], np.float32)
    factor = np.empty(factors.shape[1], np.float32)
    for y in range(height):
        row, lower = y // STRIDE, np.float32((y % STRIDE + 0.5) / STRIDE)
        for column in range(len(factor)):
            factor[column] = factors[row, column] + lower * (factors[row + 1, column] - factors[row, column])
        for column in range(len(factor) - 1):
            left, step = factor[column], factor[U(column + 1)] - factor[column]
            for x in range(STRIDE):
                value = phased[y + MARGIN, x, U(column + 1)]
                line[U(column * STRIDE + x)] = value * (left + np.float32((x + 0.5) / STRIDE) * step)
        for x in range(width):
            image[y, x] = line[x]
    return image


@kernel(forceinline=True)
def cosines(values: Eight) -> Eight:
    """The orthonormal DCT-II."""
    a, b, c, d, e, f, g, h = values
    outer, inner, first, second = (a + h) + (d + e), (b + g) + (c + f), (a + h) - (d + e), (b + g) - (c + f)
    p, q, r, s = _odd(a - h, b - g, c - f, d - e)
    return (outer + inner) * C4, p, first * C2 + second * C6, q, (outer - inner) * C4, r, first * C6 - second * C2, s


@kernel(forceinline=True)
def pixels(coefficients: Eight) -> Eight:
    """The inverse of `cosines`."""
    a, b, c, d, e, f, g, h = coefficients
    outer, inner, first, second = (a + e) * C4, (a - e) * C4, c * C2 + g * C6, c * C6 - g * C2
    t, u, v, w = outer + first, inner + second, inner - second, outer - first
    p, q, r, s = _odd(b, d, f, h)
    return t + p, u + q, v + r, w + s, w - s, v - r, u - q, t - p


@kernel(forceinline=True)
def _odd(a: Vector, b: Vector, c: Vector, d: Vector) -> tuple[Vector, ...]:
    """The odd cosines' half of the transform, which is symmetric."""
    return (
        a * C1 + b * C3 + c * C5 + d * C7,
        a * C3 - b * C7 - c * C1 - d * C5,
        a * C5 - b * C1 + c * C7 + d * C3,
        a * C7 - b * C5 + c * C3 - d * C1,
    )


@kernel(forceinline=True)
def eight(array: Floats, first: int, step: int, fifth: int) -> Eight:
    """Four vectors `step` apart from the index `first`, and four more from `fifth`."""
    return (
        load(array, first),
        load(array, first + step),
        load(array, first + 2 * step),
        load(array, first + 3 * step),
        load(array, fifth),
        load(array, fifth + step),
        load(array, fifth + 2 * step),
        load(array, fifth + 3 * step),
    )


@kernel()
def transform_down(phased: Floats, row: int, lines: Floats) -> None:
    """Fill `lines`, shaped as eight lines of `phased`, with the cosines down each column of a row of blocks."""
    width = STRIDE * phased.shape[2]
    for column in range(0, width, LANES):
        left = min(column, width - LANES)
        first = STRIDE * row * width + left
        found = cosines(eight(phased, first, width, first + STRIDE * width))
        for down in range(SIDE):
            store(lines, down * width + left, found[down])


@kernel(forceinline=True)
def transform_across(lines: Floats, down: int, column: int) -> Eight:
    """From `transform_down`'s result, one row of coefficients of the blocks from `column` on."""
    step = lines.shape[2]
    first = down * STRIDE * step + column
    return cosines(eight(lines, first, step, first + 1))
