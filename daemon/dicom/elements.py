"""One data element: its tag, VR and length (PS3.5 section 7.1), as written and as mis-written."""

import struct
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.tag import BaseTag, Tag
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32, STANDARD_VR

from .errors import Damaged
from .streams import Stream

UNDEFINED = 0xFFFFFFFF
PIXEL_DATA = 0x7FE00010
MAX_KEPT_VALUE = 4096  # in a header
ITEM, ITEM_END, SEQUENCE_END = b"\xfe\xff\x00\xe0", b"\xfe\xff\x0d\xe0", b"\xfe\xff\xdd\xe0"
LONG_VRS = frozenset(vr.value for vr in EXPLICIT_VR_LENGTH_32)
VRS = {vr.value.encode(): vr.value for vr in STANDARD_VR}

# By their first four bytes, in either byte order.
MARKERS = {
    written: marker for marker in (ITEM, ITEM_END, SEQUENCE_END) for written in (marker, marker[1::-1] + marker[:1:-1])
}

_WORD_BYTES = {
    **dict.fromkeys(("AT", "OW", "SS", "US"), 2),
    **dict.fromkeys(("FL", "OF", "OL", "SL", "UL"), 4),
    **dict.fromkeys(("FD", "OD", "OV", "SV", "UV"), 8),
}
_CONVINCING_RUN = 3
_SHORT_OPENING = struct.Struct("<HH2sH").unpack_from
_LAYOUTS = {
    little: (struct.Struct(order + "HHL"), struct.Struct(order + "H"), struct.Struct(order + "L"))
    for little, order in ((True, "<"), (False, ">"))
}

Opening = tuple[int, str | None, int, int]  # the tag, the VR unless it is implicit, the length, where the value starts


class Encoding(NamedTuple):
    implicit: bool
    little: bool

    def tag_and_length(self, head: bytes) -> tuple[int, int]:
        """The first eight bytes, read as implicit VR or as an item."""
        if len(head) < 8:
            raise Damaged("it is cut short")
        group, element, length = _LAYOUTS[self.little][0].unpack_from(head)
        return group << 16 | element, length


@lru_cache(maxsize=4096)
def standard_vr(tag: int) -> str | None:
    """It may offer a choice, as in "US or SS"."""
    if tag >> 16 & 1:
        return "LO" if 0x10 <= tag & 0xFFFF <= 0xFF else None
    try:
        return dictionary_VR(tag)
    except KeyError:
        return None


@lru_cache(maxsize=4096)
def tag_for(name: str | int) -> BaseTag:
    """One object for each tag, by keyword or number. A data set finds it in a third of the time of an equal one."""
    return tag_for(int(Tag(name))) if isinstance(name, str) else BaseTag(name)


def chosen_vr(tag: int, signed: bool = False) -> str:
    """The VR of an element that came without one. `signed` is the Pixel Representation."""
    vr = standard_vr(tag) or "UN"
    return vr if len(vr) == 2 else "OW" if "OW" in vr else "SS" if signed and "SS" in vr else "US"


def little_endian(value: bytes, vr: str) -> bytes:
    """A value from a big-endian data set. UN is little endian already (PS3.5 6.2.2)."""
    width = _WORD_BYTES.get(vr, 0)
    return np.frombuffer(value, f"u{width}").byteswap().tobytes() if width and len(value) % width == 0 else value


def named(tag: int) -> str:
    """For messages. A tag that is not in the dictionary may be four bytes of a name, misread."""
    if tag >> 16 & 1 or not standard_vr(tag):
        return "a private or unknown element"
    return f"element ({tag >> 16:04X},{tag & 0xFFFF:04X})"


def usual_opening(head: bytes, position: int, encoding: Encoding) -> Opening | None:
    """`head` is the next twelve bytes, or all that are left. None if they do not look as the encoding says."""
    tag, length = encoding.tag_and_length(head)
    vr = VRS.get(head[4:6])
    if vr is None or encoding.implicit:
        return (tag, None, length, position + 8) if vr is None and encoding.implicit else None
    _, short, long = _LAYOUTS[encoding.little]
    if vr not in LONG_VRS:
        return tag, vr, short.unpack_from(head, 6)[0], position + 8
    if head[6:8] != b"\0\0":
        return None
    if len(head) < 12:
        raise Damaged("it is cut short")
    return tag, vr, long.unpack_from(head, 8)[0], position + 12


