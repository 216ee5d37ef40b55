"""The paper method is the published algorithm."""

import sys
import weakref
from collections import Counter
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from quietscan.filters.ct import Database, lc_nlm, load_database
from quietscan.filters.ct.matching.search import nearest_patches
from quietscan.filters.ct.paper import method as paper
from quietscan.filters.ct.paper.flann import nearest_by_flann
from quietscan.filters.ct.phantom import simulated_chest
from quietscan.filters.ct.sampling.paper import simulated_database
from quietscan.filters.ct.sampling.roulette import sample_patches

needs_flann = pytest.mark.skipif(not find_spec("pyflann_ibeis"), reason="FLANN has no build for this platform")

NOISY = simulated_chest(size=128)[50:64, 14:31]


def unpadded(*slices):
    return [(np.asarray(hu, np.float32), np.zeros(np.shape(hu), bool)) for hu in slices]


def small_database(patch_size):
    """So few patches that both searches are exhaustive: FLANN checks 32, and a leaf holds 64."""
    slices = unpadded(simulated_chest(size=128, noise_hu=0))
    return Database(
        "paper", {"patches": sample_patches(slices, np.random.default_rng(0), patch_size=patch_size, most=24)}
    )


def literal_pass(hu, patches, gamma):
    """Section 2.2 of the paper, pixel by pixel."""
    size, half = patches.shape[1], patches.shape[1] // 2
    padded = np.pad(hu.astype(float), 2 * half, "symmetric")

    def pixels_around(y, x):
        return [(y + v, x + u) for v in range(-half, half + 1) for u in range(-half, half + 1)]

    def nearest(y, x):
        query = padded[y - half : y + half + 1, x - half : x + half + 1]
        best = patches[np.argmin(((patches - query) ** 2).sum(axis=(1, 2)))]
        return dict(zip(pixels_around(y, x), best.ravel(), strict=True))

    result = np.empty(hu.shape)
    for row, column in np.ndindex(hu.shape):
        pixel = row + 2 * half, column + 2 * half
        weights, values = [], []
        for match in (nearest(*centre) for centre in pixels_around(*pixel)):
            distance = np.mean([abs(padded[at] - match[at]) for at in pixels_around(*pixel) if at in match])
            weights.append(np.exp(-distance / (size * gamma) ** 2))
            values.append(match[pixel])
        result[row, column] = np.average(values, weights=weights)
    return result


@pytest.mark.parametrize("search", [None, pytest.param("flann", marks=needs_flann)])
@pytest.mark.parametrize(("patch_size", "gamma", "iterations"), [(5, 18, 1), (5, 1, 2), (3, 2, 3)])
def test_it_equals_a_literal_reading_of_the_paper(patch_size, gamma, iterations, search):
    database, expected = small_database(patch_size), NOISY
    for _ in range(iterations):
        expected = literal_pass(expected, database.arrays["patches"], gamma)
    result = lc_nlm(NOISY, method="paper", database=database, gamma=gamma, iterations=iterations, search=search)
    np.testing.assert_allclose(result, expected, atol=0.01)


@needs_flann
def test_the_compiled_search_finds_matches_as_close_as_flanns():
    patches = load_database(None, "paper").arrays["patches"][::9]
    database, noisy = Database("paper", {"patches": patches}), simulated_chest(noise_hu=40)[300:396, 130:226]
    ours, flanns = (
        np.linalg.norm(patches[found] - sliding_window_view(noisy, (5, 5)), axis=(2, 3)).mean()
        for found in (nearest_patches(noisy, database.forest(paper.TREES)), nearest_by_flann(noisy, database))
    )
    assert ours < 1.01 * flanns


def test_a_large_slice_is_filtered_in_bands_that_leave_no_seam(monkeypatch):
    noisy = simulated_chest(size=128)
    whole = lc_nlm(noisy, method="paper")
    monkeypatch.setattr(paper, "BAND_PIXELS", 1)
    assert np.array_equal(lc_nlm(noisy, method="paper"), whole)


def test_the_trees_are_built_once_and_freed_with_their_database():
    database = small_database(5)
    forest = weakref.ref(database.forest(paper.TREES))
    assert database.forest(paper.TREES) is forest()
    del database
    assert forest() is None


def test_a_database_gives_one_result_however_its_numbers_are_stored():
    patches = small_database(5).arrays["patches"]
    results = [
        lc_nlm(NOISY, method="paper", database=Database("paper", {"patches": stored}))
        for stored in (patches, np.asfortranarray(patches), patches.astype(">i4"), patches.astype(float))
    ]
    assert all(np.array_equal(result, results[0]) for result in results)


