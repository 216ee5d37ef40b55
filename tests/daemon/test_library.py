"""The one call that denoises a pydicom data set."""

import copy
import pickle
from io import BytesIO

import numpy as np
import pydicom
import pytest
from pydicom import uid

from quietscan.daemon.denoise.job import Settings
from quietscan.daemon.denoise.pipeline import denoise_file
from quietscan.daemon.library import Damaged, NotEligible, denoise_dataset
from rig.catalogue import FIELD, compressed, ct, other, tomo


@pytest.mark.parametrize(
    "name", ["ct_plain", "nm_plain", "ct_jls_signed12_in_16", "ct_comma_rescale", "other_images/ct_bare_big_endian"]
)
def test_it_gives_the_nodes_own_bytes_and_leaves_its_argument(tmp_path, name):
    path, written = FIELD / f"{name}.dcm", BytesIO()
    denoise_file(path, tmp_path / "node.dcm", Settings("aar" if name == "nm_plain" else "lc-nlm", strength="high"))
    source = pydicom.dcmread(path, force=True)
    before = copy.deepcopy((dict(source.items()), source.file_meta))
    denoise_dataset(source, strength="high").save_as(written)
    assert written.getvalue() == (tmp_path / "node.dcm").read_bytes()
    assert (dict(source.items()), source.file_meta) == before


def test_a_data_set_needs_no_file_meta_and_may_have_been_used(tmp_path):
    expected, bare = denoise_dataset(ct()).pixel_array, ct()
    del bare.file_meta
    assert np.array_equal(denoise_dataset(bare).pixel_array, expected)
    assert np.array_equal(denoise_dataset(compressed(ct(), uid.RLELossless)).pixel_array, expected)
    deferred = pydicom.dcmread(FIELD / "ct_plain.dcm", defer_size=100)
    used = pydicom.dcmread(FIELD / "ct_plain.dcm")
    assert used.pixel_array.any()
    assert denoise_dataset(deferred) == denoise_dataset(used)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (other, "other_class"),
        (lambda: ct(series="CaSc"), "measurement"),
        (lambda: denoise_dataset(tomo()), "own_output"),
        (lambda: pydicom.dcmread(FIELD / "ct_plain.dcm", stop_before_pixels=True), "no_pixels"),
    ],
)
def test_what_the_node_would_pass_through_is_refused_with_the_reason(make, reason):
    with pytest.raises(NotEligible, match="not denoised, because") as refusal:
        denoise_dataset(make())
    assert pickle.loads(pickle.dumps(refusal.value)).reason == reason  # as from a process pool


def test_a_measurement_is_refused_with_its_word_unless_it_is_asked_for():
    with pytest.raises(NotEligible, match='Series Description has "monitoring"'):
        denoise_dataset(ct(series="Tumour monitoring 1.0"))
    assert "denoised" in denoise_dataset(ct(series="Tumour monitoring 1.0"), filter_measurements=True).SeriesDescription


def test_wrong_arguments_are_named():
    with pytest.raises(TypeError, match="but got ndarray"):
        denoise_dataset(ct().pixel_array)
    with pytest.raises(ValueError, match="strength must be one of low, medium, high"):
        denoise_dataset(ct(), strength="strong")
    with pytest.raises(Damaged, match="100 of 8,192 bytes"):
        denoise_dataset(ct(PixelData=bytes(100)))
