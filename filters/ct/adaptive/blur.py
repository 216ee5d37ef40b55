"""Separable blurs of seven taps. scipy.ndimage's take ten times as long, which would be most of the filter's time."""

from typing import Any

import numpy as np

from ...cache import kernel
from ..arrays import Floats
from ..matching.intrinsics import U

REACH = 3
TAPS = 2 * REACH + 1


def gaussian(sd: float) -> Floats:
    """The taps of a Gaussian with this SD, which should be no more than about 1.3 taps."""
    taps = np.exp(-0.5 * np.minimum((np.arange(-REACH, REACH + 1) / sd) ** 2, 60))
    return np.asarray(taps / taps.sum(), np.float32)


@kernel(fastmath=True)
def blur(image: Floats, down: Floats, across: Floats, apart: int) -> Floats:
    """Convolve with symmetric taps that are `apart` pixels apart. The edge pixels are repeated outwards."""
    height, width = image.shape
    pixels, beside = image.reshape(-1), REACH * apart
    result, line = np.empty((height, width), np.float32), np.empty(width + 2 * beside, np.float32)
    middle, last = line[beside : beside + width], (height - 1) * width
    for row in range(height):
        _weighted_sum(pixels, row * width, apart * width, last, down, middle)
        for column in range(beside):
            line[column], line[beside + width + column] = middle[0], middle[-1]
        _weighted_sum(line, beside, apart, 2 * beside, across, result[row])
    return result


@kernel(fastmath=True)
def _weighted_sum(values: Floats, start: int, step: int, last: int, taps: Floats, out: Floats) -> None:
    """Sum the runs of `values` that begin up to three steps either side of `start`, within 0..last.

    The taps are written out, since a loop over them is not vectorised.
    """
    far, mid, near, centre = taps[0], taps[1], taps[2], taps[3]
    a, b, c = U(max(start - 3 * step, 0)), U(max(start - 2 * step, 0)), U(max(start - step, 0))
    d, e, f, g = U(start), U(min(start + step, last)), U(min(start + 2 * step, last)), U(min(start + 3 * step, last))
    for index in range(len(out)):
        n = U(index)
        outer = far * (values[a + n] + values[g + n]) + mid * (values[b + n] + values[f + n])
        out[n] = outer + near * (values[c + n] + values[e + n]) + centre * values[d + n]


@kernel(fastmath=True)
def local_maximum(values: Floats) -> Floats:
    """The greatest of each value and its eight neighbours."""
    height, width = values.shape
    result, line = np.empty_like(values), np.full(width + 2, np.finfo(np.float32).min, np.float32)
    for row in range(height):
        above, below = max(row - 1, 0), min(row + 1, height - 1)
        for column in range(width):
            line[U(column + 1)] = max(values[above, column], values[row, column], values[below, column])
        for column in range(width):
            result[row, column] = max(line[column], line[U(column + 1)], line[U(column + 2)])
    return result


def local_range(values: Floats) -> Floats:
    return local_maximum(values) + local_maximum(-values)


def ramp(values: Any, start: Any, end: Any) -> Any:
    """0 at `start` and beyond it, 1 at `end` and beyond it, and straight between."""
    return np.minimum(np.maximum((values - start) / (end - start), 0), 1)
