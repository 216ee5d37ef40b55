"""A reader who searches the filtered study finds no less than in the raw counts, and sees nothing that is not there."""

import numpy as np
import pytest

from quietscan.filters.nm import Dynamic, Spect
from quietscan.filters.nm.measures import planar_search, spect_search
from quietscan.filters.nm.phantom import expected_counts
from quietscan.filters.nm.phantom.camera import Camera
from quietscan.filters.nm.phantom.studies import written

STRENGTHS = "low", "medium", "high"


def assert_safe(trial, filter_half, worst_tenths):
    unfiltered = trial.figures()
    for strength, least in zip(STRENGTHS, worst_tenths, strict=True):
        figures = trial.figures([filter_half(half, strength) for half in trial.raw])
        assert figures.found >= unfiltered.found, strength
        assert figures.false_spots <= unfiltered.false_spots, strength
        assert figures.worst_tenth_kept > least, strength


def torso(size, counts):
    expected = expected_counts(views=1, size=size, counts_per_view=counts * size**2)[0]
    return expected, np.pad(expected[4:-4, 4:-4] > counts / 3, 4)


def test_statics():
    def filter_half(images, strength):
        return [written(image, None, 2.4, strength) for image in images]

    trial = planar_search(*torso(160, 20), 10 / 2.4, np.random.default_rng(0), images=16)
    assert_safe(trial, filter_half, (0.87, 0.8, 0.68))


def test_single_frames_of_a_dynamic_study():
    trial = planar_search(*torso(96, 8), 2.6, np.random.default_rng(0), images=24)
    assert_safe(trial, lambda frames, strength: written(frames, Dynamic(), 4.4, strength), (0.85, 0.78, 0.66))


@pytest.mark.parametrize(
    ("views", "arc_deg", "pixel_mm", "fwhm"), [(36, 360, 4.8, 1.1), (24, -180, 2.4, 2)], ids=["sharp", "a child"]
)
def test_spect_with_attenuation_and_depth_blur(views, arc_deg, pixel_mm, fwhm):
    """`fwhm` is a lesion's, in pixels. The patient and the blur scale with the pixels too."""
    angles_deg = np.arange(views) * arc_deg / views
    camera = Camera(
        angles_deg, 48, pixel_mm, (17 * pixel_mm, 22 * pixel_mm), 0.2, (0.75 * fwhm * pixel_mm, 1.5 * fwhm * pixel_mm)
    )
    sinogram = camera.project(np.repeat([1.0 * camera.body()], 17, axis=0))[:, 8]
    sinogram *= 1500 / views / sinogram.max()
    trial = spect_search(
        sinogram,
        angles_deg,
        camera.body(0.85),
        fwhm,
        np.random.default_rng(0),
        rows=48,
        scans=2,
        camera=lambda volume, _: camera.project(volume),
    )

    def filter_half(scans, strength):
        return [written(scan, Spect(angles_deg), pixel_mm, strength) for scan in scans]

    assert_safe(trial, filter_half, (0.87, 0.85, 0.75))
