"""A DICOM file, proved whole: its top-level attributes in constant memory, or all of it.

The node's own process reads only headers, and leaves whole objects to the workers.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset, uid
from pydicom.charset import convert_encodings
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import FileMetaDataset
from pydicom.uid import UID

from .elements import VRS, Encoding, tag_for
from .errors import Damaged, NotDicom
from .parser import Elements, Fragments, Parser
from .streams import InflatedStream, PlainStream, Stream
from .syntaxes import is_decoded
from .values import frame_count, integer, text, texts, value_bytes

__all__ = [
    "Damaged",
    "Header",
    "NotDicom",
    "data_set_offset",
    "decoded_bytes",
    "opened_data_set",
    "read_header",
    "read_whole",
]

_SYNTAX = tag_for("TransferSyntaxUID")
_GE_BIG_ENDIAN_PIXELS = "1.2.840.113619.5.2"  # otherwise implicit VR little endian


@dataclass(frozen=True)
class Header:
    attributes: Dataset  # from `read_header`: file meta and top level, without sequences and bulk data
    syntax: UID
    offset: int  # where the data set starts
    has_pixels: bool
    flawed: bool = False  # its framing breaks the standard, and `encoding.transcode` would mend it
    hides_elements: bool = False  # so flawed that DCMTK and pydicom would keep only its start, and report success
    openings: dict[int, bytes] = field(default_factory=dict)  # the starts of a few sequences: see `with_first_items`


def decoded_bytes(attributes: Dataset) -> int:
    rows, columns, bits = (max(integer(attributes, keyword), 0) for keyword in ("Rows", "Columns", "BitsAllocated"))
    return rows * columns * frame_count(attributes) * max(integer(attributes, "SamplesPerPixel"), 1) * bits // 8


def read_header(path: Path) -> Header:
    """Raises NotDicom or Damaged."""
    return _read(path, whole=False)


def read_whole(path: Path) -> Header:
    """The same, with all of the data set as its attributes, in little endian. Its `file_meta` has the syntax."""
    return _read(path, whole=True)


def data_set_offset(path: Path) -> int:
    """Of a file that quietscan wrote, whose file meta opens with its own length."""
    with path.open("rb", buffering=0) as file:
        return 144 + int.from_bytes(file.read(144)[140:], "little")


def opened_data_set(file: BinaryIO, syntax: str, offset: int) -> tuple[Stream, Encoding]:
    stream = InflatedStream if syntax == uid.DeflatedExplicitVRLittleEndian else PlainStream
    implicit = syntax in (uid.ImplicitVRLittleEndian, _GE_BIG_ENDIAN_PIXELS)
    return stream(file, offset), Encoding(implicit, little=syntax != uid.ExplicitVRBigEndian)


def _read(path: Path, whole: bool) -> Header:
    with path.open("rb", buffering=-1 if whole else 0) as file:  # without a buffer, one read ends at 2 GB
        meta, syntax, offset = _file_meta(file)
        stream, encoding = opened_data_set(file, syntax, offset)
        parser, implicit = Parser(stream, whole), encoding.implicit
        elements = parser.data_set(encoding)
    if not parser.top_level_tags:
        raise Damaged("its data set is empty")
    attributes = Dataset(elements if whole else meta | elements)
    _set_character_sets(attributes, implicit, convert_encodings(None), nested=whole)
    if whole:
        attributes.file_meta = FileMetaDataset()
        is_big_endian = syntax == uid.ExplicitVRBigEndian
        attributes.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian if is_big_endian else syntax
    else:
        attributes[_SYNTAX] = RawDataElement(_SYNTAX, "UI", len(syntax), syntax.encode("latin-1"), 0, False, True)
    if isinstance(parser.pixels, Fragments):
        _require_frames(parser.pixels, attributes, syntax)
    elif parser.pixels and (is_decoded(syntax) or implicit):
        _require_length(parser.pixels, attributes)
    elif parser.ends_in_filler and _is_image(attributes):
        raise Damaged("it ends in filler before its pixel data")
    misplaced = isinstance(parser.pixels, Fragments) and is_decoded(syntax) and not syntax.is_encapsulated
    flawed = parser.flawed or misplaced
    return Header(attributes, syntax, offset, bool(parser.pixels), flawed, parser.hides_elements, parser.openings)


def _file_meta(file: BinaryIO) -> tuple[Elements, UID, int]:
    """With the syntax and where the data set starts. The preamble and the file meta may each be missing."""
    stream = PlainStream(file)
    has_preamble = stream.read(0, 132)[128:] == b"DICM"
    try:
        meta, offset = Parser(stream).file_meta(132 if has_preamble else 0)
    except Damaged:
        if has_preamble:
            raise
        raise NotDicom from None
    if syntax := _SYNTAX in meta and value_bytes(meta[_SYNTAX]).decode("latin-1").strip(" \0"):
        return meta, UID(syntax.replace("\\", " ")), offset  # one value, however garbled
    start = stream.read(offset, 8)
    is_explicit = start[4:6] in VRS
    if is_explicit and _opens_data_set(start, little=False):
        return meta, uid.ExplicitVRBigEndian, offset
    if not has_preamble and not _opens_data_set(start, little=True):
        raise NotDicom
    return meta, uid.ExplicitVRLittleEndian if is_explicit else uid.ImplicitVRLittleEndian, offset


def _opens_data_set(start: bytes, little: bool) -> bool:
    """A data set opens with an element of group 8 that is no later than its SOP Instance UID."""
    return len(start) == 8 and 0x00080000 <= Encoding(False, little).tag_and_length(start)[0] <= 0x00080018


def _set_character_sets(dataset: Dataset, implicit: bool, inherited: list[str], nested: bool) -> None:
    try:
        named = texts(dataset, "SpecificCharacterSet")
        encodings = convert_encodings(named) if named else inherited
    except (LookupError, ValueError):
        encodings = inherited
    dataset.set_original_encoding(implicit, True, encodings)
    for element in dataset.values() if nested else ():
        if isinstance(element, DataElement):
            for item in element.value:
                _set_character_sets(item, implicit, encodings, nested)


def _is_image(attributes: Dataset) -> bool:
    return "BitsAllocated" in attributes or "Image Storage" in UID(text(attributes, "SOPClassUID")).name


def _require_length(length: int, attributes: Dataset) -> None:
    expected = decoded_bytes(attributes)
    if text(attributes, "PhotometricInterpretation").endswith("_422"):
        expected = expected * 2 // 3
    if length < expected:
        raise Damaged(_shortfall(length, expected, "bytes"))


def _require_frames(fragments: Fragments, attributes: Dataset, syntax: UID) -> None:
    frames = 1 if syntax in uid.MPEGTransferSyntaxes else frame_count(attributes)
    if fragments.count < frames:
        raise Damaged(_shortfall(fragments.count, frames, "compressed frames"))
    # With no delimiter, only the frames themselves can show that nothing is missing.
    closed = syntax == uid.RLELossless or (fragments.frame_starts >= frames and fragments.ends_in_marker)
    if not fragments.delimited and not closed:
        raise Damaged("it is cut short in its compressed pixel data")


def _shortfall(found: int, expected: int, unit: str) -> str:
    """An absurd figure is most likely text that was misread, and is not repeated."""
    if expected >= 1 << 32:
        return f"its pixel data has {found:,} {unit}, far fewer than its header says"
    return f"its pixel data has {found:,} of {expected:,} {unit}"
