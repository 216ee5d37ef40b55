"""Every decoder gives the stored values, and every encoder writes what other software reads."""

import struct
import subprocess
import sys

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import pack_bits

from needs import program
from quietscan.daemon.dicom import codecs
from quietscan.daemon.dicom.encoding import load, save, stored_frames, transcode
from quietscan.daemon.dicom.header import Damaged, read_header
from quietscan.daemon.dicom.syntaxes import DERIVED_SYNTAXES, transcoding_targets
from quietscan.daemon.dicom.values import new_item
from quietscan.daemon.dicom.writer import encoded
from rig.catalogue import FIELD, changed, compressed, ct, hounsfield, noisy_hu, other, tomo, write

COMPRESSED = sorted({syntax for syntax in DERIVED_SYNTAXES.values() if syntax.is_compressed})
FAMILIES = [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.HTJ2KLossless, uid.RLELossless]
FORMATS = [("u1", 8), ("i1", 8), ("<u2", 8), ("<u2", 12), ("<i2", 12), ("<i2", 15), ("<u2", 16), ("<i2", 16)]
DCMTK_DECODERS = {uid.JPEGLossless: "dcmdjpeg", uid.JPEGLosslessSV1: "dcmdjpeg", uid.JPEGLSLossless: "dcmdjpls"}


def each(name, syntaxes):
    return pytest.mark.parametrize(name, syntaxes, ids=lambda syntax: syntax.keyword)


def image(dtype, bits):
    """Two frames of odd size that span the whole range, and their data set."""
    signed = np.dtype(dtype).kind == "i"
    lowest = -(1 << bits - 1) * signed
    values = np.random.default_rng(bits).integers(lowest, lowest + (1 << bits), (2, 37, 35)).astype(dtype)
    values[:, :4, :9] = np.array([lowest, lowest + (1 << bits) - 1])[:, None, None]
    described = {
        "BitsAllocated": 8 * values.itemsize,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "Rows": 37,
        "Columns": 35,
    }
    return values, tomo(views=2, PixelData=values.tobytes(), PixelRepresentation=int(signed), **described)


def with_streams(dataset, syntax, streams, **options):
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.add_new("PixelData", "OB", encapsulate(streams, **options))
    return dataset


@pytest.fixture
def uncompressed(tmp_path):
    """What a PACS that takes only implicit VR gets."""

    def run(dataset):
        transcode(write(dataset, tmp_path / "in.dcm"), tmp_path / "out.dcm", uid.ImplicitVRLittleEndian)
        return pydicom.dcmread(tmp_path / "out.dcm")

    return run


@each("syntax", [uid.ExplicitVRLittleEndian, *FAMILIES])
def test_whatever_the_unused_bits_hold_the_values_are_masked_and_sign_extended(tmp_path, uncompressed, syntax):
    for dtype, bits in FORMATS:
        values, dataset = image(dtype, bits)
        clean = values.view(f"<u{values.itemsize}") & (1 << bits) - 1
        junk = np.random.default_rng(0).integers(0, 1 << 16, values.shape) << bits
        for words in (clean, clean | junk.astype(clean.dtype)):
            dataset.PixelData = words.tobytes()
            if syntax.is_compressed:
                with_streams(dataset, syntax, [codecs.encode(frame, 8 * frame.itemsize, syntax) for frame in words])
                assert uncompressed(dataset).PixelData == values.tobytes(), (dtype, bits)
            assert np.array_equal(stored_frames(load(write(dataset, tmp_path / "in.dcm"))), values), (dtype, bits)


def test_a_stream_of_fewer_bits_than_the_header_says_is_signed_at_its_own_top_bit(uncompressed):
    values, dataset = image("<i2", 12)
    changed(dataset, BitsStored=16, HighBit=15)
    for syntax, encode in (
        (uid.JPEGLosslessSV1, lambda words: imagecodecs.jpeg8_encode(words, lossless=True, bitspersample=12)),
        (uid.JPEG2000Lossless, lambda words: codecs.encode(words, 12, uid.JPEG2000Lossless)),
    ):
        streams = [encode(frame.view("<u2") & 0xFFF) for frame in values]
        assert uncompressed(with_streams(dataset, syntax, streams)).PixelData == values.tobytes()


