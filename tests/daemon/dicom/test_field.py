"""Traits from the field: the files in tests/field, and the same traits in other syntaxes and kinds of image."""

import subprocess

import numpy as np
import pydicom
import pytest
from pydicom import uid

from needs import program, shared
from quietscan.daemon.denoise.eligibility import SkipReason
from quietscan.daemon.denoise.job import Settings
from quietscan.daemon.denoise.pipeline import denoise_file
from quietscan.daemon.denoise.table import filter_for
from quietscan.daemon.dicom.encoding import load, save, transcode
from quietscan.daemon.dicom.header import read_header
from quietscan.daemon.dicom.syntaxes import DERIVED_SYNTAXES
from rig.catalogue import FIELD, FIELD_CT, changed, compressed, ct, enhanced_ct, hounsfield, tomo, write
from rig.peers import dciodvfy_errors

OTHERS = FIELD / "other_images"


@pytest.fixture
def denoised(tmp_path):
    def run(source):
        if isinstance(source, pydicom.Dataset):
            save(source, tmp_path / "source.dcm")
            source = tmp_path / "source.dcm"
        run.path = tmp_path / "derived.dcm"
        outcome = denoise_file(source, run.path, Settings(filter_for(read_header(source).attributes)))
        return outcome if isinstance(outcome, SkipReason) else pydicom.dcmread(run.path)

    return run


def assert_dcmtk_reads(path):
    done = subprocess.run([program("dcmdump"), "-M", path], capture_output=True, text=True, errors="replace")
    complaints = [line for line in done.stderr.splitlines() if "CP-246" not in line]  # a note on private sequences
    assert (done.returncode, complaints) == (0, []) and "(7fe0,0010)" in done.stdout


@pytest.mark.parametrize("path", FIELD_CT, ids=lambda path: path.stem)
def test_each_ct_is_filtered_as_the_plain_one_is_and_transcodes_whole(denoised, tmp_path, path):
    plain = denoised(FIELD / "ct_plain.dcm")
    result = denoised(path)
    assert np.array_equal(hounsfield(result), hounsfield(plain))
    assert max(result.keys()) == 0x7FE00010 and {tag.group for tag in result.keys() - plain.keys()} <= {
        8,
        9,
        0x28,
        0x40,
        0x6000,
    }
    assert_dcmtk_reads(denoised.path)
    transcode(path, tmp_path / "implicit.dcm", uid.ImplicitVRLittleEndian)
    assert_dcmtk_reads(tmp_path / "implicit.dcm")
    copy = changed(pydicom.dcmread(tmp_path / "implicit.dcm"), SamplesPerPixel=1, RescaleSlope=1)
    changed(copy, RescaleIntercept=result.RescaleIntercept)
    assert np.array_equal(hounsfield(copy), hounsfield(pydicom.dcmread(FIELD / "ct_plain.dcm")))


def test_a_private_syntax_is_never_taken_for_another(denoised, tmp_path):
    assert denoised(FIELD / "ct_ge_private_syntax.dcm") == SkipReason.OTHER_SYNTAX
    unknown = (FIELD / "ct_plain.dcm").read_bytes().replace(b"1.2.840.10008.1.2.1\0", b"1.3.46.670589.33.1.4")
    (tmp_path / "unknown.dcm").write_bytes(unknown)
    assert denoised(tmp_path / "unknown.dcm") == SkipReason.OTHER_SYNTAX


