"""The compiled search: a patch of the slice goes down every kd-tree, and takes the closest patch in the leaves reached.

There is no backtracking. Large leaves take its place, because a leaf can be scanned as vectors, and the queries that
reach one leaf can all scan it while it is in the cache.

The kernels take the slice flattened, with its `width`, and name a query by the index of its top left pixel. `side` is
`range(size)` as a tuple, so that they are compiled, and their loops over a patch unrolled, for one patch size.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...cache import kernel
from ..arrays import Floats, Indices
from .forest import AXES, Forest, Unsigned
from .intrinsics import LEAF_SIZE, U, closest_in_leaf, prefetch

BLOCK = 256  # queries that descend together, so that the processor always has an independent step to work on
CACHE_LINE = 64


def nearest_patches(hu: Floats, forest: Forest) -> Indices:
    """For each patch wholly inside the image, the index of its approximate nearest neighbour in the database."""
    trees, leaves, area, _ = forest.leaves.shape
    pixels, width, side = hu.ravel(), hu.shape[1], tuple(range(forest.patches.shape[1]))
    # Queries that wrap around the end of a row are searched too, and dropped.
    reached = np.empty((trees, len(pixels) - side[-1] * (width + 1)), np.uint32)
    coordinates, nodes = np.empty(AXES * BLOCK, np.float32), np.empty(BLOCK, np.uint32)
    descend(pixels, width, side, forest.bases, forest.axes, forest.thresholds, leaves, coordinates, nodes, reached)

    spare = np.empty(area * LEAF_SIZE + 16, np.float32)
    widened = spare[-spare.ctypes.data % CACHE_LINE // spare.itemsize :][: area * LEAF_SIZE]  # starts on a cache line
    best, order = np.full(len(pixels), np.iinfo(U).max, U), np.empty_like(reached[0])
    for tree in range(trees):
        starts, stored = np.zeros(leaves + 2, np.uint32), forest.leaves[tree].reshape(leaves, -1)
        group_by_leaf(reached[tree], order, starts)
        scan_leaves(pixels, width, side, order, starts, stored, forest.members[tree], widened, best)
    best &= U(0xFFFFFFFF)
    return best.view(np.intp).reshape(hu.shape)[: len(hu) - side[-1], : width - side[-1]]


@kernel()
def descend(
    pixels: Floats,
    width: int,
    side: tuple[int, ...],
    bases: Floats,
    axes: NDArray[np.uint8],
    thresholds: Floats,
    leaves: int,
    coordinates: Floats,
    nodes: Unsigned,
    reached: Unsigned,
) -> None:
    """Fill in the leaf that each query reaches in each tree. `coordinates` and `nodes` are working space."""
    for first in range(0, reached.shape[1], BLOCK):
        count = min(BLOCK, reached.shape[1] - first)
        for tree in range(len(axes)):
            project(pixels[first:], width, side, bases[tree], count, coordinates)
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
                reached[tree, U(first + query)] = (end if end < 2 * leaves else end // 2) - leaves


@kernel(fastmath={"contract"})
def project(pixels: Floats, width: int, side: tuple[int, ...], basis: Floats, count: int, coordinates: Floats) -> None:
    """The first `count` queries' coordinates along each axis, with BLOCK places for an axis."""
    for place in range(len(coordinates)):
        coordinates[place] = 0
    for axis in range(len(basis)):
        for y in range(len(side)):
            for query in range(count):
                total = coordinates[U(axis * BLOCK + query)]
                for x in range(len(side)):
                    total += basis[axis, y * len(side) + x] * pixels[U(y * width + x + query)]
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
                    prefetch(pixels, coming + y * width + len(side) // 2)
            queries = (
                order[U(place)],
                order[U(min(place + 1, last))],
                order[U(min(place + 2, last))],
                order[U(min(place + 3, last))],
            )
            found = closest_in_leaf(widened, pixels, width, side, queries)
            for which in range(4):
                slot = U(found[which]) % U(LEAF_SIZE)
                candidate = (U(found[which]) - slot) << U(32) | U(members[leaf, slot])
                best[queries[which]] = min(best[queries[which]], candidate)
