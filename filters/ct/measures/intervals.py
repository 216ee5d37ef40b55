"""Uncertainty by the jackknife over sectors.

Neighbouring slices can share noise, and noise changes with distance from the centre. Sectors about the centre are
alike and nearly independent all the same, and there are several even in one slice.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ..arrays import Indices
from .types import Image

SECTORS = 12
T_95 = float(special.stdtrit(SECTORS - 1, 0.975))  # standard errors to either side, for a 95% interval
_METHOD_ERROR = 0.01  # what every sector shares. Without it, intervals in simulation held the truth 3 times in 4.


def sector_of(down: Image, across: Image) -> Indices:
    return np.asarray(np.floor(np.arctan2(down, across) / (2 * np.pi) * SECTORS).astype(np.intp) % SECTORS)


def log_error(estimates: ArrayLike) -> float:
    """The standard error of a figure's logarithm, from the estimates made without each sector in turn."""
    return float(np.sqrt((SECTORS - 1) * np.var(np.log(estimates)) + _METHOD_ERROR**2))


def mean_margin(readings: ArrayLike, least_error: float = 0) -> float:
    """Half of the 95% interval of the mean of some readings, given what its standard error is at least."""
    values = np.asarray(readings, float)
    error = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else 0
    return T_95 * float(max(error, least_error))
