"""A reader who searches the default method's images finds more than in the originals, and nothing that is not there."""

import numpy as np
import pytest
from scipy import ndimage

from quietscan.filters.ct import lc_nlm
from quietscan.filters.ct.measures import ct_search
from quietscan.filters.ct.phantom.scanner import Kernel, fbp_noise

# The noise's SD and its strongest frequency per mm, the pixel size, and whether it is a head.
SCANS = {
    "liver": (25, 0.3, 0.74, False),
    "sharp kernel": (60, 0.55, 0.68, False),
    "brain": (9, 0.3, 0.45, True),
    "small field of view": (30, 0.3, 0.35, False),
}


@pytest.mark.parametrize(("noise_hu", "peak", "pixel_mm", "is_head"), SCANS.values(), ids=SCANS)
def test_findings_are_found_and_kept_and_noise_makes_no_spots(noise_hu, peak, pixel_mm, is_head):
    def power(frequency):
        return frequency * np.exp(-((frequency / peak) ** 2) / 2)

    side, rng = max(round(140 / pixel_mm / 32) * 32, 256), np.random.default_rng(0)
    trial = ct_search(noise_hu, power, pixel_mm, rng, level_hu=35, skull=is_head, side=side, slices=6000 // side)
    results = np.array([lc_nlm(half, pixel_mm=pixel_mm) for half in trial.raw])
    figures = trial.figures(results)
    assert figures.false_spots <= 1
    assert figures.found > trial.figures().found + 0.02
    assert figures.worst_tenth_kept >= 0.76
    assert results[0][:, trial.inside].std() < 0.53 * noise_hu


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


def test_noise_as_wide_as_a_finding_is_left_since_removing_it_would_hide_findings():
    trial = ct_search(20, lambda f: f * np.exp(-50 * f**2) + 1e-5, 0.8, np.random.default_rng(0), slices=8)
    results = np.array([lc_nlm(half, pixel_mm=0.8) for half in trial.raw])
    assert trial.figures(results).found >= trial.figures().found - 0.01
