"""The paper's Eq. 3: each pixel becomes the weighted mean of the matches that cover it.

Every inner loop runs along a row of the slice, so that it compiles to vector instructions. `side` is `range(size)` as a
tuple, so that the kernels are compiled, and their loops over a patch unrolled, for one patch size.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...cache import kernel
from ..arrays import Floats, Indices
from .intrinsics import U, prefetch

STRIP = 192  # matches of one row that are worked on at a time, so that the working arrays stay in the cache
AHEAD = 8  # how many matches before its turn a match is fetched from the database
F = np.float32


def blend(padded: Floats, patches: NDArray[Any], matches: Indices, h: float) -> Floats:
    """Blend a slice that has size − 1 pixels of padding all round. `matches` is indexed by a patch's top left pixel."""
    size = patches.shape[1]
    result = np.empty((padded.shape[0] - 2 * (size - 1), padded.shape[1] - 2 * (size - 1)), F)
    # shares[x, u] is the weight of a match's column u in the mean over the overlap, for a pixel in column x.
    near = abs(np.subtract.outer(np.arange(size), np.arange(size))) <= size // 2
    shares = (near / near.sum(axis=1, keepdims=True)).astype(F)
    sharpness = F(np.clip(h, 1e-10, 1e10) ** -2.0)  # beyond these, the weights are all or nothing, or equal
    # The last `size` rows of matches, by (row modulo size, y, x, column): their pixels, and Eq. 3's D for each pixel.
    # The kernels always work on a whole strip, and read a little past its end. What they make of that is dropped.
    values, distances = np.zeros((2, size, size * size * STRIP + size), F)
    working = values, distances, np.zeros_like(values[0]), np.zeros(STRIP + size, F), np.zeros(3 * STRIP, F)
    side, matches = tuple(range(size)), np.ascontiguousarray(matches)
    blend_strips(padded, patches.ravel(), matches, side, shares, sharpness, *working, result)
    return result


@kernel()
def blend_strips(
    padded: Floats,
    patches: NDArray[Any],
    matches: Indices,
    side: tuple[int, ...],
    shares: Floats,
    sharpness: np.float32,
    values: Floats,
    distances: Floats,
    across: Floats,
    noisy: Floats,
    sums: Floats,
    result: Floats,
) -> None:
    """Work down one strip after another. `across`, `noisy` and `sums` are working space."""
    size = len(side)
    for left in range(0, result.shape[1], STRIP - size + 1):
        width = min(STRIP, matches.shape[1] - left)
        for top in range(len(matches)):
            newest = values[top % size]
            gather(patches, matches[top, left : left + width], side, newest)
            for y in range(size):
                for column in range(width + size - 1):
                    noisy[column] = padded[top + y, U(left + column)]
                errors_across(noisy, newest, y, side, shares, across)
            errors_down(across, side, shares, distances[top % size])
            if top >= size - 1:
                weighted_mean(values, distances, top, side, sharpness, sums)
                for column in range(width - size + 1):
                    result[top - size + 1, U(left + column)] = sums[column]


@kernel()
def gather(patches: NDArray[Any], matches: Indices, side: tuple[int, ...], values: Floats) -> None:
    """Lay a row of matches side by side."""
    area = len(side) * len(side)
    for column in range(len(matches)):
        coming = matches[min(column + AHEAD, len(matches) - 1)] * area
        prefetch(patches, coming)
        prefetch(patches, coming + area - 1)
        first = matches[column] * area
        for pixel in range(area):
            values[U(pixel * STRIP + column)] = patches[U(first + pixel)]


@kernel(fastmath={"contract"})
def errors_across(noisy: Floats, values: Floats, y: int, side: tuple[int, ...], shares: Floats, across: Floats) -> None:
    """D is a mean over a rectangle, so it is separable. This is the mean along row y of the matches, for each x."""
    size = len(side)
    for x in range(size):
        for column in range(STRIP):
            total = F(0)
            for u in range(size):
                total += shares[x, u] * abs(values[U((y * size + u) * STRIP + column)] - noisy[U(column + u)])
            across[U((y * size + x) * STRIP + column)] = total


@kernel(fastmath={"contract"})
def errors_down(across: Floats, side: tuple[int, ...], shares: Floats, distances: Floats) -> None:
    """The other half of D: the mean of the rows' means, for each y."""
    size = len(side)
    for y in range(size):
        for place in range(size * STRIP):
            total = F(0)
            for v in range(size):
                total += shares[y, v] * across[U(v * size * STRIP + place)]
            distances[U(y * size * STRIP + place)] = total


@kernel(fastmath={"contract"}, error_model="numpy")
def weighted_mean(
    values: Floats, distances: Floats, top: int, side: tuple[int, ...], sharpness: np.float32, sums: Floats
) -> None:
    """Leave one row of the result at the start of `sums`.

    A pixel is element (y, x) of the match that lies y rows above `top` and size − 1 − x columns further along.
    Each pixel's least D is taken out. That changes no ratio of weights, and keeps a small h from giving 0/0.
    """
    size, weights, least = len(side), STRIP, 2 * STRIP
    for column in range(STRIP):
        sums[column], sums[weights + column], sums[least + column] = 0, 0, np.inf
    for pixel in range(size * size):
        row, first = (top - pixel // size) % size, pixel * STRIP + size - 1 - pixel % size
        for column in range(STRIP):
            sums[least + column] = min(sums[least + column], distances[row, U(first + column)])
    for pixel in range(size * size):
        row, first = (top - pixel // size) % size, pixel * STRIP + size - 1 - pixel % size
        for column in range(STRIP):
            weight = _decay((distances[row, U(first + column)] - sums[least + column]) * sharpness)
            sums[column] += weight * values[row, U(first + column)]
            sums[weights + column] += weight
    for column in range(STRIP):
        sums[column] /= sums[weights + column]


@kernel(fastmath={"contract"})
def _decay(t: np.float32) -> np.float32:
    """exp(−t) for t ≥ 0, to within 2e-6: the series for exp(−t/32), squared five times. np.exp does not vectorise."""
    x = min(t, F(24)) * F(-1 / 32)
    y = F(1) + x * (F(1) + x * (F(1 / 2) + x * (F(1 / 6) + x * F(1 / 24))))
    for _ in range(5):
        y *= y
    return y
