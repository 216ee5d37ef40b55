"""A fetch's end of its conversation with the node, which `arrivals` describes."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from .. import MB
from ..dicom.header import Damaged, NotDicom, read_header
from ..dicom.values import text
from ..observe.control import NoAnswer, call_spool
from ..retrievals import move_id
from ..spool.store.files import Files
from .arrivals import Report, identity_of, read, write
from .source import Unavailable

_POLL_S, _HANG_UP_S = 0.05, 2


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


def connect(spool: Path) -> Connection:
    """Raises NodeDown, or PermissionError."""
    with _to_node():
        return Connection(call_spool(spool, "fetch").detach())


class NodeInbox:
    """The `Inbox` of one request. Its methods raise NodeDown or MustWait."""

    def __init__(self, target: Target, series: str, on_arrival: Callable[[str], None]) -> None:
        self.move_id, self.report = move_id(series, is_for_folder=target.save is not None), Report()
        self.damaged = 0  # downloads that could not be read
        self._target, self._series, self._on_arrival = target, series, on_arrival
        self._connection = connect(target.spool)

    def begin(self, whole_fetch: int, had: Collection[int]) -> None:
        target = self._target
        about = {"spool": identity_of(target.spool), "source": target.source, "for_folder": target.save is not None}
        self._ask(begin=self._series, whole_fetch=whole_fetch, had=list(had), **about)
        if self.report.error:
            raise Unavailable(self.report.error, "reload it")

    def collect(self) -> bool:
        return self._ask(collect=True)

    def store(self, file: Path) -> bool:
        try:
            header = read_header(file)
        except (Damaged, NotDicom):
            self.damaged += 1
            return False
        uids = [text(header.attributes, keyword) for keyword in ("SOPClassUID", "SOPInstanceUID")]
        with file.open("rb") as opened, _to_node():
            write(self._connection, store=[*uids, header.syntax])
            opened.seek(header.offset)
            while piece := opened.read(MB):
                self._connection.send_bytes(piece)
            self._connection.send_bytes(b"")
        return self._take_report()

    def expect(self, has_all: Callable[[], bool]) -> bool:
        """Wait for `has_all`, since some archives answer first and send afterwards. False if they fall silent."""
        heard_at = time.monotonic()
        while True:
            if self.collect():
                heard_at = time.monotonic()
            if has_all() or time.monotonic() > heard_at + self._target.timeout_s:
                return has_all()
            time.sleep(_POLL_S)

    def close(self, is_finished: bool) -> None:
        """Unless the archive `is_finished` with the request, the node goes on looking out for its images."""
        with self._connection, suppress(EOFError, ConnectionError):
            write(self._connection, end=is_finished)
            self._connection.poll(_HANG_UP_S)  # the node hangs up once the series is free for the next request

    def _ask(self, **request: object) -> bool:
        with _to_node():
            write(self._connection, **request)
        return self._take_report()

    def _take_report(self) -> bool:
        with _to_node():
            heard, self.report = self.report.heard, Report(**read(self._connection))
        for instance, file in self.report.arrived:
            if file and self._target.save:
                self._target.save(Files(self._target.spool).path(file))
            self._on_arrival(instance)
        if self.report.must_wait:
            raise MustWait
        return self.report.heard > heard


@contextmanager
def _to_node() -> Iterator[None]:
    try:
        yield
    except (NoAnswer, EOFError, ConnectionError):
        raise NodeDown from None
