"""A whole object with a flaw in its framing reads as the sound one does. One that is cut short never does."""

import random
import re
import struct
import zlib
from io import BytesIO

import numpy as np
import pytest
from pydicom import dcmread, dcmwrite, uid

from quietscan.daemon.dicom.encoding import file_opening, load, transcode
from quietscan.daemon.dicom.header import Damaged, NotDicom, read_header
from quietscan.daemon.dicom.values import new_item, text
from rig.catalogue import FIELD, changed, compressed, ct, tomo
from rig.scripted import encoded, without_meta

IMPLICIT, EXPLICIT, BIG = uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian
DEFLATED, JPEG_LS = uid.DeflatedExplicitVRLittleEndian, uid.JPEGLSLossless
SYNTAXES = pytest.mark.parametrize("syntax", [IMPLICIT, EXPLICIT, BIG, DEFLATED, JPEG_LS], ids=lambda uid: uid.keyword)
ITEM, ITEM_END, SEQUENCE_END = 0xE000, 0xE00D, 0xE0DD


def nested(dataset, undefined=lambda element: True):
    """Sequences two deep, with elements before and after each."""

    def item(number):
        code = new_item(CodeValue=f"C{number}", CodeMeaning="BREAST")
        return new_item(StudyDate="20200101", ProcedureCodeSequence=[code, new_item(CodeValue="D")], Rows=number)

    changed(dataset, ReferencedImageSequence=[item(1), item(2)], RequestAttributesSequence=[item(3)])
    for element in dataset.iterall():
        if element.VR == "SQ":
            element.is_undefined_length = undefined(element)
            for each in element.value:
                each.is_undefined_length_sequence_item = True
    return dataset


def data_set(dataset, syntax):
    """Its bytes, not yet deflated."""
    if syntax.is_compressed:
        return encoded(compressed(dataset, syntax))
    buffer = BytesIO()
    del dataset.file_meta
    if syntax == BIG and "PixelData" in dataset:
        dataset.PixelData = np.frombuffer(dataset.PixelData, "<u2").byteswap().tobytes()
    dcmwrite(buffer, dataset, implicit_vr=syntax == IMPLICIT, little_endian=syntax != BIG, force_encoding=True)
    return buffer.getvalue()


def marker(element, syntax):
    return struct.pack(">HHL" if syntax == BIG else "<HHL", 0xFFFE, element, 0)


def places(pattern, data):
    return [found.start() for found in re.finditer(re.escape(pattern), data)]


@pytest.fixture
def read(tmp_path):
    """Whether these bytes are flawed, and all that they hold, as the bytes of a copy in explicit VR."""

    def run(data, syntax):
        packed = zlib.compress(data, wbits=-15) if syntax == DEFLATED else data
        (path := tmp_path / "in.dcm").write_bytes(file_opening(uid.CTImageStorage, "1.2", syntax) + packed)
        flawed = read_header(path).flawed
        transcode(path, tmp_path / "out.dcm", EXPLICIT)
        return flawed, (tmp_path / "out.dcm").read_bytes()

    return run


@SYNTAXES
def test_any_one_delimiter_may_be_missing_or_one_too_many(read, syntax):
    sound = data_set(nested(ct(size=8)), syntax)
    flawed, expected = read(sound, syntax)
    ends = [at for kind in (ITEM_END, SEQUENCE_END) for at in places(marker(kind, syntax), sound)]
    assert not flawed and len(ends) >= 14
    for at in ends:
        assert read(sound[:at] + sound[at + 8 :], syntax) == (True, expected), at
        for extra in (ITEM_END, SEQUENCE_END):
            found = read(sound[: at + 8] + marker(extra, syntax) + sound[at + 8 :], syntax)
            assert found == (True, expected), (at, extra)


def test_a_flaw_is_marked_if_other_readers_would_drop_the_pixels_for_it_without_a_word():
    marked = [path.stem for path in sorted(FIELD.glob("*.dcm")) if read_header(path).hides_elements]
    assert marked == ["ct_stray_item_delimiter"] and "PixelData" not in dcmread(FIELD / f"{marked[0]}.dcm")


