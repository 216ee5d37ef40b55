"""Each kind of finding keeps its contrast in the view that its reader forms."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
from scipy import ndimage

from needs import shared
from quietscan.filters.nm import Dynamic, Gated, Spect, Unordered, aar, whole_counts
from quietscan.filters.nm.measures import osem, project
from quietscan.filters.search import blob
from rig.nm import studies
from rig.nm.camera import Camera
from rig.nm.heart import Heart
from rig.nm.node import written

KEPT = 0.9
# A small patient with a large one's attenuation and blur, which is quicker to simulate.
SMALL = {"bins": 48, "pixel_mm": 5, "body_mm": (80, 110)}
REAL = {"attenuation_per_cm": 0.2, "blur_fwhm_mm": (8, 15)}


def orbit(views, arc_deg, start_deg=0):
    return start_deg + np.arange(views) * arc_deg / views


def run(study):
    """What is kept of each finding, and the study without them, before and after."""
    before = study.acquire()
    after = [study.filtered(counts) for counts in before]
    return study.kept(before, after), before[0], after[0]


@pytest.mark.parametrize(
    "options", [{}, {"z": -7}, {"counts": 6}, {"counts": 300}, {"pixel_mm": 3.3, "side": 128}, {"fwhm_mm": 16}]
)
def test_a_spot_in_a_static_image_is_kept_and_no_false_spot_is_made(options):
    study = studies.static(**options)
    kept, plain, filtered = run(study)
    assert kept["spots"] > KEPT
    assert study.error(plain, filtered) < 0.19 * study.pixel_mm
    raw, left = (
        ndimage.gaussian_filter(image - study.expected, 1)[len(image) // 2 :].max() for image in (plain, filtered)
    )
    assert left < raw


@pytest.mark.parametrize(
    ("pixel_mm", "fwhm_mm", "options"),
    [
        (1.1, 5, {"pixel_mm": 1.1}),  # a zoomed thyroid
        (1.6, 5, {"pixel_mm": 1.6}),
        (2.4, 6, {"pixel_mm": 2.4, "resolution_mm": 5.5}),  # a child, on a high-resolution collimator
        (4.8, 10, {}),
        (2.4, 6, {}),
    ],
)
def test_a_spot_at_the_cameras_limit_is_kept_with_or_without_the_spacing(pixel_mm, fwhm_mm, options):
    study = studies.static(128, pixel_mm, fwhm_mm=fwhm_mm)
    before = study.acquire()
    assert study.kept(before, [aar(counts, **options) for counts in before])["spots"] > KEPT


@pytest.mark.parametrize(
    ("durations_s", "brief", "counts_per_s"),
    [
        ([10] * 36, slice(24, 36), 0.15),
        ([10] * 14, slice(6, 10), 0.3),
        ([1] * 16 + [10] * 8 + [60] * 6, slice(6, 16), 0.5),  # seen in the flow phase alone
    ],
)
def test_foci_in_summed_frames_are_kept_and_appear_no_earlier_than_they_happen(durations_s, brief, counts_per_s):
    study = studies.dynamic(durations_s, brief, 80, counts_per_s)
    before = study.acquire()
    after = [study.filtered(counts) for counts in before]
    assert min(study.kept(before, after).values()) > KEPT
    assert study.error(before[0], after[0]) < 0.85
    core = study.findings["brief"].shape > 0.5
    early, added = (after[1] - after[0])[: brief.start, core].sum(), (before[1] - before[0])[brief, core].sum()
    assert abs(early) < 0.1 * added


def test_a_weak_kidney_keeps_its_net_counts_and_both_keep_their_curves():
    study = studies.dynamic([2] * 12 + [15] * 20, side=80, counts_per_s=0.5)
    plain = study.acquire()[0]
    filtered, weak = study.filtered(plain), studies.weak_kidney(80)
    ring = ndimage.binary_dilation(weak, iterations=4) & ~ndimage.binary_dilation(weak, iterations=1)
    raw, left = (frames[:, weak].mean() - frames[:, ring].mean() for frames in (plain, filtered))
    assert left == pytest.approx(raw, rel=0.03)
    for kidney in weak, weak[:, ::-1]:
        curve = plain[:, kidney].sum(axis=1)
        np.testing.assert_allclose(filtered[:, kidney].sum(axis=1), curve, atol=0.02 * curve.max())


def test_the_curve_of_a_narrow_region_does_not_lag_in_frames_with_few_counts():
    expected = np.full((12, 160, 32), 0.05)
    expected[6:, :, 15:17] = 0.5
    counts = np.random.default_rng(0).poisson(expected)
    raw, left = (frames[6:8, :, 15:17].sum() for frames in (counts, written(counts, Dynamic(), 4.4)))
    assert left == pytest.approx(raw, rel=0.05)


def test_a_bolus_casts_no_shadow_on_the_frames_before_it():
    expected = np.full((16, 32, 32), 2.0)
    expected[8:10, 12:18, 12:18] = 400
    counts = np.random.default_rng(0).poisson(expected)
    filtered = written(counts, Dynamic(), 4.4)
    assert filtered[:8, 12:18, 12:18].sum() == pytest.approx(counts[:8, 12:18, 12:18].sum(), rel=0.05)
    assert filtered[8:10, 12:18, 12:18].sum() == pytest.approx(counts[8:10, 12:18, 12:18].sum(), rel=0.01)


def test_short_frames_do_not_inherit_the_noise_of_long_ones():
    durations_s = np.array([300] * 6 + [2] * 30)
    expected = durations_s[:, None, None] * np.full((24, 24), 2.0)
    counts = np.random.default_rng(0).poisson(expected)
    left = np.std(written(counts, Dynamic(), 4.4) - expected, axis=(1, 2))
    assert np.all(left < 0.7 * np.sqrt(2 * durations_s))


@pytest.mark.parametrize(("counts", "fraction"), [(6, 0.6), (40, 0.3)])
def test_a_gated_blood_pool_keeps_its_ejection_fraction_and_what_the_sum_of_its_gates_shows(counts, fraction):
    study = studies.gated_blood_pool(counts=counts, ejection_fraction=fraction)
    assert study.acquisition == Gated()
    kept, plain, filtered = run(study)
    assert kept["foci"] > KEPT
    assert study.error(plain, filtered) < 0.8
    assert studies.ejection_fraction(filtered) == pytest.approx(studies.ejection_fraction(plain), rel=0.02)


CAMERAS = {
    "ideal": Camera(orbit(48, 360), **SMALL),
    "attenuation and blur": Camera(orbit(48, -360, 37), **SMALL, **REAL),
    "centre of rotation": Camera(orbit(48, 360), **SMALL, **REAL, offset_pixels=2),
    "half turn": Camera(orbit(30, 180, 315), **SMALL, **REAL),
}


@pytest.mark.parametrize("name", CAMERAS)
def test_spect_lesions_are_kept_at_any_radius_and_the_noise_forms_no_rings(name):
    camera = CAMERAS[name]
    study = studies.spect(camera)
    kept, plain, filtered = run(study)
    assert min(kept.values()) > KEPT
    assert study.error(plain, filtered) < 0.65  # organs, which keep their noise, fill much of so small a patient
    assert studies.arcs(study, camera, plain, filtered) < 1.1


def test_a_sharp_lesion_near_the_skin_is_kept_though_few_views_see_it():
    camera = Camera(orbit(36, 360), **SMALL, attenuation_per_cm=0.2, blur_fwhm_mm=(3, 7))
    assert min(run(studies.spect(camera, z=11))[0].values()) > KEPT


@pytest.mark.parametrize("camera", [CAMERAS["ideal"], Camera(orbit(48, 360), **SMALL, **REAL, focal_length_mm=300)])
def test_spect_lesions_are_kept_without_the_geometry(camera):
    study = replace(studies.spect(camera), acquisition=Unordered())
    kept, plain, filtered = run(study)
    assert min(kept.values()) > KEPT
    assert study.error(plain, filtered) < 0.95


@pytest.mark.parametrize("acquisition", [None, Unordered()])
def test_foci_are_kept_in_frames_not_known_to_be_dynamic(acquisition):
    kept, _, _ = run(replace(studies.dynamic([10] * 24, slice(16, 24), 64), acquisition=acquisition))
    assert min(kept.values()) > KEPT


def test_a_gated_spect_keeps_a_defect_and_the_motion_of_the_wall():
    study = studies.gated_spect(Camera(orbit(32, 180, 200), 48, 6.4, (100, 135), **REAL), slices=20)
    kept, plain, filtered = run(study)
    assert kept["defect"] > 0.95
    assert studies.motion_kept(study, plain, filtered) > 0.92
    assert study.error(plain, filtered) < 0.82


@pytest.mark.parametrize(
    ("radius_mm", "fraction", "gates"), [(26, 0.62, 8), (30, 0.4, 16), (18, 0.7, 8)], ids=["normal", "weak", "small"]
)
def test_a_gated_spect_keeps_its_ejection_fraction(radius_mm, fraction, gates):
    camera = Camera(orbit(30, 180, 45), 40, 6.4, (95, 120), **REAL)
    heart = Heart(camera, radius_mm, fraction, gates, counts=800)
    before, after, error = np.mean([heart.filtered(seed) for seed in range(3)], axis=0)
    assert abs(after - before) < 0.7
    assert error < 0.7


@pytest.mark.parametrize("known", [True, False])
def test_lesions_added_to_a_real_cardiac_spect_are_kept(known):
    plain = pydicom.dcmread(shared("data/nm/counts/tomo_cardiac.dcm")).pixel_array.astype(int)
    angles_deg, background = orbit(30, -180, 225.44), ndimage.gaussian_filter(1.0 * plain, (0, 1.5, 1.5))
    lesions, added = {radius: np.zeros((64, 64, 64)) for radius in (3, 12, 21)}, np.zeros(plain.shape)
    for radius, volume in lesions.items():
        for row in range(12, 56, 10):
            lesion = blob(
                volume.shape, (row, 31.5 + radius * np.sin(row + radius), 31.5 + radius * np.cos(row + radius)), 2
            )
            volume += lesion
            added += studies.scaled_to(15, project(lesion, angles_deg), background)
    before = plain, plain + np.random.default_rng(0).poisson(added)
    after = [
        whole_counts(aar(counts, acquisition=Spect(angles_deg) if known else None), maximum=65535) for counts in before
    ]
    raw, left = (osem(marked, angles_deg) - osem(unmarked, angles_deg) for unmarked, marked in (before, after))
    for radius, volume in lesions.items():
        assert left[volume > 0.5].sum() > KEPT * raw[volume > 0.5].sum(), radius