def test_lossy_ringing_past_the_top_value_does_not_wrap_to_black(uncompressed):
    values, dataset = image("<u2", 12)
    streams = [imagecodecs.jpegls_encode(frame, level=3, out=1 << 16) for frame in values]
    assert max(imagecodecs.jpegls_decode(stream).max() for stream in streams) > 4095
    result = uncompressed(with_streams(dataset, uid.JPEGLSNearLossless, streams))
    assert np.abs(result.pixel_array.astype(int) - values).max() <= 3 and result.LossyImageCompression == "01"


@pytest.mark.parametrize(
    "options", [["dcmcjpeg", "+ee"], ["dcmcjpeg", "+el", "+sv", "6"], ["dcmcjpls", "+pc"]], ids=str
)
def test_jpeg_from_dcmtk_decodes_as_dcmtk_decodes_it(tmp_path, options):
    plain, packed, back = write(image("<u2", 12)[1], tmp_path / "a.dcm"), tmp_path / "b.dcm", tmp_path / "c.dcm"
    subprocess.run([program(options[0]), *options[1:], "+fs", "1", plain, packed], check=True)
    subprocess.run([program(options[0].replace("dcmc", "dcmd")), packed, back], check=True)
    assert np.array_equal(stored_frames(load(packed)), pydicom.dcmread(back).pixel_array)


@each("syntax", COMPRESSED)
def test_other_software_reads_what_we_compress(tmp_path, syntax):
    path = tmp_path / "ours.dcm"
    for dtype, bits in FORMATS:
        values, dataset = image(dtype, bits)
        save(compressed(dataset, syntax), path)
        assert np.array_equal(pydicom.dcmread(path).pixel_array, values), (dtype, bits)
        if (decoder := DCMTK_DECODERS.get(syntax, "dcmdrle" * (syntax == uid.RLELossless))) and bits in (12, 16):
            subprocess.run([program(decoder), path, tmp_path / "theirs.dcm"], check=True)
            assert pydicom.dcmread(tmp_path / "theirs.dcm").PixelData == values.tobytes(), (dtype, bits)


@each("syntax", [uid.DeflatedExplicitVRLittleEndian, uid.JPEGLSLossless, uid.HTJ2KLossless])
def test_a_derived_image_can_be_written_in_each_of_its_targets(tmp_path, syntax):
    values, dataset = image("<i2", 12)
    save(compressed(dataset, syntax), source := tmp_path / "derived.dcm")
    targets = transcoding_targets(syntax, derived=True)
    assert targets[-2:] == transcoding_targets(syntax, derived=False) and targets[0].is_compressed
    for target in targets:
        transcode(source, tmp_path / "copy.dcm", target)
        copy = pydicom.dcmread(tmp_path / "copy.dcm")
        assert (copy.file_meta.TransferSyntaxUID, copy.SOPInstanceUID) == (target, dataset.SOPInstanceUID)
        assert np.array_equal(copy.pixel_array, values) and "LossyImageCompression" not in copy


@each("syntax", FAMILIES)
def test_filler_after_a_frame_and_any_split_into_fragments_change_nothing(uncompressed, syntax):
    values, dataset = image("<i2", 16)
    streams = [codecs.encode(frame, 16, syntax) for frame in values]
    variants = [
        [stream + filler for stream in streams] for filler in (bytes(64), b"\xff" * 64, b"\0\xff\xd9 left over")
    ]
    if syntax != uid.RLELossless:
        variants.append([stream[:-2] + b"\xff" * (len(stream) % 2) for stream in streams])  # no end marker
    if syntax in (uid.JPEGLosslessSV1, uid.JPEGLSLossless):
        variants.append([stream[:-2] + bytes(5) + stream[-2:] for stream in streams])
    for variant in variants:
        for fragments in (1,) if syntax == uid.RLELossless else (1, 3):
            with_streams(dataset, syntax, variant, fragments_per_frame=fragments, has_bot=False)
            assert uncompressed(dataset).PixelData == values.tobytes()


