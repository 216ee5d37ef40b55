"""Uncertainty, from the spread between sectors or between slices, whichever gives the wider interval.

Neighbouring slices can share noise, and noise changes with distance from the centre. Sectors about the centre are
alike and nearly independent all the same, and there are several even in one slice. But they share whatever changes
from slice to slice, as a cone beam's noise does.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ..arrays import Indices
from .types import Curve, Image, Range

SECTORS = 12
_METHOD_ERROR = 0.01  # what every sector shares. Without it, intervals in simulation held the truth 3 times in 4.


def t_95(readings: int) -> float:
    """The standard errors to either side of a mean of so many readings, for a 95% interval. NaN for fewer than two."""
    return float(special.stdtrit(readings - 1, 0.975))


T_95 = t_95(SECTORS)


def sector_of(down: Image, across: Image) -> Indices:
    return np.asarray(np.floor(np.arctan2(down, across) / (2 * np.pi) * SECTORS).astype(np.intp) % SECTORS)


def mean_margin(readings: ArrayLike, least: float = 0) -> float:
    """Half of the 95% interval of the mean of some readings, or `least` if that is more."""
    values = np.asarray(readings, float)
    return max(t_95(len(values)) * float(values.std(ddof=1)) / len(values) ** 0.5, least) if len(values) > 1 else least


@dataclass(frozen=True)
class Estimate:
    """A positive figure, with the jackknife's estimates of it, which leave out each sector or each slice in turn."""

    value: float
    without_sector: Curve
    without_slice: Curve

    @property
    def sector_margin(self) -> float:
        """Half of the 95% interval of its logarithm, were all slices alike."""
        return float(np.hypot(mean_margin((SECTORS - 1) * np.log(self.without_sector)), T_95 * _METHOD_ERROR))

    @property
    def log_error(self) -> float:
        """The standard error of its logarithm that gives `interval` with `T_95`."""
        return mean_margin((len(self.without_slice) - 1) * np.log(self.without_slice), self.sector_margin) / T_95

    @property
    def interval(self) -> Range:
        """At 95% confidence."""
        return self.value * float(np.exp(-T_95 * self.log_error)), self.value * float(np.exp(T_95 * self.log_error))

    def __truediv__(self, other: "Estimate") -> "Estimate":
        """Both were measured in the same noise, so their ratio is surer than either."""
        sectors, slices = self.without_sector / other.without_sector, self.without_slice / other.without_slice
        return Estimate(self.value / other.value, sectors, slices)
