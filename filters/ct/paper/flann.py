"""The paper's own search, by FLANN: the reference for the compiled search in tests and benchmarks."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..arrays import Floats, Indices
from ..database import Database

FOUNDERS = 32
TREES, CHECKS = 4, 32  # the paper gives neither; these are FLANN's usual settings


def nearest_by_flann(hu: Floats, database: Database) -> Indices:
    """For each patch wholly inside the image, the index of its approximate nearest neighbour in the database."""
    windows = sliding_window_view(hu, database.arrays["patches"].shape[1:])
    queries = np.ascontiguousarray(windows.reshape(windows.shape[0] * windows.shape[1], -1))
    trees, order = _kd_trees(database)
    found, _ = trees.nn_index(queries, 1, checks=CHECKS, cores=1)
    return np.asarray(order[found], np.intp).reshape(windows.shape[:2])


@lru_cache(maxsize=4)
def _kd_trees(database: Database) -> tuple[Any, Indices]:
    """Randomised kd-trees that are the same in every process, and the database's index for each of their points.

    FLANN shuffles the points with a generator that cannot be seeded, and splits at the mean of the first hundred.
    So the trees are founded on fewer than that, each offset by its own fraction of one HU so that no tie is left for
    the shuffle to break. The other points are then inserted, which involves no chance.
    """
    try:
        from pyflann_ibeis import FLANN
    except ImportError as error:
        raise ValueError(
            'search="flann" needs the package pyflann-ibeis (built for x86-64 Linux only), which is not installed; '
            "leave out `search` to use the compiled search"
        ) from error
    patches = database.arrays["patches"].reshape(len(database.arrays["patches"]), -1)
    order = np.random.default_rng(0).permutation(np.unique(patches, axis=0, return_index=True)[1])
    points = patches[order].astype(np.float32)
    founders = points[:FOUNDERS]
    founders += (np.arange(len(founders))[:, None] - FOUNDERS // 2) / (2 * FOUNDERS)
    trees = FLANN()
    trees.build_index(founders, algorithm="kdtree", trees=TREES, random_seed=1)
    if len(points) > FOUNDERS:
        trees.add_points(points[FOUNDERS:], rebuild_threshold=1e9)
    return trees, order
