"""The paper method is the published algorithm."""

import sys
from collections import Counter

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from quietscan.filters.ct import Database, lc_nlm, load_database
from quietscan.filters.ct.paper import method as paper
from quietscan.filters.ct.phantom import simulated_chest
from quietscan.filters.ct.training.paper_database import simulated_database
from quietscan.filters.ct.training.roulette import sample_patches

NOISY = simulated_chest(size=128)[50:64, 14:31]


def unpadded(*slices):
    return [(np.asarray(hu, np.float32), np.zeros(np.shape(hu), bool)) for hu in slices]


def small_database(patch_size):
    """So few patches that FLANN's search, which checks 32, is exhaustive."""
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


@pytest.mark.parametrize(("patch_size", "gamma", "iterations"), [(5, 18, 1), (5, 1, 2), (3, 2, 3)])
def test_it_equals_a_literal_reading_of_the_paper(patch_size, gamma, iterations):
    database, expected = small_database(patch_size), NOISY
    for _ in range(iterations):
        expected = literal_pass(expected, database.arrays["patches"], gamma)
    result = lc_nlm(NOISY, method="paper", database=database, gamma=gamma, iterations=iterations)
    np.testing.assert_allclose(result, expected, atol=0.01)


def test_the_kd_trees_find_matches_nearly_as_close_as_an_exhaustive_search():
    database = load_database(None, "paper")
    patches = database.arrays["patches"].reshape(-1, 25).astype(np.float32)
    queries = sliding_window_view(NOISY, (5, 5)).reshape(-1, 25)
    found = np.linalg.norm(patches[paper.nearest_patches(NOISY, paper.forest_of(database)).ravel()] - queries, axis=1)
    best = np.array([np.linalg.norm(patches - query, axis=1).min() for query in queries])
    assert found.mean() < 1.15 * best.mean()


def test_strength_is_one_two_or_four_iterations():
    for strength, iterations in {"low": 1, "medium": 2, "high": 4}.items():
        by_count = lc_nlm(NOISY, method="paper", iterations=iterations)
        assert np.array_equal(lc_nlm(NOISY, method="paper", strength=strength), by_count)


def test_with_no_site_data_it_removes_noise_and_keeps_edges():
    clean, noisy = (simulated_chest(noise_hu=noise_hu)[180:280, 200:330] for noise_hu in (0, 50))
    assert np.std(lc_nlm(noisy, method="paper") - clean) < 0.7 * np.std(noisy - clean)


def test_another_patch_size_needs_no_site_data_either(monkeypatch):
    monkeypatch.setattr("quietscan.filters.ct.training.paper_database.SIMULATED_SCANS", 3)
    noisy = np.random.default_rng(0).normal(40, 30, (30, 30))
    assert lc_nlm(noisy, method="paper", patch_size=9).std() < 0.6 * lc_nlm(noisy, method="paper", patch_size=3).std()
    simulated_database.cache_clear()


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


def test_without_flann_it_says_what_is_missing_and_what_to_use(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyflann_ibeis", None)
    with pytest.raises(ValueError, match=r"pyflann-ibeis.*compiled"):
        lc_nlm(NOISY, method="paper", search="flann", database=small_database(5))


@pytest.mark.parametrize(
    "options",
    [{"iterations": 0}, {"iterations": 1.5}, {"gamma": 0}, {"gamma": np.nan}, {"patch_size": 4}, {"patch_size": 7}],
)
def test_a_bad_parameter_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        lc_nlm(NOISY, method="paper", database=small_database(5), **options)
