"""The adaptive method's compiled kernels, each against a plain NumPy twin."""

import numpy as np
import pytest
from scipy import ndimage

from quietscan.filters.nm.adaptive import prediction
from quietscan.filters.nm.adaptive.band import Band
from quietscan.filters.nm.adaptive.blocks import add_blend, block_products, widen
from quietscan.filters.nm.adaptive.orbit import Orbit
from quietscan.filters.nm.adaptive.pilot import _bands, pilot_estimate
from quietscan.filters.nm.adaptive.prediction import PREDICTORS
from quietscan.filters.nm.adaptive.smoothing import MARGIN, Step, mean_over, means_over, square
from quietscan.filters.nm.projector import Projector, disc
from quietscan.filters.search import blob

# Counts in a field with a hole, and the dead margin that the kernels need.
LIVE = np.zeros((12, 16 + MARGIN), np.float32)
LIVE[:, :16] = 1
LIVE[4:6, 7:10] = 0
COUNTS = LIVE * np.random.default_rng(1).poisson(5 + 4 * np.arange(LIVE.shape[1]), LIVE.shape).astype(np.float32)


def plain_mean(image, live, steps):
    def inflow(down, right):
        there, there_live = (ndimage.shift(values, (-down, -right), order=0) for values in (mean, live))
        return live * there_live * (there - mean) / 4

    mean = image.astype(float)
    for down, right in steps:
        mean = mean + inflow(down, right) + inflow(-down, -right)
    return mean


def plain_products(images, variance):
    """(images, images, block rows, block columns), and the variance of each block."""
    weights = LIVE / (plain_mean(variance, LIVE, square(1, 1, 2)) + 0.2)

    def block_sums(values):
        return values.reshape(*values.shape[:-2], len(LIVE) // 4, 4, -1, 4).sum(axis=(-3, -1))

    return block_sums(weights * images[:, None] * images), block_sums(weights * variance)


def plain_blend(images, coefficients):
    return np.sum(ndimage.zoom(coefficients, (1, 4, 4), order=1, mode="nearest", grid_mode=True) * images, axis=0)


def test_every_predictor_is_the_mean_it_describes():
    means = means_over(COUNTS, LIVE, PREDICTORS)
    np.testing.assert_allclose(means, [plain_mean(COUNTS, LIVE, predictor) for predictor in PREDICTORS], atol=1e-4)
    np.testing.assert_allclose(means.sum(axis=(1, 2)), COUNTS.sum(), rtol=1e-5)


def test_a_step_longer_than_the_frame_changes_nothing():
    np.testing.assert_array_equal(mean_over(COUNTS, LIVE, (Step(16, 0),)), COUNTS)


def test_products_are_summed_over_each_block():
    images = np.random.default_rng(0).normal(size=(3, *COUNTS.shape)).astype(np.float32)
    products, variance = plain_products(images, COUNTS)
    sums = block_products(images, np.array([[0, 0], [2, 1]]), COUNTS, LIVE)
    np.testing.assert_allclose(sums, [products[0, 0], products[2, 1], variance], atol=1e-4)


def test_coefficients_run_linearly_between_block_centres():
    rng = np.random.default_rng(0)
    images, coefficients = rng.random((3, 12, 20), np.float32), rng.random((3, 3, 5), np.float32)
    out = np.ones((12, 20), np.float32)
    add_blend(images, coefficients, out)
    np.testing.assert_allclose(out, 1 + plain_blend(images, coefficients), rtol=1e-5)


def test_the_pilots_bands_add_up_to_the_counts():
    np.testing.assert_allclose(_bands(COUNTS, LIVE).sum(axis=0), COUNTS, atol=1e-4)


def test_the_prediction_solves_its_normal_equations():
    def differences(image, live):
        return np.array([plain_mean(image, live, predictor) - image for predictor in PREDICTORS])

    point = np.zeros((41, 41))
    point[20, 20] = 1
    responses = differences(point, np.ones((41, 41))).reshape(len(PREDICTORS), -1)
    noise = responses @ responses.T + prediction._RIDGE * np.eye(len(PREDICTORS))

    pilot = np.maximum(pilot_estimate(COUNTS, COUNTS, LIVE), 0)
    products, variance = plain_products(differences(pilot, LIVE), pilot)
    sums = widen(np.array([*products.reshape(-1, *variance.shape), variance], np.float32), rounds=1)
    signal = (sums[:-1] / (sums[-1] + 1e-9)).reshape(products.shape).transpose(2, 3, 0, 1)
    coefficients = np.linalg.solve(signal + noise, -responses[:, point.argmax()]).transpose(2, 0, 1)
    expected = COUNTS + plain_blend(differences(COUNTS, LIVE), coefficients)
    np.testing.assert_allclose(prediction.predict(COUNTS, LIVE), expected, atol=0.02)


@pytest.mark.parametrize("offset", [0, -2.6])
def test_the_projector_interpolates_linearly_and_its_back_projection_is_the_transpose(offset):
    rng, field, angles_deg = np.random.default_rng(0), disc(9, 4.5), np.array([0, 31.0, 200])
    y, x = np.array(np.nonzero(field)) - 4
    radians = np.radians(angles_deg)[:, None, None]
    matrix = np.maximum(1 - np.abs(x * np.cos(radians) + y * np.sin(radians) + 4 + offset - np.arange(9)[:, None]), 0)
    volume, sinogram = rng.random((len(x), 2), np.float32), rng.random((3, 9, 2), np.float32)
    projector = Projector(field, angles_deg, 9, offset)
    np.testing.assert_allclose(projector.forward(volume), matrix @ volume, atol=1e-5)
    np.testing.assert_allclose(projector.back(sinogram), np.einsum("vbn,vbs->ns", matrix, sinogram), atol=1e-5)


@pytest.mark.parametrize(("step_deg", "count"), [(30, 6), (-30, 6), (15, 3)])
def test_an_orbit_is_cut_into_sectors_of_neighbouring_views(step_deg, count):
    angles_deg = np.random.default_rng(0).permutation(300.0 + step_deg * np.arange(12))
    sectors = Orbit(angles_deg, 8).sectors()
    assert len(sectors) == count
    assert sorted(np.concatenate(sectors)) == list(range(12))
    assert all(np.all(np.diff(angles_deg[sector]) % 360 == abs(step_deg)) for sector in sectors)


@pytest.mark.parametrize(("fwhm", "floor"), [(3, 0), (6, 0), (4, 0.4)])
def test_the_band_passes_eight_ninths_of_a_spot_and_its_floor_of_the_finest_detail(fwhm, floor):
    spot, checks = blob((65, 65), (32, 32), fwhm).astype(np.float32), (-1.0) ** np.indices((65, 65)).sum(axis=0)
    band = Band(fwhm, floor)
    assert band.passed(spot)[32, 32] == pytest.approx(1 - (1 - floor) / 9, abs=0.005)
    assert band.passed(checks.astype(np.float32))[32, 32] == pytest.approx(floor, abs=0.01)
