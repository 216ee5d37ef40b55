"""The default method removes noise and keeps what a radiologist is looking for."""

from functools import partial

import numpy as np
import pydicom
import pytest
from scipy import ndimage

from needs import shared
from quietscan.filters.ct import denoise_slice, estimate_noise, lc_nlm, measures
from quietscan.filters.ct.phantom import simulated_chest
from quietscan.filters.ct.phantom.scanner import Kernel, fbp_noise

KERNELS = {"smooth": Kernel(0.22), "standard": Kernel(0.35), "sharp": Kernel(0.55, 2.5, 0.6)}
CHEST = simulated_chest(noise_hu=0)[128:384, 128:384]
each_kernel = pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)


def noise(kernel=KERNELS["standard"], seed=0):
    return fbp_noise((256, 256), kernel, np.random.default_rng(seed))


def squares(image):
    return image.reshape(4, 64, 4, 64).swapaxes(1, 2).reshape(-1, 64, 64)


@each_kernel
@pytest.mark.parametrize("noise_hu", [3, 30, 200])
def test_told_nothing_it_beats_the_best_gaussian_blur(kernel, noise_hu):
    noisy = CHEST + noise_hu * noise(kernel)
    blurs = [np.std(ndimage.gaussian_filter(noisy, width) - CHEST) for width in (0, 0.4, 0.5, 0.7, 1, 1.4, 2)]
    assert np.std(lc_nlm(noisy, strength="high") - CHEST) < 0.95 * min(blurs)


@each_kernel
@pytest.mark.parametrize("noise_hu", [5, 30, 200])
def test_the_noise_estimate_is_right_whatever_the_texture(kernel, noise_hu):
    assert estimate_noise(CHEST + noise_hu * noise(kernel)) == pytest.approx(noise_hu, rel=0.15)


def test_a_clean_slice_is_almost_unchanged():
    change = lc_nlm(np.rint(CHEST)) - np.rint(CHEST)
    assert change.std() < 0.5 and np.abs(change).max() < 4


def test_a_quiet_side_and_a_noisy_side_each_get_their_own_treatment():
    level_hu, detail = np.where(np.arange(256) < 128, 10, 40), 40 * measures.disc((256, 256), (128, 50), 4)
    noisy = level_hu * noise()
    result = lc_nlm(noisy)
    assert result[:, :100].std() < 4.5 and result[:, 156:].std() < 18
    assert measures.contrast_kept(lc_nlm, noisy, detail, result) > 0.75


def test_metal_is_kept_and_leaves_no_halo():
    metal = 20_000 * measures.disc((256, 256), (128, 128), 12)
    error = lc_nlm(metal + 20 * noise()) - metal
    assert np.abs(error).max() < 80 and error[metal < 1].std() < 9


def test_each_strength_removes_more_noise_and_none_moves_the_mean():
    noisy = 50 + 30 * noise()
    results = [denoise_slice(noisy, strength=strength) for strength in ("low", "medium", "high")]
    assert 18 > results[0].noise_after_hu > results[1].noise_after_hu > results[2].noise_after_hu
    assert all(abs(result.hu.mean() - noisy.mean()) < 0.1 for result in results)


@each_kernel
def test_low_strength_removes_40_percent_of_the_noise_and_keeps_its_texture_and_the_resolution(kernel):
    low, noises = partial(lc_nlm, strength="low"), [25 * noise(kernel, seed) for seed in range(3)]
    before, after = (measures.noise_power_spectrum(squares(image), 0.7) for image in (noises[0], low(noises[0])))
    assert after.sd_hu <= 0.6 * before.sd_hu
    assert after.mean_frequency >= 0.85 * before.mean_frequency

    centre = 128.3, 127.6
    distance = np.hypot(*(np.indices((256, 256)) - np.reshape(centre, (2, 1, 1))))
    rod = kernel.blur(1000 * np.clip(30.5 - distance, 0, 1))
    filtered = np.mean([low(rod + sign * each) for each in noises for sign in (-1, 1)], axis=0)
    sharpness = [measures.task_transfer(image, centre, 30, 0.7).f50 for image in (filtered, rod)]
    assert sharpness[0] == pytest.approx(sharpness[1], rel=0.02)


def test_low_strength_does_so_on_a_real_scanners_quiet_phantom_too():
    image = pydicom.dcmread(shared("data/ct/variety/siemens/CTP486_005.dcm"))
    hu = image.pixel_array * float(image.RescaleSlope) + float(image.RescaleIntercept)
    middles = (each[160:352, 160:352].reshape(3, 64, 3, 64).swapaxes(1, 2) for each in (hu, lc_nlm(hu, strength="low")))
    before, after = (measures.noise_power_spectrum(middle.reshape(9, 64, 64), 0.5) for middle in middles)
    assert after.sd_hu <= 0.6 * before.sd_hu and after.mean_frequency >= 0.85 * before.mean_frequency


def test_a_faint_lesion_is_treated_alike_whether_the_noise_hides_it_or_helps_it():
    """A filter that favours the lesions that noise already favours makes the rest harder to detect."""
    lesions = -15 * sum(measures.disc((256, 256), 16 + 32 * np.array(at), 7) for at in np.ndindex(8, 8))
    noisy = 25 * noise()
    response = lc_nlm(noisy + lesions) - lc_nlm(noisy)
    kept = (response * lesions).reshape(8, 32, 8, 32).sum(axis=(1, 3)) / (np.sum(lesions**2) / 64)
    assert kept.mean() > 0.8 and kept.std() < 0.03


def test_real_quarter_dose_slices_come_near_full_dose_with_their_lesions():
    def hounsfield(path):
        image = pydicom.dcmread(path)
        return image.pixel_array * float(image.RescaleSlope) + float(image.RescaleIntercept)

    rng, rows = np.random.default_rng(0), []
    for path in sorted(shared("data/ct/pairs").glob("*/low/*")):
        low, full = hounsfield(path), hounsfield(path.parent.with_name("full") / path.name)
        spacing_mm, result = float(pydicom.dcmread(path).PixelSpacing[0]), lc_nlm(low)
        lesions = [measures.insert_lesions(full, spacing_mm, mm, hu, rng) for mm, hu in ((3, 100), (8, -25))]
        kept = [measures.contrast_kept(lc_nlm, low, added, result) for added in lesions]
        shift_hu = abs(measures.hu_shifts(low, result)["soft tissue"])
        rows.append(
            [measures.psnr_db(result, full), measures.ssim(result, full), np.std(result - full), shift_hu, *kept]
        )
    psnr_db, ssim, error_hu, shift_hu, dense_3mm, faint_8mm = np.nanmean(rows, axis=0)
    assert psnr_db >= 29.2 and ssim >= 0.85 and error_hu <= 19.8 and shift_hu <= 0.5
    assert dense_3mm >= 0.7 and faint_8mm >= 0.85
