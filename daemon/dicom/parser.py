"""The one reader of encoded data sets. It proves an object whole, and forgives flaws in its framing.

`dcmread` does neither: it accepts a file that is cut short, stops without a word at a stray delimiter, and makes
elements out of trailing bytes. Headers and whole objects both come from here, so the two agree.
"""

from dataclasses import dataclass

from pydicom import Dataset
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.tag import BaseTag

from .. import MB
from .elements import (
    ITEM,
    ITEM_END,
    MARKERS,
    MAX_KEPT_VALUE,
    PIXEL_DATA,
    SEQUENCE_END,
    UNDEFINED,
    Encoding,
    chosen_vr,
    likeliest_opening,
    little_endian,
    named,
    short_elements,
    standard_vr,
    tag_for,
    usual_opening,
)
from .errors import Damaged, PastLimit
from .fragments import END_OF_IMAGE, encapsulated, starts_frame
from .framing import END_OF_FILE, FILLER, FramingRules
from .leftovers import after_zeros, continues_data_set
from .streams import Stream
from .values import integer

MAX_DEPTH = 32
_MAX_KEPT_ELEMENTS = 4096
_PIXEL_GROUP = 0x7FE00000
_ANY_PIXEL_DATA = (PIXEL_DATA, 0x7FE00008, 0x7FE00009)
_OPENING_BYTES = {0x00189346: 512, 0x52009229: 65536, 0x52009230: 65536}  # the CTDI phantom, and functional groups

Elements = dict[BaseTag, DataElement | RawDataElement]


@dataclass
class Fragments:
    """What encapsulated pixel data holds."""

    count: int = 0
    frame_starts: int = 0
    delimited: bool = False
    ends_in_marker: bool = False  # looked for only where the delimiter is missing


