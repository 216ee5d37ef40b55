"""Telling elements, which must be whole, from leftover bytes, which mean nothing."""

from collections.abc import Container

from .elements import PIXEL_DATA, VRS, Encoding, is_convincing, standard_vr, usual_opening
from .streams import Stream

# Where writers put elements after the pixels. Pixel values seldom look like the first, but -4 and -6 are common.
_PRIVATE_GROUPS, _SIGNATURES_AND_PADDING = range(0x7FE0, 0x7FFF), (0xFFFA, 0xFFFC)
_MAX_CREATOR_BYTES, _MAX_ZEROS = 64, 256


def continues_data_set(stream: Stream, position: int, end: int, encoding: Encoding, seen: Container[int]) -> bool:
    """After the pixel data, whether an element starts here, whole or cut short. Leftover pixels can look like one."""
    head = stream.read(position, 8)
    if len(head) < 4:
        usual = (*_PRIVATE_GROUPS, *_SIGNATURES_AND_PADDING)
        groups = (group.to_bytes(2, "little" if encoding.little else "big") for group in usual)
        return bool(head.strip(b"\xff")) and any(group.startswith(head[:2]) for group in groups)
    tag, length = encoding.tag_and_length(head.ljust(8, b"\0"))
    group, element = divmod(tag, 0x10000)
    if tag in seen or tag == PIXEL_DATA or not 0x0008 <= group < 0xFFFE:
        return False
    in_order = tag > PIXEL_DATA
    is_private_data = group & 1 and element > 0xFF
    known = (group << 16 | element >> 8) in seen if is_private_data else bool(standard_vr(tag))
    if head[4:6] in VRS and (known or (in_order and not encoding.implicit)):
        return True
    if in_order and (group in _PRIVATE_GROUPS or (known and group in _SIGNATURES_AND_PADDING)):
        return True
    if group & 1 and element <= 0xFF and length > _MAX_CREATOR_BYTES:
        return False
    if known and in_order and encoding.implicit:
        return True
    plausible = known or (in_order and bool(group & 1)) or (element, length) == (0, 4)
    return plausible and len(head) == 8 and is_convincing(stream, (tag, None, length, position + 8), end, encoding)


def after_zeros(stream: Stream, position: int, end: int, encoding: Encoding, previous_tag: int) -> int | None:
    """Where the elements go on after a few zeros between two of them. A longer run is a hole in the file."""
    data = stream.read(position, _MAX_ZEROS)
    zeros = (len(data) - len(data.lstrip(b"\0"))) & ~1  # a tag may start with one
    if not zeros or len(head := data[zeros : zeros + 12]) < 12:
        return None
    opening = usual_opening(head, position + zeros, encoding)
    goes_on = opening and opening[0] > previous_tag and is_convincing(stream, opening, end, encoding)
    return position + zeros if goes_on else None
