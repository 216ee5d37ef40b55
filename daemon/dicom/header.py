"""A walk over a DICOM file that proves it whole and picks out its top-level attributes, in constant memory.

`dcmread` does neither: it accepts a file that is cut short, builds every sequence, and inflates a deflated file
all at once. The node process therefore reads only this way, and leaves `dcmread` to the workers.
"""

import os
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset
from pydicom.charset import convert_encodings
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.tag import BaseTag
from pydicom.uid import (
    UID,
    DeflatedExplicitVRLittleEndian,
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    MPEGTransferSyntaxes,
)
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from .. import MB
from .values import frame_count, integer, text, texts

MAX_INFLATED_BYTES = 1024 * MB
MAX_ELEMENTS = 4_000_000
MAX_DEPTH = 64
_MAX_KEPT_ELEMENTS, _MAX_KEPT_VALUE = 4096, 4096
_UNDEFINED = 0xFFFFFFFF
_PIXEL_DATA = 0x7FE00010
_DELIMITERS = (0xFFFEE00D, 0xFFFEE0DD)

Elements = dict[BaseTag, DataElement | RawDataElement]


class NotDicom(Exception):
    """The file is something else."""


class Damaged(Exception):
    """The object is cut short, malformed or past a limit. The message quotes none of its values."""


@dataclass(frozen=True)
class Header:
    attributes: Dataset  # file meta and top level, without sequences and bulk data
    syntax: UID
    offset: int  # where the data set starts
    has_pixels: bool
    flawed: bool = False  # its framing breaks the standard, and `encoding.transcode` would mend it


def decoded_bytes(attributes: Dataset) -> int:
    pixels = integer(attributes, "Rows") * integer(attributes, "Columns") * frame_count(attributes)
    return pixels * max(integer(attributes, "SamplesPerPixel"), 1) * integer(attributes, "BitsAllocated") // 8


class _Plain:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._left = os.fstat(file.fileno()).st_size - file.tell()

    def read(self, size: int) -> bytes:
        data = self._file.read(size)
        self._left -= len(data)
        return data

    def skip(self, size: int) -> int:
        size = min(size, self._left)
        self._file.seek(size, os.SEEK_CUR)
        self._left -= size
        return size


class _Inflated:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        self._total = 0

    def read(self, size: int) -> bytes:
        data = b""
        while len(data) < size and not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._file.read(16384)
            try:
                more = self._inflater.decompress(packed, size - len(data))
            except zlib.error as error:
                raise Damaged("its deflated data is corrupt") from error
            if not packed and not more and not self._inflater.eof:
                raise Damaged("its deflated data is cut short")
            data += more
        self._total += len(data)
        if self._total > MAX_INFLATED_BYTES:
            raise Damaged(f"it inflates to more than {MAX_INFLATED_BYTES // MB} MB")
        return data

    def skip(self, size: int) -> int:
        skipped = 0
        while data := self.read(min(size - skipped, MB)):
            skipped += len(data)
        return skipped


