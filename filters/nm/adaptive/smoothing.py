"""Weighted means of a pixel's neighbours: the material of every prediction.

Smoothing is an exchange: two live pixels trade a share of their difference. So nothing is lost at a border or leaks
into a dead pixel, and a flat image stays flat.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...cache import kernel
from ..frames import Singles

# An image is walked as one long row. This many dead columns at its right keep a step from wrapping into the next row.
MARGIN = 8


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
    mean = np.ascontiguousarray(images).reshape(-1, live.size)
    for step in neighbourhood:
        mean = _stepped(mean, live, step)
    return mean.reshape(images.shape)


def means_over(image: Singles, live: Singles, neighbourhoods: Sequence[Neighbourhood]) -> Singles:
    """One image's means: (neighbourhoods, rows, columns). Steps with which several neighbourhoods begin run once."""
    done: dict[Neighbourhood, Singles] = {(): np.ascontiguousarray(image).reshape(1, -1)}
    means = np.empty((len(neighbourhoods), *live.shape), np.float32)
    for mean, steps in zip(means, neighbourhoods, strict=True):
        shared = next(count for count in range(len(steps), -1, -1) if steps[:count] in done)
        mean[:] = mean_over(done[steps[:shared]], live, steps[shared:]).reshape(live.shape)
        done[steps] = mean.reshape(1, -1)
    return means


def _stepped(images: Singles, live: Singles, step: Step) -> Singles:
    out = np.empty_like(images)
    _exchange(images, live.ravel(), abs(step.down * live.shape[1] + step.right), out)
    return out


@kernel()
def _exchange(images: Singles, live: Singles, offset: int, out: Singles) -> None:
    """Slices are indexed from zero, which lets the compiler drop its test for negative indices and vectorise."""
    size = len(live)
    flow = np.zeros(size + offset, np.float32)
    inflow, live_ahead = flow[offset:], live[offset:]
    for index in range(len(images)):
        own, ahead, result = images[index], images[index, offset:], out[index]
        for pixel in range(size - offset):
            inflow[pixel] = np.float32(0.25) * live[pixel] * live_ahead[pixel] * (ahead[pixel] - own[pixel])
        for pixel in range(size):
            result[pixel] = own[pixel] + inflow[pixel] - flow[pixel]