class Parser(FramingRules):
    """With `whole`, it keeps everything, in little endian. Without, it keeps short top-level values only, and passes
    over long sequences of defined length. Of an element that appears twice it keeps the first, as DCMTK and GDCM do.
    """

    def __init__(self, stream: Stream, whole: bool = False) -> None:
        super().__init__(stream)
        self._whole = whole
        self.top_level_tags: set[int] = set()  # whether or not their values were kept
        self.hides_elements = False  # behind a top-level item delimiter, which other readers take for the end
        self.ends_in_filler = False  # before any pixel data
        self.pixels: int | Fragments = 0  # the length of the top level's Pixel Data, unless it is encapsulated
        self.openings: dict[int, bytes] = {}  # as in `Header`

    def file_meta(self, position: int) -> tuple[Elements, int]:
        elements: Elements = {}
        while (head := self._stream.read(position, 12))[:2] == b"\x02\x00":
            _, position = self._element(head, position, END_OF_FILE, Encoding(False, True), 0, elements)
            if len(elements) == 2:  # its length and its version, which are followed by short elements only
                _, position = self._run(position, False, max(self.top_level_tags), 0x00030000, elements)
        return elements, position

    def data_set(self, encoding: Encoding) -> Elements:
        elements = self._either_way(lambda: self._top_level(encoding), is_top_level=True)
        self._stream.reaches(END_OF_FILE)  # a deflated stream must be whole beyond the last element too
        return elements

    def _top_level(self, encoding: Encoding) -> Elements:
        elements: Elements = {}
        position, tag, highest, after_pixels, after_item_end = 0, 0, 0, False, False
        seen = self.top_level_tags = set()
        self.pixels, self.hides_elements, self.ends_in_filler = 0, False, False
        while head := self._stream.read(position, 12):
            if (marker := MARKERS.get(head[:4], ITEM)) != ITEM:
                after_item_end |= marker == ITEM_END
                position = self._past_stray(head, position)
            elif after_pixels and not continues_data_set(self._stream, position, END_OF_FILE, encoding, seen):
                self.flawed = True
                break
            elif not head[:8].strip(FILLER):
                resumed = after_zeros(self._stream, position, END_OF_FILE, encoding, tag)
                position = resumed or self._require_filler(position, END_OF_FILE)
                self.flawed, self.ends_in_filler = True, not resumed
            else:
                tag, position = self._element(head, position, END_OF_FILE, encoding, 0, elements)
                after_pixels |= tag in _ANY_PIXEL_DATA
                self.hides_elements = after_item_end
                highest = max(highest, tag)
                if encoding.little and not after_pixels and len(elements) < _MAX_KEPT_ELEMENTS:
                    last, position = self._run(position, encoding.implicit, highest, _PIXEL_GROUP, elements)
                    tag, highest = last or tag, last or highest
        return elements

    def _run(self, position: int, implicit: bool, after: int, below: int, into: Elements) -> tuple[int, int]:
        """Read top-level `short_elements`. Returns the last one's tag, or zero, and the position after them."""
        run, length = short_elements(self._stream.read(position, MAX_KEPT_VALUE), implicit, after, below)
        self._keep_run(run, into)
        self.top_level_tags.update(run)
        self._tally(len(run))
        return next(reversed(run), 0), position + length

    def _keep_run(self, run: dict[int, RawDataElement], into: Elements) -> None:
        into.update({element.tag: element for element in run.values()})

    def _element(
        self, head: bytes, position: int, end: int, encoding: Encoding, depth: int, into: Elements
    ) -> tuple[int, int]:
        """Read one element. Returns its tag, and the position after it."""
        self._tally()
        if head[:4] in MARKERS:
            raise Damaged("it has an item outside any sequence")
        if not (opening := usual_opening(head, position, encoding)):
            opening = likeliest_opening(self._stream, head, position, end, encoding)
            self.flawed |= not (encoding.implicit and opening[1] is None)
        tag, vr, length, start = opening
        if tag in (into if depth else self.top_level_tags):
            self.flawed, into = True, {}
        elif depth == 0 and (self._whole or len(self.top_level_tags) < 2 * _MAX_KEPT_ELEMENTS):
            self.top_level_tags.add(tag)
        if tag in _OPENING_BYTES and length and not (depth or self._whole):
            self.openings.setdefault(tag, self._stream.read(start, _OPENING_BYTES[tag]))
        if length == UNDEFINED:
            return tag, self._undefined_length(tag, vr, start, end, encoding, depth, into)
        stop = start + length
        is_pixels = tag == PIXEL_DATA and depth == 0
        if is_pixels and self._holds_items(start, stop):  # encapsulated, yet with a length
            self.flawed = True
            self._fragments(tag, start, self._within(tag, stop, end), encoding, depth, into)
            return tag, stop
        if is_pixels:
            self.pixels = length
        self._within(tag, stop, end)
        if vr == "SQ" or (vr in (None, "UN") and standard_vr(tag) == "SQ"):
            if self._looks_inside(length):
                self._defined_sequence(tag, vr, start, stop, encoding, depth, into)
        elif self._whole or (depth == 0 and length <= MAX_KEPT_VALUE and len(into) < _MAX_KEPT_ELEMENTS):
            self._keep(tag, vr, self._stream.read(start, length), encoding, into)
        return tag, stop

    def _looks_inside(self, length: int) -> bool:
        """For a header that is only to find flaws, which is worth the time in the usual, short sequences."""
        return self._whole or (0 < length <= MAX_KEPT_VALUE and self._count < _MAX_KEPT_ELEMENTS)

    def _holds_items(self, start: int, stop: int) -> bool:
        first = self._stream.read(start, 8)
        second = start + 8 + int.from_bytes(first[4:], "little")
        return first[:4] == ITEM and second < stop and self._stream.read(second, 4) == ITEM

    def _keep(self, tag: int, vr: str | None, value: bytes, encoding: Encoding, into: Elements) -> None:
        if not encoding.little:
            if tag == PIXEL_DATA and vr == "OB" and integer(Dataset(into), "BitsAllocated") > 8:
                vr = "OW"
            value = little_endian(value, vr or chosen_vr(tag))
        key = tag_for(tag)
        into[key] = RawDataElement(key, vr, len(value), value, 0, vr is None, True)

    def _undefined_length(
        self, tag: int, vr: str | None, start: int, end: int, encoding: Encoding, depth: int, into: Elements
    ) -> int:
        if tag == PIXEL_DATA or (vr in ("OB", "OW") and standard_vr(tag) != "SQ"):
            return self._fragments(tag, start, end, encoding, depth, into)
        items, position = self._sequence(start, end, self._inside(vr, start, encoding), depth + 1, delimited=True)
        if self._whole:
            into[BaseTag(tag)] = DataElement(tag, "SQ", items)
        return position

    def _defined_sequence(
        self, tag: int, vr: str | None, start: int, stop: int, encoding: Encoding, depth: int, into: Elements
    ) -> None:
        inside = self._inside(vr, start, encoding)
        was_flawed = self.flawed
        try:
            items, _ = self._either_way(lambda: self._sequence(start, stop, inside, depth + 1, delimited=False))
        except Damaged as error:
            if self._whole and (isinstance(error, PastLimit) or (standard_vr(tag) and vr != "UN")):
                raise
            if self._whole:  # as UN, no reader will look inside
                self._keep(tag, "UN", self._stream.read(start, stop - start), encoding, into)
            else:  # it can be relayed, but not mended
                self.flawed = was_flawed or not standard_vr(tag)
        else:
            if self._whole:
                into[BaseTag(tag)] = DataElement(tag, "SQ", items)

    def _inside(self, vr: str | None, start: int, encoding: Encoding) -> Encoding:
        """PS3.5 6.2.2: what UN holds is implicit VR little endian. Not every big-endian writer knows."""
        return Encoding(True, self._stream.read(start, 2) != b"\xff\xfe") if vr == "UN" else encoding

    def _sequence(
        self, position: int, end: int, encoding: Encoding, depth: int, delimited: bool
    ) -> tuple[list[Dataset], int]:
        if depth > MAX_DEPTH:
            raise PastLimit(f"its sequences nest more than {MAX_DEPTH} deep")
        items: list[Dataset] = []
        while head := self._head(position, end):
            marker = MARKERS.get(head[:4])
            if marker == ITEM:
                # Lengths that do not add up are a flaw too. Within a sequence's own length, items can do without.
                distrusted = self._supply_delimiters and not delimited
                elements, position = self._item(head, position, end, encoding, depth, distrusted)
                if self._whole:
                    items.append(Dataset(elements))
            elif marker == SEQUENCE_END and delimited and not self._is_stray(head, ITEM):
                return items, position + 8
            elif marker:
                position = self._past_stray(head, position)
            elif delimited:
                break
            else:
                return items, self._require_filler(position, end)
        if delimited:
            self._supply_delimiter(bool(head.strip(FILLER)), end)
        return items, position

    def _item(
        self, head: bytes, position: int, end: int, encoding: Encoding, depth: int, distrusted: bool
    ) -> tuple[Elements, int]:
        self._tally()
        start, length = position + 8, encoding.tag_and_length(head)[1]
        if length == UNDEFINED or distrusted:
            return self._item_elements(start, end, encoding, depth, delimited=True)
        if (stop := start + length) > end or not self._stream.reaches(stop):
            raise Damaged("it is cut short in a sequence")
        if not (self._whole or (end != END_OF_FILE and self._looks_inside(length))):
            return {}, stop
        return self._either_way(lambda: self._item_elements(start, stop, encoding, depth, delimited=False))[0], stop

    def _item_elements(
        self, position: int, end: int, encoding: Encoding, depth: int, delimited: bool
    ) -> tuple[Elements, int]:
        elements: Elements = {}
        while head := self._head(position, end):
            marker = MARKERS.get(head[:4])
            if marker == ITEM_END and delimited and not self._is_stray(head, None):
                return elements, position + 8
            if marker and delimited and (marker == ITEM or self._supply_delimiters):
                break
            if marker and marker != ITEM:
                position = self._past_stray(head, position)
            elif not head[:8].strip(FILLER):
                position = self._require_filler(position, end)
                head = b""
                break
            else:
                _, position = self._element(head, position, end, encoding, depth, elements)
        if delimited:
            self._supply_delimiter(bool(head), end)
        return elements, position

    def _fragments(self, tag: int, position: int, end: int, encoding: Encoding, depth: int, into: Elements) -> int:
        found, values, is_pixels, is_first = Fragments(), [], tag == PIXEL_DATA and depth == 0, True
        while marker := MARKERS.get((head := self._head(position, end))[:4]):
            self._tally()
            start, length = position + 8, encoding.tag_and_length(head)[1]
            if marker == SEQUENCE_END:
                found.delimited, position = True, start
                break
            if marker == ITEM_END:
                if not is_pixels:
                    break
                position = self._past_stray(head, position)
                continue
            position = self._within(tag, start + length, end)
            starts = starts_frame(self._stream.read(start, min(length, 8)))
            found.frame_starts += starts
            found.count += starts or not is_first  # the first item is the offset table, unless that was left out
            self.flawed |= bool(length % 2) or (starts and is_first)
            if self._whole:
                values += [b""] * (starts and is_first) + [self._stream.read(start, length)]
            is_first = False
            if self._stream.read(position, 4) not in (ITEM, SEQUENCE_END):
                found.ends_in_marker = END_OF_IMAGE in self._stream.read(max(start, position - MB), min(length, MB))
        if not found.delimited:
            if not (head or is_pixels):
                raise Damaged(f"it is cut short in {named(tag)}")
            self.flawed = True
        if is_pixels:
            self.pixels = found
        if self._whole:
            into[BaseTag(tag)] = RawDataElement(BaseTag(tag), "OB", UNDEFINED, encapsulated(values), 0, False, True)
        return position
