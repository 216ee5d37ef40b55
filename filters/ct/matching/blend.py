"""The paper's Eq. 3: each pixel becomes the weighted mean of the matches that cover it.

Every inner loop runs along a row of the slice, so that it compiles to vector instructions. `side` and `phases` are as
in the search.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...cache import kernel
from ..arrays import Floats, Indices
from ..vectors import LANES, Vector, lesser, load, store, zeros
from .intrinsics import U, prefetch
from .search import NO_MATCH, by_phase

STRIP = 32  # matches of one row that are worked on at a time, so that the working arrays stay in the cache
F = np.float32


def margin(size: int, stride: int) -> int:
    """How many pixels at the top and left of an image are covered by too few patches to be blended."""
    return (size - 1) // stride * stride


def blend(padded: Floats, patches: NDArray[Any], matches: Indices, h: float, stride: int = 1) -> Floats:
    """Blend the matches that `nearest_patches` found for `padded`. NO_MATCH counts as a patch of zeros.

    The result begins at its `margin`, and ends `stride` pixels past the last patch's top left pixel.
    """
    size = patches.shape[1]
    rows, columns = (count - (size - 1) // stride for count in matches.shape)
    result = np.zeros((rows * stride, columns * stride), F)
    sharpness = F(np.clip(h, 1e-10, 1e10) ** -2.0)  # beyond these, the weights are all or nothing, or equal
    side, phases, matches = tuple(range(size)), tuple(range(stride)), np.ascontiguousarray(matches)
    blend_strips(by_phase(padded, stride), patches.ravel(), matches, side, phases, sharpness, result)
    return result


@kernel()
def blend_strips(
    phased: Floats,
    patches: NDArray[Any],
    matches: Indices,
    side: tuple[int, ...],
    phases: tuple[int, ...],
    sharpness: np.float32,
    result: Floats,
) -> None:
    """Work down one strip after another, from its first match to its last."""
    size, stride = len(side), len(phases)
    reach, layer = (
        (size - 1) // stride,
        size * size * STRIP,
    )  # how many later matches in a row, or a column, overlap one
    # The rows of matches that cover the next pixels, by (row, y, x, column): their pixels, and Eq. 3's D for each.
    # The kernels always work on a whole strip, and read a little past its end. What they make of that is dropped.
    values, distances = np.zeros((reach + 1) * layer + size, F), np.zeros((reach + 1) * layer + size, F)
    copies, across, errors = np.zeros(layer, patches.dtype), np.zeros(layer, F), np.zeros(size * STRIP, F)
    means = np.zeros(stride * STRIP, F)
    for left in range(0, matches.shape[1] - reach, STRIP - reach):
        width, first, last = min(STRIP, matches.shape[1] - left), len(matches), -1 - reach
        for top in range(len(matches)):
            for column in range(left, left + width):
                if matches[top, column] != NO_MATCH:
                    first, last = min(first, top), top
                    break
        for top in range(max(first - reach, 0), min(last + reach + 1, len(matches))):
            newest = top % (reach + 1) * layer
            gather(patches, matches, top, left, width, side, copies)
            for place in range(layer):
                values[U(newest + place)] = copies[place]
            # D is a mean over a rectangle, so it is separable.
            for y in range(size):
                for x in range(size):
                    for column in range(width):
                        pixel = phased[top * stride + y, x % stride, U(left + x // stride + column)]
                        errors[U(x * STRIP + column)] = abs(values[U(newest + (y * size + x) * STRIP + column)] - pixel)
                overlap_means(errors, side, STRIP, across, y * size * STRIP)
            overlap_means(across, side, size * STRIP, distances, newest)
            for y in range(stride if top >= max(first, reach) else 0):
                for x in range(stride):
                    weighted_mean(values, distances, top, y, x, side, phases, sharpness, means)
                for column in range(width - reach):
                    for x in range(stride):
                        result[(top - reach) * stride + y, U((left + column) * stride + x)] = means[
                            U(x * STRIP + column)
                        ]


@kernel(forceinline=True)
def gather(
    patches: NDArray[Any],
    matches: Indices,
    top: int,
    left: int,
    width: int,
    side: tuple[int, ...],
    copies: NDArray[Any],
) -> None:
    """Lay part of a row of matches side by side, and start to fetch those below them."""
    area = len(side) * len(side)
    for column in range(width):
        coming = matches[min(top + 1, len(matches) - 1), left + column] * area
        prefetch(patches, coming)
        prefetch(patches, coming + area - 1)
        first = matches[top, left + column] * area
        for pixel in range(area):
            copies[U(pixel * STRIP + column)] = patches[U(first + pixel)] if first >= 0 else 0


@kernel(forceinline=True)
def overlap_means(runs: Floats, side: tuple[int, ...], length: int, means: Floats, start: int) -> None:
    """`runs` has a run of values for each row or column of a patch. Average those within half a patch of each."""
    size, half = len(side), len(side) // 2
    for place in range(0, length, LANES):
        total = zeros()
        for run in range(half):
            total = total + load(runs, run * length + place)
        for run in range(size):
            if run + half < size:
                total = total + load(runs, (run + half) * length + place)
            else:
                total = total - load(runs, (run - half - 1) * length + place)
            store(means, start + run * length + place, total * (1 / (size - abs(run - half))))


@kernel(forceinline=True)
def weighted_mean(
    values: Floats,
    distances: Floats,
    top: int,
    first_y: int,
    first_x: int,
    side: tuple[int, ...],
    phases: tuple[int, ...],
    sharpness: np.float32,
    means: Floats,
) -> None:
    """Leave every stride-th pixel of one row of the result in run `first_x` of `means`.

    Such a pixel is element (first_y, first_x) of a match in row `top`, and a later element of the matches above and to
    the left of that. Each pixel's least D is taken out. That changes no ratio, and keeps a small h from giving 0/0.
    """
    size, stride = len(side), len(phases)
    reach = (size - 1) // stride
    for column in range(0, STRIP, LANES):
        least, total, weights = zeros() + np.inf, zeros(), zeros()
        for has_least in (False, True):
            for up in range(reach + 1):
                row, y = (top - up) % (reach + 1), first_y + up * stride
                for back in range(reach + 1):
                    x = first_x + back * stride
                    if y < size and x < size:
                        place = ((row * size + y) * size + x) * STRIP + reach - back + column
                        if has_least:
                            weight = _decay((load(distances, place) - least) * sharpness)
                            total, weights = total + weight * load(values, place), weights + weight
                        else:
                            least = lesser(least, load(distances, place))
        store(means, first_x * STRIP + column, total / weights)


@kernel(forceinline=True)
def _decay(t: Vector) -> Vector:
    """exp(−t) for t ≥ 0, to within 2e-6: the series for exp(−t/32), squared five times."""
    x = lesser(t, 24) * (-1 / 32)
    y = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24))))
    for _ in range(5):
        y = y * y
    return y
