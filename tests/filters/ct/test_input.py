"""What `lc_nlm` does with any input: shapes, types, padding, bad arguments and other processes."""

import hashlib
import os
import subprocess
import sys

import numpy as np
import pytest

from quietscan.filters.ct import denoise_slice, estimate_noise, lc_nlm, load_database
from quietscan.filters.ct.phantom import simulated_chest
from rig.catalogue import ct

METHODS = ["adaptive", "paper"]


def water(shape, noise_hu=40):
    return np.rint(np.random.default_rng(0).normal(0, noise_hu, shape))


def outside_circle(size):
    return np.hypot(*(np.indices((size, size)) - size / 2)) > 0.45 * size


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (2, 3), (7, 7), (13, 90), (67, 33)])
def test_any_shape_comes_back_no_noisier(shape, method):
    hu = water(shape).astype(np.float32)
    result = denoise_slice(hu, method=method)
    assert result.hu.shape == shape and result.hu.std() <= hu.std()
    assert 0 <= result.noise_after_hu <= result.noise_before_hu


def test_a_large_slice_is_filtered_evenly_up_to_its_border():
    result = lc_nlm(water((1024, 1021)))
    parts = [result[:4], result[-4:], result[:, :4], result[:, -4:], *(result[n::4, m::4] for n, m in np.ndindex(4, 4))]
    assert all(part.std() < 20 for part in parts)
    assert np.ptp([part.std() for part in parts[4:]]) < 0.03 * result.std()  # the patch grid leaves no pattern


def test_type_and_memory_order_change_nothing_and_the_input_is_left_alone():
    hu = water((40, 50), 20) + 100
    expected = lc_nlm(hu)
    for given in (hu.astype(">i2"), hu.astype(np.uint8), np.asfortranarray(hu, np.float32), hu.astype(np.float32)):
        given.flags.writeable = False
        assert np.array_equal(lc_nlm(given), expected)
    assert np.array_equal(lc_nlm(hu.tolist()), expected)


@pytest.mark.parametrize("method", METHODS)
def test_a_volume_is_filtered_slice_by_slice(method):
    volume, outside = water((3, 48, 48)), outside_circle(48)
    expected = [lc_nlm(hu, method=method, padding=outside) for hu in volume]
    assert np.array_equal(lc_nlm(volume, method=method, padding=outside), expected)
    assert np.array_equal(lc_nlm(volume, method=method, padding=np.array([outside] * 3)), expected)


@pytest.mark.parametrize("pixel_mm", [0.01, 0.3, (0.3, 5), 100])
@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (7, 7), (67, 33)])
def test_any_shape_takes_any_pixel_spacing(shape, pixel_mm):
    assert lc_nlm(water(shape), pixel_mm=pixel_mm).std() <= water(shape).std() + 1e-3


def test_bone_in_water_is_not_taken_for_stored_values():
    hu = water((64, 64), 20) + 40 + 1000 * ~outside_circle(64) * (np.arange(64) < 8)
    assert lc_nlm(hu).shape == hu.shape


@pytest.mark.parametrize("level_hu", [-3024, -1024, 0, 3071])
def test_a_constant_slice_is_unchanged(level_hu):
    result = denoise_slice(np.full((40, 40), level_hu))
    assert (result.hu == level_hu).all() and result.noise_before_hu == 0


@pytest.mark.parametrize("method", METHODS)
def test_padding_comes_back_unchanged_and_its_value_reaches_no_other_pixel(method):
    outside = outside_circle(64)
    first, second = (lc_nlm(np.where(outside, v, water((64, 64))), padding=outside, method=method) for v in (9, np.nan))
    assert (first[outside] == 9).all() and np.isnan(second[outside]).all()
    assert np.array_equal(first[~outside], second[~outside]) and first[~outside].std() < 28


@pytest.mark.parametrize("padding_hu", [-1500, -2000, -3024 + water((96, 96), 2)], ids=["-1500", "-2000", "lossy"])
def test_padding_is_recognised_without_a_mask(padding_hu):
    outside = outside_circle(96)
    hu = np.where(outside, padding_hu, water((96, 96)))
    assert np.array_equal(lc_nlm(hu), lc_nlm(hu, padding=outside))
    assert estimate_noise(hu) == pytest.approx(40, rel=0.1)


def test_clipped_air_neither_hides_the_noise_nor_goes_below_its_floor():
    outside = outside_circle(128)
    result = lc_nlm(np.where(outside, -1024, water((128, 128))))
    assert result.min() == -1024 and np.median(result[outside]) == -1024
    assert result[~outside].std() < 22


@pytest.mark.parametrize(
    ("hu", "options", "complaint"),
    [
        (np.zeros(9), {}, "2-D"),
        (np.zeros((2, 2, 9, 9)), {}, "2-D"),
        (np.zeros((2, 9, 9)), {"padding": np.zeros((3, 9, 9), bool)}, "padding"),
        (ct(), {}, "denoise_dataset"),
        (simulated_chest(size=64) + 1024, {}, "stored values"),
        (np.where(outside_circle(64), -2000, simulated_chest(size=64) + 1024), {}, "stored values"),
        *((np.zeros((9, 9)), {"pixel_mm": bad}, "pixel_mm") for bad in (0, -1, np.nan, (1, 1, 1), "fine", 1e6)),
        (np.zeros((0, 9)), {}, "at least one pixel"),
        (np.zeros((9, 9), complex), {}, "real numbers"),
        (np.full((9, 9), np.nan), {}, "NaN"),
        (np.full((9, 9), 1e300), {}, "large"),
        (np.zeros((9, 9)), {"method": "best"}, "adaptive, paper"),
        (np.zeros((9, 9)), {"strength": "max"}, "low, medium, high"),
        (np.zeros((9, 9)), {"padding": np.zeros((9, 8), bool)}, "padding"),
        (np.zeros((9, 9)), {"iterations": 2}, "paper"),
        (np.zeros((9, 9)), {"method": "paper", "database": load_database(None, "adaptive")}, "built for"),
    ],
)
def test_bad_input_is_refused_in_plain_words(hu, options, complaint):
    with pytest.raises(ValueError, match=complaint):
        lc_nlm(hu, **options)


def test_another_process_with_other_thread_settings_gives_the_same_bytes(tmp_path):
    hu = simulated_chest(size=96)
    np.save(tmp_path / "slice.npy", hu)
    program = (
        "import hashlib, numpy; from quietscan.filters.ct import lc_nlm\n"
        f"for method in {METHODS}: print(hashlib.sha256(lc_nlm(numpy.load('slice.npy'), method=method)).hexdigest())"
    )
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "3")
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=os.environ | threads, text=True
    )
    assert printed.split() == [hashlib.sha256(lc_nlm(hu, method=method)).hexdigest() for method in METHODS]
