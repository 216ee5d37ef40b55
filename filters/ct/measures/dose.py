"""The dose saving that d′ at several doses supports."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .intervals import SECTORS
from .types import Curve, Range

_DRAWS = 4000
_LEAST_EXPONENT = 0.2  # quantum noise alone gives 0.5


@dataclass(frozen=True)
class Saving:
    """The share of the highest dose that can go before the filtered d′ falls to the unfiltered d′ at that dose.

    It is negative where the filter lowers d′. It is never more than the scans cover.
    """

    estimate: float
    interval: Range  # at 95% confidence
    exponent: float  # b in d′ ∝ dose^b, unfiltered


def dose_saving(
    dose: ArrayLike, d_prime: ArrayLike, d_prime_error: ArrayLike, gain: ArrayLike, gain_error: ArrayLike
) -> Saving | None:
    """For one task, from scans at two or more doses. None if the unfiltered d′ does not clearly rise with dose.

    `d_prime` is unfiltered and `gain` is filtered over unfiltered; the errors are those of their logarithms. A power
    law is fitted to d′, and its error is widened if the scans stray from it. The gain is interpolated between doses.
    """
    x = np.log(np.asarray(dose, float) / np.max(dose))
    y, error = np.log(np.asarray(d_prime, float)), np.maximum(d_prime_error, 1e-3)
    weights = error**-2.0
    across, up = (values - np.average(values, weights=weights) for values in (x, y))
    exponent = float(weights @ (across * up) / (weights @ across**2))
    scatter = weights @ (up - exponent * across) ** 2 / max(len(x) - 2, 1)
    rng = np.random.default_rng(0)
    exponents = exponent + np.sqrt(max(scatter, 1) / (weights @ across**2)) * rng.standard_t(SECTORS - 1, _DRAWS)
    if np.percentile(exponents, 2.5) < _LEAST_EXPONENT:
        return None
    gains = np.log(np.asarray(gain, float)) + np.asarray(gain_error) * rng.standard_t(SECTORS - 1, (_DRAWS, len(x)))
    levels, level_of = np.unique(x, return_inverse=True)
    grid = np.linspace(0, levels[0], 400)
    # Repeated scans at one dose are averaged, and each point of the grid is a weighted mean of two doses.
    blend = np.array([np.interp(grid, levels, levels == levels[i]) / np.sum(level_of == i) for i in level_of])

    def savings(slopes: ArrayLike, log_gains: ArrayLike) -> Curve:
        slope = np.maximum(np.reshape(slopes, (-1, 1)), _LEAST_EXPONENT)
        margin = slope * grid + np.atleast_2d(log_gains) @ blend
        enough = np.logical_and.accumulate(margin >= 0, axis=1).sum(axis=1)
        return np.asarray(1 - np.exp(np.where(enough, grid[enough - 1], -margin[:, 0] / slope[:, 0])))

    low, high = np.percentile(savings(exponents, gains), (2.5, 97.5))
    return Saving(float(savings(exponent, np.log(gain))[0]), (float(low), float(high)), exponent)
