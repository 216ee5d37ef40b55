"""What the derived image keeps, changes and declares."""

import copy

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from pydicom.charset import convert_encodings, encode_string
from pydicom.encaps import encapsulate

from needs import shared
from quietscan.daemon.denoise.derive import derive
from quietscan.daemon.denoise.eligibility import SkipReason, is_own_output
from quietscan.daemon.denoise.identity import Identity
from quietscan.daemon.denoise.job import Settings
from quietscan.daemon.denoise.pipeline import denoise_file
from quietscan.daemon.denoise.table import FILTERS, filter_for
from quietscan.daemon.dicom.ct_slices import slices
from quietscan.daemon.dicom.encoding import load, save
from quietscan.daemon.dicom.header import read_header
from quietscan.daemon.dicom.values import new_item
from quietscan.filters import lc_nlm
from rig.catalogue import NAMES, changed, ct, enhanced_ct, hounsfield, noisy_hu, tomo, write
from rig.peers import dciodvfy_errors


@pytest.fixture
def denoised(tmp_path):
    def run(source, **choices):
        path = write(source, tmp_path / "source.dcm") if isinstance(source, pydicom.Dataset) else source
        name = filter_for(read_header(path).attributes) or "lc-nlm"
        run.source, run.result = path, tmp_path / "derived.dcm"
        outcome = denoise_file(path, run.result, Settings(name, **choices))
        return outcome if isinstance(outcome, SkipReason) else pydicom.dcmread(run.result)

    return run


def stored_as(values, dtype, **attributes):
    signed = int(np.dtype(dtype).kind == "i")
    return ct(PixelData=np.rint(values).astype(dtype).tobytes(), PixelRepresentation=signed, **attributes)


