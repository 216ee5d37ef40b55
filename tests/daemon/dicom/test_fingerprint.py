"""A copy is recognised however it is encoded, and a correction is not taken for one."""

import subprocess

import pytest
from pydicom.uid import ExplicitVRLittleEndian

from needs import program
from quietscan.daemon.dicom.encoding import transcode
from quietscan.daemon.dicom.fingerprint import fingerprint
from quietscan.daemon.dicom.header import read_header
from quietscan.daemon.dicom.values import new_item
from rig.catalogue import FIELD, ct, write


def of(path):
    return fingerprint(path, read_header(path))


def image(code="CHEST", **attributes):
    long = [new_item(ReferencedSOPInstanceUID=f"1.2.{number}", Rows=number) for number in range(300)]
    made = ct(ProcedureCodeSequence=[new_item(CodeValue=code)], ReferencedImageSequence=long, **attributes)
    made.private_block(0x0009, "VENDOR", create=True).add_new(0x01, "SQ", [new_item(CodeValue="private")])
    return made


@pytest.mark.parametrize(
    "recoding",
    [
        "dcmconv +ti +g",
        "dcmconv +ti -e",
        "dcmconv +te -e +p 64 32",
        "dcmconv +td",
        "dcmconv +tb",
        "dcmconv +tb -e",
        "dcmcjpeg",
        "dcmcjpls",
    ],
)
def test_another_syntax_or_length_encoding_changes_no_attribute(tmp_path, recoding):
    name, *options = recoding.split()
    subprocess.run([program(name), *options, write(image(), tmp_path / "a"), tmp_path / "b"], check=True)
    before, after = of(tmp_path / "a"), of(tmp_path / "b")
    assert before.attributes == after.attributes and (before == after) == (name == "dcmconv")


def test_a_correction_shows_at_any_depth_and_in_the_pixels(tmp_path):
    images = [image(), image(AccessionNumber="A2"), image("HEAD"), image(PixelData=ct(2).PixelData)]
    assert len({of(write(each, tmp_path / "a")) for each in images}) == 4


def test_an_object_whose_framing_is_flawed_has_the_fingerprint_of_its_mended_copy(tmp_path):
    flawed = [path for path in FIELD.glob("ct_*.dcm") if read_header(path).flawed]
    for path in flawed:
        transcode(path, tmp_path / "mended", ExplicitVRLittleEndian)
        assert of(path).attributes == of(tmp_path / "mended").attributes, path.name
    assert len(flawed) > 3
