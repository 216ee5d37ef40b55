"""A copy is recognised however it is encoded, and a correction is not taken for one."""

import subprocess

import pytest

from needs import program
from quietscan.daemon.dicom.fingerprint import fingerprint
from quietscan.daemon.dicom.header import read_header
from quietscan.daemon.dicom.values import new_item
from rig.catalogue import FIELD, ct, write


def of(path):
    header = read_header(path)
    return fingerprint(path, header.offset, header.syntax)


def image(code="CHEST", **attributes):
    made = ct(ProcedureCodeSequence=[new_item(CodeValue=code)], **attributes)
    made.private_block(0x0009, "VENDOR", create=True).add_new(0x01, "SQ", [new_item(CodeValue="private")])
    return made


@pytest.mark.parametrize(
    "recoding", ["dcmconv +ti +g", "dcmconv +ti -e", "dcmconv +te -e +p 64 32", "dcmcjpeg", "dcmcjpls"]
)
def test_another_syntax_or_length_encoding_changes_no_attribute(tmp_path, recoding):
    name, *options = recoding.split()
    subprocess.run([program(name), *options, write(image(), tmp_path / "a"), tmp_path / "b"], check=True)
    before, after = of(tmp_path / "a"), of(tmp_path / "b")
    assert before.attributes == after.attributes and (before == after) == (name == "dcmconv")


def test_a_correction_shows_at_any_depth_and_in_the_pixels(tmp_path):
    images = [image(), image(AccessionNumber="A2"), image("HEAD"), image(PixelData=ct(2).PixelData)]
    assert len({of(write(each, tmp_path / "a")) for each in images}) == 4


def test_no_awkward_or_truncated_file_upsets_it(tmp_path):
    for path in FIELD.glob("*.dcm"):
        whole = path.read_bytes()
        (tmp_path / "cut").write_bytes(whole[: len(whole) // 16])
        assert fingerprint(path, 132, "") != fingerprint(tmp_path / "cut", 132, "")