def test_flaws_within_a_sequence_of_defined_length_are_forgiven_too(read):
    sound = data_set(nested(ct(size=8), undefined=lambda element: element.keyword[0] == "P"), EXPLICIT)
    start = sound.index(b"\x40\x00\x75\x02SQ") + 12
    stop = start + int.from_bytes(sound[start - 4 : start], "little")
    inside, end = sound[start + 8 : stop - 8], marker(ITEM_END, EXPLICIT)

    def item(length):
        return struct.pack("<HHL", 0xFFFE, ITEM, length)

    for value in (
        item(0xFFFFFFFF) + inside,
        item(0xFFFFFFFF) + inside + end + marker(SEQUENCE_END, EXPLICIT),
        item(0xFFFFFFFF) + inside + end + bytes(6),
        item(len(inside)) + inside + end,
        item(len(inside) + 8) + inside + end,
        item(len(inside) + 20) + inside,
        item(len(inside) - 4) + inside,
    ):
        flawed = sound[: start - 4] + struct.pack("<L", len(value)) + value + sound[stop:]
        assert read(flawed, EXPLICIT) == (True, read(sound, EXPLICIT)[1])


@pytest.mark.parametrize("syntax", [EXPLICIT, BIG, DEFLATED], ids=lambda uid: uid.keyword)
def test_any_one_vr_may_be_blank_or_unknown(read, syntax):
    source = nested(tomo(views=2, size=192 if syntax == EXPLICIT else 4, mean=1))  # a misread length lands in pixels
    sound, rng = data_set(source, syntax), random.Random(0)
    _, expected = read(sound, syntax)
    for tag, vr in {(element.tag, element.VR) for element in source.iterall()}:
        at = sound.index(struct.pack(">HH" if syntax == BIG else "<HH", tag.group, tag.element) + vr.encode()) + 4
        blank = rng.choice([b"  ", b"\0\0", b"??", b"UK", b"xs"])
        assert read(sound[:at] + blank + sound[at + 2 :], syntax) == (True, expected), (tag, blank)


@pytest.mark.parametrize(("written", "label"), [(IMPLICIT, EXPLICIT), (EXPLICIT, IMPLICIT)])
def test_implicit_and_explicit_vr_may_be_mislabelled(read, written, label):
    data = data_set(nested(ct(size=192)), written)
    assert read(data, label) == (True, read(data, written)[1])


@SYNTAXES
def test_leftover_bytes_after_the_pixels_are_no_elements(read, syntax):
    sound, rng = data_set(ct(size=8), syntax), np.random.default_rng(0)
    _, expected = read(sound, syntax)
    pixels = [rng.normal(mean, 9, 50).astype("<i2").tobytes() for mean in (0, 24, 40, 1064, -1000) for _ in range(8)]
    fillers = [fill * count for fill in (b"\0", b"\xff", b" ", b"\xff\x0f", b"\x30\xf8") for count in (1, 2, 6, 500)]
    for leftover in (*pixels, *fillers, marker(SEQUENCE_END, syntax), marker(ITEM_END, syntax) + bytes(4), sound):
        assert read(sound + leftover, syntax) == (True, expected), leftover[:12]


@SYNTAXES
def test_elements_after_the_pixels_are_kept_and_must_be_whole(read, tmp_path, syntax):
    def source():
        dataset = ct(size=8, DataSetTrailingPadding=bytes(10), DigitalSignaturesSequence=[new_item(MACIDNumber=1)])
        dataset.private_block(0x7FE3, "SIEMENS MED NM", create=True).add_new(0x14, "OW", b"\1\2\3\4")
        dataset["DigitalSignaturesSequence"].is_undefined_length = True
        return dataset

    whole, between = data_set(source(), syntax), set()
    assert not read(whole, syntax)[0] and 0x7FE31014 in load(tmp_path / "out.dcm")
    for first_missing in (0x7FE30010, 0x7FE31014, 0xFFFAFFFA, 0xFFFCFFFC):
        del (shorter := source())[first_missing:]
        between.add(len(data_set(shorter, syntax)))
    for length in set(range(min(between), len(whole))) - between:
        if whole[max(at for at in between if at < length) : length] != b"\xff":  # which is filler
            with pytest.raises(Damaged, match="cut short"):
                read(whole[:length], syntax)


@pytest.mark.parametrize("syntax", [IMPLICIT, EXPLICIT], ids=lambda uid: uid.keyword)
def test_an_element_appended_out_of_order_is_kept(read, syntax):
    appended = data_set(changed(ct(size=8), PatientIdentityRemoved="YES"), syntax)
    at = appended.index(b"\x12\x00\x62\x00")
    assert read(appended[:at] + appended[at + 12 :] + appended[at : at + 12], syntax)[1] == read(appended, syntax)[1]


