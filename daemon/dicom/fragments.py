"""Encapsulated pixel data (PS3.5 A.4): an offset table and fragments, each in an item."""

import struct
from collections.abc import Iterable, Iterator
from itertools import accumulate

from .elements import ITEM

START_OF_JPEG, START_OF_JPEG_2000, END_OF_IMAGE = b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\xff\xd9"
_START_OF_JP2_FILE = b"\0\0\0\x0cjP  "


def starts_frame(fragment: bytes) -> bool:
    """For the JPEG family. RLE has no marker."""
    return fragment.startswith((START_OF_JPEG, START_OF_JPEG_2000, _START_OF_JP2_FILE))


def encapsulated(values: list[bytes]) -> bytes:
    """The offset table and the fragments as items of even length. Padding one would put the table wrong, so it goes."""
    if any(len(value) % 2 for value in values):
        values = [b"", *(value + bytes(len(value) % 2) for value in values[1:])]
    return b"".join(part for value in values for part in (ITEM, struct.pack("<L", len(value)), value))


def with_offset_table(frames: Iterable[bytes]) -> bytes:
    """One fragment for each frame."""
    fragments = [frame + bytes(len(frame) % 2) for frame in frames]
    offsets = accumulate((len(fragment) + 8 for fragment in fragments[:-1]), initial=0)
    return encapsulated([struct.pack(f"<{len(fragments)}L", *offsets), *fragments])


def compressed_frames(value: bytes, expected: int) -> list[bytes]:
    """Each frame's stream. Offset tables are often wrong, so frames are told apart by their own first bytes."""
    fragments = [fragment for fragment in list(_items(value))[1:] if fragment]
    if not any(map(starts_frame, fragments)):
        return [b"".join(fragments)] if expected == 1 and len(set(map(_start, fragments))) > 1 else fragments
    frames: list[list[bytes]] = []
    for fragment in fragments:
        if not frames or starts_frame(fragment):
            frames.append([])
        frames[-1].append(fragment)
    return [b"".join(frame) for frame in frames]


def _start(fragment: bytes) -> bytes:
    """The same for every RLE frame of an object: the number of segments, and where the first one is."""
    return fragment[:8]


def _items(value: bytes) -> Iterator[bytes]:
    position = 0
    while position + 8 <= len(value):
        start = position + 8
        position = start + int.from_bytes(value[start - 4 : start], "little")
        yield value[start:position]
