"""The default method at any pixel size, on reformats, in heads, and from one slice to the next."""

import numpy as np
import pydicom
import pytest
from scipy import ndimage

from needs import shared
from quietscan.filters.ct import denoise_slice, lc_nlm
from quietscan.filters.ct.measures import disc
from quietscan.filters.ct.phantom import simulated_chest
from quietscan.filters.ct.phantom.scanner import Kernel, fbp_noise
from rig.catalogue import hounsfield

CHEST, PIXEL_MM = simulated_chest(noise_hu=0), 0.703
NOISE = fbp_noise(CHEST.shape, Kernel(0.35), np.random.default_rng(0), views=180)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def averaged(hu, down, across):
    return hu[: len(hu) // down * down].reshape(-1, down, hu.shape[1] // across, across).mean(axis=(1, 3))


def error_left(noisy, truth, pixel_mm):
    body = truth > -900
    return rms((lc_nlm(noisy, pixel_mm=pixel_mm) - truth)[body]) / rms((noisy - truth)[body])


@pytest.mark.parametrize("noise_hu", [3, 15, 60])
@pytest.mark.parametrize("factors", [(1, 1), (2, 2), (4, 4), (2, 1), (4, 1), (7, 1), (1, 4)], ids=str)
def test_no_slice_of_large_or_oblong_pixels_ends_further_from_the_truth(factors, noise_hu):
    noisy = np.rint(averaged(CHEST + noise_hu * NOISE, *factors))
    assert error_left(noisy, averaged(CHEST, *factors), np.multiply(PIXEL_MM, factors)) <= 1


@pytest.mark.parametrize("factors", [(2, 2), (4, 4), (7, 1)], ids=str)
def test_nor_does_a_real_one(factors):
    for path in sorted(shared("data/ct/pairs").glob("*/low/*"))[::2]:
        low, full = pydicom.dcmread(path), pydicom.dcmread(path.parent.with_name("full") / path.name)
        noisy, truth = (averaged(hounsfield(image), *factors) for image in (low, full))
        assert error_left(noisy, truth, np.multiply(low.PixelSpacing, factors)) <= 1 + 1e-6, path
        assert error_left(noisy, truth, None) <= 1.01, path


@pytest.mark.parametrize("zoom", [1.5, 2, 4, (1, 3)], ids=str)
def test_small_pixels_lose_as_much_noise_as_usual_ones(zoom):
    truth, noisy = CHEST[160:352, 160:352], (CHEST + 30 * NOISE)[160:352, 160:352]
    fine = [ndimage.zoom(hu, zoom, grid_mode=True, mode="reflect") for hu in (noisy, truth)]
    assert error_left(*fine, np.divide(PIXEL_MM, zoom)) == pytest.approx(error_left(noisy, truth, PIXEL_MM), abs=0.05)


def test_a_sharp_kernel_on_small_pixels_loses_its_fine_noise_and_keeps_its_edges():
    rod = Kernel(0.5).blur(1500 * disc((256, 256), (128, 128), 80))
    noisy = rod + 80 * fbp_noise(rod.shape, Kernel(0.5), np.random.default_rng(0))
    error = lc_nlm(noisy, pixel_mm=0.25) - rod
    assert rms(error) < 0.4 * 80
    assert rms(error[(rod > 200) & (rod < 1300)]) < 80


@pytest.mark.parametrize("pixel_mm", [None, 0.3, 0.7])
@pytest.mark.parametrize("apart", [3, 6, 9, 40])
@pytest.mark.parametrize("line_hu", [300, 3000])
def test_burned_in_lines_do_not_move_the_anatomy_between_them(line_hu, apart, pixel_mm):
    hu = ndimage.zoom((CHEST + 10 * NOISE)[192:320, 192:320], 0.7 / (pixel_mm or 0.7))
    hu[::apart] = line_hu
    if apart > 6 or (apart, line_hu) == (6, 3000):
        hu[:, ::apart] = line_hu
    assert abs(lc_nlm(hu, pixel_mm=pixel_mm) - hu)[hu != line_hu].max() < 50


def head(skull_pixels=12, missing_deg=0, skull_hu=900):
    """Brain in a skull under the scalp, on 0.7 mm pixels."""
    scalp, skull, brain = (disc((320, 320), (160, 160), size) for size in (250, 238, 238 - 2 * skull_pixels))
    remains = abs(np.degrees(np.arctan2(*(np.indices((320, 320)) - 160)))) >= missing_deg / 2
    return -1000 + 1030 * scalp + (skull_hu - 30) * (skull - brain) * remains


def share_removed(hu, **options):
    result = denoise_slice(hu, **options)
    return 1 - result.noise_after_hu / result.noise_before_hu


@pytest.mark.parametrize("skull", [{"missing_deg": 150}, {"skull_pixels": 2, "skull_hu": 350}], ids=str)
def test_a_craniectomy_and_an_infants_skull_count_as_heads(skull):
    noise = 10 * NOISE[:320, :320]
    assert share_removed(head(**skull) + noise) == pytest.approx(share_removed(head() + noise), abs=0.02)


def test_a_head_counts_as_noisy_at_far_less_noise_than_a_body():
    noise = NOISE[:320, :320]
    assert share_removed(head() + 4 * noise) < 0.25
    assert share_removed(head() + 10 * noise) > 0.45
    assert share_removed(head(skull_hu=-100) + 10 * noise) < 0.25
    assert share_removed(head(skull_hu=-100) + 10 * noise, head=True) > 0.45


def test_a_trunk_is_no_head_whatever_the_header_or_the_field_of_view():
    noisy = CHEST + 10 * NOISE
    assert np.array_equal(lc_nlm(noisy, pixel_mm=PIXEL_MM, head=True), lc_nlm(noisy, pixel_mm=PIXEL_MM))
    assert share_removed(noisy[270:400, 190:320], pixel_mm=PIXEL_MM) < 0.3


@pytest.mark.parametrize("pixel_mm", [None, 0.488])
def test_a_real_head_is_recognised_even_at_the_skull_base(pixel_mm):
    hu = hounsfield(pydicom.dcmread(shared("data/ct/variety/ge/gantry_tilt_10.dcm")))
    assert share_removed(hu, pixel_mm=pixel_mm) < 0.25
    assert share_removed(hu + (hu > -1500) * 10 * NOISE, pixel_mm=pixel_mm) > 0.35


def test_the_share_removed_changes_little_from_one_slice_to_the_next():
    """Through the shoulders, where the noise itself changes by half between neighbours."""
    images = sorted(map(pydicom.dcmread, shared("data/ct/series").iterdir()), key=lambda i: i.ImagePositionPatient[2])
    shares = []
    for hu in map(hounsfield, images[100:]):
        tissue = hu > -200
        removed, most = (hu - lc_nlm(hu, pixel_mm=PIXEL_MM, strength=each) for each in ("medium", "high"))
        shares.append(rms(removed[tissue]) / rms(most[tissue]))
    assert abs(np.diff(shares)).max() < 0.15
