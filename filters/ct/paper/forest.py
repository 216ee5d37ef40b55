"""Randomised kd-trees over a database's patches, built the same in every process.

The trees split on a patch's lowest DCT coefficients and not on its pixels. Those are close to the principal axes of
CT patches, so a few splits say more about a patch, and the noise in a query sends it down a wrong branch less often.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ...cache import kernel
from ..arrays import Floats
from .intrinsics import LEAF_SIZE

Unsigned = NDArray[np.uint32]

TREES, SEED = 4, 0
AXES = 10  # the DCT coefficients on which a tree may split
JITTER = 30.0  # a node splits on the axis of most variance, after each variance is multiplied by up to this, at random
VARIANCE_SAMPLE = 128  # about so many of a node's patches give those variances
LARGEST_HU = 1e7


@dataclass(frozen=True)
class Forest:
    """Each tree is a heap: node 1 is the root, node n has children 2n and 2n + 1, and leaf i is node `leaves + i`."""

    patches: NDArray[Any]  # the database, as `as_stored` gives it
    basis: Floats  # axes × pixels
    axes: NDArray[np.uint8]  # trees × nodes: the row of `basis` on which each node splits
    thresholds: Floats  # trees × nodes: a patch above this goes to the second child; infinite for a leaf
    members: Unsigned  # trees × leaves × LEAF_SIZE: indices into the database
    leaves: NDArray[Any]  # trees × leaves × pixels × LEAF_SIZE: those patches, side by side


def as_stored(patches: NDArray[Any]) -> NDArray[Any]:
    """Patches in a type that the kernels take: int16, as quietscan samples them, or else float32."""
    if patches.dtype == np.int16:
        return np.ascontiguousarray(patches)
    if not (np.abs(patches, dtype=float) <= LARGEST_HU).all():
        raise ValueError("the database holds NaN, infinite or absurdly large values; its patches must be in HU")
    return np.ascontiguousarray(patches, np.float32)


def build_forest(patches: NDArray[Any]) -> Forest:
    """Index n × size × size patches, in O(n log n) time."""
    patches = as_stored(patches)
    basis, rows = dct_basis(patches.shape[1]), patches.reshape(len(patches), -1)
    coordinates = _coordinates(rows, np.ascontiguousarray(basis.T))
    count, rng = -(-len(rows) // LEAF_SIZE), np.random.default_rng(SEED)
    forest = Forest(
        patches,
        basis,
        np.zeros((TREES, 2 * count), np.uint8),
        np.full((TREES, 2 * count), np.inf, np.float32),
        np.empty((TREES, count, LEAF_SIZE), np.uint32),
        np.empty((TREES, count, rows.shape[1], LEAF_SIZE), rows.dtype),
    )
    for tree in range(TREES):
        # A few patches come twice, so that every leaf is full.
        order = np.resize(rng.permutation(len(rows)), count * LEAF_SIZE)
        jitter = 1 + (JITTER - 1) * rng.random((count, len(basis)))
        _grow(coordinates, order, jitter, forest.axes[tree], forest.thresholds[tree], forest.members[tree])
        _fill_leaves(rows, forest.members[tree], forest.leaves[tree])
    return forest


def dct_basis(size: int) -> Floats:
    """The orthonormal 2-D DCT's first AXES functions, in order of frequency."""
    waves = fft.dct(np.eye(size), norm="ortho", axis=0)
    frequency = np.add.outer(np.arange(size) ** 2, np.arange(size) ** 2).ravel()
    return np.kron(waves, waves)[np.argsort(frequency, kind="stable")[:AXES]].round(6).astype(np.float32)


@kernel()
def _coordinates(rows: NDArray[Any], by_pixel: Floats) -> Floats:
    """`rows @ by_pixel`, but summed in a fixed order: BLAS's order depends on the processor and its threads."""
    coordinates = np.zeros((len(rows), by_pixel.shape[1]), np.float32)
    for index in range(len(rows)):
        for pixel in range(rows.shape[1]):
            value = np.float32(rows[index, pixel])
            for axis in range(by_pixel.shape[1]):
                coordinates[index, axis] += value * by_pixel[pixel, axis]
    return coordinates


@kernel()
def _grow(
    coordinates: Floats,
    order: NDArray[np.int64],
    jitter: NDArray[np.float64],
    axes: NDArray[np.uint8],
    thresholds: Floats,
    members: Unsigned,
) -> None:
    """Split the patches in `order` near their median again and again, filling in one tree."""
    count = len(members)
    sizes, starts = np.empty(2 * count, np.int64), np.zeros(2 * count, np.int64)
    for node in range(2 * count - 1, 0, -1):
        sizes[node] = LEAF_SIZE if node >= count else sizes[2 * node] + sizes[2 * node + 1]
    values = np.empty(len(order), np.float32)
    for node in range(1, count):
        start, stop, lower = starts[node], starts[node] + sizes[node], sizes[2 * node]
        axis = _widest_axis(coordinates, order[start:stop], jitter[node])
        for place in range(start, stop):
            values[place] = coordinates[order[place], axis]
        axes[node], thresholds[node] = axis, _partition(values[start:stop], order[start:stop], lower)
        starts[2 * node], starts[2 * node + 1] = start, start + lower
    for leaf in range(count):
        for slot in range(LEAF_SIZE):
            members[leaf, slot] = order[starts[count + leaf] + slot]


@kernel()
def _widest_axis(coordinates: Floats, order: NDArray[np.int64], jitter: NDArray[np.float64]) -> int:
    totals, squares, seen = np.zeros(len(jitter)), np.zeros(len(jitter)), 0
    for place in range(0, len(order), max(len(order) // VARIANCE_SAMPLE, 1)):
        point, seen = coordinates[order[place]], seen + 1
        for axis in range(len(jitter)):
            totals[axis] += point[axis]
            squares[axis] += np.float64(point[axis]) * point[axis]
    widest, most = 0, 0.0
    for axis in range(len(jitter)):
        spread = (squares[axis] - totals[axis] * totals[axis] / seen) * jitter[axis]
        if spread > most:
            widest, most = axis, spread
    return widest


@kernel()
def _partition(values: Floats, order: NDArray[np.int64], lower: int) -> float:
    """Quickselect: move the `lower` least values to the front, and `order` with them. Return the next value."""
    start, stop = 0, len(values)
    while True:
        pivot = values[(start + stop) // 2]
        below = _move_to_front(values, order, start, stop, pivot, False)
        if lower < below:
            stop = below
            continue
        # Equal values are set aside too, or a database of many copies would take quadratic time.
        start = _move_to_front(values, order, below, stop, pivot, True)
        if lower < start:
            return float(pivot)


@kernel()
def _move_to_front(
    values: Floats, order: NDArray[np.int64], start: int, stop: int, limit: float, or_equal: bool
) -> int:
    """Move the values under a limit to the front of a range, and return where they end. It has no branch to miss."""
    front = np.uint64(start)
    for place in range(np.uint64(start), np.uint64(stop)):
        value, index = values[place], order[place]
        values[place], order[place] = values[front], order[front]
        values[front], order[front] = value, index
        front += np.uint64((value < limit) | (or_equal & (value == limit)))
    return int(np.int64(front))


@kernel()
def _fill_leaves(rows: NDArray[Any], members: Unsigned, leaves: NDArray[Any]) -> None:
    for leaf in range(len(members)):
        for slot in range(LEAF_SIZE):
            patch = rows[members[leaf, slot]]
            for pixel in range(len(patch)):
                leaves[leaf, pixel, slot] = patch[pixel]
