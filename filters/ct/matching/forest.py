"""Randomised kd-trees over a database's patches, built the same in every process.

The trees do not split on pixels. Each has its own random rotation of a patch's lowest DCT coefficients, which are
close to the principal axes of CT patches. So a few splits say much about a patch, the noise in a query seldom sends it
down a wrong branch, and a neighbour that one tree cuts off is found by another.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...cache import kernel
from ..arrays import Floats, Indices
from .intrinsics import LEAF_SIZE, U, prefetch

Unsigned = NDArray[np.uint32]

SEED = 0
AXES = 13  # of each tree; a node splits on the one along which its patches vary most
VARIANCE_SAMPLE = 2 * LEAF_SIZE  # about so many of a node's patches give those variances
AHEAD = 48  # how many patches before its turn a patch's coordinate is fetched
LARGEST_HU = 1e7


@dataclass(frozen=True)
class Forest:
    """Each tree is a heap: node 1 is the root, node n has children 2n and 2n + 1, and leaf i is node `leaves + i`."""

    patches: NDArray[Any]  # the database, as `as_stored` gives it
    bases: Floats  # trees × axes × pixels
    axes: NDArray[np.uint8]  # trees × nodes: the axis on which each node splits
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


def build_forest(patches: NDArray[Any], trees: int) -> Forest:
    """Index n × size × size patches, in O(n log n) time."""
    patches = as_stored(patches)
    rows, rng = patches.reshape(len(patches), -1), np.random.default_rng(SEED)
    count = -(-len(rows) // LEAF_SIZE)
    forest = Forest(
        patches,
        np.array([_random_basis(patches.shape[1], rng) for _ in range(trees)]),
        np.zeros((trees, 2 * count), np.uint8),
        np.full((trees, 2 * count), np.inf, np.float32),
        np.empty((trees, count, LEAF_SIZE), np.uint32),
        np.empty((trees, count, rows.shape[1], LEAF_SIZE), rows.dtype),
    )
    splits, leaf_places = _tree_shape(count)
    coordinates, values = np.empty((len(rows), AXES), np.float32), np.empty(count * LEAF_SIZE, np.float32)
    side, block = tuple(range(patches.shape[1])), np.zeros((rows.shape[1] + 1) * LEAF_SIZE, np.float32)
    for tree, basis in enumerate(forest.bases):
        # A few patches come twice, so that every leaf is full.
        order = np.resize(np.arange(len(rows), dtype=np.uint32), count * LEAF_SIZE)
        _project(rows, side, basis, block, coordinates)
        _grow(coordinates, splits, order, values, np.empty((2, AXES)), forest.axes[tree], forest.thresholds[tree])
        forest.members[tree] = order.reshape(count, LEAF_SIZE)[leaf_places]
        _fill_leaves(rows, forest.members[tree], forest.leaves[tree])
    return forest


def _random_basis(size: int, rng: np.random.Generator) -> Floats:
    """Axes that span the lowest frequencies of a patch. Rounding hides which LAPACK made them."""
    waves = np.cos(np.pi / size * np.outer(np.arange(size), np.arange(size) + 0.5))
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    frequency = np.add.outer(np.arange(size) ** 2, np.arange(size) ** 2).ravel()
    lowest = np.kron(waves, waves)[np.argsort(frequency, kind="stable")[:AXES]]
    rotation = np.linalg.qr(rng.standard_normal((AXES, AXES))).Q[:, : len(lowest)]
    return np.asarray((rotation @ lowest).round(5), np.float32)


def _tree_shape(leaves: int) -> tuple[Indices, Indices]:
    """How a tree divides its ordered patches, always near the middle of a range.

    Returns each inner node as (node, start, split, stop), and each leaf's place among the leaves. The nodes come depth
    first, so that a subtree is finished while its patches are in the cache.
    """
    sizes = [LEAF_SIZE] * (2 * leaves)
    for node in range(leaves - 1, 0, -1):
        sizes[node] = sizes[2 * node] + sizes[2 * node + 1]
    splits, places, pending = [], np.empty(leaves, np.intp), [(1, 0)]
    while pending:
        node, start = pending.pop()
        if node >= leaves:
            places[node - leaves] = start // LEAF_SIZE
        else:
            split = start + sizes[2 * node]
            splits.append((node, start, split, start + sizes[node]))
            pending += [(2 * node + 1, split), (2 * node, start)]
    return np.array(splits, np.intp).reshape(-1, 4), places


@kernel()
def _project(rows: NDArray[Any], side: tuple[int, ...], basis: Floats, block: Floats, coordinates: Floats) -> None:
    """`rows @ basis.T`, summed in a fixed order, as BLAS's is not. A block of patches is laid side by side for it."""
    area = len(side) * len(side)
    totals = area * LEAF_SIZE
    for first in range(0, len(rows), LEAF_SIZE):
        count = min(LEAF_SIZE, len(rows) - first)
        for slot in range(count):
            for pixel in range(area):
                block[U(pixel * LEAF_SIZE + slot)] = rows[U(first + slot), pixel]
        for axis in range(AXES):
            for slot in range(LEAF_SIZE):
                total = np.float32(0)
                for pixel in range(area):
                    total += block[U(pixel * LEAF_SIZE + slot)] * basis[axis, pixel]
                block[U(totals + slot)] = total
            for slot in range(count):
                coordinates[U(first + slot), axis] = block[U(totals + slot)]


