"""The paper method's built-in database, sampled from simulated routine-dose scans."""

from functools import lru_cache
from itertools import islice

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..database import Database
from ..phantom.routine_scans import routine_scans
from .roulette import race_times

SEED, SIMULATED_SCANS = 0, 210
SHARE = 0.1  # of the scans' 5×5 patches; fewer of a larger size, so that they take no more memory


@lru_cache(maxsize=2)
def simulated_database(patch_size: int) -> Database:
    """A roulette-wheel sample of simulated scans. For the paper's patch size, this is the built-in database.

    The share is five times the paper's, and the patches stay in the order of their scans' columns. Many then overlap
    the one before, so the file compresses to half the size.
    """
    rng = np.random.default_rng(SEED)
    scans = np.array(list(islice(routine_scans(rng), SIMULATED_SCANS)))
    times = np.array([race_times(hu, patch_size, rng).T for hu in scans])
    by_column = sliding_window_view(np.rint(scans).astype(np.int16), (patch_size, patch_size), (1, 2)).swapaxes(1, 2)
    drawn = times < np.quantile(times, SHARE * min(5 / patch_size, 1) ** 2, method="lower")
    return Database("paper", {"patches": by_column[drawn]})
