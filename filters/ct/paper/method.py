"""LC-NLM as published: one approximate nearest neighbour for each patch, blended by the paper's Eq. 3."""

from functools import lru_cache
from typing import Any

import numpy as np
from numba import njit
from numpy.lib.stride_tricks import sliding_window_view

from ..arrays import Floats, Indices
from ..database import Database, load_database

PATCH_SIZE, GAMMA = 5, 18.0
SEARCHES = ("compiled", "flann")
FOUNDERS = 32
TREES, CHECKS = 4, 32  # the paper gives neither; these are FLANN's usual settings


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
    if patch_size is not None and not (isinstance(patch_size, int | np.integer) and patch_size in range(3, 16, 2)):
        raise ValueError(f"patch_size must be odd, from 3 to 15; got {patch_size!r}")
    if database is None and patch_size not in (None, PATCH_SIZE):
        from ..training.paper_database import simulated_database  # no worker needs the simulator

        database = simulated_database(patch_size)
    database = database or load_database(None, "paper")
    patches = database.arrays["patches"].astype(np.float32)
    size = patches.shape[1]
    if patch_size not in (None, size):
        raise ValueError(f"patch_size is {patch_size}, but the database holds {size}×{size} patches")
    for _ in range(iterations):
        padded = np.pad(hu, size - 1, "symmetric")
        hu = _blend(padded, patches, nearest_patches(padded, database), (size * gamma) ** 2)
    return hu


def nearest_patches(hu: Floats, database: Database) -> Indices:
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
            'the "paper" method needs FLANN (the package pyflann-ibeis, built for x86-64 Linux only), '
            'which is not installed; use the "adaptive" method'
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


@njit(cache=True)
def _blend(padded: Floats, patches: Floats, matches: Indices, h_squared: float) -> Floats:
    """Eq. 3. The match whose corner is at (top, left) covers the pixel with its own element (y, x)."""
    size = patches.shape[1]
    half = size // 2
    result = np.empty((padded.shape[0] - 2 * (size - 1), padded.shape[1] - 2 * (size - 1)), np.float32)
    distances, values = np.empty(size * size), np.empty(size * size)
    for row in range(result.shape[0]):
        for column in range(result.shape[1]):
            least = np.inf
            for y in range(size):
                for x in range(size):
                    top, left = row + size - 1 - y, column + size - 1 - x
                    match = matches[top, left]
                    difference, overlap = 0.0, 0
                    for v in range(max(y - half, 0), min(y + half + 1, size)):
                        for u in range(max(x - half, 0), min(x + half + 1, size)):
                            difference += abs(patches[match, v, u] - padded[top + v, left + u])
                            overlap += 1
                    distances[y * size + x], values[y * size + x] = difference / overlap, patches[match, y, x]
                    least = min(least, difference / overlap)
            total, total_weight = 0.0, 0.0
            for index in range(size * size):
                # Taking out the least distance changes no ratio, and keeps a small gamma from giving 0/0.
                weight = np.exp((least - distances[index]) / h_squared)
                total += weight * values[index]
                total_weight += weight
            result[row, column] = total / total_weight
    return result