@pytest.mark.parametrize("syntax", sorted(set(DERIVED_SYNTAXES.values())), ids=lambda syntax: syntax.keyword)
def test_the_derived_image_is_in_its_sources_syntax_with_the_same_values_and_about_its_size(denoised, tmp_path, syntax):
    for make in (ct, lambda: tomo(views=3), lambda: enhanced_ct([(1, 0), (0.5, -1024)])):
        expected, result = denoised(make()).pixel_array, denoised(compressed(make(), syntax))
        assert result.file_meta.TransferSyntaxUID == syntax and np.array_equal(result.pixel_array, expected)
        assert len(result.PixelData) <= 1.1 * len(pydicom.dcmread(tmp_path / "source.dcm").PixelData)
        assert "LossyImageCompression" not in result


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.RLELossless], ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("make", [ct, lambda: tomo(views=3)], ids=["CT", "NM"])
def test_an_overlay_in_the_unused_bits_moves_to_overlay_data(denoised, make, syntax):
    expected, source = denoised(changed(make(), BitsStored=12, HighBit=11)).pixel_array, make()
    marks = np.random.default_rng(0).random(expected.shape) < 0.1
    source.PixelData = (source.pixel_array.view("<u2") & 0xFFF | marks.astype("<u2") << 14).tobytes()
    for group, bit in ((0x6000, 14), (0x6004, 3)):  # the second is in no bit that could hold it
        for element, vr, value in ((0x10, "US", source.Rows), (0x11, "US", source.Columns), (0x40, "CS", "G")):
            source.add_new((group, element), vr, value)
        source.add_new((group, 0x0100), "US", 16)
        source.add_new((group, 0x0102), "US", bit)
    result = denoised(changed(compressed(source, syntax), BitsStored=12, HighBit=11))
    assert np.array_equal(result.pixel_array, expected) and np.array_equal(result.overlay_array(0x6000), marks)
    assert (result[0x60000100].value, result[0x60000102].value, len(result.group_dataset(0x6004))) == (1, 0, 0)
    assert not [error for error in dciodvfy_errors(denoised.path) if "Overlay" in error]


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_decimal_commas_are_read_at_any_depth_and_written_as_points(denoised, tmp_path, syntax):
    source = changed(
        enhanced_ct([(0.5, -1024.5), (0.25, 500.5)]), PixelSpacing=["0.75", "0.75"], SpacingBetweenSlices="1.5"
    )
    source.ImagerPixelSpacing = "1.7"
    expected = denoised(compressed(source, syntax))
    data = (tmp_path / "source.dcm").read_bytes()
    for value in (b"0.5", b"-1024.5", b"0.25", b"500.5", b"0.75", b"1.7"):
        data = data.replace(value + b" ", value.replace(b".", b",") + b" ").replace(b"0.75\\", b"0,75\\")
    (tmp_path / "commas.dcm").write_bytes(data)
    result = denoised(tmp_path / "commas.dcm")
    assert result.get_item("ImagerPixelSpacing").value == b"1,7 "  # which may have been meant as two values
    assert changed(result, ImagerPixelSpacing="1.7") == expected and data.count(b",") > 4


def test_a_slope_of_zero_and_an_empty_modality_lut_are_not_handed_on(denoised):
    assert "ModalityLUTSequence" not in denoised(FIELD / "ct_empty_modality_lut.dcm")
    result = denoised(FIELD / "nm_zero_slope.dcm")
    assert "RescaleSlope" not in result and result.PixelData == denoised(FIELD / "nm_plain.dcm").PixelData


def siemens_values(dataset, offset):
    words = np.frombuffer(dataset.get_item(0x7FE31000 + offset).value, "<u2").astype(int)
    return list(words[::2] << 16 | words[1::2])


def test_siemens_statistics_of_each_frame_are_those_of_the_new_pixels(denoised):
    source = tomo(views=3, mean=80)
    block = source.private_block(0x7FE3, "SIEMENS MED NM", create=True)
    for offset in (0x14, 0x15, 0x16, 0x29):
        block.add_new(offset, "OW", b"\0\0\x07\0" * 3)
    result = denoised(compressed(source, uid.ImplicitVRLittleEndian))
    for offset, statistic in ((0x14, np.min), (0x15, np.max), (0x16, np.sum)):
        assert siemens_values(result, offset) == list(statistic(result.pixel_array, axis=(1, 2)))
    assert siemens_values(result, 0x29) == [7] * 3
    block[0x15].value = b"\x07\0" * 3  # a layout that we do not know
    assert [tag.element for tag in denoised(source).group_dataset(0x7FE3).keys()] == [0x10, 0x1029]  # noqa: SIM118