@pytest.mark.parametrize("value", [np.nan, 1e300])
def test_a_database_that_is_not_in_hu_is_refused(value):
    with pytest.raises(ValueError, match="must be in HU"):
        lc_nlm(NOISY, method="paper", database=Database("paper", {"patches": np.full((99, 5, 5), value)}))


@pytest.mark.parametrize("shape", [(0, 5, 5), (9, 4, 4), (9, 5, 3), (9, 25), (2, 201, 201)])
def test_a_database_of_another_shape_is_refused(shape):
    with pytest.raises(ValueError, match="square patches"):
        lc_nlm(NOISY, method="paper", database=Database("paper", {"patches": np.zeros(shape, np.int16)}))


def test_strength_is_one_two_or_four_iterations():
    for strength, iterations in {"low": 1, "medium": 2, "high": 4}.items():
        by_count = lc_nlm(NOISY, method="paper", iterations=iterations)
        assert np.array_equal(lc_nlm(NOISY, method="paper", strength=strength), by_count)


def test_with_no_site_data_it_removes_noise_and_keeps_edges():
    clean, noisy = (simulated_chest(noise_hu=noise_hu)[180:280, 200:330] for noise_hu in (0, 50))
    assert np.std(lc_nlm(noisy, method="paper") - clean) < 0.7 * np.std(noisy - clean)


def test_the_built_in_database_keeps_the_hu_of_plain_material_of_any_density():
    levels = np.arange(-1000, 3001, 100)
    noisy = np.repeat(levels, 20)[:, None] + np.random.default_rng(0).normal(0, 10, (20 * len(levels), 20))
    shifts = (lc_nlm(noisy, method="paper") - noisy).reshape(-1, 20, 20)[:, 8:12].mean(axis=(1, 2))
    assert abs(shifts).max() < 30 and abs(shifts[abs(levels) <= 100]).max() < 5


def test_the_built_in_database_is_what_the_simulation_gives():
    """Another processor may round a few pixels the other way."""
    shipped, rebuilt = (
        {patch.tobytes() for patch in database.arrays["patches"]}
        for database in (load_database(None, "paper"), simulated_database(5))
    )
    assert len(shipped & rebuilt) > 0.9 * len(shipped | rebuilt)


def test_another_patch_size_needs_no_site_data_either(monkeypatch):
    monkeypatch.setattr("quietscan.filters.ct.sampling.paper.SIMULATED_SCANS", 6)
    noisy = np.random.default_rng(0).normal(40, 30, (30, 30))
    smoothed = lc_nlm(noisy, method="paper", patch_size=3)
    assert simulated_database(3).arrays["patches"].shape[1:] == (3, 3)
    simulated_database.cache_clear()
    assert smoothed.std() < 0.6 * noisy.std() and smoothed.mean() == pytest.approx(noisy.mean(), abs=10)


def test_the_wheel_draws_two_percent_of_all_slices_in_proportion_to_their_sd():
    stripes = np.indices((204, 204))[1] % 2
    patches = sample_patches(unpadded(0 * stripes, 10 * stripes, 30 * stripes), np.random.default_rng(0))
    drawn = Counter(patches.max(axis=(1, 2)))
    assert len(patches) == 0.02 * 3 * 200**2
    assert drawn[0] == 0 and drawn[30] / drawn[10] == pytest.approx(3, rel=0.12)


def test_a_capped_sample_is_the_best_of_the_whole_sample_and_holds_no_padding():
    hu = simulated_chest(size=64)
    hu[:, :20] = -3024
    capped, whole = (sample_patches([(hu, hu == -3024)] * 9, np.random.default_rng(0), most=n) for n in (50, 10**6))
    assert np.array_equal(capped, whole[:50]) and whole.min() > -1500


def test_without_flann_only_the_flann_search_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyflann_ibeis", None)
    assert lc_nlm(NOISY, method="paper", database=small_database(5)).shape == NOISY.shape
    with pytest.raises(ValueError, match=r"pyflann-ibeis.*compiled"):
        lc_nlm(NOISY, method="paper", search="flann", database=small_database(5))


@pytest.mark.parametrize(
    "options",
    [
        {"iterations": 0},
        {"iterations": 1.5},
        {"gamma": 0},
        {"gamma": np.nan},
        {"patch_size": 4},
        {"patch_size": 7},
        {"search": "exact"},
    ],
)
def test_a_bad_parameter_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        lc_nlm(NOISY, method="paper", database=small_database(5), **options)
