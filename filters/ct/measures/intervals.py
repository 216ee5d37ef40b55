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


def sector_of(down: Image, across: Image) -> Indices:
    return np.asarray(np.floor(np.arctan2(down, across) / (2 * np.pi) * SECTORS).astype(np.intp) % SECTORS)


def jackknife_error(estimates: ArrayLike) -> float:
    """The standard error, from the estimates made without each sector in turn."""
    return float(np.sqrt((SECTORS - 1) * np.var(np.asarray(estimates))))
