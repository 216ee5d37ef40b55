"""The adaptive method's compiled kernels against plain NumPy, and its fit against finite differences."""

import numpy as np
import pytest
from scipy import ndimage, special

from quietscan.filters.ct import lc_nlm, load_database, rebuild
from quietscan.filters.ct.adaptive import network
from quietscan.filters.ct.adaptive.matmul import aligned, multiply
from quietscan.filters.ct.adaptive.noise_map import map_noise
from quietscan.filters.ct.adaptive.strength import STRENGTHS, shares_removed
from quietscan.filters.ct.phantom import scenes, simulated_chest
from quietscan.filters.ct.training import examples, fit, loss


def plain_network(patch_hu, sigma_hu, texture, weights):
    """The noise in one 12×12 patch."""
    patch = (patch_hu - patch_hu.mean()).ravel() / sigma_hu
    context = np.array([*texture, np.clip((patch_hu.mean() + 300) / -500, 0, 1.5), 1])
    components = weights["analysis"] @ patch
    magnitudes = np.log1p((components + weights["offsets"][:, 0]) ** 2)
    query = np.maximum(weights["embedding"] @ magnitudes + weights["embedding_noise"] @ context, 0)
    log_snr = weights["spectra"] @ special.softmax(weights["keys"] @ query) + weights["spectra_noise"] @ context
    log_snr += weights["evidence"][:, 0] * magnitudes
    return sigma_hu * (weights["synthesis"] @ (components * special.expit(-log_snr))).reshape(12, 12)


def plain_adaptive(hu):
    weights, noise = load_database(None, "adaptive").arrays, map_noise(hu, np.zeros(hu.shape, bool))
    shares, padded = shares_removed(noise, STRENGTHS["medium"]), np.pad(hu.astype(float), (8, 12), "symmetric")
    change = np.zeros(padded.shape)
    for top in range(0, hu.shape[0] + 8, 4):
        for left in range(0, hu.shape[1] + 8, 4):
            row, column = np.clip(np.array([top - 2, left - 2]) // 4, 0, np.array(shares.shape) - 1)
            patch, tile = np.s_[top : top + 12, left : left + 12], (row // 4, column // 4)
            found = plain_network(padded[patch], noise.sigma_hu[tile], noise.texture[:, *tile], weights)
            change[patch] -= shares[row, column] * found
    change = change[8:-12, 8:-12]

    def by_cell(values):
        sums = np.pad(values, [(0, 8 - side % 8) for side in hu.shape]).reshape(len(hu) // 8 + 1, 8, -1, 8).sum((1, 3))
        return np.kron(ndimage.gaussian_filter(sums, 1, truncate=2), np.ones((8, 8)))[: hu.shape[0], : hu.shape[1]]

    blurred = ndimage.convolve(hu, np.outer(*[[1, 4, 6, 4, 1]] * 2) / 256, mode="nearest")
    bone = np.interp(blurred, [350, 450], [0, 1])
    assert bone.any()
    change *= 1 - 0.35 * bone
    change -= bone * by_cell(bone * change) / (by_cell(bone**2) + 0.1)
    return np.clip(hu + change, hu.min(), hu.max())


def test_the_compiled_filter_equals_its_plain_twin():
    hu = simulated_chest(size=192)[70:131, 20:110].copy()
    np.testing.assert_allclose(lc_nlm(hu), plain_adaptive(hu), atol=0.1)


def test_the_result_does_not_depend_on_what_new_arrays_hold(monkeypatch):
    hu = simulated_chest(size=64)
    expected = lc_nlm(hu)
    monkeypatch.setattr(network, "aligned", lambda *shape: aligned(*shape) + 7)
    assert np.array_equal(lc_nlm(hu), expected)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(4, 1, 64), (144, 144, 192), (32, 23, 128)])
def test_the_matrix_product_equals_numpys(rows, depth, columns):
    rng = np.random.default_rng(0)
    left, right = rng.standard_normal((rows, depth), np.float32), rng.standard_normal((depth, columns), np.float32)
    out = aligned(rows, columns)
    multiply(left, right, out)
    np.testing.assert_allclose(out, left @ right, atol=1e-4)


@pytest.mark.parametrize("shapes", [[(5, 8), (8, 64), (5, 64)], [(4, 8), (8, 65), (4, 65)], [(4, 8), (7, 64), (4, 64)]])
def test_the_matrix_product_refuses_what_would_overrun_an_array(shapes):
    with pytest.raises(ValueError, match="tiles"):
        multiply(*(aligned(*shape) for shape in shapes))


def test_training_follows_the_true_gradient_of_its_whole_loss():
    rng = np.random.default_rng(0)
    batch = examples.draw_batch([examples.prepare(scenes.simulated_example(rng)) for _ in range(3)], rng)
    weights = fit.first_guess(rng).arrays
    assert batch.findings.any()

    def loss_and_gradients(**changed):
        return loss.loss_and_gradients(network.Network(weights | changed, examples.BATCH_GRID.patches), batch)

    for name, gradient in loss_and_gradients()[1].items():
        step = 0.002 * gradient / np.linalg.norm(gradient)
        higher, lower = (loss_and_gradients(**{name: weights[name] + sign * step})[0] for sign in (1, -1))
        assert (higher - lower) / 0.004 == pytest.approx(np.linalg.norm(gradient), rel=0.03), name


def test_a_short_rebuild_repeats_exactly_and_already_denoises():
    first, second = (rebuild.adaptive_database(scenes=4, steps=60) for _ in range(2))
    assert first.digest == second.digest
    clean, noisy = simulated_chest(size=256, noise_hu=0), simulated_chest(size=256)
    assert np.std(lc_nlm(noisy, database=first) - clean) < 0.8 * np.std(noisy - clean)
