"""Only raw counts are filtered. Everything else passes through with its reason."""

import numpy as np
import pydicom
import pytest

from needs import ROOT, shared
from quietscan.daemon.denoise.eligibility import SkipReason
from quietscan.daemon.denoise.job import Derived, Settings
from quietscan.daemon.denoise.nm_eligibility import counts_skip_reason
from quietscan.daemon.denoise.pipeline import denoise_file, load_if_eligible
from quietscan.daemon.dicom.encoding import stored_frames
from quietscan.daemon.dicom.values import new_item
from rig.catalogue import nm_layout, tomo, write

FIELD = ROOT / "tests/field"


def outcome(folder, source):
    path = write(source, folder / "in.dcm") if isinstance(source, pydicom.Dataset) else source
    return denoise_file(path, folder / "out.dcm", Settings("aar"))


def mapping(**attributes):
    return {"RealWorldValueMappingSequence": [new_item(**attributes)]}


@pytest.mark.parametrize("name", ["nm_real_world_slope", "nm_comma_slope", "nm_ge_pixel_scale"])
def test_a_scale_in_the_header_passes_the_object_through(tmp_path, name):
    assert outcome(tmp_path, FIELD / f"{name}.dcm") == SkipReason.OTHER_UNITS


def test_a_slope_of_zero_is_no_scale(tmp_path):
    results = []
    for name in "nm_plain", "nm_zero_slope":
        assert isinstance(outcome(tmp_path, FIELD / f"{name}.dcm"), Derived)
        results.append(pydicom.dcmread(tmp_path / "out.dcm").PixelData)
    assert results[0] == results[1] != pydicom.dcmread(FIELD / "nm_plain.dcm").PixelData


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"CorrectedImage": ["UNIF", "ATTN"]}, SkipReason.CORRECTED_COUNTS),
        ({"CorrectedImage": "SCAT"}, SkipReason.CORRECTED_COUNTS),
        (mapping(RealWorldValueSlope=1.0, RealWorldValueIntercept=-3.0), SkipReason.OTHER_UNITS),
        (mapping(RealWorldValueLUTData=[0.0, 2.5]), SkipReason.OTHER_UNITS),
    ],
)
def test_what_the_header_says_was_corrected_or_mapped_passes_through(tmp_path, attributes, reason):
    assert outcome(tmp_path, tomo(**attributes)) == reason


@pytest.mark.parametrize(
    "attributes",
    [
        {"CorrectedImage": ["UNIF", "NRGY", "LIN", "COR"]},
        {"ModalityLUTSequence": []},
        mapping(RealWorldValueSlope=1.0, RealWorldValueIntercept=0.0),
    ],
)
def test_what_leaves_the_counts_as_they_are_is_filtered(tmp_path, attributes):
    assert isinstance(outcome(tmp_path, tomo(**attributes)), Derived)


@pytest.mark.parametrize(
    ("kind", "axes"),
    [
        ("STATIC", {"EnergyWindow": 4}),
        ("TOMO", {"EnergyWindow": 4, "AngularView": 2}),
        ("DYNAMIC", {"Phase": 4, "TimeSlice": 2}),
    ],
)
@pytest.mark.parametrize("scale", [0.3, 5])
def test_a_scale_that_only_the_pixels_of_one_window_or_phase_reveal_passes_the_object_through(
    tmp_path, kind, axes, scale
):
    counts = np.random.default_rng(0).poisson(40, (np.prod(list(axes.values())), 64, 64)).astype(np.uint16)
    counts[-len(counts) // 4 :] = np.rint(scale * counts[-len(counts) // 4 :])
    assert outcome(tmp_path, nm_layout(kind, counts, **axes)) == SkipReason.NOT_POISSON


@pytest.mark.parametrize("shape", [(1, 1), (1, 64), (64, 3)])
def test_frames_too_small_to_filter_pass_through(tmp_path, shape):
    counts = np.random.default_rng(0).poisson(40, (6, *shape)).astype(np.uint16)
    assert outcome(tmp_path, nm_layout("DYNAMIC", counts, TimeSlice=6)) == SkipReason.TOO_COARSE


@pytest.mark.parametrize(("size", "pixel_mm"), [(4, 100), (32, 20)])
def test_small_frames_of_large_pixels_are_derived_because_they_do_change(tmp_path, size, pixel_mm):
    dataset = tomo(views=12, size=size, PixelSpacing=[pixel_mm] * 2)
    assert isinstance(outcome(tmp_path, dataset), Derived)
    assert pydicom.dcmread(tmp_path / "out.dcm").pixel_array.std() < 0.9 * dataset.pixel_array.std()


def test_every_real_scan_of_raw_counts_is_eligible():
    others = (shared(f"data/nm/variety/{name}.dcm") for name in ("dynamic", "static_background", "static_line_source"))
    for path in [*shared("data/nm/counts").iterdir(), *others]:
        dataset = load_if_eligible(path, "aar")
        assert counts_skip_reason(dataset, stored_frames(dataset)) is None, path.name
