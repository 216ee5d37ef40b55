"""Weighted means of a pixel's neighbours, within its frame and across views: the material of every prediction.

Smoothing is an exchange: two live pixels trade a share of their difference. So nothing is lost at a border or leaks
into a dead pixel, and a flat image stays flat.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..cache import kernel
from .frames import Singles

# A frame is walked as one long row. This many dead columns at its right keep a step from wrapping into the next row.
MARGIN = 8


class Step(NamedTuple):
    """Smoothing by (1, 2, 1) / 4 over the two neighbours at plus and minus this offset."""

    down: int
    right: int


class Track(NamedTuple):
    """Smoothing, with triangular weights, over `reach` views to each side, following `drift` columns a view."""

    reach: int
    drift: int = 0


class Neighbourhood(NamedTuple):
    """A track across views, then steps within the frame."""

    steps: tuple[Step, ...] = ()
    track: Track = Track(0)


def square(*strides: int) -> tuple[Step, ...]:
    """Equal steps along rows and columns. Strides that double widen the mean at a constant cost."""
    return tuple(step for stride in strides for step in (Step(0, stride), Step(stride, 0)))


def line(direction: Step, *strides: int) -> tuple[Step, ...]:
    """Steps along one direction."""
    return tuple(Step(direction.down * stride, direction.right * stride) for stride in strides)


def mean_over(stack: Singles, live: Singles, neighbourhood: Neighbourhood, views: slice = slice(None)) -> Singles:
    """The mean around each pixel of the given views. `live` is 1 or 0 for each pixel of a frame."""
    mean: Singles = means_over(stack, live, [neighbourhood], views)[0]
    return mean


def means_over(stack: Singles, live: Singles, neighbourhoods: Sequence[Neighbourhood], views: slice) -> Singles:
    """The means over distinct neighbourhoods: (neighbourhoods, views, rows, columns). Shared beginnings run once."""
    first, stop, _ = views.indices(len(stack))
    flat_stack, flat_live = stack.reshape(len(stack), -1), live.ravel()
    means = np.empty((len(neighbourhoods), stop - first, live.size), np.float32)
    # Taken in order, each neighbourhood starts like the last one, and what that left unshared is never needed again.
    trail: list[tuple[Track | Step, Singles]] = []
    for index in sorted(range(len(neighbourhoods)), key=lambda index: neighbourhoods[index][::-1]):
        steps, track = neighbourhoods[index]
        moves: tuple[Track | Step, ...] = (track, *steps)
        for depth, move in enumerate(moves):
            if depth < len(trail) and trail[depth][0] == move:
                continue
            del trail[depth:]
            out = means[index] if depth == len(steps) else np.empty_like(means[index])
            if isinstance(move, Step):
                _step(trail[-1][1], flat_live, abs(move.down * live.shape[1] + move.right), out)
            elif move.reach or not steps:
                _track(flat_stack, flat_live, first, move.reach, move.drift, out)
            else:
                out = flat_stack[views]
            trail.append((move, out))
    return means.reshape(*means.shape[:2], *live.shape)


# The kernels index slices from zero, which lets the compiler drop its test for negative indices and vectorise.


@kernel(fastmath=True)
def _step(frames: Singles, live: Singles, offset: int, out: Singles) -> None:
    size = len(live)
    flow = np.zeros(size + offset, np.float32)
    inflow, live_ahead = flow[offset:], live[offset:]
    for index in range(len(frames)):
        own, ahead, result = frames[index], frames[index, offset:], out[index]
        for pixel in range(size - offset):
            inflow[pixel] = np.float32(0.25) * live[pixel] * live_ahead[pixel] * (ahead[pixel] - own[pixel])
        for pixel in range(size):
            result[pixel] = own[pixel] + inflow[pixel] - flow[pixel]


@kernel(fastmath=True)
def _track(stack: Singles, live: Singles, first: int, reach: int, drift: int, out: Singles) -> None:
    views, size = stack.shape
    for index in range(len(out)):
        view = first + index
        own, result = stack[view], out[index]
        for pixel in range(size):
            result[pixel] = own[pixel]
        for distance in range(-reach, reach + 1):
            # The orbit may not close, so a track that passes the first or last view turns back on itself.
            other = (view + distance) % (2 * views)
            other = min(other, 2 * views - 1 - other)
            if other == view:
                continue
            share = np.float32((reach + 1 - abs(distance)) / (reach + 1) ** 2)
            shift = (other - view) * drift
            start = max(0, -shift)
            here, here_live, target = own[start:], live[start:], result[start:]
            there, there_live = stack[other, start + shift :], live[start + shift :]
            for pixel in range(size - abs(shift)):
                target[pixel] += share * here_live[pixel] * there_live[pixel] * (there[pixel] - here[pixel])