class _Walk:
    def __init__(self, stream: _Plain | _Inflated, implicit: bool, little: bool) -> None:
        self.kept: Elements = {}
        self._stream, self._implicit, self._little = stream, implicit, little
        self._elements = 0
        self.fragments = 0  # of encapsulated pixel data

    def top_level(self) -> int | None:
        """Walk to the end of the pixel data and return its length, or to the end of the file and return None."""
        while start := self._stream.read(8):
            before = self._elements
            tag, length = self.element(start)
            if tag == _PIXEL_DATA:
                self.fragments = self._elements - before - 3  # less the element, its offset table and its delimiter
                return length
        return None

    def element(self, start: bytes) -> tuple[int, int]:
        tag, vr, length = self._opening(start, self._implicit, self._little)
        if length <= _MAX_KEPT_VALUE and vr != "SQ" and len(self.kept) < _MAX_KEPT_ELEMENTS:
            value = self._whole(self._stream.read(length), length)
            self.kept[BaseTag(tag)] = RawDataElement(BaseTag(tag), vr, length, value, 0, vr is None, self._little)
        else:
            self._pass_over(tag, vr, length, self._implicit, self._little, depth=0)
        return tag, length

    def _opening(self, start: bytes, implicit: bool, little: bool) -> tuple[int, str | None, int]:
        self._elements += 1
        if self._elements > MAX_ELEMENTS:
            raise Damaged(f"it has more than {MAX_ELEMENTS:,} elements")
        if not any(start):
            raise Damaged("it has zeros where an element should be")
        order = "<" if little else ">"
        group, element, length = struct.unpack(order + "HHL", self._whole(start, 8))
        tag, vr = group << 16 | element, start[4:6]
        # Some writers fall into implicit VR within an explicit data set, and other readers forgive it.
        if implicit or group == 0xFFFE or not (vr.isalpha() and vr.isupper()):
            return tag, None, length
        if vr.decode() in EXPLICIT_VR_LENGTH_32:
            return tag, vr.decode(), struct.unpack(order + "L", self._whole(self._stream.read(4), 4))[0]
        return tag, vr.decode(), struct.unpack(order + "H", start[6:])[0]

    def _pass_over(self, tag: int, vr: str | None, length: int, implicit: bool, little: bool, depth: int) -> None:
        if length != _UNDEFINED:
            if self._stream.skip(length) < length:
                raise Damaged(f"it is cut short in element {BaseTag(tag)}")
            return
        if depth > MAX_DEPTH:
            raise Damaged(f"its sequences nest more than {MAX_DEPTH // 2} deep")
        if vr == "UN":  # PS3.5 6.2.2: the contents are implicit VR little endian
            implicit = little = True
        while (inner := self._opening(self._whole(self._stream.read(8), 8), implicit, little))[0] not in _DELIMITERS:
            self._pass_over(*inner, implicit, little, depth + 1)

    @staticmethod
    def _whole(data: bytes, size: int) -> bytes:
        if len(data) < size:
            raise Damaged("it is cut short")
        return data


def _file_meta(file: BinaryIO) -> tuple[Elements, UID]:
    """Leaves the file at the start of the data set. The preamble and the file meta may each be missing."""
    has_preamble = file.read(132)[128:] == b"DICM"
    file.seek(132 if has_preamble else 0)
    walk = _Walk(_Plain(file), implicit=False, little=True)
    while (start := file.read(8))[:2] == b"\x02\x00":
        try:
            walk.element(start)
        except Damaged:
            if has_preamble:
                raise
            raise NotDicom from None
    file.seek(-len(start), os.SEEK_CUR)
    if syntax := text(Dataset(walk.kept), "TransferSyntaxUID"):
        return walk.kept, UID(syntax)
    if not has_preamble and (start[:2] != b"\x08\x00" or start[2:4] > b"\x18\x00" or start[3:4] != b"\0"):
        raise NotDicom  # a bare data set opens with an element no later than its SOP Instance UID
    return walk.kept, ExplicitVRLittleEndian if start[4:6].isalpha() else ImplicitVRLittleEndian


def read_header(path: Path) -> Header:
    """Raises NotDicom or Damaged."""
    with path.open("rb") as file:
        meta, syntax = _file_meta(file)
        offset = file.tell()
        deflated = syntax == DeflatedExplicitVRLittleEndian
        stream = _Inflated(file) if deflated else _Plain(file)
        walk = _Walk(stream, implicit=syntax == ImplicitVRLittleEndian, little=syntax != ExplicitVRBigEndian)
        pixel_bytes = walk.top_level()
        stream.skip(MAX_INFLATED_BYTES)  # whatever follows the pixels counts towards the inflated size too
    if not walk.kept:
        raise Damaged("its data set is empty")
    attributes = Dataset(meta | walk.kept)
    try:
        encodings = convert_encodings(texts(attributes, "SpecificCharacterSet"))
    except (LookupError, ValueError):
        encodings = convert_encodings(None)
    attributes.set_original_encoding(syntax == ImplicitVRLittleEndian, syntax != ExplicitVRBigEndian, encodings)
    attributes.TransferSyntaxUID = syntax
    expected = decoded_bytes(attributes)
    if text(attributes, "PhotometricInterpretation").endswith("_422"):
        expected = expected * 2 // 3
    if pixel_bytes and pixel_bytes != _UNDEFINED and pixel_bytes < expected:
        raise Damaged(f"its pixel data has {pixel_bytes:,} of {expected:,} bytes")
    frames = 1 if syntax in MPEGTransferSyntaxes else frame_count(attributes)
    if pixel_bytes == _UNDEFINED and walk.fragments < frames:
        raise Damaged(f"its pixel data has {max(walk.fragments, 0):,} of {frames:,} compressed frames")
    return Header(attributes, syntax, offset, has_pixels=bool(pixel_bytes))
