"""Whole objects in memory: loading, decoding pixels, and changing the transfer syntax without changing a value."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, dcmread, uid
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import generate_frames
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import dcmwrite, write_file_meta_info
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import as_pixel_options

from .. import IMPLEMENTATION_NAME, IMPLEMENTATION_UID, MB
from .header import Damaged, Elements, Header, decoded_bytes, read_header
from .values import frame_count, text

MAX_DECODED_BYTES = 1024 * MB

# GDCM, pydicom's first choice, can abort the process on a corrupt stream, so it gets only what nothing else decodes.
_PLUGINS = {
    uid.JPEGBaseline8Bit: "pillow",
    uid.RLELossless: "pylibjpeg",
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg"),
}
_LOSSY_METHODS = {
    uid.JPEGBaseline8Bit: "ISO_10918_1",
    uid.JPEGExtended12Bit: "ISO_10918_1",
    uid.JPEGLSNearLossless: "ISO_14495_1",
    uid.JPEG2000: "ISO_15444_1",
    uid.HTJ2K: "ISO_15444_15",
}
_WORD_BYTES = {
    **dict.fromkeys(("AT", "OW", "SS", "US"), 2),
    **dict.fromkeys(("FL", "OF", "OL", "SL", "UL"), 4),
    **dict.fromkeys(("FD", "OD", "OV", "SV", "UV"), 8),
}


def _file_meta(sop_class: str, sop_instance: str, syntax: str) -> FileMetaDataset:
    meta = FileMetaDataset()
    meta.MediaStorageSOPClassUID = uid.UID(sop_class)
    meta.MediaStorageSOPInstanceUID = uid.UID(sop_instance)
    meta.TransferSyntaxUID = uid.UID(syntax)
    meta.ImplementationClassUID = uid.UID(IMPLEMENTATION_UID)
    meta.ImplementationVersionName = IMPLEMENTATION_NAME
    return meta


def file_opening(sop_class: str, sop_instance: str, syntax: str) -> bytes:
    """What goes before an encoded data set to make it a DICOM file."""
    buffer = DicomBytesIO()
    write_file_meta_info(buffer, _file_meta(sop_class, sop_instance, syntax))
    return bytes(128) + b"DICM" + buffer.getvalue()


def _recoded(dataset: Dataset, implicit: bool) -> Dataset:
    """The same values in little endian. pydicom's own conversion re-encodes text, and leaves words unswapped."""
    stored = {tag: dataset.get_item(tag, keep_deferred=True) for tag in dataset.keys()}  # noqa: SIM118 (iterating converts)
    recoded: Elements = {}
    for tag, element in stored.items():
        try:
            vr = element.VR or dataset[tag].VR
        except Exception:  # a malformed value is still relayed, as bytes
            vr = "UN"
        if vr == "SQ":
            recoded[tag] = DataElement(tag, vr, [_recoded(item, implicit) for item in dataset[tag].value])
        elif isinstance(element, RawDataElement):
            vr = vr if len(vr) == 2 else "OW" if "OW" in vr else vr[:2]
            value = element.value or b""
            if not element.is_little_endian and vr in _WORD_BYTES and len(value) % _WORD_BYTES[vr] == 0:
                value = np.frombuffer(value, f"u{_WORD_BYTES[vr]}").byteswap().tobytes()
            recoded[tag] = element._replace(VR=vr, value=value, is_implicit_VR=implicit, is_little_endian=True)
        else:
            recoded[tag] = element
    result = Dataset(recoded, parent_encoding=dataset.original_character_set)
    result.set_original_encoding(implicit, True, dataset.original_character_set)
    return result