def short_elements(data: bytes, implicit: bool, after: int, below: int) -> tuple[dict[int, RawDataElement], int]:
    """The run of ordinary little-endian elements that `data` starts with, by tag, and its length.

    Their tags ascend between `after` and `below`. Most of a header is such runs, and most of their elements are the
    same throughout a series, so this loop reads them in a tenth of the general one's time.
    """
    elements, at, last, length_at = {}, 0, len(data) - 8, 4 if implicit else 6
    while at <= last:
        stop = at + 8 + data[at + length_at] + 256 * data[at + length_at + 1]
        tag, element = _short_element(data[at:stop], implicit)
        if element is None or not after < tag < below:
            break
        elements[tag], at, after = element, stop, tag
    return elements, at


@lru_cache(maxsize=1024)
def _short_element(encoded: bytes, implicit: bool) -> tuple[int, RawDataElement | None]:
    group, element, written, length = _SHORT_OPENING(encoded)
    vr, tag = VRS.get(written), group << 16 | element
    if implicit:
        is_ordinary = not (vr or length or standard_vr(tag) == "SQ")  # here `length` is the upper half of the real one
        length = written[0] | written[1] << 8
    else:
        is_ordinary = vr is not None and vr not in LONG_VRS
    if not (is_ordinary and group and length == len(encoded) - 8 <= MAX_KEPT_VALUE):
        return tag, None
    return tag, RawDataElement(tag_for(tag), vr, length, encoded[8:], 0, implicit, True)


def likeliest_opening(stream: Stream, head: bytes, position: int, end: int, encoding: Encoding) -> Opening:
    """Writers leave a VR blank, invent one, or switch between implicit and explicit VR. What follows tells which."""
    tag, length = encoding.tag_and_length(head)
    _, short, long = _LAYOUTS[encoding.little]
    written = VRS.get(head[4:6])
    vr = written or chosen_vr(tag)
    readings: list[Opening] = [
        (tag, None, length, position + 8),
        (tag, vr, short.unpack_from(head, 6)[0], position + 8),
    ]
    if len(head) == 12 and (vr in LONG_VRS or not written):
        readings.append((tag, vr, long.unpack_from(head, 8)[0], position + 12))
    if written and not encoding.implicit:
        readings.reverse()
    best, longest = readings[0], 0
    for reading in readings:
        if longest <= _CONVINCING_RUN and (run := _run_from(stream, reading, end, encoding)) > longest:
            best, longest = reading, run
    return best


def is_convincing(stream: Stream, opening: Opening, end: int, encoding: Encoding) -> bool:
    """Whether well-formed elements follow this one in ascending order, for long enough to rule out chance."""
    return _run_from(stream, opening, end, encoding) > _CONVINCING_RUN


def _run_from(stream: Stream, opening: Opening, end: int, encoding: Encoding) -> int:
    """How many elements in a row are well formed. An item, a delimiter or the very end makes the run convincing."""
    for run in range(_CONVINCING_RUN + 1):
        previous, _, length, position = opening
        position += 0 if length == UNDEFINED else length
        if position > end or not stream.reaches(position):
            return run
        head = stream.read(position, min(12, end - position))
        if head[:4] in MARKERS or not (head or length == UNDEFINED):
            break
        if len(head) < 8 or length == UNDEFINED:
            return run + 1
        explicit = usual_opening(head.ljust(12, b"\0"), position, Encoding(False, encoding.little))
        tag, length = encoding.tag_and_length(head)
        if tag <= previous or not (explicit or standard_vr(tag) or tag >> 16 & 1 or tag & 0xFFFF == 0):
            return run + 1
        opening = explicit or (tag, None, length, position + 8)
    return _CONVINCING_RUN + 1
