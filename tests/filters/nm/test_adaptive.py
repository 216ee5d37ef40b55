"""What the default method promises of any input. test_findings.py has what it keeps."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import ndimage

from quietscan.filters.nm import Dynamic, Gated, Spect, Unordered, aar
from quietscan.filters.nm.adaptive.band import Band
from quietscan.filters.nm.phantom import expected_counts, simulated_spect
from rig.catalogue import tomo

ROWS, COLUMNS = np.indices((64, 64))
POINTS = 1.0 * ((ROWS % 16 == 8) & (COLUMNS % 16 == 8))
# Each scene, and the most of the noise that may be left in it at any count level, with pixels of 2.4 mm.
SCENES = {
    "flood": (np.ones((64, 64)), 0.18),
    "disc": (1.0 * (np.hypot(ROWS - 32, COLUMNS - 32) < 20), 0.25),
    "bars": (COLUMNS // 2 % 2 + 0.2, 0.45),
    "checks": ((ROWS + COLUMNS) % 2 + 0.1, 0.45),
    "line": ((abs(ROWS - 0.6 * COLUMNS - 5) < 0.6) + 0.01, 1),
    "points": (ndimage.gaussian_filter(POINTS, 1), 1),
    "single pixels": (POINTS, 1.001),
    "every pixel different": (np.random.default_rng(0).random((64, 64)), 1.001),
}


def noise_left(truth, denoise=aar, repeats=1):
    noisy = np.random.default_rng(1).poisson(truth, (repeats, *truth.shape))
    return sum(np.sum((denoise(counts) - truth) ** 2) for counts in noisy) / np.sum((noisy - truth) ** 2)


def acquisitions(frames):
    return None, Dynamic(), Gated(), Spect(np.arange(frames) * 360 / frames), Unordered()


@pytest.mark.parametrize("name", SCENES)
def test_from_faint_to_bright_it_is_never_worse_than_no_filter(name):
    scene, limit = SCENES[name]
    for level in 0.05, 1, 30, 10_000:
        truth = scene * level / scene.mean()
        assert noise_left(truth, partial(aar, pixel_mm=2.4), repeats=3) < limit, level
        assert noise_left(np.stack([truth] * 5), partial(aar, pixel_mm=2.4, acquisition=Dynamic())) < 1.03, level


@pytest.mark.parametrize("acquisition", acquisitions(24))
def test_each_strength_is_smoother_than_the_one_below_and_keeps_the_totals(acquisition):
    for truth in [
        expected_counts(views=24, size=32, counts_per_view=8000),
        *[expected_counts(views=1)] * (not acquisition),
    ]:
        counts = np.random.default_rng(0).poisson(truth)
        results = [aar(counts, strength=strength, acquisition=acquisition) for strength in ("low", "medium", "high")]
        raw, low, medium, high = (np.sum((result - truth) * (counts - truth)) for result in (counts, *results))
        assert raw > low > medium > high
        np.testing.assert_allclose(np.sum(results, axis=(2, 3)), [counts.sum(axis=(1, 2))] * 3)
        np.testing.assert_array_equal(aar(counts, acquisition=acquisition), results[1])


def test_on_bright_sharp_structure_it_beats_its_own_linear_band_at_any_width():
    truth = 300 * ndimage.gaussian_filter(SCENES["disc"][0] * (COLUMNS // 3 % 2), 0.6) + 20
    linear = [noise_left(truth, Band(fwhm).passed) for fwhm in np.arange(1, 5, 0.25)]
    assert noise_left(truth, partial(aar, pixel_mm=2.4)) < 0.6 * min(linear)


@pytest.mark.parametrize("acquisition", [Dynamic(), Gated()])
def test_sharp_structure_that_stands_still_loses_more_noise_than_in_a_single_image(acquisition):
    image = 200 * ndimage.gaussian_filter(SCENES["every pixel different"][0], 0.6)
    alone = noise_left(image, partial(aar, pixel_mm=2.4))
    assert noise_left(np.stack([image] * 16), partial(aar, pixel_mm=2.4, acquisition=acquisition)) < 0.5 * alone


def test_a_known_orbit_removes_more_noise_than_gentle_filtering():
    truth = expected_counts(views=30, size=48, counts_per_view=10_000)
    known = noise_left(truth, partial(aar, acquisition=Spect(12 * np.arange(30))))
    assert known < 0.5 < noise_left(truth, partial(aar, acquisition=Unordered())) < 0.8


@pytest.mark.parametrize("views", [2, 3, 7])
def test_views_that_have_nothing_in_common_are_not_mixed(views):
    truth = np.stack([np.roll(SCENES["disc"][0], 17 * view, axis=0) for view in range(views)]) * 300 + 5
    assert noise_left(truth) < 1


@pytest.mark.parametrize("acquisition", acquisitions(12))
@pytest.mark.parametrize(("width", "height"), [(1, 100), (3, 20), (3, 3000)])
def test_a_marker_stays_in_its_frame(width, height, acquisition):
    counts = np.random.default_rng(0).poisson(10, (12, 32, 32))
    spot = np.s_[:, 20 : 20 + width, 20 : 20 + width]
    marked = counts.copy()
    marked[spot][5] += height
    response = (aar(marked, acquisition=acquisition) - counts)[spot].mean(axis=(1, 2))
    assert response[5] > 0.75 * height
    assert np.abs(np.delete(response, 5)).max() < 3 * np.sqrt(10) / width  # no more than noise


def test_a_faint_region_beside_a_bright_one_keeps_its_counts():
    truth = 0.3 + 200 * ndimage.gaussian_filter(SCENES["disc"][0], 1.2)  # an edge as sharp as a camera can show
    counts, faint = np.random.default_rng(0).poisson(truth), truth < 0.4
    assert aar(counts)[faint].sum() == pytest.approx(counts[faint].sum(), rel=0.03)


@pytest.mark.parametrize("level", [0.05, 2, 500])
@pytest.mark.parametrize("views", [1, 4])
def test_masked_corners_stay_empty(level, views):
    for masked in np.hypot(ROWS - 31.5, COLUMNS - 31.5) > 30, (abs(ROWS - 31.5) > 20) & (abs(COLUMNS - 31.5) > 20):
        counts = np.random.default_rng(0).poisson(level * ~masked, (views, 64, 64))
        assert not aar(counts)[:, masked].any()


def test_a_shield_stays_empty_and_its_edge_stays_bright():
    shield = np.hypot(ROWS - 20, COLUMNS - 30) < 8.5
    shield = ndimage.binary_opening(shield, np.ones((3, 3)))
    filtered = aar(np.random.default_rng(0).poisson(8 * ~shield))
    assert not filtered[shield].any()
    assert filtered[ndimage.binary_dilation(shield) & ~shield].mean() == pytest.approx(8, rel=0.05)


def test_empty_frames_stay_empty_and_do_not_dim_their_neighbours():
    counts = simulated_spect(views=8, size=32)
    with_gap = aar(np.insert(counts, 3, 0, axis=0))
    assert not with_gap[3].any()
    np.testing.assert_array_equal(np.delete(with_gap, 3, axis=0), aar(counts))


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    arrays.arrays(
        np.float64,
        arrays.array_shapes(min_dims=2, max_dims=3, max_side=14),
        elements=st.sampled_from([0, 0, 1, 2, 255, 65535, 2**32]) | st.floats(0, 1000),
    ),
    st.integers(0, 4),
)
def test_any_counts_of_any_size_keep_each_frames_total_and_stay_non_negative(counts, kind):
    filtered = aar(counts, acquisition=acquisitions(len(counts) if counts.ndim == 3 else 1)[kind])
    assert filtered.shape == counts.shape
    assert filtered.min() >= 0
    np.testing.assert_allclose(filtered.sum(axis=(-2, -1)), counts.sum(axis=(-2, -1)), rtol=1e-9, atol=1e-300)
    assert np.isfinite(aar(counts, method="paper")).all()


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i2", "i8", "f2", "f4", "f8"])
def test_neither_type_nor_layout_changes_the_result_and_the_input_is_left_alone(dtype):
    counts = simulated_spect(views=3, size=24, counts_per_view=5000)
    given_counts = np.asfortranarray(counts.astype(dtype))
    given_counts.flags.writeable = False
    np.testing.assert_array_equal(aar(given_counts), aar(counts))


def test_the_spacing_may_be_given_as_dicom_gives_it():
    counts = simulated_spect(views=1)
    np.testing.assert_array_equal(aar(counts, pixel_mm=tomo(PixelSpacing=[2, 3]).PixelSpacing), aar(counts, pixel_mm=3))


def test_a_stack_of_one_is_a_frame():
    counts = simulated_spect(views=1)
    np.testing.assert_array_equal(aar(counts)[0], aar(counts[0]))


@pytest.mark.parametrize(
    ("counts", "options", "complaint"),
    [
        ([[1, -1]], {}, "negative"),
        ([[1, np.nan]], {}, "finite"),
        ([[1, np.inf]], {"method": "paper"}, "finite"),
        ([[1, 1e30]], {}, "too much"),
        ([[1j]], {}, "real numbers"),
        ([1, 2], {}, "2-D"),
        (np.ones((2, 2, 2, 2)), {}, "3-D"),
        (np.ones((0, 4)), {}, "at least one pixel"),
        ([[1]], {"method": "best"}, "adaptive"),
        ([[1]], {"strength": "most"}, "medium"),
        ([[1]], {"pixel_mm": 0}, "pixel_mm must be one or two lengths"),
        ([[1]], {"pixel_mm": [2.4, 2.4, 2.4]}, "pixel_mm must be one or two lengths"),
        ([[1]], {"resolution_mm": np.nan}, "resolution_mm"),
        ([[1]], {"acquisition": "spect"}, "Spect"),
        (np.ones((3, 4, 4)), {"acquisition": Spect([0, 6])}, "each view, 3 in all"),
        (np.ones((2, 3, 4, 4)), {"acquisition": Spect([0, 6, np.nan])}, "finite number"),
        ([[1]], {"block_size": 7}, 'need method="paper"'),
    ],
)
def test_bad_input_is_refused_with_the_reason(counts, options, complaint):
    with pytest.raises(ValueError, match=complaint):
        aar(counts, **options)
