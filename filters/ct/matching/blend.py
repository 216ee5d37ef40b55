"""The paper's Eq. 3: each pixel becomes the weighted mean of the matches that cover it.

Every inner loop runs along a row of the slice, so that it compiles to vector instructions. `side` and `phases` are as
in the search.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...cache import kernel
from ..arrays import Floats, Indices
from .intrinsics import U, prefetch
from .search import by_phase

STRIP = 192  # matches of one row that are worked on at a time, so that the working arrays stay in the cache
AHEAD = 8  # how many matches before its turn a match is fetched from the database
F = np.float32


def margin(size: int, stride: int) -> int:
    """How many pixels at the top and left of an image are covered by too few patches to be blended."""
    return (size - 1) // stride * stride


def blend(padded: Floats, patches: NDArray[Any], matches: Indices, h: float, stride: int = 1) -> Floats:
    """Blend the matches that `nearest_patches` found for `padded`.

    The result begins at its `margin`, and ends `stride` pixels past the last patch's top left pixel.
    """
    size = patches.shape[1]
    rows, columns = (count - (size - 1) // stride for count in matches.shape)
    result = np.empty((rows * stride, columns * stride), F)
    # shares[x, u] is the weight of a match's column u in the mean over the overlap, for a pixel in column x.
    near = abs(np.subtract.outer(np.arange(size), np.arange(size))) <= size // 2
    shares = (near / near.sum(axis=1, keepdims=True)).astype(F)
    sharpness = F(np.clip(h, 1e-10, 1e10) ** -2.0)  # beyond these, the weights are all or nothing, or equal
    # The rows of matches that cover the next pixels, by (row, y, x, column): their pixels, and Eq. 3's D for each.
    # The kernels always work on a whole strip, and read a little past its end. What they make of that is dropped.
    values, distances = np.zeros((2, (size - 1) // stride + 1, size * size * STRIP + size), F)
    working = values, distances, np.zeros_like(values[0]), np.zeros(stride * 2 * STRIP, F), np.zeros(3 * STRIP, F)
    side, phases, matches = tuple(range(size)), tuple(range(stride)), np.ascontiguousarray(matches)
    blend_strips(by_phase(padded, stride), patches.ravel(), matches, side, phases, shares, sharpness, *working, result)
    return result


@kernel()
def blend_strips(
    phased: Floats,
    patches: NDArray[Any],
    matches: Indices,
    side: tuple[int, ...],
    phases: tuple[int, ...],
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
    size, stride = len(side), len(phases)
    reach = (size - 1) // stride  # how many later matches in a row, or a column, overlap a match
    for left in range(0, matches.shape[1] - reach, STRIP - reach):
        width = min(STRIP, matches.shape[1] - left)
        for top in range(len(matches)):
            newest = values[top % (reach + 1)]
            gather(patches, matches[top, left : left + width], side, newest)
            for y in range(size):
                for phase in range(stride):
                    for column in range(width + reach):
                        noisy[U(phase * 2 * STRIP + column)] = phased[top * stride + y, phase, U(left + column)]
                errors_across(noisy, newest, y, side, phases, shares, across)
            errors_down(across, side, shares, distances[top % (reach + 1)])
            if top >= reach:
                for y, x in np.ndindex(stride, stride):
                    weighted_mean(values, distances, top, y, x, side, phases, sharpness, sums)
                    for column in range(width - reach):
                        result[(top - reach) * stride + y, U((left + column) * stride + x)] = sums[column]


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
def errors_across(
    noisy: Floats,
    values: Floats,
    y: int,
    side: tuple[int, ...],
    phases: tuple[int, ...],
    shares: Floats,
    across: Floats,
) -> None:
    """D is a mean over a rectangle, so it is separable. This is the mean along row y of the matches, for each x."""
    size, stride = len(side), len(phases)
    for x in range(size):
        for column in range(STRIP):
            total = F(0)
            for u in range(size):
                pixel = noisy[U(u % stride * 2 * STRIP + u // stride + column)]
                total += shares[x, u] * abs(values[U((y * size + u) * STRIP + column)] - pixel)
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
    values: Floats,
    distances: Floats,
    top: int,
    first_y: int,
    first_x: int,
    side: tuple[int, ...],
    phases: tuple[int, ...],
    sharpness: np.float32,
    sums: Floats,
) -> None:
    """Leave every stride-th pixel of one row of the result at the start of `sums`.

    Such a pixel is element (first_y, first_x) of a match in row `top`, and a later element of the matches above and to
    the left of that. Each pixel's least D is taken out. That changes no ratio, and keeps a small h from giving 0/0.
    """
    size, stride, weights, least = len(side), len(phases), STRIP, 2 * STRIP
    reach = (size - 1) // stride
    for column in range(STRIP):
        sums[column], sums[weights + column], sums[least + column] = 0, 0, np.inf
    for y in range(first_y, size, stride):
        for x in range(first_x, size, stride):
            row, first = (top - y // stride) % (reach + 1), (y * size + x) * STRIP + reach - x // stride
            for column in range(STRIP):
                sums[least + column] = min(sums[least + column], distances[row, U(first + column)])
    for y in range(first_y, size, stride):
        for x in range(first_x, size, stride):
            row, first = (top - y // stride) % (reach + 1), (y * size + x) * STRIP + reach - x // stride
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
