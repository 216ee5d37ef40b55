"""A database from a site's own routine-dose slices, in one pass over them and in bounded memory."""

from collections.abc import Iterable

import numpy as np

from ..database import Database, DatabaseError
from ..denoise import checked_slice, checked_spacing
from .adaptive import SiteSlice, adaptive_database
from .roulette import sample_patches


def build_database(slices: Iterable[SiteSlice], method: str) -> Database:
    """The same slices in the same order give the same database."""
    rng = np.random.default_rng(0)
    checked = ((*checked_slice(hu, padding), checked_spacing(pixel_mm)) for hu, padding, pixel_mm in slices)
    if method == "paper":
        database = Database(method, {"patches": sample_patches((each[:2] for each in checked), rng)})
    else:
        database = adaptive_database(checked, rng)
    if not len(database.arrays["patches"]):
        raise DatabaseError("the slices are blank or too small to sample; use routine-dose scans of patients")
    return database
