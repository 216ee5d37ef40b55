"""The adaptive method's compiled kernels against plain NumPy."""

from pathlib import Path

import numpy as np
import pytest
from scipy import fft, ndimage, special

from quietscan.filters.ct import load_database
from quietscan.filters.ct.adaptive import blocks, network, peaks, texture
from quietscan.filters.ct.adaptive.blur import blur, gaussian
from quietscan.filters.ct.adaptive.bone import keep_density
from quietscan.filters.ct.adaptive.finding_band import Band, measure_band
from quietscan.filters.ct.adaptive.matches import BACKGROUND, SMOOTHED_VARIANCE, STEPS_PER_SD, detail_of
from quietscan.filters.ct.adaptive.noise_map import TURNS, map_noise
from quietscan.filters.ct.adaptive.scales import WorkingGrid
from quietscan.filters.ct.adaptive.wiener import wiener_noise
from quietscan.filters.ct.phantom import simulated_chest
from quietscan.filters.ct.phantom.scanner import Kernel, fbp_noise
from quietscan.filters.search import blob


def mapped(hu):
    return map_noise(hu, np.zeros(hu.shape, bool))


HU = simulated_chest(size=192)[70:131, 20:110].copy()
NOISE_MAP = mapped(HU)
NOISE = 30 * fbp_noise((256, 256), Kernel(0.45), np.random.default_rng(0))


