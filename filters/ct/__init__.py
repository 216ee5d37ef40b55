"""The CT filter: LC-NLM, adapted to each slice's noise or as published."""

from .adaptive.strength import is_too_coarse
from .database import Database, DatabaseError, load_database
from .denoise import ALGORITHM_VERSION, Denoised, denoise_slice, estimate_noise, lc_nlm

__all__ = [
    "ALGORITHM_VERSION",
    "Database",
    "DatabaseError",
    "Denoised",
    "denoise_slice",
    "estimate_noise",
    "is_too_coarse",
    "lc_nlm",
    "load_database",
]