def load(path: Path, implicit: bool | None = None, header: Header | None = None) -> Dataset:
    """The object in little endian, with implicit VR or not as asked or else as stored. Pixels stay compressed.

    A caller that has just read the header passes it, to spare a second walk.
    """
    header = header or read_header(path)
    dataset: Dataset = dcmread(path, force=True)
    syntax = header.syntax
    implicit = syntax == uid.ImplicitVRLittleEndian if implicit is None else implicit
    mislabelled = not implicit and any(element.VR is None for element in dataset.values())
    if mislabelled or dataset.original_encoding != (implicit, True):
        dataset = _recoded(dataset, implicit)
    if not syntax.is_transfer_syntax or not syntax.is_compressed:
        syntax = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def _decoded(dataset: Dataset) -> Iterator[tuple[NDArray[Any], dict[str, str | int]]]:
    syntax, expected = dataset.file_meta.TransferSyntaxUID, frame_count(dataset)
    if decoded_bytes(dataset) > MAX_DECODED_BYTES:
        raise Damaged(f"it decodes to more than {MAX_DECODED_BYTES // MB} MB")
    if syntax.is_compressed:
        streams = generate_frames(dataset.PixelData, number_of_frames=expected)
        # Decoders fill in the missing part of a JPEG stream without a word, so look for each end marker.
        whole = [syntax == uid.RLELossless or b"\xff\xd9" in stream.rstrip(b"\0")[-16:] for stream in streams]
        if sum(whole) < expected:
            raise Damaged(f"only {sum(whole)} of its {expected} compressed frames are whole")
    options = as_pixel_options(dataset) | {"allow_excess_frames": False}
    decoder, plugin = get_decoder(syntax), _PLUGINS.get(syntax, "")
    return decoder.iter_array(dataset, indices=range(expected), raw=True, decoding_plugin=plugin, **options)


def stored_frames(dataset: Dataset) -> NDArray[Any]:
    """A greyscale image's stored values, as (frames, rows, columns) in its own integer type."""
    dtype = f"<{'i' if dataset.PixelRepresentation else 'u'}{dataset.BitsAllocated // 8}"
    frames = np.empty((frame_count(dataset), dataset.Rows, dataset.Columns), dtype)
    for target, (frame, _) in zip(frames, _decoded(dataset), strict=True):
        target[:] = frame
    return frames


def stored_range(dataset: Dataset) -> tuple[int, int]:
    levels = 1 << int(dataset.BitsStored)
    return (-levels // 2, levels // 2 - 1) if dataset.PixelRepresentation else (0, levels - 1)


def set_pixels(dataset: Dataset, pixels: bytes) -> None:
    """Put uncompressed pixels in, and bring into line whatever described the old encoding."""
    syntax = dataset.file_meta.TransferSyntaxUID
    always_lossy = syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
    if always_lossy or (syntax in _LOSSY_METHODS and not text(dataset, "LossyImageCompression")):
        dataset.LossyImageCompression = "01"
        dataset.setdefault("LossyImageCompressionMethod", _LOSSY_METHODS[syntax])
    for keyword in ("ExtendedOffsetTable", "ExtendedOffsetTableLengths", "EncapsulatedPixelDataValueTotalLength"):
        dataset.pop(keyword, None)
    icons = dataset.get("IconImageSequence") or []
    if any("PixelData" in icon and icon["PixelData"].is_undefined_length for icon in icons):
        del dataset.IconImageSequence  # a compressed icon cannot stay in an uncompressed object
    dataset.add_new("PixelData", "OW" if dataset.BitsAllocated > 8 else "OB", pixels + bytes(len(pixels) % 2))
    implicit = dataset.original_encoding[0]
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian


def save(dataset: Dataset, path: Path) -> None:
    syntax = uid.ImplicitVRLittleEndian if dataset.original_encoding[0] else uid.ExplicitVRLittleEndian
    del dataset[0x00000000:0x00030000]  # command elements that a careless writer left in
    dataset.file_meta = _file_meta(text(dataset, "SOPClassUID"), text(dataset, "SOPInstanceUID"), syntax)
    dataset.preamble = bytes(128)
    dcmwrite(path, dataset, enforce_file_format=True)


def transcode(source: Path, target: Path, syntax: str) -> None:
    """Write the object uncompressed in a little-endian syntax, with the same UID and the same pixel values."""
    dataset = load(source, implicit=syntax == uid.ImplicitVRLittleEndian)
    if dataset.file_meta.TransferSyntaxUID.is_compressed and "PixelData" in dataset:
        frames, descriptions = zip(*_decoded(dataset), strict=True)
        if dataset.SamplesPerPixel > 1:
            # Decoders return every sample of every pixel, interleaved, whatever the stream's subsampling was.
            dataset.PhotometricInterpretation = str(descriptions[0]["photometric_interpretation"]).removesuffix("_422")
            dataset.PlanarConfiguration = 0
        width = f"<u{dataset.BitsAllocated // 8}"
        set_pixels(dataset, b"".join(frame.astype(width).tobytes() for frame in frames))
    save(dataset, target)
