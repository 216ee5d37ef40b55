"""The default method removes noise and keeps what a radiologist is looking for."""

from functools import partial

import numpy as np
import pydicom
import pytest
from scipy import ndimage

from needs import shared
from quietscan.filters.ct import denoise_slice, estimate_noise, lc_nlm, measures
from quietscan.filters.ct.adaptive.noise_map import map_noise
from quietscan.filters.ct.measures import findings
from quietscan.filters.ct.phantom import simulated_chest
from quietscan.filters.ct.phantom.scanner import Kernel, fbp_noise
from rig.phantoms import limb, trabeculae_kept

KERNELS = {"smooth": Kernel(0.22), "standard": Kernel(0.35), "sharp": Kernel(0.55, 2.5, 0.6)}
CHEST = simulated_chest(noise_hu=0)[128:384, 128:384]
STRENGTHS = ("low", "medium", "high")
each_kernel = pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)


def noise(kernel=KERNELS["standard"], seed=0):
    return fbp_noise((256, 256), kernel, np.random.default_rng(seed))


def read(path):
    image = pydicom.dcmread(path)
    return image.pixel_array * float(image.RescaleSlope) + float(image.RescaleIntercept), float(image.PixelSpacing[0])


def share_removed(hu, **options):
    result = denoise_slice(hu, **options)
    return 1 - result.noise_after_hu / result.noise_before_hu


@pytest.mark.parametrize("kernel", ["standard", "sharp"])
@pytest.mark.parametrize("noise_hu", [40, 60])
def test_told_nothing_it_beats_the_best_gaussian_blur_outside_the_lung(kernel, noise_hu):
    noisy, tissue = CHEST + noise_hu * noise(KERNELS[kernel]), CHEST > -600
    blurs = [np.std((ndimage.gaussian_filter(noisy, width) - CHEST)[tissue]) for width in (0.4, 0.5, 0.7, 1, 1.4, 2)]
    assert np.std((lc_nlm(noisy, strength="high") - CHEST)[tissue]) < 0.95 * min(blurs)


@pytest.mark.parametrize(("noise_hu", "pixel_mm"), [(45, 0.65), (50, 0.5), (70, 0.35)])
def test_trabeculae_are_kept_while_the_muscle_beside_them_loses_its_noise(noise_hu, pixel_mm):
    noisy, trabeculae, muscle = limb(noise_hu, pixel_mm, np.random.default_rng(0))
    result = lc_nlm(noisy, pixel_mm=pixel_mm)
    assert result[muscle].std() < 0.6 * noise_hu
    kept = trabeculae_kept(result, noisy, trabeculae, pixel_mm)
    assert np.median(kept) > 0.85 and np.quantile(kept, 0.1) > 0.76


def test_air_is_as_smooth_far_from_the_patient_where_nothing_is_matched_as_near_it():
    radius = np.hypot(*(np.indices((256, 256)) - 128))
    noisy = np.where(radius < 50, 40, -1000) + 40 * noise()
    result = lc_nlm(noisy)
    rings = [abs(radius - middle) < 4 for middle in range(60, 125, 8)]
    left = [result[ring].std() / noisy[ring].std() for ring in rings]
    assert max(left) < 0.8 and np.ptp(left) < 0.03


@pytest.mark.parametrize(("method", "pixel_mm"), [("adaptive", 0.7), ("adaptive", 0.4), ("paper", 0.7)])
def test_the_noise_figures_are_those_of_the_slice_and_of_the_result(method, pixel_mm):
    body = measures.disc((256, 256), (128, 128), 200)
    noisy = np.maximum(1050 * body - 1000 + 30 * noise(), -1024)
    result = denoise_slice(noisy, method=method, pixel_mm=pixel_mm)
    assert result.noise_before_hu == pytest.approx(noisy[72:184, 72:184].std(), rel=0.04)
    assert result.noise_after_hu == pytest.approx(result.hu[72:184, 72:184].std(), rel=0.07)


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
    assert result[:, :100].std() < 8
    assert result[:, 156:].std() < 22
    assert measures.contrast_kept(lc_nlm, noisy, detail, result) > 0.85


def test_metal_is_kept_and_leaves_no_halo():
    metal = 20_000 * measures.disc((256, 256), (128, 128), 12)
    error = lc_nlm(metal + 25 * noise()) - metal
    assert np.abs(error).max() < 100 and error[metal < 1].std() < 12


@each_kernel
@pytest.mark.parametrize("noise_hu", [3, 17, 60])
def test_each_strength_removes_more_noise_keeps_less_contrast_and_leaves_the_mean(kernel, noise_hu):
    noisy, lesion = 50 + noise_hu * noise(kernel), noise_hu * measures.disc((256, 256), (128, 128), 5)
    filters = [partial(lc_nlm, strength=strength) for strength in STRENGTHS]
    results = [denoise(noisy) for denoise in filters]
    kept = [
        measures.contrast_kept(denoise, noisy, lesion, each) for denoise, each in zip(filters, results, strict=True)
    ]
    assert noisy.std() > results[0].std() > results[1].std() > results[2].std()
    assert kept[0] > kept[1] > kept[2]
    assert all(abs(result.mean() - noisy.mean()) < 0.03 for result in results)


