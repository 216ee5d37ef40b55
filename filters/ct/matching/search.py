"""The compiled search: a patch of the slice goes down every kd-tree, and takes the closest patch in the leaves reached.

There is no backtracking. Large leaves take its place, because a leaf can be scanned as vectors, and the queries that
reach one leaf can all scan it while it is in the cache.

The kernels take the slice flattened, with its `width`. `side` and `phases` are `range(size)` and `range(stride)` as
tuples, so that they are compiled, and their loops over a patch unrolled, for one patch size and stride.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...cache import kernel
from ..arrays import Floats, Indices, Mask
from .forest import AXES, Forest, Unsigned
from .intrinsics import LEAF_SIZE, U, closest_in_leaf, prefetch

BLOCK = 256  # queries that descend together, so that the processor always has an independent step to work on
CACHE_LINE = 64
NO_MATCH = -1


def nearest_patches(hu: Floats, forest: Forest, stride: int = 1, wanted: Mask | None = None) -> Indices:
    """The index of the approximate nearest neighbour of each patch inside the image, at every stride-th pixel.

    A patch that is not `wanted` gets NO_MATCH, and takes no time.
    """
    trees, leaves, area, _ = forest.leaves.shape
    pixels, width, side = hu.ravel(), hu.shape[1], tuple(range(forest.patches.shape[1]))
    tops, lefts = (np.arange(0, length - side[-1], stride, dtype=np.uint32) for length in hu.shape)
    corners = np.add.outer(tops * np.uint32(width), lefts).ravel()
    reached = np.full((trees, len(tops), len(lefts)), leaves, np.uint32)  # a leaf that is never scanned
    wanted = np.ones(reached.shape[1:], bool) if wanted is None else np.ascontiguousarray(wanted)
    working = np.empty(AXES * BLOCK, np.float32), np.empty(BLOCK, np.uint32)
    phased, phases = by_phase(hu, stride), tuple(range(stride))
    descend(phased, wanted, side, phases, forest.bases, forest.axes, forest.thresholds, *working, reached)

    spare = np.empty(area * LEAF_SIZE + 16, np.float32)
    widened = spare[-spare.ctypes.data % CACHE_LINE // spare.itemsize :][: area * LEAF_SIZE]  # starts on a cache line
    best, order = np.full(len(corners), np.iinfo(U).max, U), np.empty_like(corners)
    for tree in range(trees):
        starts, stored = np.zeros(leaves + 3, np.uint32), forest.leaves[tree].reshape(leaves, -1)
        group_by_leaf(reached[tree].ravel(), order, starts)
        scan_leaves(pixels, width, side, corners, order, starts, stored, forest.members[tree], widened, best)
    return best.astype(np.int32).astype(np.intp).reshape(len(tops), len(lefts))


def by_phase(hu: Floats, stride: int) -> Floats:
    """Pixel (y, x) at [y, x % stride, x // stride], so that one pixel of a row's patches is consecutive in memory."""
    hu = np.ascontiguousarray(hu)
    return hu[:, None] if stride == 1 else _deinterleaved(hu, tuple(range(stride)))


@kernel()
def _deinterleaved(hu: Floats, phases: tuple[int, ...]) -> Floats:
    stride, whole = len(phases), hu.shape[1] // len(phases)
    phased = np.empty((len(hu), stride, -(-hu.shape[1] // stride)), np.float32)
    for row in range(len(hu)):
        for phase in range(stride):
            for column in range(whole):
                phased[row, phase, column] = hu[row, U(column * stride + phase)]
        for x in range(whole * stride, phased.shape[2] * stride):
            phased[row, x % stride, whole] = hu[row, x] if x < hu.shape[1] else 0
    return phased


@kernel()
def descend(
    phased: Floats,
    wanted: Mask,
    side: tuple[int, ...],
    phases: tuple[int, ...],
    bases: Floats,
    axes: NDArray[np.uint8],
    thresholds: Floats,
    coordinates: Floats,
    nodes: Unsigned,
    reached: Unsigned,
) -> None:
    """Fill in the leaf that each wanted query reaches in each tree. `coordinates` and `nodes` are working space."""
    trees, rows, columns = reached.shape
    leaves, pixels, width = axes.shape[1] // 2, phased.reshape(-1), phased.shape[2]
    for row, block, tree in np.ndindex(rows, -(-columns // BLOCK), trees):
        first, stop = block * BLOCK, min((block + 1) * BLOCK, columns)
        while first < stop and not wanted[row, first]:
            first += 1
        while first < stop and not wanted[row, stop - 1]:
            stop -= 1
        count = stop - first
        project(pixels[row * len(phases) ** 2 * width + first :], width, side, phases, bases[tree], count, coordinates)
        for query in range(count):
            nodes[query] = 1
        level = 1
        while level < leaves:
            for query in range(count):
                node = U(nodes[query])
                above = coordinates[U(axes[tree, node] * BLOCK + query)] > thresholds[tree, node]
                nodes[query] = node + node + U(above)
            level *= 2
        # Some leaves are a level nearer the root than the rest. A query that reached one went a step too far.
        for query in range(count):
            end = nodes[query]
            leaf = (end if end < 2 * leaves else end // 2) - leaves
            reached[tree, row, U(first + query)] = leaf if wanted[row, U(first + query)] else leaves


@kernel(fastmath={"contract"})
def project(
    pixels: Floats,
    width: int,
    side: tuple[int, ...],
    phases: tuple[int, ...],
    basis: Floats,
    count: int,
    coordinates: Floats,
) -> None:
    """The first `count` queries' coordinates along each axis, with BLOCK places for an axis."""
    size, stride = len(side), len(phases)
    for axis in range(len(basis)):
        for y in range(size):
            for query in range(count):
                total = coordinates[U(axis * BLOCK + query)] if y else np.float32(0)
                for x in range(size):
                    pixel = pixels[U((y * stride + x % stride) * width + x // stride + query)]
                    total += basis[axis, y * size + x] * pixel
                coordinates[U(axis * BLOCK + query)] = total


@kernel()
def group_by_leaf(reached: Unsigned, order: Unsigned, starts: Unsigned) -> None:
    """A counting sort. `starts` comes as zeros; afterwards, leaf i's queries are `order[starts[i] : starts[i + 1]]`."""
    counts, places = starts[2:], starts[1:]
    for query in range(len(reached)):
        counts[reached[query]] += 1
    for leaf in range(1, len(counts)):
        counts[leaf] += counts[leaf - 1]
    for query in range(len(reached)):
        order[places[reached[query]]] = query
        places[reached[query]] += 1


@kernel()
def scan_leaves(
    pixels: Floats,
    width: int,
    side: tuple[int, ...],
    corners: Unsigned,
    order: Unsigned,
    starts: Unsigned,
    leaves: NDArray[Any],
    members: Unsigned,
    widened: Floats,
    best: NDArray[np.uint64],
) -> None:
    """Lower each query's `best` by one tree. It holds a distance in its high half, and a patch's index in its low."""
    for leaf in range(len(leaves)):
        first, last = int(np.intp(starts[leaf])), int(np.intp(starts[leaf + 1])) - 1
        if last < first:
            continue
        for value in range(len(widened)):
            widened[value] = leaves[leaf, value]
        # A large database is not in the cache, so the next leaf that has queries is fetched while this one is scanned.
        following = leaf + 1
        while following < len(leaves) and starts[following] == starts[following + 1]:
            following += 1
        for value in range(0, len(widened), CACHE_LINE // leaves.itemsize):
            prefetch(leaves, following * len(widened) + value)
        for value in range(0, LEAF_SIZE, CACHE_LINE // members.itemsize):
            prefetch(members, following * LEAF_SIZE + value)
        # Four queries share each load from the leaf. The last one is repeated to make up the number.
        for place in range(first, last + 1, 4):
            for ahead in range(4, 8):
                coming = order[U(min(place + ahead, len(order) - 1))]
                prefetch(best, coming)
                for y in range(len(side)):
                    prefetch(pixels, corners[coming] + y * width + len(side) // 2)
            queries = (
                order[U(place)],
                order[U(min(place + 1, last))],
                order[U(min(place + 2, last))],
                order[U(min(place + 3, last))],
            )
            at = corners[queries[0]], corners[queries[1]], corners[queries[2]], corners[queries[3]]
            found = closest_in_leaf(widened, pixels, width, side, at)
            for which in range(4):
                slot = U(found[which]) % U(LEAF_SIZE)
                candidate = (U(found[which]) - slot) << U(32) | U(members[leaf, slot])
                best[queries[which]] = min(best[queries[which]], candidate)