@pytest.mark.parametrize(("make", "kind"), [(ct, "SECONDARY"), (tomo, "PRIMARY")])
def test_it_declares_where_it_came_from_keeps_the_rest_and_is_valid(denoised, make, kind):
    source = make(SeriesNumber=7)
    source.private_block(0x0029, "VENDOR", create=True).add_new(0x01, "FD", [1.5, 2.5])
    result = denoised(source)
    assert list(result.ImageType) == ["DERIVED", kind, *source.ImageType[2:]]
    assert result.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID
    assert result.ContributingEquipmentSequence[0].Manufacturer == "quietscan"
    assert (result.SeriesNumber, result.SeriesDescription) == (9007, f"{source.SeriesDescription} denoised")
    assert result.SOPInstanceUID == result.file_meta.MediaStorageSOPInstanceUID
    assert {
        element.keyword for element in pydicom.dcmread(denoised.source) if result[element.tag].value != element.value
    } == {*("ImageType", "SOPInstanceUID", "SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "PixelData")}
    assert dciodvfy_errors(denoised.result) == dciodvfy_errors(denoised.source) == set()
    assert denoised(result) == SkipReason.OWN_OUTPUT
    assert denoised(changed(result, DerivationDescription=None)) == SkipReason.OWN_OUTPUT


@pytest.mark.parametrize("make", [ct, tomo, lambda: enhanced_ct([(1, 0)])], ids=["CT", "NM", "enhanced CT"])
def test_image_comments_say_how_it_was_denoised_after_the_sources_own(denoised, make):
    own = "Phase 70% \\ Größe\r\nzweite Zeile"
    result = denoised(changed(make(), SpecificCharacterSet="ISO_IR 100", ImageComments=own), strength="low")
    name = "AAR" if make is tomo else "LC-NLM"
    assert result.ImageComments == f"{own}; Denoised by quietscan: {name}, adaptive method, strength low"
    assert is_own_output(read_header(denoised.result).attributes)


def test_a_caveat_follows_the_filters_identity_in_the_derivation_description():
    identity, dataset = Identity("aar", "adaptive", 1, "medium"), tomo()
    derive(dataset, dataset.pixel_array, identity, Settings("aar"), "filtered gently: no Angular Step")
    assert dataset.DerivationDescription.decode() == f"{identity.description}; filtered gently: no Angular Step"


def test_uids_follow_the_source_and_the_filters_identity_alone():
    identity = Identity("lc-nlm", "adaptive", 1, "medium", "abc")
    assert (
        identity.uid_for("1.2.3") == "2.25.221657644739147390435165988472114495852"
    )  # were this to change, resends would split series
    others = [{"method": "paper"}, {"algorithm_version": 2}, {"strength": "low"}, {"database_digest": "abd"}]
    uids = {Identity(**vars(identity) | other).uid_for("1.2.3") for other in [{}, *others]}
    assert len(uids | {identity.uid_for("1.2.4")}) == 6


def test_whatever_described_the_old_pixels_is_updated_or_removed(denoised):
    source = ct(IconImageSequence=[new_item(Rows=1)], DigitalSignaturesSequence=[new_item(MACIDNumber=1)])
    for keyword in ("SmallestImagePixelValue", "LargestImagePixelValue", "LargestPixelValueInSeries"):
        source.add_new(keyword, "SS", 5)
    result = denoised(changed(source, LossyImageCompression="01"))
    assert (result.SmallestImagePixelValue, result.LargestImagePixelValue) == (
        result.pixel_array.min(),
        result.pixel_array.max(),
    )
    assert not {"IconImageSequence", "DigitalSignaturesSequence", "LargestPixelValueInSeries"} & set(result.dir())
    assert result.LossyImageCompression == "01"
    result = denoised(tomo(CountsAccumulated=1), method="paper")
    assert result.CountsAccumulated == result.pixel_array.sum()


@pytest.mark.parametrize(
    ("dtype", "bits", "slope", "intercept"),
    [("<u2", 12, 1, -1024), ("<i2", 12, 1, 0), ("<u2", 16, 1, -32768), ("<i2", 16, 0.25, 100), ("<i2", 16, -1, 0)],
)
def test_every_way_of_storing_the_same_hu_gives_the_same_hu(denoised, dtype, bits, slope, intercept):
    expected = hounsfield(denoised(ct()))
    rescale = {"BitsStored": bits, "HighBit": bits - 1, "RescaleSlope": slope, "RescaleIntercept": intercept}
    result = denoised(stored_as((noisy_hu(seed=1).astype(float) - intercept) / slope, dtype, **rescale))
    assert np.abs(hounsfield(result) - expected)[expected > -1024].max() <= 1


def test_values_at_the_ends_of_12_bits_do_not_wrap(denoised):
    stored = np.clip(noisy_hu(noise_hu=60) * 4.5 + 4000, 0, 4095)
    result = denoised(stored_as(stored, "<u2", BitsStored=12, HighBit=11, RescaleIntercept=-1024))
    raw = np.frombuffer(result.PixelData, "<u2").reshape(stored.shape)
    assert raw.max() <= 4095 and np.abs(raw - stored).max() < 1500


@pytest.mark.parametrize(
    ("fills", "declared"),
    [
        ([-2000], {"PixelPaddingValue": ("US", 63536)}),
        ([3000], {"PixelPaddingValue": ("SS", 3000)}),
        ([-1200, -1150, -1100], {"PixelPaddingValue": ("SS", -1100), "PixelPaddingRangeLimit": ("SS", -1200)}),
        ([-3024], {}),
    ],
)
def test_padding_stays_as_it_is_and_does_not_bleed(denoised, fills, declared):
    hu = np.random.default_rng(0).normal(40, 20, (64, 64))
    hu[:, :20] = np.resize(fills, (64, 20))
    source = stored_as(hu, "<i2")
    for keyword, (vr, value) in declared.items():
        source.add_new(keyword, vr, value)
    result = denoised(source).pixel_array
    assert np.array_equal(result[:, :20], source.pixel_array[:, :20])
    padding = np.indices(hu.shape)[1] < 20
    whatever_it_holds = lc_nlm(np.where(padding, np.nan, np.rint(hu)), padding=padding, pixel_mm=source.PixelSpacing)
    assert np.array_equal(result[:, 20:], np.rint(whatever_it_holds[:, 20:]))
    assert abs(result[:, 20].mean() - 40) < 6 and result[:, 20:].std() < hu[:, 20:].std()


def test_no_filtered_pixel_turns_into_padding(denoised):
    source = ct()
    source.add_new("PixelPaddingValue", "SS", 40)
    assert np.array_equal(denoised(source).pixel_array == 40, source.pixel_array == 40)


@pytest.mark.parametrize("sop_class", [uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage])
def test_enhanced_ct_is_filtered_in_hu_with_each_frames_own_rescale(denoised, sop_class):
    rescales = [(1, 0), (0.5, -1024), (0.125, 500)]
    result = denoised(enhanced_ct(rescales, sop_class))
    frames = [frame * slope + intercept for frame, (slope, intercept) in zip(result.pixel_array, rescales, strict=True)]
    assert np.ptp(frames, axis=0).max() <= 1 and frames[0][24:40, 24:40].std() < 0.7 * noisy_hu()[24:40, 24:40].std()
    assert result.SharedFunctionalGroupsSequence[0].CTImageFrameTypeSequence[0].FrameType == result.ImageType
    assert result.ImageType[:2] == ["DERIVED", "PRIMARY"]
    assert not {"SourceImageSequence", "DerivationDescription", "DerivationCodeSequence"} & set(result.dir())
    assert dciodvfy_errors(denoised.result) <= dciodvfy_errors(denoised.source)


def test_a_real_enhanced_ct_in_hu_gains_no_errors(denoised):
    source = pydicom.dcmread(shared("data/ct/variety/enhanced/eCT_Supplemental.dcm"))
    group = source.SharedFunctionalGroupsSequence[0]
    source.ImageType = group.CTImageFrameTypeSequence[0].FrameType = ["DERIVED", "PRIMARY", "VOLUME", "NONE"]
    source.PixelPresentation = group.CTImageFrameTypeSequence[0].PixelPresentation = "MONOCHROME"
    group.PixelValueTransformationSequence[0].RescaleType = "HU"
    del group.RealWorldValueMappingSequence, source[0x00281101:0x00281204]
    assert denoised(source).NumberOfFrames == 2
    assert dciodvfy_errors(denoised.result) <= dciodvfy_errors(denoised.source)


@pytest.mark.parametrize("charset", NAMES)
def test_text_keeps_its_bytes_in_every_character_set(denoised, charset):
    word = NAMES[charset].rpartition("=")[2].partition("^")[0]
    word *= 55 // len(word)  # as many characters as fit, in however many bytes
    source = ct(SpecificCharacterSet=charset.split("\\"), PatientName=NAMES[charset], SeriesDescription=word)
    result = denoised(source)
    assert result.get_item("PatientName").value == pydicom.dcmread(denoised.source).get_item("PatientName").value
    assert result.SeriesDescription == f"{word} denoised"


@settings(max_examples=60)
@given(
    charset=st.sampled_from([*NAMES, "", "ISO_IR 999", "UTF-8"]),
    description=st.binary(max_size=90),
    name=st.binary(max_size=40),
    series=st.sampled_from([None, b"", b"-9000 ", b"2147483647", b"abc ", b"1.5 ", b"1\\2 ", b"1e400 "]),
    image_type=st.sampled_from([None, "ORIGINAL", "ORIGINAL\\PRIMARY\\AXIAL\\X", "DERIVED \\\\AXIAL"]),
    implicit=st.booleans(),
)
def test_any_inherited_header_gives_a_well_formed_derived_image(
    tmp_path_factory, charset, description, name, series, image_type, implicit
):
    folder = tmp_path_factory.getbasetemp()
    source = ct(size=8, SpecificCharacterSet=charset.split("\\"), ImageType=image_type, SeriesNumber=None)
    source.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    source = pydicom.dcmread(write(source, folder / "source.dcm"))
    template = source.get_item("Manufacturer")
    for tag, vr, value in ((0x0008103E, "LO", description), (0x00100010, "PN", name), (0x00200011, "IS", series)):
        if value is not None:
            value += b" " * (len(value) % 2)
            source[tag] = template._replace(
                tag=pydicom.tag.Tag(tag), VR=template.VR and vr, value=value, length=len(value)
            )
    source.save_as(folder / "source.dcm")
    dataset, frames = load(folder / "source.dcm"), np.arange(64, dtype="<i2").reshape(1, 8, 8)
    name_bytes = copy.copy(source.get_item("PatientName").value)
    derive(dataset, frames, Identity("lc-nlm", "paper", 1, "high", "digest"), Settings("lc-nlm"))
    save(dataset, folder / "derived.dcm")
    result = pydicom.dcmread(folder / "derived.dcm")
    assert (result.get_item("PatientName").value or b"") == (name_bytes or b"")
    written = result.get_item("SeriesDescription").value
    assert len(result.SeriesDescription) <= 64 or len(written) <= 64
    assert written.rstrip().endswith(encode_string("denoised paper high", convert_encodings("")))
    assert 0 <= result.SeriesNumber < 2**31 and result.ImageType[0] == "DERIVED" and len(result.ImageType) >= 3
    assert result.SOPInstanceUID.is_valid and result.SeriesInstanceUID.startswith("2.25.")
    assert np.array_equal(result.pixel_array, frames[0])


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (ct(ImageType=["DERIVED", "SECONDARY", "REFORMATTED", "MIP"]), "rendering"),
        (ct(ImageType=["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MinIP"]), "rendering"),
        (ct(ImageType=["DERIVED", "SECONDARY", "MPR"], SeriesDescription="Cor_MIP 10mm"), "rendering"),
        (ct(ImageType=["DERIVED", "SECONDARY", "VOLREN"]), "rendering"),
        (ct(ImageType=["DERIVED", "SECONDARY", "AXIAL", "MAT_SPECIFIC"]), "other_units"),
        (ct(RescaleType="10^-2MGML"), "other_units"),
        (ct(RescaleSlope=None), "other_units"),
        (ct(BurnedInAnnotation="YES"), "burned_in"),
        (ct(PhotometricInterpretation="PALETTE COLOR"), "colour"),
        (ct(SeriesInstanceUID=None), "incomplete_header"),
        (tomo(ImageType=["ORIGINAL", "PRIMARY", "RECON TOMO", "EMISSION"]), "not_an_acquisition"),
        (tomo(RescaleSlope=0.1, RescaleIntercept=0), "other_units"),
        (tomo(PixelRepresentation=1, PixelData=b"\xff" * 8 * 32 * 32 * 2), "other_units"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_eligible_for_its_filter_is_named(denoised, source, reason):
    assert denoised(source) == reason


@pytest.mark.parametrize(
    ("descriptions", "reason"),
    [
        (["MIP10", "10mmMIP", "AxMIP 8mm", "Lung MIPs", "MinIP5", "Min IP", "Maximum intensity"], "rendering"),
        (["IodineMap", "Z Effective", "CBV"], "other_units"),
        (["Cor maximum inspiration", "Sag minimum dose", "COR post iodine", "MPR arm ipsilateral", "TAVR plan"], None),
    ],
)
def test_a_derived_image_is_judged_by_its_description_too(tmp_path, descriptions, reason):
    for words in descriptions:
        path = write(ct(ImageType=["DERIVED", "SECONDARY", "MPR"], SeriesDescription=words), tmp_path / "ct.dcm")
        assert FILTERS["lc-nlm"].skip_reason(read_header(path)) == reason, words


def test_an_image_that_would_decode_past_the_limit_is_not_decoded(denoised):
    (source := ct()).compress(uid.RLELossless)
    assert denoised(changed(source, Rows=60000, Columns=60000)) == SkipReason.TOO_LARGE
    source.PixelData = encapsulate([bytes(64)] * 3000)
    assert denoised(changed(source, Rows=512, Columns=512, NumberOfFrames=3000)) == SkipReason.TOO_LARGE


@pytest.mark.parametrize("kind", ["edges of many values", "a hole", "a streak"])
def test_the_node_and_the_library_find_the_same_undeclared_padding(denoised, kind):
    rng = np.random.default_rng(0)
    hu, padding = np.rint(rng.normal(40, 20, (64, 64))), np.zeros((64, 64), bool)
    if kind == "edges of many values":
        padding[:, :9] = padding[-3:] = padding[5, -2:] = True
        hu[padding] = rng.integers(-3030, -3018, padding.sum())
    else:
        padding[20:24, 20:24] = kind == "a hole"
        hu[20 : 24 if kind == "a hole" else 21, 20:24] = -2000
    result = denoised(stored_as(hu, "<i2")).pixel_array
    (found,) = slices(load(denoised.source))
    assert np.array_equal(found.padding, padding) and np.array_equal(result[padding], hu[padding])
    assert np.array_equal(result, np.rint(lc_nlm(hu, pixel_mm=found.pixel_mm)))