@SYNTAXES
def test_of_an_element_that_appears_twice_the_first_is_kept(read, tmp_path, syntax):
    def element(**attribute):
        return data_set(new_item(**attribute, file_meta=None), EXPLICIT if syntax == JPEG_LS else syntax)

    sound = data_set(nested(ct(size=8, ImageComments="long" * 2000)), syntax)
    expected, rows = read(sound, syntax)[1], element(Rows=8)
    for after, repeat in (
        (element(PatientID="SIM-0001"), element(PatientID="OTHER")),
        (rows, element(PatientID="OTHER")),
        (rows, element(ImageComments="short")),
        (rows, element(ReferencedImageSequence=[new_item(Rows=9)])),
        (element(CodeValue="C1"), element(CodeValue="C9")),
    ):
        assert read(sound.replace(after, after + repeat), syntax)[1] == expected
        header = read_header(tmp_path / "in.dcm").attributes
        assert (text(header, "PatientID"), text(header, "ImageComments")) == ("SIM-0001", "")


@pytest.mark.parametrize("syntax", [IMPLICIT, EXPLICIT, BIG], ids=lambda uid: uid.keyword)
def test_a_file_that_does_not_name_its_syntax_shows_it(tmp_path, syntax):
    for opening in (b"", bytes(128) + b"DICM"):
        (path := tmp_path / "bare.dcm").write_bytes(opening + data_set(ct(size=8), syntax))
        assert (read_header(path).syntax, load(path).PixelData) == (syntax, ct(size=8).PixelData)


def test_a_file_that_holds_only_a_private_sequence_is_not_empty(read, tmp_path):
    dataset = new_item(file_meta=None)
    dataset.add_new(0x00091001, "SQ", [new_item(Rows=1)])
    read(data_set(dataset, EXPLICIT), EXPLICIT)
    assert load(tmp_path / "out.dcm")[0x00091001][0].Rows == 1


@pytest.mark.parametrize("syntax", [IMPLICIT, BIG, JPEG_LS, uid.RLELossless], ids=lambda uid: uid.keyword)
def test_a_file_cut_anywhere_is_refused_unless_no_reader_could_tell(tmp_path, syntax):
    source = nested(tomo(views=2, size=4))
    whole, path, accepted = data_set(source, syntax), tmp_path / "cut.dcm", []
    for length in [*range(1, len(whole) - 200, 7), *range(len(whole) - 200, len(whole))]:
        path.write_bytes(file_opening(uid.CTImageStorage, "1.2", syntax) + whole[:length])
        try:
            accepted.append((length, read_header(path).has_pixels))
        except Damaged as error:
            assert re.search("cut short|compressed frames|filler|empty", str(error))
    # What is left is a cut between two top-level elements, or of the last delimiter alone.
    openings = {struct.pack(">HH" if syntax == BIG else "<HH", *divmod(tag, 0x10000)) for tag in source.keys()}  # noqa: SIM118
    for length, has_pixels in accepted:
        assert whole[length:] == marker(SEQUENCE_END, syntax) if has_pixels else whole[length : length + 4] in openings


@SYNTAXES
def test_a_few_zeros_may_stand_between_elements_but_not_in_place_of_them(read, syntax):
    sound = data_set(ct(size=8), syntax)
    at = sound.index(b"\x00\x20\x00\x0d" if syntax == BIG else b"\x20\x00\x0d\x00")
    for count in (8, 10, 64):
        assert read(sound[:at] + bytes(count) + sound[at:], syntax) == (True, read(sound, syntax)[1])
    with pytest.raises(Damaged, match="filler"):
        read(sound[:at] + bytes(32) + sound[at + 32 :], syntax)


def test_filler_may_end_a_report_but_not_an_image_that_has_lost_its_pixels(read):
    report = data_set(nested(new_item(SOPClassUID=uid.BasicTextSRStorage, file_meta=ct().file_meta)), EXPLICIT)
    for filler in (b"\0", bytes(6), bytes(999), b"\xff" * 64):
        assert read(report + filler, EXPLICIT) == (True, read(report, EXPLICIT)[1])
    for damaged in (report[:-8] + bytes(64), report + bytes(16) + report, encoded(ct(PixelData=None)) + bytes(8204)):
        with pytest.raises(Damaged):
            read(damaged, EXPLICIT)


