"""The bytes of a file by position, plain or deflated, in constant memory."""

import os
import zlib
from typing import BinaryIO

from .. import MB
from .errors import Damaged, PastLimit

MAX_INFLATED_BYTES = 1024 * MB
_WINDOW_BYTES = 16384


class PlainStream:
    def __init__(self, file: BinaryIO, offset: int = 0) -> None:
        self._file, self._offset = file, offset
        self._size = os.fstat(file.fileno()).st_size - offset
        self._window, self._start = b"", 0

    def read(self, position: int, size: int) -> bytes:
        """Fewer bytes than `size` only at the end."""
        at = position - self._start
        if at < 0 or at + size > len(self._window):
            self._file.seek(self._offset + position)
            self._window, self._start, at = self._file.read(max(size, _WINDOW_BYTES)), position, 0
        return self._window[at : at + size]

    def reaches(self, position: int) -> bool:
        return position <= self._size


class InflatedStream:
    """Going back by more than a little inflates again from the start."""

    def __init__(self, file: BinaryIO, offset: int) -> None:
        self._packed = PlainStream(file, offset)
        self._work_left = 3 * MAX_INFLATED_BYTES
        self._rewind()

    def read(self, position: int, size: int) -> bytes:
        if position < self._start:
            self._rewind()
        while self._start + len(self._window) < position + size and not self._inflater.eof:
            passed = min(max(position - MB - self._start, 0), len(self._window))
            del self._window[:passed]
            self._start += passed
            self._inflate()
        return bytes(self._window[position - self._start : position - self._start + size])

    def reaches(self, position: int) -> bool:
        return position == 0 or bool(self.read(position - 1, 1))

    def _rewind(self) -> None:
        self._inflater = zlib.decompressobj(-zlib.MAX_WBITS)
        self._window, self._start, self._taken = bytearray(), 0, 0

    def _inflate(self) -> None:
        if not (packed := self._inflater.unconsumed_tail):
            packed = self._packed.read(self._taken, _WINDOW_BYTES)
            self._taken += len(packed)
        try:
            more = self._inflater.decompress(packed, MB)
        except zlib.error:
            raise Damaged("its deflated data is corrupt") from None
        if not packed and not more and not self._inflater.eof:
            raise Damaged("its deflated data is cut short")
        self._window += more
        self._work_left -= len(more)
        if self._start + len(self._window) > MAX_INFLATED_BYTES or self._work_left < 0:
            raise PastLimit(f"it inflates to more than {MAX_INFLATED_BYTES // MB} MB")


Stream = PlainStream | InflatedStream
