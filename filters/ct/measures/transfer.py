"""The task transfer function (TTF), from the edge of a round insert."""

from dataclasses import dataclass

import numpy as np

from .intervals import SECTORS, Estimate, sector_of
from .types import Curve, Image

_BINS_PER_PIXEL, _MOST_SLABS = 5, 8


@dataclass(frozen=True)
class Transfer:
    """A task transfer function: the MTF that an edge of one contrast meets."""

    frequency: Curve
    response: Curve
    f50_estimate: Estimate | None = None  # if it was measured

    def falls_to(self, level: float) -> float:
        """The frequency at which the response first falls to a level; NaN if it never does."""
        below = int(np.argmax(self.response < level))
        if below == 0:
            return np.nan
        return float(np.interp(level, self.response[[below, below - 1]], self.frequency[[below, below - 1]]))

    @property
    def f50(self) -> float:
        return self.falls_to(0.5)

    @property
    def f50_error(self) -> float:
        """Its standard error."""
        return self.f50 * self.f50_estimate.log_error if self.f50_estimate else np.nan


def task_transfer(
    slices: Image, centre: tuple[float, float], radius: float, spacing_mm: float, reach: float | None = None
) -> Transfer:
    """By the circular-edge method of AAPM TG-233, in the mean of some slices, or in one. Lengths are in pixels.

    The edge is followed for `reach` to either side.
    """
    reach = min(radius - 2, 10) if reach is None else reach
    down, across = np.indices(slices.shape[-2:]) - np.reshape(centre, (2, 1, 1))
    outside = np.hypot(down, across) - radius
    near = np.abs(outside) < reach
    places, levels, sectors = outside[near], np.atleast_2d(slices[..., near]), sector_of(down[near], across[near])
    frequency, mean = np.arange(129) / (128 * spacing_mm), levels.mean(axis=0, dtype=float)
    slabs = np.array_split(range(len(levels)), min(len(levels), _MOST_SLABS)) if len(levels) > 1 else []

    def f50(places: Curve, levels: Curve) -> float:
        return Transfer(frequency, _response(places, levels, reach)).f50

    by_sector = [f50(places[sectors != one], mean[sectors != one]) for one in range(SECTORS)]
    by_slab = [f50(places, np.delete(levels, slab, axis=0).mean(axis=0, dtype=float)) for slab in slabs]
    estimate = Estimate(f50(places, mean), np.array(by_sector), np.array(by_slab))
    return Transfer(frequency, _response(places, mean, reach), estimate)


def _response(places: Curve, levels: Curve, reach: float) -> Curve:
    bins = ((places + reach) * _BINS_PER_PIXEL).astype(int)
    counts = np.bincount(bins)
    at, edge = (np.bincount(bins, values)[counts > 0] / counts[counts > 0] for values in (places, levels))
    line = np.diff(np.interp(np.arange(-reach, reach, 1 / _BINS_PER_PIXEL), at, edge))
    taper = np.clip(2 - 2 * np.abs(np.linspace(-1, 1, len(line))), 0, 1)  # the tails hold only noise
    response = np.abs(np.fft.rfft(line * taper, 128 * _BINS_PER_PIXEL))[:129]
    return np.asarray(response / (response[0] or 1))
