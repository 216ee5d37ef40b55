"""Each compiled part of the search and the blend does what a few lines of NumPy do."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from quietscan.filters.ct import load_database
from quietscan.filters.ct.matching.blend import STRIP, blend, margin
from quietscan.filters.ct.matching.forest import build_forest
from quietscan.filters.ct.matching.intrinsics import LEAF_SIZE
from quietscan.filters.ct.matching.search import NO_MATCH, nearest_patches
from quietscan.filters.ct.phantom import simulated_chest

PATCHES = load_database(None, "paper").arrays["patches"]
NOISY = simulated_chest(size=128)[40:70, 9:52].copy()


def queries_of(hu):
    return sliding_window_view(hu, (5, 5)).reshape(-1, 25).astype(float)


def distances(queries, indices, patches):
    return np.linalg.norm(patches.reshape(-1, 25)[indices] - queries, axis=-1)


def members_under(node, members):
    if node >= len(members):
        return members[node - len(members)]
    return np.concatenate([members_under(child, members) for child in (2 * node, 2 * node + 1)])


def leaf_reached(query, forest, tree):
    node, leaves, point = 1, forest.members.shape[1], forest.bases[tree] @ query
    while node < leaves:
        node = 2 * node + int(point[forest.axes[tree, node]] > forest.thresholds[tree, node])
    return node - leaves


def eq_3(padded, patches, matches, h, stride):
    """Each match gives each pixel that it covers a value, and a distance over its overlap with that pixel's patch."""
    size = patches.shape[1]
    errors = abs(patches[matches] - sliding_window_view(padded.astype(float), (size, size))[::stride, ::stride])
    values, overlap = np.zeros((size**2, *padded.shape)), np.full((size**2, *padded.shape), np.inf)
    for y, x in np.ndindex(size, size):
        covered = (
            y * size + x,
            *(slice(at, at + stride * n, stride) for at, n in zip((y, x), matches.shape, strict=True)),
        )
        near = (slice(max(at - size // 2, 0), at + size // 2 + 1) for at in (y, x))
        values[covered], overlap[covered] = patches[matches, y, x], errors[..., *near].mean(axis=(2, 3))
    whole = ..., *(slice(margin(size, stride), stride * n) for n in matches.shape)
    return np.average(values[whole], axis=0, weights=np.exp((overlap[whole].min(axis=0) - overlap[whole]) / h**2))


@pytest.mark.parametrize("count", [1, 64, 65, 700, 1024])
def test_each_tree_holds_every_patch_on_the_right_side_of_every_split(count):
    patches = PATCHES[::250][:count]
    forest, rows = build_forest(patches, 3), patches.reshape(count, 25)
    for tree, members in enumerate(forest.members):
        assert set(members.ravel()) == set(range(count))
        assert np.array_equal(forest.leaves[tree], rows[members].swapaxes(1, 2))
        coordinates = rows @ forest.bases[tree].T.astype(float)
        for node in range(1, len(members)):
            axis, threshold = forest.axes[tree, node], forest.thresholds[tree, node]
            lower, upper = (coordinates[members_under(child, members)] for child in (2 * node, 2 * node + 1))
            assert lower[:, axis].max() - 0.01 <= threshold <= upper[:, axis].min() + 0.01
            variances = np.vstack([lower, upper]).var(axis=0)
            assert variances[axis] > 0.6 * variances.max()  # as far as a sample tells


def test_the_trees_differ_from_each_other_and_are_the_same_every_time():
    first, second = (build_forest(PATCHES[::100], 3) for _ in range(2))
    assert np.array_equal(first.members, second.members)
    assert len({frozenset(leaf) for tree in first.members for leaf in tree}) == first.members.size // LEAF_SIZE


def test_a_database_of_copies_is_indexed_too():
    patches = np.repeat(np.arange(2, dtype=np.int16) * 100, 25 * 100_000).reshape(-1, 5, 5)
    found = nearest_patches(np.full((6, 6), 130, np.float32), build_forest(patches, 3))
    assert (patches[found] == 100).all()


@pytest.mark.parametrize("count", [1, 130, 3000, 4096])
def test_a_query_gets_the_closest_patch_of_the_leaves_that_it_reaches(count):
    patches = PATCHES[::70][:count]
    forest, queries = build_forest(patches, 3), queries_of(NOISY)
    reached = [
        np.concatenate([members[leaf_reached(query, forest, tree)] for tree, members in enumerate(forest.members)])
        for query in queries
    ]
    closest = distances(queries[:, None], np.array(reached), patches).min(axis=1)
    np.testing.assert_allclose(distances(queries, nearest_patches(NOISY, forest).ravel(), patches), closest, rtol=1e-5)


def test_matches_are_nearly_as_close_as_those_of_an_exhaustive_search():
    patches, queries = PATCHES[::10], queries_of(NOISY)[::9]
    found = distances(queries, nearest_patches(NOISY, build_forest(patches, 3)).ravel()[::9], patches)
    assert found.mean() < 1.05 * np.mean([distances(query, slice(None), patches).min() for query in queries])


def test_a_processor_with_narrow_vectors_finds_the_same_matches():
    """The leaf scan has one form for AVX-512 and another for the rest."""
    given = np.rint(NOISY), build_forest(PATCHES[::50], 3)
    script = (
        "import pickle, sys; from quietscan.filters.ct.matching.search import nearest_patches;"
        "pickle.dump(nearest_patches(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)"
    )
    generic = os.environ | {"NUMBA_CPU_NAME": "generic"}
    found = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(given), env=generic)
    assert np.array_equal(pickle.loads(found), nearest_patches(*given))


def test_a_stride_picks_out_the_same_matches():
    forest = load_database(None, "adaptive").forest(1)
    assert np.array_equal(nearest_patches(NOISY / 4, forest, 3), nearest_patches(NOISY / 4, forest)[::3, ::3])


def test_a_patch_that_is_not_wanted_is_blended_as_a_flat_one():
    forest, padded = load_database(None, "adaptive").forest(1), np.tile(NOISY / 4, (3, 8))
    every = nearest_patches(padded, forest, 4)
    wanted = np.hypot(*(np.indices(every.shape) - 9)) < 6
    matches = nearest_patches(padded, forest, 4, wanted)
    assert np.array_equal(matches, np.where(wanted, every, NO_MATCH))
    with_flat = np.concatenate([forest.patches, 0 * forest.patches[:1]])
    expected = blend(padded, with_flat, np.where(wanted, every, len(forest.patches)), 3, 4)
    np.testing.assert_allclose(blend(padded, forest.patches, matches, 3, 4), expected, atol=1e-4)


@pytest.mark.parametrize("h", [90, 3, 0.5])
@pytest.mark.parametrize(("size", "stride"), [(5, 1), (7, 4)])
@pytest.mark.parametrize("shape", [(5, 5), (11, STRIP), (7, STRIP + 1), (9, 2 * STRIP + 9)])
def test_the_blend_is_eq_3(shape, size, stride, h):
    rng = np.random.default_rng(0)
    padded = rng.normal(0, 60, stride * np.subtract(shape, 1) + size).astype(np.float32)
    given = padded, rng.normal(0, 60, (50, size, size)).astype(np.int16), rng.integers(50, size=shape), h, stride
    np.testing.assert_allclose(blend(*given), eq_3(*given), atol=0.01)


@pytest.mark.parametrize("h", [1e-300, 1e300])
def test_the_blend_stays_within_its_matches_for_any_h(h):
    matches = np.arange(26 * 39).reshape(26, 39)
    result = blend(NOISY, PATCHES, matches, h)
    assert PATCHES[matches].min() <= result.min() <= result.max() <= PATCHES[matches].max()
