"""What an object says, apart from how it is encoded, so that a copy which an archive has re-encoded is recognised.

The spool stores these hashes, so how they are made is part of its format.
"""

import hashlib
import os
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

from pydicom.datadict import DicomDictionary  # type: ignore[attr-defined]
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32, STANDARD_VR

_UNDEFINED, _ITEM, _PIXEL_DATA = 0xFFFFFFFF, 0xFFFEE000, 0x7FE00010
_MAX_HEADER_BYTES = 4 << 20
_VRS = frozenset(vr.encode() for vr in STANDARD_VR)
_LONG_VRS = frozenset(vr.encode() for vr in EXPLICIT_VR_LENGTH_32)
_SEQUENCES = frozenset(tag for tag, entry in DicomDictionary.items() if entry[0] == "SQ")
# What archives and codecs write into an object that they only store.
_BOOKKEEPING = frozenset(
    (
        0x00080001,  # Length to End
        0x00080015,  # Instance Coercion DateTime
        0x00080054,  # Retrieve AE Title
        0x00080056,  # Instance Availability
        0x00082111,  # Derivation Description
        0x00089215,  # Derivation Code Sequence
        0x00280006,  # Planar Configuration
        0x00282110,  # Lossy Image Compression
        0x00880200,  # Icon Image Sequence
        0x04000561,  # Original Attributes Sequence
        0x7FE00001,  # Extended Offset Table
        0x7FE00002,  # Extended Offset Table Lengths
        0x7FE00003,  # Encapsulated Pixel Data Value Total Length
        0xFFFCFFFC,  # Data Set Trailing Padding
    )
)
_opening, _length = struct.Struct("<HH2sH").unpack_from, struct.Struct("<L").unpack_from


@dataclass(frozen=True)
class Fingerprint:
    attributes: int  # a hash of the standard attributes, at every depth
    pixel_encoding: int  # zero if uncompressed, else a hash of the syntax
    pixels: int  # a checksum of the pixel data as it is encoded


def hashed(*parts: str | bytes) -> int:
    """64 bits, which SQLite keeps as an integer."""
    joined = b"\0".join(part.encode(errors="replace") if isinstance(part, str) else part for part in parts)
    return int.from_bytes(hashlib.blake2b(joined, digest_size=8).digest(), signed=True)


def fingerprint(path: Path, offset: int, syntax: str) -> Fingerprint:
    """`offset` is where the data set starts. What cannot be walked, such as deflated data, counts byte for byte."""
    attributes = hashlib.blake2b(digest_size=8)
    with path.open("rb", buffering=0) as file:
        data = file.read(min(os.fstat(file.fileno()).st_size, _MAX_HEADER_BYTES))
        start, length = _hash_attributes(data, offset, syntax != ImplicitVRLittleEndian, attributes)
        pixels = zlib.crc32(memoryview(data)[start : start + length])
        left = start + length - len(data) if len(data) == _MAX_HEADER_BYTES else 0
        while left > 0 and (block := file.read(min(left, _MAX_HEADER_BYTES))):
            pixels, left = zlib.crc32(block, pixels), left - len(block)
    encoding = 0 if syntax in (ExplicitVRLittleEndian, ImplicitVRLittleEndian) else hashed(syntax)
    return Fingerprint(int.from_bytes(attributes.digest(), signed=True), encoding, pixels)


def _hash_attributes(data: bytes, at: int, explicit: bool, digest: hashlib.blake2b) -> tuple[int, int]:
    """Returns the start and length of the pixels, or of whatever it cannot walk.

    It steps into sequences, so that their lengths and delimiters do not count.
    """
    size, ignoring = len(data), 0  # how deep it is within an element of undefined length that does not count
    while at + 12 <= size:
        group, element, vr, length = _opening(data, at)
        tag, start = group << 16 | element, at + 8
        if not explicit or group == 0xFFFE or vr not in _VRS:
            (length,) = _length(data, at + 4)
        elif vr in _LONG_VRS:
            (length,), start = _length(data, start), at + 12
        if tag == _PIXEL_DATA and not ignoring:
            return start, length
        if length != _UNDEFINED and start + length > size:
            break
        if group == 0xFFFE and tag != _ITEM:
            ignoring, at = max(ignoring - 1, 0), start
        elif ignoring or group & 1 or not element or tag in _BOOKKEEPING:
            ignoring, at = (ignoring + 1, start) if length == _UNDEFINED else (ignoring, start + length)
        elif tag == _ITEM or tag in _SEQUENCES or vr == b"SQ" or length == _UNDEFINED:
            at = start
        elif value := data[start : (at := start + length)].rstrip(b" \0"):
            digest.update(b"%d:%d:%b" % (tag, len(value), value))
    return at, _UNDEFINED
