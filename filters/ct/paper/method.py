"""LC-NLM as published: one approximate nearest neighbour for each patch, blended by the paper's Eq. 3."""

from functools import partial

import numpy as np

from ..arrays import Floats
from ..database import Database, load_database
from ..matching.blend import blend
from ..matching.forest import as_stored
from ..matching.search import nearest_patches
from .flann import nearest_by_flann

PATCH_SIZE, GAMMA = 5, 18.0
TREES = 3
PATCH_SIZES = range(3, 16, 2)
SEARCHES = ("compiled", "flann")
BAND_PIXELS = 512**2  # a larger slice is filtered in bands, to stay in the cache; no pixel changes by that


def denoise(
    hu: Floats,
    database: Database | None,
    patch_size: int | None,
    gamma: float | None,
    iterations: int,
    search: str | None,
) -> Floats:
    """Filter a slice. It is mirrored at its border, so that every pixel is covered by a full set of matches."""
    gamma = GAMMA if gamma is None else gamma
    if search not in (None, *SEARCHES):
        raise ValueError(f"no search {search!r}; choose one of {', '.join(SEARCHES)}")
    if not (isinstance(iterations, int | np.integer) and iterations >= 1):
        raise ValueError(f"iterations must be a whole number, 1 or more; got {iterations!r}")
    if not 0 < gamma < np.inf:
        raise ValueError(f"gamma must be above 0; got {gamma!r}")
    if patch_size is not None and not (isinstance(patch_size, int | np.integer) and patch_size in PATCH_SIZES):
        raise ValueError(f"patch_size must be odd, from 3 to 15; got {patch_size!r}")
    if database is None and patch_size not in (None, PATCH_SIZE):
        from ..sampling.paper import simulated_database  # no worker needs the simulator

        database = simulated_database(patch_size)
    database = database or load_database(None, "paper")
    shape = database.arrays["patches"].shape
    if shape[1:] not in [(side, side) for side in PATCH_SIZES] or not shape[0]:
        raise ValueError(f"the database must hold square patches of an odd size from 3 to 15; got the shape {shape}")
    size = shape[1]
    if patch_size not in (None, size):
        raise ValueError(f"patch_size is {patch_size}, but the database holds {size}×{size} patches")

    if search == "flann":
        patches, nearest = as_stored(database.arrays["patches"]), partial(nearest_by_flann, database=database)
    else:
        forest = database.forest(TREES)
        patches, nearest = forest.patches, partial(nearest_patches, forest=forest)
    rows = max(BAND_PIXELS // hu.shape[1], 8 * size)
    for _ in range(iterations):
        padded = np.pad(hu, size - 1, "symmetric")
        bands = (padded[top : top + rows + 2 * (size - 1)] for top in range(0, len(hu), rows))
        hu = np.concatenate([blend(band, patches, nearest(band), size * gamma) for band in bands])
    return hu
