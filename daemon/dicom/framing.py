"""The parser's rules for lengths, delimiters and filler: what is a flaw to forgive, and what is damage."""

from collections.abc import Callable
from typing import TypeVar

from .. import MB
from .elements import MARKERS, named
from .errors import Damaged, PastLimit
from .streams import Stream

MAX_ELEMENTS = 4_000_000
END_OF_FILE = 1 << 62  # as the end of a container: wherever the bytes run out
FILLER = b"\0\xff"
_MAX_VAIN_TRIES = 100  # or each level of nesting around a fault would double the work

_Result = TypeVar("_Result")


class FramingRules:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._count = self._vain_tries = 0
        self._supply_delimiters = False
        self.flawed = False

    def _either_way(self, read: Callable[[], _Result], is_top_level: bool = False) -> _Result:
        """A delimiter out of place means one too many or one too few. Only the right guess balances at the end."""
        outer, self._supply_delimiters = self._supply_delimiters, False
        try:
            return read()
        except Damaged as error:
            if isinstance(error, PastLimit) or (self._vain_tries > _MAX_VAIN_TRIES and not is_top_level):
                raise
            self._supply_delimiters = self.flawed = True
            self._vain_tries += 1
            result = read()
            self._vain_tries -= 1
            return result
        finally:
            self._supply_delimiters = outer

    def _head(self, position: int, end: int) -> bytes:
        head = self._stream.read(position, min(12, end - position))
        if len(head) < 8 and head.strip(FILLER):
            raise Damaged("it is cut short")
        return head

    def _within(self, tag: int, stop: int, end: int) -> int:
        if stop > end or not self._stream.reaches(stop):
            raise Damaged(f"it is cut short in {named(tag)}")
        return stop

    def _tally(self, count: int = 1) -> None:
        self._count += count
        if self._count > MAX_ELEMENTS:
            raise PastLimit(f"it has more than {MAX_ELEMENTS:,} elements")

    def _is_stray(self, head: bytes, cannot_follow: bytes | None) -> bool:
        """Whether a delimiter is one too many, by what comes after it: a marker, or None for an element."""
        return not self._supply_delimiters and len(head) > 8 and MARKERS.get(head[8:]) == cannot_follow

    def _past_stray(self, head: bytes, position: int) -> int:
        self._tally()
        if len(head) < 8:
            raise Damaged("it is cut short")
        self.flawed = True
        return position + 8

    def _supply_delimiter(self, more_follows: bool, end: int) -> None:
        """The end of the file is no proof that a sequence was meant to end there."""
        if not more_follows and end == END_OF_FILE:
            raise Damaged("it is cut short in a sequence")
        if not self._supply_delimiters:
            raise Damaged("a sequence lacks a delimiter")

    def _require_filler(self, position: int, end: int) -> int:
        while chunk := self._stream.read(position, min(MB, end - position)):
            if chunk.strip(FILLER):
                raise Damaged("it has filler or stray bytes where an element should be")
            position += len(chunk)
        self.flawed = True
        return position
