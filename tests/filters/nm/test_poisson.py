"""The test of whether pixel values are raw counts."""

import numpy as np
import pytest
from scipy import ndimage

from quietscan.filters.nm import aar, whole_counts
from quietscan.filters.nm.phantom import expected_counts
from quietscan.filters.nm.poisson import is_poisson, variance_to_mean

ROWS, COLUMNS = np.indices((128, 128))
RADIUS = np.hypot(ROWS - 63.5, COLUMNS - 60)
POINTS = 1.0 * ((ROWS % 32 == 9) & (COLUMNS % 32 == 20))
TORSO = expected_counts(views=4, size=128, counts_per_view=128**2)
SCENES = {
    "flood": np.ones((128, 128)),
    "torso": TORSO,
    "coarse torso": expected_counts(views=30, size=32, counts_per_view=32**2),
    "masked field with a sharp edge": 1.0 * (RADIUS < 40),
    "sharp steps": 1 + 9.0 * (RADIUS < 25) + 30 * (ROWS > 0.7 * COLUMNS + 60),
    "hot pixels": 1 + 500 * POINTS,
    "point sources in air": np.stack([100 * ndimage.gaussian_filter(POINTS, 1)] * 8),
    "slanted line in air": 20 * np.exp(-((ROWS - 0.6 * COLUMNS - 20) ** 2) / 2),
    "bars": 0.2 + COLUMNS // 2 % 2,
    "slanted bars": 1 + 0.8 * np.sin((ROWS + COLUMNS) * 2 * np.pi / 11),
    "small": np.ones((24, 24)),
}


def torso(level, seed=0):
    return np.random.default_rng(seed).poisson(level * TORSO)


@pytest.mark.parametrize("name", SCENES)
def test_true_counts_are_never_refused(name):
    for seed, level in enumerate([0.002, 0.03, 0.3, 3, 30, 1000] * 2):
        assert is_poisson(np.random.default_rng(seed).poisson(level * SCENES[name])), level


def test_saturated_counts_are_not_refused():
    assert is_poisson(np.minimum(torso(200), 255), maximum=255)


CHANGES = {
    "scaled by 100": lambda counts: 100 * counts,
    "scaled by 1.7": lambda counts: 1.7 * counts,
    "halved": lambda counts: counts / 2,
    "nine-point smoothing": lambda counts: ndimage.correlate(1.0 * counts, np.outer([1, 2, 1], [1, 2, 1])[None] / 16),
    "slight smoothing": lambda counts: ndimage.gaussian_filter(1.0 * counts, (0, 0.45, 0.45)),
    "smoothed, then masked": lambda counts: ndimage.gaussian_filter(1.0 * counts, (0, 1, 1)) * (RADIUS < 40),
    "smoothed and scaled": lambda counts: 30 * ndimage.gaussian_filter(1.0 * counts, (0, 1, 1)),
    "enlarged": lambda counts: ndimage.zoom(1.0 * counts, (1, 2, 2), order=1),
    "enlarged by repeating pixels": lambda counts: counts.repeat(2, axis=1).repeat(2, axis=2),
    "scatter subtracted": lambda counts: np.maximum(counts - 1.1 * torso(0.3 * counts.mean(), seed=1), 0),
    "corrected for attenuation": lambda counts: counts * (1 + 2 * np.exp(-(RADIUS**2) / 3000)),
    "filtered already": lambda counts: whole_counts(aar(counts[0]), maximum=65535),
}


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("level", [4, 60])
def test_scaled_smoothed_and_corrected_counts_are_caught(name, level):
    assert not is_poisson(np.rint(CHANGES[name](torso(level))))


def test_the_ratio_is_the_scale_even_of_sparse_counts():
    assert variance_to_mean(torso(20)) == pytest.approx(1, abs=0.05)
    assert variance_to_mean(np.rint(9.6 * torso(0.05))) == pytest.approx(10, rel=0.1)


@pytest.mark.parametrize(("size", "scale"), [(16, 10), (48, 7.3), (64, 3.6)])
def test_a_large_scale_is_caught_even_in_one_small_frame(size, scale):
    counts = np.random.default_rng(0).poisson(expected_counts(views=1, size=size, counts_per_view=3 * size**2))
    assert not is_poisson(np.rint(scale * counts))


def test_too_little_gives_no_ratio():
    assert variance_to_mean(np.zeros((64, 64))) is variance_to_mean(np.full((9, 9), 700)) is None
