"""The paper method's built-in database, sampled from simulated clean scans."""

from functools import lru_cache

import numpy as np

from ..database import Database
from ..phantom.scanner import Kernel
from ..phantom.scenes import random_anatomy
from .roulette import sample_patches

SIMULATED_SCANS = 75


@lru_cache(maxsize=2)
def simulated_database(patch_size: int) -> Database:
    """The paper's sample of simulated clean scans. For its own patch size, this is the built-in database."""
    rng = np.random.default_rng(0)
    scans = (Kernel(cutoff=rng.uniform(0.3, 0.6)).blur(random_anatomy(rng)) for _ in range(SIMULATED_SCANS))
    patches = sample_patches(((hu, np.zeros(hu.shape, bool)) for hu in scans), rng, patch_size=patch_size)
    return Database("paper", {"patches": patches})