@pytest.mark.parametrize("defined", [False, True])
def test_what_un_holds_is_little_endian_in_a_big_endian_object(read, tmp_path, defined):
    inside = struct.pack("<HHLHHLH", 0xFFFE, ITEM, 10, 0x0028, 0x0010, 2, 258)
    length, end = (len(inside), b"") if defined else (0xFFFFFFFF, marker(SEQUENCE_END, EXPLICIT))
    sound = data_set(ct(size=8), BIG)
    at = sound.index(b"\x00\x10\x00\x10PN")
    sequence = struct.pack(">HH2sxxL", 0x0008, 0x2112, b"UN", length) + inside + end
    assert not read(sound[:at] + sequence + sound[at:], BIG)[0]
    assert load(tmp_path / "out.dcm").SourceImageSequence[0].Rows == 258


def test_pixels_may_be_framed_as_another_syntax_would_frame_them(read):
    plain, big, packed = (data_set(ct(size=8), syntax) for syntax in (EXPLICIT, BIG, JPEG_LS))
    _, expected = read(plain, EXPLICIT)
    at = packed.index(b"\xe0\x7f\x10\x00OB") + 8
    with_length = packed[:at] + struct.pack("<L", len(packed) - at - 12) + packed[at + 4 : -8]
    without_table = packed[: at + 4] + packed[at + 16 :]
    assert read(packed, EXPLICIT) == read(with_length, JPEG_LS) == read(without_table, JPEG_LS) == (True, expected)
    assert read(plain, JPEG_LS)[1] == read(packed, uid.JPEG2000Lossless)[1] == expected
    assert read(big.replace(b"\x00\x10OW", b"\x00\x10OB"), BIG)[1] == expected


def test_a_damaged_vr_in_the_file_meta_hides_nothing(tmp_path):
    whole = file_opening(uid.CTImageStorage, "1.2", IMPLICIT) + data_set(ct(size=8), IMPLICIT)
    (path := tmp_path / "uk.dcm").write_bytes(whole.replace(b"\x10\x00UI", b"\x10\x00UK"))
    assert (read_header(path).syntax, text(load(path), "Modality")) == (IMPLICIT, "CT")
    path.write_bytes(without_meta(whole)[::-1])
    with pytest.raises(NotDicom):
        read_header(path)


def test_a_sequence_that_cannot_be_read_is_still_relayed_and_kept_if_it_is_private(read, tmp_path):
    sound = data_set(ct(size=8), EXPLICIT)
    at, junk = sound.index(b"\x10\x00\x10\x00PN"), b"SQ\0\0\x0a\0\0\0not items!"
    assert read(sound[:at] + b"\x09\x00\x01\x10" + junk + sound[at:], EXPLICIT)[0]
    assert load(tmp_path / "out.dcm").get_item(0x00091001).value == b"not items!"
    with pytest.raises(Damaged):
        read(sound[:at] + b"\x08\x00\x12\x21" + junk + sound[at:], EXPLICIT)
    header = read_header(tmp_path / "in.dcm")
    assert header.has_pixels and not header.flawed


def test_endless_nesting_and_a_deflated_bomb_are_refused(read, tmp_path, monkeypatch):
    level = struct.pack("<HH2sxxLHHL", 0x0040, 0xA730, b"SQ", 0xFFFFFFFF, 0xFFFE, ITEM, 0xFFFFFFFF)
    with pytest.raises(Damaged, match="nest more than 32 deep"):
        read(encoded(ct(PixelData=None)) + level * 5000, EXPLICIT)
    inside = b"not elements"
    for _ in range(30):
        inside = struct.pack("<HH2sxxLHHL", 0x0040, 0xA730, b"SQ", len(inside) + 8, 0xFFFE, ITEM, len(inside)) + inside
    with pytest.raises(Damaged, match="cut short"):  # and not the limit on elements, after trying every way
        read(encoded(ct(PixelData=None)) + inside, EXPLICIT)
    monkeypatch.setattr("quietscan.daemon.dicom.streams.MAX_INFLATED_BYTES", 4 << 20)
    assert not read(encoded(ct(size=1200)), DEFLATED)[0]
    with pytest.raises(Damaged, match="inflates to more than 4 MB"):
        read(encoded(ct()) + bytes(5 << 20), DEFLATED)
