"""The measures give the answers that theory or another library does, and the phantom is what it says."""

import numpy as np
import pytest
from scipy import ndimage, special
from skimage import metrics

from quietscan.filters.ct import measures
from quietscan.filters.ct.phantom import simulated_chest
from quietscan.filters.ct.phantom.scanner import Kernel, fbp_noise

CLEAN, NOISY = simulated_chest(noise_hu=0), simulated_chest()


def test_psnr_and_ssim_agree_with_scikit_image():
    shown = [np.clip(image.astype(float), -160, 240) for image in (CLEAN, NOISY)]
    assert measures.psnr_db(NOISY, CLEAN) == pytest.approx(metrics.peak_signal_noise_ratio(*shown, data_range=400))
    assert measures.ssim(NOISY, CLEAN) == pytest.approx(metrics.structural_similarity(*shown, data_range=400))
    assert measures.psnr_db(CLEAN, CLEAN) == np.inf


def test_white_noise_has_a_flat_spectrum_of_the_right_height():
    spectrum = measures.noise_power_spectrum(np.random.default_rng(0).normal(50, 10, (200, 32, 32)), 0.5)
    np.testing.assert_allclose(spectrum.power[3:], 10**2 * 0.5**2, rtol=0.08)
    assert spectrum.frequency[-1] == 1 and spectrum.sd_hu == pytest.approx(10, rel=0.02)


def test_simulated_noise_has_the_ramp_spectrum_of_filtered_back_projection():
    kernel, rng = Kernel(0.3), np.random.default_rng(0)
    spectrum = measures.noise_power_spectrum([fbp_noise((64, 64), kernel, rng) for _ in range(100)], 1)
    theory = spectrum.frequency * kernel.response(spectrum.frequency) ** 2
    np.testing.assert_allclose(spectrum.power / spectrum.power.max(), theory / theory.max(), atol=0.08)


def test_a_gaussian_edge_has_the_f50_of_theory():
    distance = np.hypot(*(np.indices((128, 128)) - 63.7))
    transfer = measures.task_transfer(special.ndtr((30 - distance) / 1.2), (63.7, 63.7), 30, 0.5)
    assert transfer.f50 == pytest.approx(np.sqrt(np.log(2) / 2) / (np.pi * 1.2 * 0.5), rel=0.02)


def test_lesions_go_into_the_tissue_asked_for_and_a_blur_costs_them_contrast():
    rng = np.random.default_rng(0)
    added = measures.insert_lesions(NOISY, 0.7, 3, 300, rng, tissue_hu=measures.TISSUES_HU["lung"], most=5)
    assert ndimage.label(added > 150)[1] == 5 and CLEAN[added > 150].mean() < -700
    assert measures.contrast_kept(lambda hu: 0.8 * hu, NOISY, added) == pytest.approx(0.8)
    assert measures.contrast_kept(lambda hu: ndimage.gaussian_filter(hu, 2), NOISY, added) < 0.6
    assert np.isnan(measures.contrast_kept(np.copy, NOISY, measures.insert_lesions(NOISY, 0.7, 200, 10, rng)))


def test_a_shift_is_found_in_the_tissue_that_has_it():
    shifts = measures.hu_shifts(CLEAN, CLEAN + 3 * (CLEAN < -500))
    assert shifts["lung"] == pytest.approx(3, abs=0.1) and shifts["soft tissue"] == 0


def test_uniform_regions_hold_no_anatomy():
    regions = measures.uniform_regions(NOISY, side=16)
    assert regions and all(CLEAN[region].std() < 12 for region in regions)
    assert measures.uniform_regions(np.full((64, 64), -1000)) == []


def test_the_chests_noise_follows_the_seed_and_its_anatomy_the_position():
    assert np.std((NOISY - CLEAN)[CLEAN > -300]) == pytest.approx(30, rel=0.01)
    assert np.array_equal(simulated_chest(), NOISY) and not np.array_equal(simulated_chest(seed=1), NOISY)
    assert np.abs(simulated_chest(0.1, noise_hu=0) - CLEAN).max() > 500
