"""A reader who searches the default method's images finds more than in the originals, and nothing that is not there."""

import numpy as np
import pytest
from scipy import ndimage
from threadpoolctl import threadpool_limits

from quietscan.filters.ct import lc_nlm
from quietscan.filters.ct.measures import ct_search
from quietscan.filters.ct.phantom.scanner import Kernel, fbp_noise

# The noise's SD and its strongest frequency per mm, the pixel size, the organ's HU, and the error that may be left.
SCANS = {
    "liver": (25, 0.3, 0.74, 60, 0.45),
    "sharp kernel": (60, 0.55, 0.68, 60, 0.42),
    "brain": (10, 0.33, 0.5, 35, 0.55),
    "small field of view": (30, 0.35, 0.4, 60, 0.45),
    "enhanced aorta": (45, 0.35, 0.7, 320, 0.55),
}


def spectrum(peak, ramp=1):
    return lambda frequency: frequency**ramp * np.exp(-((frequency / peak) ** 2) / 2)


def scanner_noise(sd_hu, peak_per_pixel, shape):
    frequency = np.hypot(np.fft.fftfreq(shape[1])[:, None], np.fft.rfftfreq(shape[2]))
    white = np.fft.rfft2(np.random.default_rng(0).standard_normal(shape))
    noise = np.fft.irfft2(white * np.sqrt(spectrum(peak_per_pixel)(frequency)))
    return noise * sd_hu / noise.std()


def searched(trial, pixel_mm):
    """The figures with no filter and with it, and the share of the noise that it leaves."""
    results = np.array([lc_nlm(half, pixel_mm=pixel_mm) for half in trial.raw])
    left = results[0][:, trial.inside].std() / trial.raw[0][:, trial.inside].std()
    with threadpool_limits(1):  # on busy cores, BLAS threads make the blurs many times slower
        return trial.figures(), trial.figures(results), left


@pytest.mark.parametrize(("noise_hu", "peak", "pixel_mm", "level_hu", "most_left"), SCANS.values(), ids=SCANS)
def test_findings_are_found_and_kept_and_a_series_gains_no_speck(noise_hu, peak, pixel_mm, level_hu, most_left):
    side, rng = max(round(150 / pixel_mm / 32) * 32, 256), np.random.default_rng(0)
    organ = {"level_hu": level_hu, "skull": level_hu < 40, "side": side, "slices": 3_200_000 // side**2}
    trial = ct_search(noise_hu, spectrum(peak), pixel_mm, rng, **organ)
    before, after, left = searched(trial, pixel_mm)
    assert left < most_left
    assert after.hottest < before.hottest + 0.6
    assert after.false_spots <= 1
    assert after.found > before.found + 0.02
    assert after.worst_tenth_kept >= 0.71
    assert after.plain_kept >= 0.92


@pytest.mark.parametrize(("noise_hu", "peak"), [(50, 0.25), (35, 0.18)])
@pytest.mark.parametrize(("around_hu", "vessel_hu"), [(-100, 45), (230, 380)])
def test_noise_on_a_vessels_rim_does_not_become_a_calcification(noise_hu, peak, around_hu, vessel_hu):
    radius = np.hypot(*(np.indices((256, 256)) % 128 - 63.5))
    truth = ndimage.gaussian_filter(np.where(radius < 26, vessel_hu, float(around_hu)), 0.6)
    noise = scanner_noise(noise_hu, peak, (32, 256, 256))
    results = lc_nlm(truth + noise, pixel_mm=0.7)
    left = ndimage.gaussian_filter(results - results.mean(axis=0), 0.5, axes=(1, 2))
    assert results[:, radius > 40].std() < 0.65 * noise_hu
    assert abs(left[:, abs(radius - 26) < 4]).max() < 6.3 * left[:, radius < 20].std()


def test_a_wrist_that_widens_is_filtered_evenly_from_slice_to_slice():
    y, x = (np.indices((320, 320)) - 160) * 0.35
    left = []
    for size, noise in zip(np.linspace(1, 1.4, 12), scanner_noise(60, 0.25, (12, 320, 320)), strict=True):
        skin, radius, ulna = (
            np.hypot((x / size - middle) / wide, y / size / deep) < 1
            for middle, wide, deep in ((0, 30, 20), (12, 10, 8), (-13, 7, 7))
        )
        hu = ndimage.gaussian_filter(1050.0 * skin + 700 * (radius | ulna) - 1000, 0.7) + noise
        left.append(lc_nlm(hu, pixel_mm=0.35)[115:130, 140:180].std() / 60)
    assert max(left) < min(left) + 0.12 < 0.5


@pytest.mark.parametrize(("peak", "ramp", "most_left"), [(0.2, 0.4, 0.9), (0.24, 0, 0.9)])
def test_in_coarse_noise_some_is_removed_and_no_less_is_found(peak, ramp, most_left):
    trial = ct_search(30, spectrum(peak, ramp), 0.8, np.random.default_rng(0), slices=48)
    before, after, left = searched(trial, 0.8)
    assert left < most_left
    assert after.found >= before.found


def test_noise_as_wide_as_a_finding_is_left_since_removing_any_would_hide_findings():
    hu = ct_search(20, spectrum(0.1), 0.8, np.random.default_rng(0), slices=1).raw[1, 0]
    assert np.array_equal(lc_nlm(hu, pixel_mm=0.8), hu)


@pytest.mark.parametrize("height_sd", [1.5, 3, 6])
def test_a_dark_finding_keeps_as_much_as_a_bright_one(height_sd):
    noisy, places = 60 + 30 * fbp_noise((256, 256), Kernel(0.35), np.random.default_rng(0)), np.zeros((256, 256))
    places[16::32, 16::32] = 1
    findings = ndimage.gaussian_filter(places, 1.2)
    findings *= 30 * height_sd / findings.max()
    bright, dark = (
        np.mean((lc_nlm(noisy * sign + findings * sign) - lc_nlm(noisy * sign))[places > 0]) * sign for sign in (1, -1)
    )
    assert dark == pytest.approx(bright, rel=0.02)
