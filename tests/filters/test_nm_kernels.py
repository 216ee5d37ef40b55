"""The adaptive method's compiled kernels, each against a plain NumPy twin."""

import numpy as np
import pytest
from scipy import ndimage

from quietscan.filters.nm import prediction
from quietscan.filters.nm.cells import add_blend, pooled_products, widen
from quietscan.filters.nm.pilot import _bands
from quietscan.filters.nm.smoothing import MARGIN, Neighbourhood, Step, means_over, square


def scene(views):
    """Counts in a field with a hole, and the dead margin that the kernels need."""
    live = np.zeros((12, 16 + MARGIN), np.float32)
    live[:, :16] = 1
    live[4:6, 7:10] = 0
    counts = np.random.default_rng(views).poisson(5 + np.arange(live.shape[1]), (views, *live.shape))
    return counts.astype(np.float32) * live, live


def plain_mean(stack, live, neighbourhood):
    def difference(other, own, down, right):
        there, there_live = (ndimage.shift(image, (-down, -right), order=0) for image in (other, live))
        return live * there_live * (there - own)

    steps, (reach, drift) = neighbourhood
    stack = stack.astype(float)
    mean = stack.copy()
    turning = np.pad(np.arange(len(stack)), reach, mode="symmetric")
    for view, own in enumerate(stack):
        for weight, other in zip(np.bartlett(2 * reach + 3)[1:-1], turning[view:], strict=False):
            mean[view] += weight / (reach + 1) * difference(stack[other], own, 0, (other - view) * drift)
        for down, right in steps:
            frame = mean[view]
            mean[view] += (difference(frame, frame, down, right) + difference(frame, frame, -down, -right)) / 4
    return mean


def plain_products(stack, live, images, slab):
    """(images, images, cell rows, cell columns), and the variance of each cell."""
    nearness = np.maximum(1 - abs(np.arange(len(stack)) // 2 - slab) / 2, 0)[:, None, None]
    weights = nearness * live / (plain_mean(stack, live, Neighbourhood(square(1, 1, 2))) + 0.2)

    def cell_sums(values):
        return values.reshape(*values.shape[:-2], len(live) // 4, 4, -1, 4).sum(axis=(-5, -3, -1))

    return cell_sums(weights * images[:, None] * images), cell_sums(weights * stack)


def plain_blend(images, coefficients):
    each_pixel = ndimage.zoom(coefficients, (1, 4, 4), order=1, mode="nearest", grid_mode=True)
    return np.sum(each_pixel[:, None] * images, axis=0)


@pytest.mark.parametrize(
    ("views", "predictors"),
    [(1, prediction.FRAME_PREDICTORS), (2, prediction.STACK_PREDICTORS), (9, prediction.STACK_PREDICTORS)],
)
def test_every_predictor_is_the_mean_it_describes(views, predictors):
    counts, live = scene(views)
    means = means_over(counts, live, predictors, slice(None))
    np.testing.assert_allclose(means, [plain_mean(counts, live, predictor) for predictor in predictors], atol=1e-4)
    np.testing.assert_allclose(means.sum(axis=(1, 2, 3)), counts.sum(), rtol=1e-5)
    np.testing.assert_array_equal(means_over(counts, live, predictors, slice(views - 1, views + 1)), means[:, -1:])


def test_a_step_longer_than_the_frame_changes_nothing():
    counts, live = scene(1)
    np.testing.assert_array_equal(means_over(counts, live, [Neighbourhood((Step(16, 0),))], slice(None))[0], counts)


def test_products_are_summed_over_each_cell_and_the_slabs_beside_it():
    counts, live = scene(5)
    images = np.random.default_rng(0).normal(size=(3, *counts.shape)).astype(np.float32)
    pairs = np.array([[0, 0], [2, 1]])
    slabs = list(pooled_products(counts, live, lambda views: images[:, views].copy(), pairs))
    assert [views.start for views, _, _ in slabs] == [0, 2, 4]
    for slab, (_, _, sums) in enumerate(slabs):
        products, variance = plain_products(counts, live, images, slab)
        np.testing.assert_allclose(sums, [products[0, 0], products[2, 1], variance], atol=1e-4)


def test_coefficients_run_linearly_between_cell_centres():
    rng = np.random.default_rng(0)
    images, coefficients = rng.random((3, 2, 12, 20), np.float32), rng.random((3, 3, 5), np.float32)
    out = np.ones((2, 12, 20), np.float32)
    add_blend(images, coefficients, out)
    np.testing.assert_allclose(out, 1 + plain_blend(images, coefficients), rtol=1e-5)


@pytest.mark.parametrize("views", [1, 4])
def test_the_pilots_bands_add_up_to_the_counts(views):
    counts, live = scene(views)
    np.testing.assert_allclose(_bands(counts, live, slice(None)).sum(axis=0), counts, atol=1e-4)


@pytest.mark.parametrize(("views", "predictors"), [(1, prediction.FRAME_PREDICTORS), (3, prediction.STACK_PREDICTORS)])
def test_the_prediction_solves_its_normal_equations(views, predictors):
    counts, live = scene(views)
    pilot = plain_mean(counts, live, Neighbourhood(square(1))).astype(np.float32)

    def differences(stack, live):
        return np.array([plain_mean(stack, live, predictor) - stack for predictor in predictors])

    point = np.zeros((1 if views == 1 else 15, 41, 41))
    point[len(point) // 2, 20, 20] = 1
    responses = differences(point, np.ones((41, 41))).reshape(len(predictors), -1)
    noise = responses @ responses.T + prediction._RIDGE * np.eye(len(predictors))
    own_weights = -responses[:, point.argmax()]

    expected = counts.astype(float)
    for slab, first in enumerate(range(0, views, 2)):
        products, variance = plain_products(pilot, live, differences(pilot, live), slab)
        sums = widen(np.array([*products.reshape(-1, *variance.shape), variance], np.float32), rounds=1)
        signal = (sums[:-1] / (sums[-1] + 1e-9)).reshape(products.shape).transpose(2, 3, 0, 1)
        coefficients = np.linalg.solve(signal + noise, own_weights).transpose(2, 0, 1)
        expected[first : first + 2] += plain_blend(differences(counts, live)[:, first : first + 2], coefficients)
    np.testing.assert_allclose(prediction.predict(counts, pilot, live), expected, atol=0.01)
