"""What an object says, apart from how it is encoded, so that a copy which an archive has re-encoded is recognised."""

import hashlib
import mmap
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

from pydicom.datadict import DicomDictionary
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32, STANDARD_VR

_UNDEFINED, _ITEM, _PIXEL_DATA = 0xFFFFFFFF, 0xFFFEE000, 0x7FE00010
_MAX_ELEMENTS = 200_000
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
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start, end = _hash_attributes(data, offset, syntax != ImplicitVRLittleEndian, attributes)
        pixels = 0
        for block in range(start, end, 1 << 18):
            file.seek(block)
            pixels = zlib.crc32(file.read(min(1 << 18, end - block)), pixels)
    encoding = 0 if syntax in (ExplicitVRLittleEndian, ImplicitVRLittleEndian) else hashed(syntax)
    return Fingerprint(int.from_bytes(attributes.digest(), signed=True), encoding, pixels)


def _hash_attributes(data: mmap.mmap, at: int, explicit: bool, digest: hashlib.blake2b) -> tuple[int, int]:
    """Returns where the pixels start and end. It steps into sequences, so their lengths and delimiters do not count."""
    size, ignoring = len(data), 0  # how deep it is within an element of undefined length that does not count
    for _ in range(_MAX_ELEMENTS):
        if at + 12 > size:
            return size, size
        group, element, vr, length = _opening(data, at)
        tag, start = group << 16 | element, at + 8
        if not explicit or group == 0xFFFE or vr not in _VRS:
            (length,) = _length(data, at + 4)
        elif vr in _LONG_VRS:
            (length,), start = _length(data, start), at + 12
        if length != _UNDEFINED and start + length > size:
            break
        if group == 0xFFFE and tag != _ITEM:
            ignoring, at = max(ignoring - 1, 0), start
        elif ignoring or group & 1 or not element or tag in _BOOKKEEPING:
            ignoring, at = (ignoring + 1, start) if length == _UNDEFINED else (ignoring, start + length)
        elif tag == _PIXEL_DATA:
            return start, min(start + length, size)
        elif tag == _ITEM or tag in _SEQUENCES or vr == b"SQ" or length == _UNDEFINED:
            at = start
        elif length > 1 << 20:
            digest.update(b"%d" % tag)
            for block in range(start, at := start + length, 1 << 20):
                digest.update(data[block : min(block + (1 << 20), at)])
        elif value := data[start : (at := start + length)].rstrip(b" \0"):
            digest.update(b"%d:%d:%b" % (tag, len(value), value))
    for block in range(at, size, 1 << 20):
        digest.update(data[block : block + (1 << 20)])
    return size, size
