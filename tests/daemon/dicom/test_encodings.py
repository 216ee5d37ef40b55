"""Changing syntax without changing values."""

import subprocess

import numpy as np
import pydicom
import pytest
from pydicom import uid

from needs import program
from quietscan.daemon.dicom.encoding import transcode
from quietscan.daemon.dicom.values import new_item, without_identifiers
from rig.catalogue import changed, ct, other, write

MISENCODED = b"M\xfcller^J\xfcrg "  # Latin-1 bytes under a UTF-8 label


def awkward():
    nested = new_item(CodeMeaning=MISENCODED, ReferencedSegmentNumber=[1, 258])
    dataset = ct(SpecificCharacterSet="ISO_IR 192", PatientName=MISENCODED, AnatomicRegionSequence=[nested])
    dataset["AnatomicRegionSequence"].is_undefined_length = nested.is_undefined_length_sequence_item = True
    dataset.add_new("PixelPaddingValue", "SS", -2000)
    return changed(dataset, CTDIvol=1.25, FrameIncrementPointer=0x00540010)


def converted(folder, dataset, tool, *options):
    subprocess.run([program(tool), *options, write(dataset, folder / "plain.dcm"), folder / "packed.dcm"], check=True)
    return folder / "packed.dcm"


ENCODERS = [
    ("dcmconv", "+ti"),
    ("dcmconv", "+tb", "-e"),
    ("dcmconv", "+td"),
    ("dcmcjpeg",),
    ("dcmcjpls",),
    ("dcmcrle",),
]


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize("encoder", ENCODERS, ids=" ".join)
def test_transcoding_keeps_the_uid_the_pixels_and_the_bytes_of_text(tmp_path, encoder, syntax):
    source = awkward()
    transcode(converted(tmp_path, source, *encoder), tmp_path / "out.dcm", syntax)
    result = pydicom.dcmread(tmp_path / "out.dcm")
    assert result.file_meta.TransferSyntaxUID == syntax and (tmp_path / "out.dcm").read_bytes().count(MISENCODED) == 2
    for keyword in ("SOPInstanceUID", "PixelData", "PixelPaddingValue", "CTDIvol", "FrameIncrementPointer"):
        assert result[keyword].value == source[keyword].value
    assert result.AnatomicRegionSequence[0].ReferencedSegmentNumber == [1, 258]
    assert result.get("LossyImageCompression", "00") == "00"


@pytest.mark.parametrize(
    "encoder", [("dcmcjpeg", "+eb"), ("dcmcjpeg", "+e1"), ("dcmcrle",), ("dcmcjpls",)], ids=" ".join
)
def test_a_colour_image_keeps_its_colours_and_a_lossy_history_is_declared(tmp_path, encoder):
    colours = np.broadcast_to(np.array([200, 40, 90], np.uint8), (64, 64, 3))
    bits = {"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7, "PixelRepresentation": 0}
    source = other(
        SamplesPerPixel=3, PhotometricInterpretation="RGB", PlanarConfiguration=0, PixelData=colours.tobytes(), **bits
    )
    packed = pydicom.dcmread(converted(tmp_path, changed(source, RescaleSlope=None, RescaleIntercept=None), *encoder))
    path = write(changed(packed, LossyImageCompression=None), tmp_path / "undeclared.dcm")
    transcode(path, tmp_path / "out.dcm", uid.ImplicitVRLittleEndian)
    result, lossy = pydicom.dcmread(tmp_path / "out.dcm"), "+eb" in encoder
    assert np.abs(result.pixel_array.astype(int) - colours).max() <= 3 * lossy
    assert result.get("LossyImageCompression") == ("01" if lossy else None)


def test_identifiers_are_removed_from_a_peers_words_and_the_rest_is_left():
    patient = new_item(PatientName="Li^A", PatientID="70", PatientBirthDate="19700102", AccessionNumber="X.1+")
    said = "status A700: limit for LI, A (70) born 1970-01-02 or 01/02/1970, order x.1+"
    assert without_identifiers(said, patient) == (
        "status A700: limit for [removed], [removed] ([removed]) born [removed] or [removed], order [removed]"
    )