def test_the_strengths_are_in_order_on_a_real_scanners_quiet_phantom():
    hu, pixel_mm = read(shared("data/ct/phantoms/catphan_rods/002.dcm"))
    low, medium, high = (share_removed(hu, strength=strength, pixel_mm=pixel_mm) for strength in STRENGTHS)
    assert 0 < low < medium < high


def test_little_is_removed_at_routine_dose_and_most_at_a_quarter_of_it():
    assert share_removed(simulated_chest(noise_hu=12)) < 0.3
    assert share_removed(simulated_chest(noise_hu=25)) > 0.55


def test_vessels_are_not_taken_for_noise():
    hu = simulated_chest(noise_hu=0)
    noisy = (hu + 8 * np.tile(noise(), (2, 2))).astype(np.float32)
    sigma_hu = map_noise(noisy, np.zeros(hu.shape, bool)).sigma_hu[:32, :32]
    lung = measures.tissue_mask(hu, measures.TISSUES_HU["lung"])[8::16, 8::16]
    assert np.median(sigma_hu[lung]) == pytest.approx(8, rel=0.2)


def test_the_edges_of_a_hollow_phantom_are_not_taken_for_noise():
    hu, _ = read(shared("data/ct/variety/philips/S21570_S2010_I200.dcm"))
    result = denoise_slice(hu, strength="high")
    assert result.noise_before_hu < 3 and np.abs(result.hu - hu).max() < 4


@each_kernel
def test_thin_bone_keeps_its_density_in_heavy_noise(kernel):
    noisy = CHEST + 100 * noise(kernel)
    assert abs((lc_nlm(noisy) - noisy)[ndimage.gaussian_filter(noisy, 1) > 400].mean()) < 6


@each_kernel
def test_a_dense_edge_stays_sharp(kernel):
    centre, noises = (128.3, 127.6), [25 * noise(kernel, seed) for seed in range(2)]
    distance = np.hypot(*(np.indices((256, 256)) - np.reshape(centre, (2, 1, 1))))
    rod = kernel.blur(1000 * np.clip(30.5 - distance, 0, 1))
    filtered = np.mean([lc_nlm(rod + sign * each) for each in noises for sign in (-1, 1)], axis=0)
    sharpness = [measures.task_transfer(image, centre, 30, 0.7).f50 for image in (filtered, rod)]
    assert sharpness[0] == pytest.approx(sharpness[1], rel=0.04)


def test_a_faint_lesion_is_treated_alike_whether_the_noise_hides_it_or_helps_it():
    """A filter that favours the lesions that noise already favours makes the rest harder to detect."""
    lesions = -15 * sum(measures.disc((256, 256), 16 + 32 * np.array(at), 7) for at in np.ndindex(8, 8))
    noisy = 25 * noise()
    response = lc_nlm(noisy + lesions) - lc_nlm(noisy)
    kept = (response * lesions).reshape(8, 32, 8, 32).sum(axis=(1, 3)) / (np.sum(lesions**2) / 64)
    assert kept.mean() > 0.85 and kept.std() < 0.04


def test_fine_findings_survive_in_a_simulated_chest():
    rng = np.random.default_rng(0)
    for noise_hu, kinds in ((13, findings.FINDINGS[:2]), (26, findings.FINDINGS[2:])):
        kept = findings.findings_kept(lc_nlm, simulated_chest(noise_hu=noise_hu), 0.7, rng, kinds)
        assert all(each.share > 0.85 for each in kept.values()), kept


def test_real_quarter_dose_slices_come_near_full_dose_with_their_findings():
    rng, rows, calcifications = np.random.default_rng(0), [], findings.Kept()
    for path in sorted(shared("data/ct/pairs").glob("*/low/*")):
        (low, spacing_mm), (full, _) = read(path), read(path.parent.with_name("full") / path.name)
        denoise = partial(lc_nlm, pixel_mm=spacing_mm)
        result = denoise(low)
        lesions = [measures.insert_lesions(full, spacing_mm, mm, hu, rng) for mm, hu in ((3, 100), (8, -25))]
        kept = [measures.contrast_kept(denoise, low, added, result) for added in lesions]
        shift_hu = abs(measures.hu_shifts(low, result)["soft tissue"])
        rows.append([measures.psnr_db(result, full), measures.ssim(result, full), shift_hu, *kept])
        added = findings.insert_findings(full, spacing_mm, findings.CALCIFICATION, rng)
        calcifications += findings.kept(added, denoise(low + added) - result)
    psnr_db, ssim, shift_hu, dense_3mm, faint_8mm = np.nanmean(rows, axis=0)
    assert psnr_db >= 28.4
    assert ssim >= 0.843
    assert shift_hu <= 0.5
    assert dense_3mm >= 0.85
    assert faint_8mm >= 0.92
    assert calcifications.share >= 0.84
