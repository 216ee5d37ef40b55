"""The adaptive method's compiled kernels against plain NumPy."""

from pathlib import Path

import numpy as np
import pytest
from scipy import fft, ndimage, special

from quietscan.filters.ct import load_database
from quietscan.filters.ct.adaptive import network, peaks, wiener
from quietscan.filters.ct.adaptive.blur import blur, gaussian
from quietscan.filters.ct.adaptive.bone import spare_bone
from quietscan.filters.ct.adaptive.matmul import aligned, multiply
from quietscan.filters.ct.adaptive.noise_map import map_noise, power_at
from quietscan.filters.ct.adaptive.scales import WorkingGrid
from quietscan.filters.ct.phantom import simulated_chest
from quietscan.filters.ct.phantom.scanner import Kernel, fbp_noise

HU = simulated_chest(size=192)[70:131, 20:110].copy()
NOISE_MAP = map_noise(HU, np.zeros(HU.shape, bool))


def summed_over_patches(side, found, *images):
    """`found` takes the noise map's block, and a patch of each image at every fourth row and column."""
    margin = side - 4
    padded = [np.pad(image.astype(float), (margin, side), "symmetric") for image in images]
    total = np.zeros(padded[0].shape)
    for top in range(0, HU.shape[0] + margin, 4):
        for left in range(0, HU.shape[1] + margin, 4):
            block = np.clip(
                (np.array([top, left]) + side // 2 - margin) // 4, 0, np.array(NOISE_MAP.block_hu.shape) - 1
            )
            patch = np.s_[top : top + side, left : left + side]
            total[patch] += found(block, *(image[patch] for image in padded))
    return total[margin:-side, margin:-side]


@pytest.mark.parametrize("apart", [1, 3])
@pytest.mark.parametrize("shape", [(1, 1), (2, 40), (61, 90)])
def test_the_blur_is_a_convolution(shape, apart):
    image, taps = HU[: shape[0], : shape[1]].copy(), (gaussian(1.3), gaussian(0.5))
    spread = np.zeros((6 * apart + 1,) * 2)
    spread[::apart, ::apart] = np.outer(*taps)
    np.testing.assert_allclose(blur(image, *taps, apart), ndimage.convolve(image, spread, mode="nearest"), atol=0.01)


def test_the_wiener_step_equals_its_plain_twin():
    estimate, removable = ndimage.gaussian_filter(HU, 0.7), wiener.removable((0.7, 0.9))
    shares = np.random.default_rng(0).random(NOISE_MAP.block_hu.shape, np.float32)
    window = np.sin(np.pi * (np.arange(8) + 0.5) / 8)
    window /= window + np.roll(window, 4)

    def found(block, measured, clean):
        power = 2 * power_at(NOISE_MAP, wiener.FREQUENCIES) @ NOISE_MAP.levels[:, *block // 4]
        noise = removable / (1 + (fft.dctn(clean, norm="ortho").ravel() ** 2 / power) ** 2)
        noise = fft.idctn(noise.reshape(8, 8) * fft.dctn(measured, norm="ortho"), norm="ortho")
        return shares[*block] * np.outer(window, window) * noise

    compiled = wiener.wiener_noise(HU, estimate, NOISE_MAP, 2, removable, shares)
    np.testing.assert_allclose(compiled, summed_over_patches(8, found, HU, estimate), atol=0.02)


def test_the_noise_map_gives_each_cosine_its_true_power():
    noise = 30 * fbp_noise((256, 256), Kernel(0.45), np.random.default_rng(0))
    true = np.mean(fft.dctn(noise.reshape(32, 8, 32, 8), axes=(1, 3), norm="ortho") ** 2, axis=(0, 2))
    noise_map = map_noise(noise, np.zeros(noise.shape, bool))
    mapped = power_at(noise_map, wiener.FREQUENCIES) @ noise_map.levels.mean(axis=(1, 2))
    assert np.median(abs(np.log(mapped / true.ravel()))) < 0.2


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("height_sd", "share"), [(4.5, 0), (5.42, 0.5), (8, 1)])
def test_a_peak_is_given_back_by_degrees(sign, height_sd, share):
    noise_map = map_noise(np.zeros((256, 256), np.float32), np.zeros((256, 256), bool))
    smoothed = np.random.default_rng(0).normal(size=(256, 256)).clip(-3.5, 3.5).astype(np.float32)
    smoothed[100:103, 100:103] = 0
    smoothed[101, 101], lost = sign * height_sd, np.zeros_like(smoothed)
    lost[98:105, 98:105] = np.outer(*[gaussian(peaks.RESTORED_MM / 0.7)] * 2)
    left = lost.copy()
    peaks.spare_peaks(smoothed, noise_map, (0.7, 0.7), left)
    np.testing.assert_allclose(left, (1 - share) * lost, atol=0.1 * lost.max())


def test_sparing_bone_equals_its_plain_twin():
    def by_cell(values):
        sums = np.pad(values, [(0, 8 - side % 8) for side in HU.shape]).reshape(len(HU) // 8 + 1, 8, -1, 8).sum((1, 3))
        pooled = ndimage.gaussian_filter(sums, 1, truncate=3, mode="nearest")
        return np.kron(pooled, np.ones((8, 8)))[: HU.shape[0], : HU.shape[1]]

    bone = np.interp(ndimage.gaussian_filter(HU, 1, truncate=3, mode="nearest"), [350, 450], [0, 1])
    assert bone.any()
    change = ndimage.gaussian_filter(HU, 0.5) - HU
    expected = change * (1 - 0.35 * bone)
    spare_bone(HU, change)
    np.testing.assert_allclose(change, expected - bone * by_cell(bone * expected) / (by_cell(bone**2) + 0.1), atol=0.02)


@pytest.mark.parametrize("pixel_mm", [(0.3, 0.3), (5, 0.45), (0.01, 0.01)])
def test_the_working_grid_and_the_slices_own_add_up_to_the_slice(pixel_mm):
    grid = WorkingGrid.of(HU.shape, pixel_mm)
    np.testing.assert_allclose(grid.combined(grid.reduced(HU), HU.copy()), HU, atol=0.01)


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


def test_an_old_network_equals_its_plain_twin():
    weights = dict(load_database(Path(__file__).with_name("format_1") / "site.npz", "adaptive").arrays)
    weights["offsets"] = np.random.default_rng(0).standard_normal(weights["offsets"].shape, np.float32)
    textures = network._textures(NOISE_MAP).reshape(-1, *NOISE_MAP.sigma_hu.shape)

    def found(block, patch):
        return plain_network(patch, NOISE_MAP.sigma_hu[*block // 4], textures[:, *block // 4], weights)

    expected = HU - summed_over_patches(12, found, HU)
    np.testing.assert_allclose(network.network_estimate(HU, NOISE_MAP, weights), expected, atol=0.1)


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