def summed_over_patches(side, found, *images):
    """`found` takes a patch's row and column in the grid, and that patch of each image."""
    margin = side - 4
    padded = [np.pad(image.astype(float), (margin, side), "symmetric") for image in images]
    total = np.zeros(padded[0].shape)
    for top in range(0, HU.shape[0] + margin, 4):
        for left in range(0, HU.shape[1] + margin, 4):
            patch = np.s_[top : top + side, left : left + side]
            total[patch] += found(np.array([top, left]) // 4, *(image[patch] for image in padded))
    return total[margin:-side, margin:-side]


@pytest.mark.parametrize("apart", [1, 3])
@pytest.mark.parametrize("shape", [(1, 1), (2, 40), (61, 90)])
def test_the_blur_is_a_convolution(shape, apart):
    image, taps = HU[: shape[0], : shape[1]].copy(), (gaussian(1.3), gaussian(0.5))
    spread = np.zeros((6 * apart + 1,) * 2)
    spread[::apart, ::apart] = np.outer(*taps)
    np.testing.assert_allclose(blur(image, *taps, apart), ndimage.convolve(image, spread, mode="nearest"), atol=0.01)


def test_the_wiener_step_equals_its_plain_twin():
    rng, estimate = np.random.default_rng(0), ndimage.gaussian_filter(HU, 0.7)
    removable, bands = rng.random(64, np.float32), texture.texture_bands((0.7, 0.9), (0.15, 0.5))
    window, taken = np.sin(np.pi * (np.arange(8) + 0.5) / 8) ** 2, np.zeros((2, 2, *NOISE_MAP.block_hu.shape))

    def found(block, measured, clean):
        measured, clean = (fft.dctn(each, norm="ortho").ravel() for each in (measured, clean))
        gain = 1 / (1 + (clean**2 / (2 * NOISE_MAP.typical * (NOISE_MAP.levels[:, *block // 4] @ TURNS))) ** 2)
        taken[:, :, *block] = bands @ ((gain * measured) ** 2 / NOISE_MAP.typical), bands @ gain**2
        return np.outer(window, window) * fft.idctn((removable * gain * measured).reshape(8, 8), norm="ortho")

    shares = rng.random(NOISE_MAP.block_hu.shape, np.float32)
    by_pixel = ndimage.map_coordinates(shares, (np.indices(HU.shape) + 0.5) / 4, order=1)
    noise, powers = wiener_noise(NOISE_MAP, blocks.split(estimate), 2, removable, bands)
    expected = by_pixel * summed_over_patches(8, found, HU, estimate)
    np.testing.assert_allclose(blocks.merged(noise, shares, *HU.shape), expected, atol=0.02)
    np.testing.assert_allclose(powers[taken > 0], taken[taken > 0], rtol=0.01, atol=1e-4)


def test_the_noise_map_gives_each_cosine_its_true_power():
    true = np.mean(fft.dctn(NOISE.reshape(32, 8, 32, 8), axes=(1, 3), norm="ortho") ** 2, axis=(0, 2))
    noise_map = mapped(NOISE)
    power = noise_map.typical * (noise_map.levels.mean(axis=(1, 2)) @ TURNS)
    assert abs(np.log(power / true.ravel())).max() < 0.2


def test_the_smoothed_details_sd_is_measured_truly_among_findings():
    noise_map = mapped(NOISE)
    findings = sum(200 * blob(NOISE.shape, 20 + 40 * np.array(at), 3) for at in np.ndindex(6, 6)).astype(np.float32)
    true, marked = (detail_of(hu, noise_map.sigma_hu)[1] for hu in (NOISE, NOISE + findings))
    band = measure_band(marked, (1.3, 1.3), noise_map)
    assert band.sd == pytest.approx(true.std(), rel=0.04)
    np.testing.assert_allclose(band.local_sd, true.std(), rtol=0.12)


def test_white_noise_has_the_stated_variance_in_the_smoothed_detail():
    impulse = np.pad(np.ones((1, 1), np.float32), 20)
    smoothed = detail_of(impulse, np.full((3, 3), STEPS_PER_SD, np.float32))[1]
    assert np.sum(smoothed**2) == pytest.approx(SMOOTHED_VARIANCE, rel=0.01)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("height_sd", "length", "share"), [(5.1, 1, 0), (6.4, 1, 0.62), (8, 1, 1), (8, 3, 0)])
def test_a_round_peak_is_given_back_by_degrees(sign, height_sd, length, share):
    smoothed = np.float32(sign * height_sd * np.outer(blob((256,), [100.3], 5), blob((256,), [60], 5 * length)))
    noise_map = mapped(NOISE)
    band = Band(1, np.ones_like(noise_map.sigma_hu), None, None)
    found = peaks.plain_peaks(detail_of(NOISE, noise_map.sigma_hu)[0], smoothed, band, noise_map, (0.7, 0.7))
    spot = np.float32(np.outer(blob((512,), [201.1], 5.4), blob((512,), [120.5], 5.4)))
    noise = spot.copy()
    peaks.spare_peaks(found, (0.35, 0.35), noise)
    assert np.sum(noise * spot) / np.sum(spot**2) == pytest.approx(1 - share, abs=0.05)
    assert noise.sum() == pytest.approx(spot.sum(), rel=1e-3)


def test_keeping_bones_density_equals_its_plain_twin():
    def by_cell(values):
        sums = np.pad(values, [(0, -side % 8) for side in HU.shape]).reshape(8, 8, -1, 8).sum((1, 3))
        pooled = ndimage.gaussian_filter(sums, 1, truncate=3, mode="nearest")
        return np.kron(pooled, np.ones((8, 8)))[: HU.shape[0], : HU.shape[1]]

    smoothed, sd = detail_of(HU, NOISE_MAP.sigma_hu)[1], np.full_like(NOISE_MAP.sigma_hu, 10)
    smooth_hu = blur(HU, BACKGROUND, BACKGROUND, 1) + np.float32(200)
    wide_hu = ndimage.maximum_filter(ndimage.minimum_filter(NOISE_MAP.block_hu, 3), 7)
    wide_hu, sigma_hu = (
        np.kron(values, np.ones((side, side)))[: HU.shape[0], : HU.shape[1]]
        for values, side in ((wide_hu, 4), (NOISE_MAP.sigma_hu, 16))
    )
    thin = np.interp(np.minimum(smoothed, (smooth_hu - wide_hu) * 8 / sigma_hu) / 10, [6, 6.8], [0, 1])
    plain = np.maximum(thin, np.interp(smoothed / 10, [6, 20], [0, 1]))
    bone = np.minimum(np.interp(smooth_hu, [250, 350], [0, 1]), plain)
    assert bone.any()
    change = ndimage.gaussian_filter(HU, 0.5) - HU
    expected = change * (1 - 0.95 * bone)
    keep_density(smooth_hu, smoothed, sd, NOISE_MAP, change)
    np.testing.assert_allclose(change, expected - bone * by_cell(bone * expected) / (by_cell(bone**2) + 0.1), atol=0.02)


@pytest.mark.parametrize("pixel_mm", [(0.3, 0.3), (5, 0.45)])
def test_the_working_grid_carries_what_is_coarse_and_leaves_the_rest_to_the_slices_own(pixel_mm):
    def waves(shape):
        return np.float32(np.outer(*(np.cos(7 * np.pi * (np.arange(length) + 0.5) / length) for length in shape)))

    grid, coarse = WorkingGrid.of(HU.shape, pixel_mm), waves(HU.shape)
    fine = np.float32((-1) ** np.indices(HU.shape)[1])
    np.testing.assert_allclose(grid.reduced(coarse), waves(grid.shape), atol=0.015)
    np.testing.assert_allclose(grid.combined(waves(grid.shape), fine)[:, 9:-9], (coarse + fine)[:, 9:-9], atol=0.03)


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
    textures = network._textures(NOISE_MAP)

    def found(block, patch):
        tile = np.maximum(block - 1, 0) // 4
        return plain_network(patch, NOISE_MAP.sigma_hu[*tile], textures[:, *tile], weights)

    expected = HU - summed_over_patches(12, found, HU)
    np.testing.assert_allclose(network.network_estimate(HU, NOISE_MAP, weights), expected, atol=0.1)
