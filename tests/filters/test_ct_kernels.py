"""The adaptive method's compiled kernels against plain NumPy, and its fit against finite differences."""

import numpy as np
import pytest

from quietscan.filters.ct import lc_nlm, load_database, rebuild
from quietscan.filters.ct.adaptive import kernels
from quietscan.filters.ct.adaptive import method as adaptive
from quietscan.filters.ct.adaptive.matmul import aligned, multiply
from quietscan.filters.ct.adaptive.noise_map import map_noise
from quietscan.filters.ct.phantom import scenes, simulated_chest
from quietscan.filters.ct.training import examples, fit


def plain_match(patch_hu, sigma_hu, texture, arrays, strength):
    """One 12×12 patch less its match, and the weight of each of its pixels."""
    patch = (patch_hu - patch_hu.mean()).ravel() / sigma_hu
    level = 0 if strength.log_snr_offset else texture[-1]
    context = np.array([*texture[:-1], level, np.clip((patch_hu.mean() + 300) / -500, 0, 1.5), 1])
    components = arrays["analysis"] @ patch
    magnitudes = np.log1p(components**2)
    query = np.maximum(arrays["embedding"] @ magnitudes + arrays["embedding_noise"] @ context, 0)
    scores = arrays["keys"] @ query
    attention = np.exp(scores - scores.max())
    log_snr = arrays["spectra"] @ attention / attention.sum() + arrays["spectra_noise"] @ context
    log_snr += arrays["evidence"][:, 0] * magnitudes - strength.log_snr_offset
    removed = (arrays["synthesis"] @ (components / (1 + np.exp(log_snr)))).reshape(12, 12)
    distance = [np.abs(removed[max(y - 2, 0) : y + 3, max(x - 2, 0) : x + 3]).mean() for y, x in np.ndindex(12, 12)]
    weights = np.exp(arrays["window"][:, 0] - np.array(distance) / kernels.H_SQUARED).reshape(12, 12)
    if strength.edge_sd:
        removed /= 1 + max(np.mean(patch**2) - 1.5, 0) / strength.edge_sd**2
    return removed * sigma_hu, weights


def plain_adaptive(hu, strength):
    arrays, noise = load_database(None, "adaptive").arrays, map_noise(hu, np.zeros(hu.shape, bool))
    padded = np.pad(hu.astype(float), (8, 12), "symmetric")
    total, weight = np.zeros((2, *padded.shape))
    for top in range(0, hu.shape[0] + 8, 4):
        for left in range(0, hu.shape[1] + 8, 4):
            row, column = np.clip(np.array([top - 2, left - 2]) // 16, 0, np.array(noise.sigma_hu.shape) - 1)
            patch = np.s_[top : top + 12, left : left + 12]
            removed, weights = plain_match(
                padded[patch], noise.sigma_hu[row, column], noise.texture[:, row, column], arrays, strength
            )
            total[patch] += weights * removed
            weight[patch] += weights
    return np.clip(hu - strength.share * total[8:-12, 8:-12] / weight[8:-12, 8:-12], hu.min(), hu.max())


@pytest.mark.parametrize("strength", adaptive.STRENGTHS)
def test_the_compiled_filter_equals_its_plain_twin(strength):
    hu = simulated_chest(size=192)[70:131, 20:110].copy()
    np.testing.assert_allclose(
        lc_nlm(hu, strength=strength), plain_adaptive(hu, adaptive.STRENGTHS[strength]), atol=0.1
    )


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


def test_the_fit_follows_the_true_slope_of_its_cost(monkeypatch):
    def window_alone(removed, window, scratch, weights):
        weights[:] = np.exp(window)

    monkeypatch.setattr(kernels, "consistency", window_alone)
    rng = np.random.default_rng(0)
    prepared = [examples.prepare(scenes.simulated_example(rng)) for _ in range(3)]
    arrays, batch = fit.first_guess(prepared, rng).arrays, examples.draw_batch(prepared, rng)

    def cost_and_slopes(**changed):
        return fit.gradients(adaptive.Lookup(arrays | changed, examples.BATCH_GRID.patches), batch, linearity_penalty=0)

    for name, slope in cost_and_slopes()[1].items():
        step = 0.003 * slope / np.linalg.norm(slope)
        rise = cost_and_slopes(**{name: arrays[name] + step})[0] - cost_and_slopes(**{name: arrays[name] - step})[0]
        assert rise / 0.006 == pytest.approx(np.linalg.norm(slope), rel=0.05), name


def test_a_short_rebuild_repeats_exactly_and_already_denoises():
    first, second = (rebuild.adaptive_database(scenes=8, steps=100) for _ in range(2))
    assert first.digest == second.digest
    clean, noisy = simulated_chest(size=256, noise_hu=0), simulated_chest(size=256)
    assert np.std(lc_nlm(noisy, database=first) - clean) < 0.75 * np.std(noisy - clean)
