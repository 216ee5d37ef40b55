"""A reader who searches the filtered study sees less noise, finds no less, and sees nothing that is not there."""

import numpy as np
import pytest

from quietscan.filters.nm import Dynamic, Spect
from quietscan.filters.nm.measures import planar_search, spect_search
from quietscan.filters.nm.phantom import expected_counts
from rig.nm.camera import Camera
from rig.nm.empty import empty_spects
from rig.nm.node import written

STRENGTHS = "low", "medium", "high"


def assert_better(trial, filter_half, worst_tenths, noises_left):
    """Each of the last two has a bound for each strength."""
    unfiltered, noise = trial.figures(), trial.raw[0].std(axis=0).mean()
    for strength, least, most in zip(STRENGTHS, worst_tenths, noises_left, strict=True):
        filtered = np.array([filter_half(half, strength) for half in trial.raw])
        figures = trial.figures(filtered)
        assert filtered[0].std(axis=0).mean() < most * noise, strength
        assert figures.found >= unfiltered.found, strength
        assert figures.false_spots <= unfiltered.false_spots, strength
        assert strength == "high" or figures.hottest < unfiltered.hottest + 0.5, strength
        assert figures.worst_tenth_kept > least, strength


def torso(size, counts):
    expected = expected_counts(views=1, size=size, counts_per_view=counts * size**2)[0]
    return expected, np.pad(expected[4:-4, 4:-4] > counts / 3, 4)


def test_statics():
    trial = planar_search(*torso(160, 20), 10 / 2.4, np.random.default_rng(0), images=16)
    assert_better(
        trial, lambda images, strength: written(images, None, 2.4, strength), (0.9, 0.85, 0.75), (0.62, 0.47, 0.42)
    )


def test_a_plain_7_mm_spot_in_a_bone_scan_keeps_its_contrast():
    trial = planar_search(*torso(160, 20), 7 / 2.4, np.random.default_rng(0), images=24)
    filtered = np.array([written(images, None, 2.4) for images in trial.raw])
    assert trial.figures(filtered).plain_kept > 0.75
    assert filtered[0].var(axis=0).sum() < 0.43**2 * trial.raw[0].var(axis=0).sum()


def test_a_speck_that_the_noise_of_a_series_can_make_does_not_stand_alone():
    counts = np.random.default_rng(0).poisson(20, (64, 64))
    counts[20, 20] = 50  # one pixel in 80 million
    filtered = written(counts, None, 2.4)
    assert filtered.std() < 0.45 * counts.std()
    assert filtered.max() < 20 + 4.5 * filtered.std()


def test_single_frames_of_a_dynamic_study():
    trial = planar_search(*torso(96, 8), 2.6, np.random.default_rng(0), images=24)
    assert_better(
        trial, lambda frames, strength: written(frames, Dynamic(), 4.4, strength), (0.85, 0.78, 0.66), (0.8, 0.72, 0.64)
    )


@pytest.mark.parametrize(("views", "arc_deg"), [(32, 180), (36, 360)])
def test_an_empty_spect_gains_no_lone_focus(views, arc_deg):
    camera = Camera(np.arange(views) * arc_deg / views, 48, 6.4, (110, 145), 0.15, (8, 15))
    worst = empty_spects(camera, counts=60, studies=6)
    assert worst.filtered.max() < worst.unfiltered.max()
    assert worst.noise_left < 0.65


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

    assert_better(trial, filter_half, (0.87, 0.85, 0.75), (0.75, 0.6, 0.5))