@kernel()
def _grow(
    coordinates: Floats,
    splits: Indices,
    order: Unsigned,
    values: Floats,
    sums: NDArray[np.float64],
    axes: NDArray[np.uint8],
    thresholds: Floats,
) -> None:
    """Sort `order` into one tree's leaves, and fill in its nodes. `values` and `sums` are working space."""
    for index in range(len(splits)):
        node, start, split, stop = splits[index, 0], splits[index, 1], splits[index, 2], splits[index, 3]
        axis = _widest_axis(coordinates, order, start, stop, sums)
        for place in range(start, stop):
            prefetch(coordinates, order[U(min(place + AHEAD, stop - 1))] * AXES + axis)
            values[U(place)] = coordinates[order[U(place)], U(axis)]
        axes[node], thresholds[node] = axis, _partition(values, order, start, stop, split)


@kernel()
def _widest_axis(coordinates: Floats, order: Unsigned, start: int, stop: int, sums: NDArray[np.float64]) -> int:
    """The axis along which a range of `order` varies most."""
    seen, widest, most = 0, 0, 0.0
    for axis in range(AXES):
        sums[0, axis] = sums[1, axis] = 0
    for place in range(start, stop, (stop - start) // VARIANCE_SAMPLE):
        seen += 1
        for axis in range(AXES):
            value = np.float64(coordinates[order[place], axis])
            sums[0, axis] += value
            sums[1, axis] += value * value
    for axis in range(AXES):
        spread = sums[1, axis] - sums[0, axis] * sums[0, axis] / seen
        if spread > most:
            widest, most = axis, spread
    return widest


@kernel()
def _partition(values: Floats, order: Unsigned, start: int, stop: int, split: int) -> np.float32:
    """Quickselect: move a range's least values before `split`, and `order` with them. Return the value at `split`."""
    while True:
        # The place is scrambled, so that no natural order of the patches gives one bad pivot after another.
        pivot: np.float32 = values[start + (start * 40503 + stop * 2654435761) % 4294967291 % (stop - start)]
        # Lesser values go to the front, and then equal ones, or a database of many copies would take quadratic time.
        for equal in range(2):
            front = start
            for place in range(start, stop):  # it has no branch to mispredict
                value, index = values[U(place)], order[U(place)]
                values[U(place)], order[U(place)] = values[U(front)], order[U(front)]
                values[U(front)], order[U(front)] = value, index
                front += value == pivot if equal else value < pivot
            if split < front:
                if equal:
                    return pivot
                stop = front
                break
            start = front


@kernel()
def _fill_leaves(rows: NDArray[Any], members: Unsigned, leaves: NDArray[Any]) -> None:
    area = rows.shape[1]
    for leaf in range(len(members)):
        for slot in range(LEAF_SIZE):
            coming = members[min(leaf + 1, len(members) - 1), slot] * area
            prefetch(rows, coming)
            prefetch(rows, coming + area - 1)
            member = members[leaf, slot]
            for pixel in range(area):
                leaves[leaf, pixel, slot] = rows[member, pixel]