@each("syntax", FAMILIES)
def test_a_frame_that_lacks_some_of_its_stream_is_never_filled_in(uncompressed, syntax):
    values, dataset = image("<u2", 12)
    first, second = (codecs.encode(frame, 12, syntax) for frame in values)
    for short in (second[: len(second) // 2], second[:-30], second[:-30] + second[-2:], second[:80]):
        with pytest.raises(Damaged, match="cut short"):
            uncompressed(with_streams(dataset, syntax, [first, short]))
    if syntax != uid.RLELossless:
        for filler in (bytes(9000), b"\x12" * 9000):
            with pytest.raises(Damaged, match="cut short"):
                uncompressed(with_streams(dataset, syntax, [first, second[: len(second) // 2] + filler]))
        with pytest.raises(Damaged, match="not of the size"):
            uncompressed(changed(with_streams(dataset, syntax, [first, second]), Rows=35, Columns=37))


def lossless_jpeg(values, predictor=1, cornell=False, restart_rows=0, padding="1"):
    """T.81 annex H, with a code of five bits for each category."""
    rows, columns = values.shape
    values, coded, step = values.astype(int), b"", restart_rows or rows
    for number, block in enumerate(values[start : start + step] for start in range(0, rows, step)):
        bits = ""
        for (row, column), value in np.ndenumerate(block):
            a, b, c = block[row, column - 1], block[row - 1, column], block[row - 1, column - 1]
            choices = (a, b, c, a + b - c, a + (b - c >> 1), b + (a - c >> 1), a + b >> 1)
            difference = int(value - ((choices[predictor - 1] if column else b) if row else a if column else 32768))
            difference = difference if cornell else (difference + 32768) % 65536 - 32768
            size = abs(difference).bit_length()
            extra = f"{(difference - (difference < 0)) % (1 << size):0{size}b}"
            bits += f"{size:05b}" + (extra if 0 < size < 16 + cornell else "")
        bits += padding * (-len(bits) % 8)
        coded += bytes([0xFF, 0xD0 + (number - 1) % 8]) * bool(number)
        coded += int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    segments = {
        0xC3: struct.pack(">BHH4B", 16, rows, columns, 1, 1, 0x11, 0),
        0xC4: bytes([0, 0, 0, 0, 0, 17, *[0] * 11, *range(17)]),
        0xDD: struct.pack(">H", restart_rows * columns),
        0xDA: bytes([1, 1, 0, predictor, 0, 0]),
    }
    opening = b"".join(struct.pack(">BBH", 0xFF, kind, len(data) + 2) + data for kind, data in segments.items())
    return b"\xff\xd8" + opening + coded + b"\xff\xd9"


def decoded(stream, shape, is_rle=False):
    return codecs.decode(stream, (*shape, 1), 16, is_rle).samples[..., 0]


def awkward_slices():
    """Differences of 32768 or more: only in the first pixel, and wherever signed values cross zero."""
    for seed in range(6):
        hu = noisy_hu(16, seed)
        yield np.where(hu < -900, 0, hu + 1024).astype("<u2") * (np.arange(256).reshape(16, 16) > 0)
        yield hu.view("<u2")


def test_lossless_jpeg_is_read_with_any_predictor_restarts_and_padding():
    for values, predictor in zip(awkward_slices(), [*range(1, 8), *range(1, 6)], strict=True):
        for options in ({}, {"restart_rows": 1}, {"restart_rows": 5}, {"padding": "0"}):
            assert np.array_equal(decoded(lossless_jpeg(values, predictor, **options), values.shape), values)


def test_cornells_lossless_jpeg_is_read_rightly_or_refused():
    for values in awkward_slices():
        assert np.array_equal(decoded(lossless_jpeg(values, cornell=True), values.shape), values)
        for options in ({"predictor": 2}, {"restart_rows": 4}):
            with pytest.raises(Damaged):
                decoded(lossless_jpeg(values, cornell=True, **options), values.shape)


@pytest.mark.parametrize("predictor", [5, 6, 7])
def test_lossless_jpeg_that_was_predicted_from_signed_samples_is_read_rightly(tmp_path, predictor):
    hu = noisy_hu()[8:56]
    for restart_rows in (5, 0):
        stream = lossless_jpeg(hu, predictor, restart_rows=restart_rows)
        assert np.array_equal(decoded(stream, hu.shape), hu.view("<u2"))
    if predictor == 6:
        source = write(with_streams(ct(Rows=48), uid.JPEGLossless, [stream]), tmp_path / "source.dcm")
        subprocess.run([program("dcmdjpeg"), "+w6", source, tmp_path / "theirs.dcm"], check=True)
        assert load(tmp_path / "theirs.dcm").PixelData == hu.tobytes()


@pytest.mark.parametrize(("name", "options"), [("cornell", ["+wc"]), ("size_swapped", [])])
def test_jpeg_from_the_field_is_transcoded_as_dcmtk_decodes_it(tmp_path, name, options):
    source = FIELD / f"other_images/ct_jpeg_{name}.dcm"
    subprocess.run([program("dcmdjpeg"), *options, source, tmp_path / "theirs.dcm"], check=True)
    transcode(source, tmp_path / "ours.dcm", uid.ImplicitVRLittleEndian)
    assert load(tmp_path / "ours.dcm").PixelData == load(tmp_path / "theirs.dcm").PixelData


@each("syntax", FAMILIES[:-1])
def test_rows_and_columns_may_be_swapped_in_the_stream_but_not_in_the_header(syntax):
    values = noisy_hu()[8:56].view("<u2")
    assert np.array_equal(decoded(codecs.encode(values.reshape(64, 48), 16, syntax), (48, 64)), values)
    sound = codecs.encode(values, 16, syntax)
    with pytest.raises(Damaged, match="not of the size"):
        decoded(sound, (64, 48))
    if syntax == uid.JPEGLosslessSV1:
        assert np.array_equal(decoded(sound.replace(b"\0\x30\0\x40", b"\0\x40\0\x30", 1), (48, 64)), values)


@pytest.mark.parametrize("kind", ["lossless", "8 bits", "lossy", "RLE"])
def test_a_decoder_that_ends_out_of_step_with_its_stream_has_failed(kind):
    values = (noisy_hu() + 1024).astype("<u2")
    stream = {
        "lossless": lambda: codecs.encode(values, 16, uid.JPEGLosslessSV1),
        "8 bits": lambda: codecs.encode((values >> 3).astype("u1"), 8, uid.JPEGLosslessSV1),
        "lossy": lambda: bytes(imagecodecs.jpeg8_encode(values, level=95, bitspersample=12)),
        "RLE": lambda: codecs.encode(values, 16, uid.RLELossless),
    }[kind]()
    assert decoded(stream, values.shape, kind == "RLE").shape == values.shape
    middle = len(stream) // 2
    repeated, marked = stream[:middle] + stream[middle - 200 :], stream[:middle] + b"\xff\xc8" + stream[middle:]
    for spoiled in (repeated, marked, stream[:middle] + stream[middle + 200 :]):
        with pytest.raises(Damaged):
            decoded(spoiled, values.shape, kind == "RLE")


def test_frames_are_neither_lost_nor_made_up_when_their_number_is_wrong(tmp_path, uncompressed):
    values, dataset = image("<u2", 12)
    for syntax in (uid.JPEGLSLossless, uid.RLELossless):
        with_streams(dataset, syntax, [codecs.encode(frame, 12, syntax) for frame in values])
        assert uncompressed(changed(dataset, NumberOfFrames=None)).PixelData == values.tobytes()
        with pytest.raises(Damaged, match="2 of 3 compressed frames"):
            read_header(write(changed(dataset, NumberOfFrames=3), tmp_path / "short.dcm"))


@each("syntax", [uid.JPEG2000Lossless, uid.RLELossless])
def test_a_segmentation_of_one_bit_is_transcoded(uncompressed, syntax):
    masks = np.random.default_rng(0).integers(0, 2, (3, 37, 35), np.uint8)  # its frames do not end on a byte
    bits = {"BitsAllocated": 1, "BitsStored": 1, "HighBit": 0, "PixelRepresentation": 0}
    dataset = ct(SOPClassUID=uid.SegmentationStorage, Rows=37, Columns=35, NumberOfFrames=3, **bits)
    result = uncompressed(with_streams(dataset, syntax, [codecs.encode(mask, 1, syntax) for mask in masks]))
    assert result.PixelData == pack_bits(masks)


def test_transcoding_keeps_an_overlay_in_the_unused_bits_and_an_icon(uncompressed):
    values, dataset = image("<u2", 12)
    words = values | (values % 3 == 0).astype("<u2") << 13
    dataset.add_new(0x60020102, "US", 13)
    icon = new_item(Rows=4, Columns=4, BitsAllocated=8, BitsStored=8, PixelRepresentation=0)
    icon.add_new("PixelData", "OB", encapsulate([codecs.encode(np.eye(4, dtype="u1"), 8, uid.JPEGLosslessSV1)]))
    icon["PixelData"].is_undefined_length, dataset.IconImageSequence = True, [icon]
    streams = [codecs.encode(frame, 16, uid.JPEGLosslessSV1) for frame in words]
    result = uncompressed(with_streams(dataset, uid.JPEGLosslessSV1, streams))
    assert (
        result.PixelData == words.tobytes() and result.IconImageSequence[0].PixelData == np.eye(4, dtype="u1").tobytes()
    )


def test_colour_jpeg_2000_comes_out_as_rgb(uncompressed):
    colours = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    bits = {"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7, "PixelRepresentation": 0}
    dataset = other(SamplesPerPixel=3, PhotometricInterpretation="YBR_RCT", **bits)
    for wrapping in ("j2k", "jp2"):
        stream = imagecodecs.jpeg2k_encode(colours, codecformat=wrapping, reversible=True)
        result = uncompressed(with_streams(dataset, uid.JPEG2000Lossless, [stream]))
        assert (result.PhotometricInterpretation, result.PixelData) == ("RGB", colours.tobytes())


def test_nothing_passes_for_written_that_would_not_read_back(tmp_path, monkeypatch):
    source, target = write(compressed(ct(), uid.RLELossless), tmp_path / "in.dcm"), tmp_path / "out.dcm"
    (other_stream,) = generate_frames(compressed(ct(2), uid.JPEGLSLossless).PixelData, number_of_frames=1)
    monkeypatch.setattr(codecs, "encode", lambda *_: other_stream)
    with pytest.raises(Damaged, match="pixels changed"):
        transcode(source, target, uid.JPEGLSLossless)
    for spoil, complaint in (
        (lambda data: data[:-2], "not whole: it is cut short"),
        (lambda data: data[: -8192 - 12], "not whole"),
        (lambda data: data + bytes(2), "not whole"),
        (lambda data: data[:-1] + b"\x55", "other pixels"),
    ):
        monkeypatch.setattr(
            "quietscan.daemon.dicom.encoding.encoded",
            lambda dataset, implicit, spoil=spoil: [spoil(b"".join(encoded(dataset, implicit)))],
        )
        with pytest.raises(Damaged, match=complaint):
            transcode(source, target, uid.ExplicitVRLittleEndian)


def test_the_product_decodes_with_none_of_pydicoms_plugins(tmp_path):
    """pyjpegls has no wheel for Python 3.14, and the others are installed for the tests alone."""
    source, target = FIELD / "ct_jls_signed12_in_16.dcm", tmp_path / "out.dcm"
    script = (
        "import pathlib, sys; sys.modules.update(dict.fromkeys(['jpeg_ls', 'gdcm', 'pylibjpeg', 'openjpeg', 'rle']))\n"
        "from quietscan.daemon.dicom.encoding import transcode\n"
        f"transcode(*map(pathlib.Path, sys.argv[1:]), '{uid.ImplicitVRLittleEndian}')"
    )
    subprocess.run([sys.executable, "-c", script, source, target], check=True)
    assert np.array_equal(hounsfield(pydicom.dcmread(target)), hounsfield(pydicom.dcmread(FIELD / "ct_plain.dcm")))
