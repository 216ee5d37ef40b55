"""Encoding a data set in little endian, strictly. Values that were only read keep their bytes.

pydicom's writer would re-encode text whenever the syntax changes, and so alter any that is mis-encoded.
"""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from pydicom import Dataset
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.multival import MultiValue

from .. import IMPLEMENTATION_NAME, IMPLEMENTATION_UID
from .elements import ITEM, ITEM_END, LONG_VRS, PIXEL_DATA, SEQUENCE_END, UNDEFINED, chosen_vr, standard_vr
from .values import integer, value_bytes

_MOST_CACHED_BYTES = 256
_PADDED_WITH_SPACE = frozenset(
    ("AE", "AS", "CS", "DA", "DS", "DT", "IS", "LO", "LT", "PN", "SH", "ST", "TM", "UC", "UR", "UT")
)


def written_tags(dataset: Dataset) -> list[int]:
    """Group lengths are retired, and would be wrong in another encoding."""
    return sorted(tag for tag in map(int, dataset.keys()) if tag & 0xFFFF)


def encoded(
    dataset: Dataset, implicit: bool, signed: bool = False, encodings: list[str] | None = None
) -> Iterator[bytes]:
    """In pieces, so that pixel data is not copied. `signed` and `encodings` are what an item inherits."""
    signed = bool(integer(dataset, "PixelRepresentation")) if 0x00280103 in dataset else signed
    own = dataset.original_character_set
    encodings = ([own] if isinstance(own, str) else list(own)) if own else encodings
    elements = {int(tag): element for tag, element in dataset.items()}
    for tag in written_tags(dataset):
        element = elements[tag]
        if isinstance(element, RawDataElement) and element.length <= _MOST_CACHED_BYTES:
            yield _short_element(element, implicit, signed)
            continue
        vr = _vr(element, signed)
        if isinstance(element, DataElement) and vr == "SQ":
            items = [b"".join(encoded(item, implicit, signed, encodings)) for item in element.value]
            yield from _sequence(tag, items, implicit)
        elif is_encapsulated(element) and not implicit:
            yield from (_opening(tag, "OB", UNDEFINED, implicit), value_bytes(element), SEQUENCE_END, bytes(4))
        else:
            yield from _plain_element(tag, vr, _value(element, vr, encodings), implicit)


def _vr(element: DataElement | RawDataElement, signed: bool) -> str:
    return element.VR if element.VR and len(element.VR) == 2 else chosen_vr(int(element.tag), signed)


def _plain_element(tag: int, vr: str, value: bytes, implicit: bool) -> tuple[bytes, bytes, bytes]:
    padding = (b" " if vr in _PADDED_WITH_SPACE else b"\0") * (len(value) % 2)
    vr = "OW" if tag == PIXEL_DATA and vr != "OB" else vr
    return _opening(tag, vr, len(value) + len(padding), implicit), value, padding


@lru_cache(maxsize=1024)
def _short_element(element: RawDataElement, implicit: bool, signed: bool) -> bytes:
    """Most are the same throughout a series."""
    return b"".join(_plain_element(int(element.tag), _vr(element, signed), value_bytes(element), implicit))


def file_meta(sop_class: str, sop_instance: str, syntax: str) -> bytes:
    values = (sop_class, sop_instance, syntax, IMPLEMENTATION_UID, IMPLEMENTATION_NAME)
    body = _opening(0x00020001, "OB", 2, implicit=False) + b"\0\1"
    for element, value in zip((0x02, 0x03, 0x10, 0x12, 0x13), values, strict=True):
        vr, padding = ("SH", b" ") if element == 0x13 else ("UI", b"\0")
        data = value.encode("latin-1", "replace")
        data += padding * (len(data) % 2)
        body += _opening(0x00020000 | element, vr, len(data), implicit=False) + data
    return _opening(0x00020000, "UL", 4, implicit=False) + struct.pack("<L", len(body)) + body


def is_encapsulated(element: DataElement | RawDataElement) -> bool:
    return element.length == UNDEFINED if isinstance(element, RawDataElement) else element.is_undefined_length


def _value(element: DataElement | RawDataElement, vr: str, encodings: list[str] | None) -> bytes:
    if isinstance(element.value, bytes) or isinstance(element, RawDataElement):
        return value_bytes(element)
    values: list[Any] = list(element.value) if isinstance(element.value, MultiValue) else [element.value]
    if vr == "US" and isinstance(element.value, int):
        return element.value.to_bytes(2, "little")
    if all(isinstance(value, str) and value.isascii() for value in values):  # in a tenth of pydicom's time
        return "\\".join(values).encode()
    buffer = DicomBytesIO()
    buffer.is_little_endian = buffer.is_implicit_VR = True
    write_data_element(buffer, element if vr == element.VR else DataElement(element.tag, vr, element.value), encodings)
    return buffer.getvalue()[8:]


def _sequence(tag: int, items: list[bytes], implicit: bool) -> Iterator[bytes]:
    if implicit and standard_vr(tag) != "SQ":  # only its undefined length tells a reader that this is a sequence
        yield _opening(tag, "SQ", UNDEFINED, implicit)
        yield from (part for item in items for part in (ITEM, b"\xff" * 4, item, ITEM_END, bytes(4)))
        yield SEQUENCE_END + bytes(4)
    else:
        yield _opening(tag, "SQ", sum(len(item) + 8 for item in items), implicit)
        yield from (part for item in items for part in (ITEM, struct.pack("<L", len(item)), item))


def _opening(tag: int, vr: str, length: int, implicit: bool) -> bytes:
    if implicit:
        return struct.pack("<HHL", tag >> 16, tag & 0xFFFF, length)
    if vr not in LONG_VRS and length <= 0xFFFF:
        return struct.pack("<HH2sH", tag >> 16, tag & 0xFFFF, vr.encode(), length)
    return struct.pack("<HH2sxxL", tag >> 16, tag & 0xFFFF, vr.encode() if vr in LONG_VRS else b"UN", length)
