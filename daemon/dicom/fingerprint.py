"""What an object says, apart from how it is encoded, so that a copy which an archive has re-encoded is recognised.

The spool stores these hashes, so how they are made is part of its format.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from imagecodecs import deflate_crc32
from pydicom import uid
from pydicom.dataelem import RawDataElement

from .. import MB
from .elements import (
    PIXEL_DATA,
    UNDEFINED,
    Encoding,
    chosen_vr,
    likeliest_opening,
    little_endian,
    standard_vr,
    usual_opening,
)
from .errors import Damaged
from .framing import END_OF_FILE
from .header import Header, opened_data_set
from .parser import Elements, Parser
from .streams import Stream
from .syntaxes import UNCOMPRESSED
from .values import integer

NATIVE = 0
_NATIVE_SYNTAXES = (*UNCOMPRESSED, uid.DeflatedExplicitVRLittleEndian, uid.ExplicitVRBigEndian)
_BLOCK_BYTES = 4 * MB
_MAX_ELEMENTS = 100_000  # after this many, a sequence counts byte for byte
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

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Fingerprint:
    attributes: int  # a hash of the standard attributes, at every depth
    pixel_encoding: int  # NATIVE, or else a hash of the syntax
    pixels: int  # a checksum of the pixel data as it is encoded, in little endian


@lru_cache(maxsize=256)
def hashed(*parts: str | bytes) -> int:
    """64 bits, which SQLite keeps as an integer."""
    joined = b"\0".join(part.encode(errors="replace") if isinstance(part, str) else part for part in parts)
    return int.from_bytes(hashlib.blake2b(joined, digest_size=8).digest(), signed=True)


def is_native(syntax: str) -> bool:
    """Whether its pixels are as they are in every other such syntax, but for their byte order."""
    return syntax in _NATIVE_SYNTAXES


def fingerprint(path: Path, header: Header) -> Fingerprint:
    """Of a file that `read_header` has proved whole. A sequence that cannot be read counts byte for byte."""
    with path.open("rb", buffering=0) as file:
        stream, encoding = opened_data_set(file, header.syntax, header.offset)
        hasher = _Hasher(stream, integer(header.attributes, "BitsAllocated"))
        try:
            with suppress(_AtEnd):
                hasher.data_set(encoding)
        except Damaged:
            hasher.pixel_checksum = hasher.checksum(0, END_OF_FILE, "OB")
    attributes = int.from_bytes(hasher.attributes.digest(), signed=True)
    return Fingerprint(attributes, NATIVE if is_native(header.syntax) else hashed(header.syntax), hasher.pixel_checksum)


class _AtEnd(Exception):
    """What follows the pixel data does not count."""


class _Hasher(Parser):
    """Hashes each value as the parser comes to it, so it keeps none. Lengths, VRs and delimiters do not count."""

    def __init__(self, stream: Stream, bits_allocated: int) -> None:
        super().__init__(stream)
        self.attributes, self.pixel_checksum = hashlib.blake2b(digest_size=8), 0
        self._bits_allocated, self._is_counting = bits_allocated, True

    def _keep_run(self, run: dict[int, RawDataElement], into: Elements) -> None:
        self.attributes.update(b"".join([_short_to_hash(tag, element.value) for tag, element in run.items()]))

    def checksum(self, start: int, stop: int, swap_as: str) -> int:
        checksum = 0
        for block in self._blocks(start, stop, swap_as):
            checksum = deflate_crc32(block, checksum)  # as zlib.crc32, in an eighth of the time
        return checksum

    def _element(
        self, head: bytes, position: int, end: int, encoding: Encoding, depth: int, into: Elements
    ) -> tuple[int, int]:
        opening = usual_opening(head, position, encoding)
        tag, vr, length, start = opening or likeliest_opening(self._stream, head, position, end, encoding)
        swap_as = "OB" if encoding.little else vr or chosen_vr(tag)
        if tag == PIXEL_DATA and not depth:
            stop, is_words = start + length, self._bits_allocated > 8 and not encoding.little
            if length == UNDEFINED:  # from after the offset table, which is optional
                stop = super()._element(head, position, end, encoding, depth, into)[1]
                start += 8 + encoding.tag_and_length(self._stream.read(start, 8))[1]
            self.pixel_checksum = self.checksum(start, stop, "OW" if is_words else swap_as)
            raise _AtEnd
        was_counting, is_repeated = self._is_counting, not depth and tag in self.top_level_tags
        self._is_counting = was_counting and _counts(tag) and not is_repeated
        is_sequence = vr == "SQ" or (vr in (None, "UN") and standard_vr(tag) == "SQ")
        if self._is_counting and length != UNDEFINED and not (is_sequence and self._looks_inside(length)):
            for block in self._blocks(start, min(start + length, end), swap_as):
                self.attributes.update(_to_hash(tag, block))
        try:
            return super()._element(head, position, end, encoding, depth, into)
        finally:
            self._is_counting = was_counting

    def _blocks(self, start: int, stop: int, swap_as: str) -> Iterator[bytes]:
        while start < stop and (block := self._stream.read(start, min(stop - start, _BLOCK_BYTES))):
            start += len(block)
            yield little_endian(block, swap_as)

    def _looks_inside(self, length: int) -> bool:
        return self._is_counting and self._count < _MAX_ELEMENTS

    def _item(
        self, head: bytes, position: int, end: int, encoding: Encoding, depth: int, distrusted: bool
    ) -> tuple[Elements, int]:
        """For a header, the parser would pass over an item of defined length in a top-level sequence that has none."""
        return super()._item(head, position, min(end, END_OF_FILE - 1), encoding, depth, distrusted)

    def _keep(self, tag: int, vr: str | None, value: bytes, encoding: Encoding, into: Elements) -> None:
        pass

    def _either_way(self, read: Callable[[], _Result], is_top_level: bool = False) -> _Result:
        before = self.attributes

        def afresh() -> _Result:
            self.attributes = before.copy()
            return read()

        return super()._either_way(afresh, is_top_level)


def _to_hash(tag: int, value: bytes) -> bytes:
    value = value.rstrip(b" \0")
    return b"%d:%d:%b" % (tag, len(value), value) if value else b""


@lru_cache(maxsize=1024)
def _short_to_hash(tag: int, value: bytes) -> bytes:
    return _to_hash(tag, value) if _counts(tag) else b""


def _counts(tag: int) -> bool:
    """Not private attributes, which archives strip or re-encode, nor group lengths."""
    return not tag >> 16 & 1 and tag & 0xFFFF != 0 and tag not in _BOOKKEEPING
