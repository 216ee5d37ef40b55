"""Bringing one series to the node. What has arrived there counts, and not what the archive reports."""

import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from .. import MB
from ..dicom.header import Damaged, NotDicom, read_header
from ..dicom.values import text
from ..spool.store.files import Files
from . import control
from .selection import Series
from .source import Declined, FetchError, Source, Unavailable

_POLL_S = 0.05
_MAX_LISTED = 500  # UIDs in one request, which must fit in a 16-bit length


class NodeDown(Exception):
    """No node is running on this spool."""


class MustWait(Exception):
    """The spool has no room for background work just now, or another fetch is at this series."""


@dataclass(frozen=True)
class Target:
    """Where a destination's images are to go."""

    spool: Path
    source: str  # the destination's name
    timeout_s: float  # for an image that the archive has promised
    save: Callable[[Path], None] | None = None  # takes each file, in place of the node's rules
    on_arrival: Callable[[], None] = lambda: None


def connect(spool: Path) -> Connection:
    """Raises NodeDown, or PermissionError."""
    with socket.socket(socket.AF_UNIX) as connected:
        try:
            connected.connect(control.address_of(spool))
        except (FileNotFoundError, ConnectionRefusedError):
            raise NodeDown from None
        if not os.access(spool, os.R_OK):
            raise PermissionError
        return control.trusted(connected, spool)


def retrieve(source: Source, series: Series, target: Target, arrived: set[str]) -> None:
    """After a partial transfer it asks for the rest, for as long as that brings more.

    `arrived` gains each instance that comes. Raises FetchError, NodeDown, or MustWait, after which a call with the
    same set goes on.
    """
    while not (series.is_listed and series.wanted <= arrived):  # whatever else may fail would not be filtered
        before, rest = len(arrived), sorted(series.wanted - arrived) if arrived and series.is_listed else []
        try:
            with _Inbox.open(series.uid, target, arrived) as inbox:
                sent = source.retrieve(series.study, series.uid, rest[:_MAX_LISTED], inbox)
                inbox.expect(
                    sent if series.wanted else max(sent, series.size),
                    series.wanted.intersection(rest[:_MAX_LISTED] or series.wanted),
                )
            if not rest:
                return
        except FetchError as error:
            if len(arrived) == before:
                total = f" of {series.size:,}" if series.size else ""
                raise (Declined(f"only {before:,}{total} images came: {error}") if arrived else error) from None


class _Inbox:
    def __init__(self, connection: Connection, target: Target, arrived: set[str]) -> None:
        self._connection, self._target, self._arrived = connection, target, arrived
        self._count, self._refusal = 0, ""

    @classmethod
    @contextmanager
    def open(cls, series: str, target: Target, arrived: set[str]) -> Iterator["_Inbox"]:
        with connect(target.spool) as connection:
            inbox = cls(connection, target, arrived)
            reply = inbox._ask(begin=series, source=target.source, for_folder=target.save is not None)
            if "error" in reply:
                raise Unavailable(reply["error"])
            inbox._take(reply)
            try:
                yield inbox
            except FetchError as error:
                inbox.collect()
                raise (Declined(f"refused here: {inbox._refusal}") if inbox._refusal else error) from None
            with _to_node():
                control.write(connection, end=True)
                with suppress(EOFError):
                    connection.recv_bytes()  # the node hangs up once the series is free for the next

    def collect(self) -> bool:
        return self._take(self._ask(collect=True))

    def store(self, file: Path) -> None:
        try:
            header = read_header(file)
        except (Damaged, NotDicom):
            self._refusal = "it sent a damaged object"
            return
        uids = [text(header.attributes, keyword) for keyword in ("SOPClassUID", "SOPInstanceUID")]
        with file.open("rb") as opened, _to_node():
            control.write(self._connection, store=[*uids, header.syntax])
            opened.seek(header.offset)
            while piece := opened.read(MB):
                self._connection.send_bytes(piece)
            self._connection.send_bytes(b"")
            reply = control.read(self._connection)
        self._take(reply)

    def expect(self, sent: int, listed: frozenset[str]) -> None:
        """Some archives answer first and send afterwards. Raises FetchError unless all of it comes."""
        heard_at = time.monotonic()
        self.collect()
        while self._count < max(sent, 1) or not listed <= self._arrived:
            if self._refusal or time.monotonic() > heard_at + self._target.timeout_s:
                if self._arrived:
                    raise Declined("it reported success, but did not send the rest")
                raise Unavailable("it reported success, but nothing came; check the address that it has for this node")
            time.sleep(_POLL_S)
            if self.collect():
                heard_at = time.monotonic()

    def _ask(self, **request: object) -> Any:
        with _to_node():
            control.write(self._connection, **request)
            return control.read(self._connection)

    def _take(self, reply: dict[str, Any]) -> bool:
        self._refusal = reply["refusal"] or self._refusal
        for instance, file in reply["arrived"]:
            if self._target.save:
                self._target.save(Files(self._target.spool).path(file))
            self._arrived.add(instance)
            self._count += 1
            self._target.on_arrival()
        if reply["must_wait"]:
            raise MustWait
        return bool(reply["arrived"])


@contextmanager
def _to_node() -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError):
        raise NodeDown from None
