"""Rounding to whole counts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from quietscan.filters.nm import aar, whole_counts


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    arrays.arrays(
        np.float64,
        arrays.array_shapes(min_dims=2, max_dims=3, max_side=11),
        elements=st.sampled_from([0, 0.5, 255, 1e5]) | st.floats(-20, 300),
    )
)
def test_any_frame_keeps_its_total_its_zeros_and_its_range(filtered):
    rounded = whole_counts(filtered, maximum=255)
    capacity = 255 * np.sum(filtered > 0, axis=(-2, -1))
    totals = [np.rint(frame.sum()) for frame in filtered.reshape(-1, *filtered.shape[-2:])]
    assert rounded.shape == filtered.shape
    assert 0 <= rounded.min() <= rounded.max() <= 255
    assert not rounded[filtered == 0].any()
    np.testing.assert_array_equal(rounded.sum(axis=(-2, -1)), np.clip(totals, 0, capacity))


def test_no_pixel_and_no_aligned_square_moves_by_a_whole_count():
    filtered = np.random.default_rng(0).exponential(2, (64, 64))
    change = whole_counts(filtered, maximum=255) - filtered
    for side in 1, 2, 4, 8, 16, 32:
        assert np.abs(change.reshape(64 // side, side, -1, side).sum(axis=(1, 3))).max() < 1


def test_a_faint_region_keeps_its_counts():
    rows, columns = np.indices((101, 117))
    faint = np.hypot(rows - 50, columns - 60) < 40
    rounded = whole_counts(np.where(faint, 0.1, 30.3), maximum=255)
    assert rounded[faint].mean() == pytest.approx(0.1, rel=0.03)


@pytest.mark.parametrize("level", [0.03, 0.25, 1 / 3, 0.5, 7.9])
def test_a_flat_field_shows_no_pattern(level):
    change = whole_counts(np.full((256, 256), level), maximum=255) - level
    power = np.abs(np.fft.fft2(change)) ** 2
    assert power.max() < 25 * power.mean()  # a regular pattern would stand thousands of times above the mean
    along_rows, along_columns = (np.mean(change * np.roll(change, 1, axis)) / change.var() for axis in (1, 0))
    assert along_rows == pytest.approx(along_columns, abs=0.03)


def test_it_is_repeatable_and_views_do_not_share_a_dither():
    stack = np.stack([np.full((64, 64), level) for level in (0.5, 0.501)])
    rounded = whole_counts(stack, maximum=255)
    np.testing.assert_array_equal(whole_counts(stack[1], maximum=255), rounded[1])
    assert abs(np.corrcoef(rounded[0].ravel(), rounded[1].ravel())[0, 1]) < 0.06


def test_whole_counts_are_left_as_they_are():
    counts = np.random.default_rng(0).integers(0, 256, (3, 17, 9))
    np.testing.assert_array_equal(whole_counts(counts, maximum=255), counts)


@pytest.mark.parametrize("outlier", [700, -300])
def test_what_is_out_of_range_goes_to_the_nearest_pixels(outlier):
    filtered = np.full((21, 21), 100.0)
    filtered[10, 10] = outlier
    rounded = whole_counts(filtered, maximum=255)
    assert rounded[9:12, 9:12].sum() == 800 + outlier
    assert rounded[10, 10] == np.clip(outlier, 0, 255)


@pytest.mark.parametrize("maximum", [255, 32767, 65535])
def test_a_saturated_frame_loses_nothing(maximum):
    rows, columns = np.indices((64, 64))
    counts = np.random.default_rng(0).poisson(3 * maximum * np.exp(-((rows - 30) ** 2 + (columns - 30) ** 2) / 500))
    for frame in np.minimum(counts, maximum), np.full((64, 64), maximum):
        rounded = whole_counts(aar(frame), maximum=maximum)
        assert rounded.max() == maximum
        assert rounded.sum() == frame.sum()


def test_with_carry_rounding_does_not_add_up_over_frames():
    filtered = np.random.default_rng(0).uniform(0.1, 0.5, (60, 32, 32))
    filtered[:, :4] = 0
    alone, carried = (whole_counts(filtered, maximum=255, carry=carry) for carry in (False, True))
    assert np.std((carried - filtered).sum(axis=0)) < 0.7 < 2.5 < np.std((alone - filtered).sum(axis=0))
    np.testing.assert_array_equal(carried.sum(axis=(1, 2)), np.rint(filtered.sum(axis=(1, 2))))
    assert np.abs(carried - filtered).max() < 1 and not carried[:, :4].any()


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="finite"):
        whole_counts([[np.nan]], maximum=255)
    with pytest.raises(ValueError, match="maximum"):
        whole_counts([[1]], maximum=0)
