"""The task transfer function (TTF), from the edge of a round insert."""

from dataclasses import dataclass

import numpy as np

from .intervals import SECTORS, log_error, sector_of
from .types import Curve, Image

_BINS_PER_PIXEL = 5


@dataclass(frozen=True)
class Transfer:
    """A task transfer function: the MTF that an edge of one contrast meets."""

    frequency: Curve
    response: Curve
    f50_error: float = np.nan  # its standard error

    def falls_to(self, level: float) -> float:
        """The frequency at which the response first falls to a level; NaN if it never does."""
        below = int(np.argmax(self.response < level))
        if below == 0:
            return np.nan
        return float(np.interp(level, self.response[[below, below - 1]], self.frequency[[below, below - 1]]))

    @property
    def f50(self) -> float:
        return self.falls_to(0.5)


def task_transfer(
    mean_image: Image, centre: tuple[float, float], radius: float, spacing_mm: float, reach: float | None = None
) -> Transfer:
    """By the circular-edge method of AAPM TG-233, in the mean of many slices. Lengths are in pixels.

    The edge is followed for `reach` to either side. The error of f50 comes from leaving out each sector in turn.
    """
    reach = min(radius - 2, 10) if reach is None else reach
    down, across = np.indices(mean_image.shape) - np.reshape(centre, (2, 1, 1))
    outside = np.hypot(down, across) - radius
    near = np.abs(outside) < reach
    places, levels, sectors = outside[near], mean_image[near], sector_of(down[near], across[near])
    frequency = np.arange(129) / (128 * spacing_mm)
    without = [_response(places[sectors != one], levels[sectors != one], reach) for one in range(SECTORS)]
    f50s = [Transfer(frequency, response).f50 for response in without]
    return Transfer(frequency, _response(places, levels, reach), float(np.mean(f50s)) * log_error(f50s))


def _response(places: Curve, levels: Curve, reach: float) -> Curve:
    bins = ((places + reach) * _BINS_PER_PIXEL).astype(int)
    counts = np.bincount(bins)
    at, edge = (np.bincount(bins, values)[counts > 0] / counts[counts > 0] for values in (places, levels))
    line = np.diff(np.interp(np.arange(-reach, reach, 1 / _BINS_PER_PIXEL), at, edge))
    taper = np.clip(2 - 2 * np.abs(np.linspace(-1, 1, len(line))), 0, 1)  # the tails hold only noise
    response = np.abs(np.fft.rfft(line * taper, 128 * _BINS_PER_PIXEL))[:129]
    return np.asarray(response / (response[0] or 1))