def test_a_real_siemens_image_has_its_statistics_in_that_layout():
    source = pydicom.dcmread(shared("data/nm/counts/whole_body_bone.dcm"))
    assert siemens_values(source, 0x15) == list(source.pixel_array.max(axis=(1, 2)))
    assert siemens_values(source, 0x16) == list(source.pixel_array.sum(axis=(1, 2)))


@pytest.mark.parametrize("missing", ["SamplesPerPixel", "HighBit", "BitsStored", "PixelRepresentation", "Rows"])
def test_an_image_that_lacks_part_of_its_description_is_filtered_or_passed_through(denoised, tmp_path, missing):
    expected = denoised(ct()).pixel_array
    path = write(changed(compressed(ct(), uid.JPEGLSLossless), **{missing: None}), tmp_path / "lacking.dcm")
    if missing in ("SamplesPerPixel", "HighBit"):
        assert np.array_equal(denoised(path).pixel_array, expected)
    else:
        assert denoised(path) == SkipReason.INCOMPLETE_HEADER
    if missing != "Rows":
        transcode(path, tmp_path / "implicit.dcm", uid.ImplicitVRLittleEndian)
        assert load(tmp_path / "implicit.dcm").PixelData == ct().PixelData


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("ct_enhanced_gated_3mm", "measurement"),
        ("ct_page_protocol", "burned_in"),
        ("nm_no_number_of_frames", "incomplete_header"),
    ],
)
def test_these_pass_through(denoised, name, reason):
    assert denoised(OTHERS / f"{name}.dcm") == reason


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless, uid.JPEGLSLossless], ids=str)
def test_an_image_with_more_frames_than_its_header_counts_passes_through(denoised, syntax):
    for make in (lambda: tomo(views=3), lambda: enhanced_ct([(1, 0)] * 3)):
        for count in (None, 2):
            assert denoised(changed(compressed(make(), syntax), NumberOfFrames=count)) == "incomplete_header"


def test_more_rows_or_columns_than_the_header_counts_pass_through_but_padding_does_not(denoised):
    assert denoised(ct(Columns=60)) == denoised(ct(Rows=63)) == "incomplete_header"
    expected = denoised(ct()).PixelData
    for padding in (b"junk", bytes(1000)):
        assert denoised(ct(PixelData=ct().PixelData + padding)).PixelData == expected


def test_a_repeated_intercept_and_bare_big_endian_give_the_same_image(denoised):
    twice, bare = (denoised(OTHERS / f"ct_{name}.dcm") for name in ("twice_intercept", "bare_big_endian"))
    assert twice.RescaleIntercept == -1024
    assert np.array_equal(hounsfield(twice), hounsfield(bare))


def test_a_description_is_limited_in_characters(denoised):
    result = denoised(OTHERS / "ct_text_utf8_russian.dcm")
    assert result.SeriesDescription == "Грудная клетка 1.0 мм лёгочное окно denoised"


def test_extremes_in_functional_groups_are_those_of_the_new_pixels(denoised):
    source = load(OTHERS / "ct_legacy_extremes.dcm")
    stale = source.SharedFunctionalGroupsSequence[0].UnassignedSharedConvertedAttributesSequence = [pydicom.Dataset()]
    stale[0].add_new("LargestImagePixelValue", "US", 1)
    stale[0].add_new("LargestPixelValueInSeries", "US", 1)
    result = denoised(source)
    for group, frame in zip(result.PerFrameFunctionalGroupsSequence, result.pixel_array, strict=True):
        (own,) = group.UnassignedPerFrameConvertedAttributesSequence
        assert (own.SmallestImagePixelValue, own.LargestImagePixelValue) == (frame.min(), frame.max())
    (shared_by_all,) = result.SharedFunctionalGroupsSequence[0].UnassignedSharedConvertedAttributesSequence
    assert [element.value for element in shared_by_all] == [result.pixel_array.max()]
