"""The measures and the phantom, and the default method's figures on real scans."""

import numpy as np
import pydicom
import pytest
from scipy import stats

from needs import shared
from quietscan.filters.nm import aar, whole_counts
from quietscan.filters.nm.measures import faint_change_pct, frame_change_pct, osem, project, splitting_error
from quietscan.filters.nm.phantom import expected_counts, simulated_spect
from rig.nm.camera import Camera


def test_the_splitting_error_is_one_for_no_filter_and_zero_for_the_truth():
    counts = simulated_spect()
    assert splitting_error(counts, lambda half: half) == pytest.approx(1, abs=0.03)
    assert splitting_error(counts, lambda half: expected_counts() / 2) == pytest.approx(0, abs=0.015)


def test_an_empty_image_cannot_be_split():
    with pytest.raises(ValueError, match="too few counts"):
        splitting_error(np.zeros((4, 4)), aar)


def test_the_frame_that_changed_most_is_reported():
    before = np.stack([np.full((10, 10), 4), np.zeros((10, 10)), np.full((10, 10), 2)])
    assert frame_change_pct(before, before * [[[1.01]], [[1]], [[0.97]]]) == pytest.approx(-3)


def test_erasing_faint_regions_shows_though_the_total_hardly_moves():
    before = np.random.default_rng(0).poisson(np.repeat([0.2, 100], [100, 28]), (64, 128))
    after = np.where(before < 10, 0, before)
    assert abs(frame_change_pct(before, after)) < 1
    assert faint_change_pct(before, after) == -100
    assert faint_change_pct(before, before) == faint_change_pct(0 * before, 0 * before) == 0


def test_images_of_different_shapes_are_refused():
    with pytest.raises(ValueError, match="differ in shape"):
        frame_change_pct(np.ones((2, 4, 4)), np.ones((4, 4)))


def test_a_voxel_is_projected_to_where_its_angle_says_and_reconstructed_in_its_place():
    volume, angles_deg = np.zeros((3, 33, 33)), np.arange(0, 360, 10)
    volume[1, 16 + 5, 16 - 9] = 100
    views = project(volume, angles_deg)
    radians = np.radians(angles_deg)
    np.testing.assert_allclose(
        views[:, 1] @ np.arange(-16, 17) / 100, 5 * np.sin(radians) - 9 * np.cos(radians), atol=1e-4
    )
    result = osem(views, angles_deg, blur_sd_pixels=0)
    assert result.argmax() == volume.argmax()
    assert result.sum() == pytest.approx(100, rel=0.01)
    with pytest.raises(ValueError, match="36 views"):
        osem(views, [0, 10])


def test_the_simulated_camera_attenuates_and_blurs_with_depth():
    camera = Camera(np.array([0.0, 180]), 65, 4, (100, 120), attenuation_per_cm=0.15, blur_fwhm_mm=(7, 16))
    volume = np.zeros((15, 65, 65))
    volume[7, 32 + 15, 32] = 1  # 4 cm below the skin from one side, and 16 cm from the other
    near, far = camera.project(volume)
    np.testing.assert_allclose([near.sum(), far.sum()], np.exp(-0.15 * np.array([4, 16])), rtol=1e-4)
    assert near.max() / near.sum() > 1.5 * far.max() / far.sum()


def test_the_phantom_is_seeded_and_turns_through_a_full_circle():
    counts = simulated_spect(views=8, size=48, counts_per_view=20_000, seed=3)
    assert (counts.shape, counts.dtype) == ((8, 48, 48), np.uint16)
    np.testing.assert_allclose(counts.sum(axis=(1, 2)), 20_000, rtol=0.03)
    np.testing.assert_array_equal(counts, simulated_spect(views=8, size=48, counts_per_view=20_000, seed=3))
    assert not np.array_equal(counts, simulated_spect(views=8, size=48, counts_per_view=20_000, seed=4))
    expected = expected_counts(views=8)
    np.testing.assert_allclose(expected[5], expected[1, :, ::-1], atol=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
def test_on_real_scans_it_removes_most_of_the_noise_and_keeps_the_counts():
    errors = []
    for file in sorted(shared("data/nm/counts").iterdir()):
        image = pydicom.dcmread(file)
        counts = image.pixel_array.reshape(image.NumberOfDetectors, -1, image.Rows, image.Columns)[0]
        written = whole_counts(aar(counts), maximum=65535)
        assert frame_change_pct(counts, written) == 0, file.name
        assert abs(faint_change_pct(counts, written)) <= 3, file.name
        errors.append(splitting_error(counts, aar))
    assert stats.gmean(np.maximum(errors, 0.01)) <= 0.22
