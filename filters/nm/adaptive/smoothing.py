"""Weighted means of a pixel's neighbours: the material of every prediction.

Smoothing is an exchange: two live pixels trade a share of their difference. So nothing is lost at a border or leaks
into a dead pixel, and a flat image stays flat.
"""

from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...cache import kernel
from ..frames import Indices, Singles

# An image is walked as one long row. This many dead columns at its right keep a step from wrapping into the next row.
MARGIN = 8

_Number = TypeVar("_Number", bound=np.generic)


class Step(NamedTuple):
    """Smoothing by (1, 2, 1) / 4 over the two neighbours at plus and minus this offset."""

    down: int
    right: int


Neighbourhood = tuple[Step, ...]


def square(*strides: int) -> Neighbourhood:
    """Equal steps along rows and columns. Strides that double widen the mean at a constant cost."""
    return tuple(step for stride in strides for step in (Step(0, stride), Step(stride, 0)))


def line(direction: Step, *strides: int) -> Neighbourhood:
    """Steps along one direction."""
    return tuple(Step(direction.down * stride, direction.right * stride) for stride in strides)


def mean_over(images: Singles, live: Singles, neighbourhood: Neighbourhood) -> Singles:
    """The mean around each pixel of an image, or of each of several. `live` is 1 or 0 for each pixel."""
    means = images.copy()
    _exchange(means.reshape(-1, live.size), live.ravel(), _offsets(neighbourhood, live.shape[1]))
    return means


def means_over(image: Singles, live: Singles, neighbourhoods: tuple[Neighbourhood, ...]) -> Singles:
    """One image's means: (neighbourhoods, rows, columns). A mean starts from the longest earlier one that begins it."""
    means, flat_live = np.empty((len(neighbourhoods), 1, live.size), np.float32), live.ravel()
    for mean, (earlier, offsets) in zip(means, _plan(neighbourhoods, live.shape[1]), strict=True):
        mean[:] = image.ravel() if earlier is None else means[earlier]
        _exchange(mean, flat_live, offsets)
    return means.reshape(-1, *live.shape)


def highest_nearby(image: NDArray[_Number]) -> NDArray[_Number]:
    """The highest of the 3×3 pixels around each. SciPy's `maximum_filter` is several times slower."""
    for _ in range(2):
        highest = image.copy(order="K")
        np.maximum(highest[1:], image[:-1], out=highest[1:])
        np.maximum(highest[:-1], image[1:], out=highest[:-1])
        image = highest.T
    return image


@lru_cache(maxsize=64)
def _plan(neighbourhoods: tuple[Neighbourhood, ...], columns: int) -> list[tuple[int | None, Indices]]:
    """For each neighbourhood, the index of the one to start from, and the steps that remain."""
    done: dict[Neighbourhood, int | None] = {(): None}
    plan = []
    for index, steps in enumerate(neighbourhoods):
        shared = next(count for count in range(len(steps), -1, -1) if steps[:count] in done)
        plan.append((done[steps[:shared]], _offsets(steps[shared:], columns)))
        done[steps] = index
    return plan


def _offsets(steps: Neighbourhood, columns: int) -> Indices:
    return np.array([abs(down * columns + right) for down, right in steps], np.int64)


@kernel()
def _exchange(images: Singles, live: Singles, offsets: Indices) -> None:
    """Take each step in turn, in place.

    Slices are indexed from zero, which lets the compiler drop its test for negative indices and vectorise.
    """
    size = len(live)
    flow = np.empty(2 * size, np.float32)
    for index in range(len(images)):
        for offset in offsets:
            if offset >= size:
                continue
            own, ahead, live_ahead, inflow = images[index], images[index, offset:], live[offset:], flow[offset:]
            flow[:offset] = 0
            inflow[size - offset : size] = 0
            for pixel in range(size - offset):
                inflow[pixel] = np.float32(0.25) * live[pixel] * live_ahead[pixel] * (ahead[pixel] - own[pixel])
            for pixel in range(size):
                own[pixel] += inflow[pixel] - flow[pixel]
