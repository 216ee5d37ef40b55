"""The node's end of the conversation in which a fetch says what to expect, and learns what has come.

One connection serves one request to the archive, so a fetch that is killed leaves nothing behind. Each message is a
JSON object, and gets a `Report` in reply:

    {"begin": SERIES, "spool": ID, "source": NAME, "for_folder": BOOL, "whole_fetch": NUMBER, "had": [HASH, ...]}
    {"store": [CLASS, INSTANCE, SYNTAX]}, the data set in pieces, an empty piece
    {"collect": true}
    {"end": BOOL}, which says whether the archive has finished sending, and has no reply
"""

import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ..observe.control import is_trusted
from ..receive.admit import Incoming, NotStored
from ..receive.store import store
from ..retrievals import Originator, Retrieval
from ..stage import Shared
from .forecast import origin_of


@dataclass
class Report:
    """The state of a `Retrieval`, with the images that have come since the last report."""

    arrived: list[tuple[str, str | None]] = field(default_factory=list)  # a file is kept until the next message
    heard: int = 0
    doubted: int = 0
    must_wait: bool = False
    refusal: str = ""
    has_called: bool = False
    turned_away: str = ""
    error: str = ""  # why it cannot begin


def identity_of(spool: Path) -> str:
    status = spool.stat()
    return f"{status.st_dev}-{status.st_ino}"


def write(connection: Connection, **message: object) -> None:
    connection.send_bytes(json.dumps(message).encode())


def read(connection: Connection) -> Any:
    return json.loads(connection.recv_bytes())


class Arrivals:
    def __init__(self, shared: Shared, stopping: threading.Event) -> None:
        self._shared, self._stopping = shared, stopping

    def serve(self, connected: socket.socket) -> None:
        """It hangs up on another user, and on a fetch for another spool, whose node once had this socket's name."""
        spool = self._shared.spool.files.root
        try:
            if is_trusted(connected, spool):
                with suppress(EOFError, ConnectionError), Connection(connected.dup().detach()) as connection:
                    if (opening := read(connection))["spool"] == identity_of(spool):
                        self._converse(connection, opening)
        except Exception as error:
            if not self._stopping.is_set():
                self._shared.note_error("fetch", error)

    def _converse(self, connection: Connection, opening: dict[str, Any]) -> None:
        shared, source = self._shared, opening["source"]
        if source not in shared.config.destinations:
            write(connection, error=f'the running node has no destination "{source}"')
            return
        origin, had = origin_of(shared.config, source), frozenset(opening["had"])
        retrieval = Retrieval(
            opening["begin"], source, origin.called, opening["for_folder"], opening["whole_fetch"], had
        )
        has_room = retrieval.is_for_folder or shared.has_room_for_background()
        if not (has_room and shared.retrievals.begin(retrieval)):
            write(connection, must_wait=True)
            return
        lent: list[Path] = []
        request: dict[str, Any] = {}
        try:
            write(connection)
            while "end" not in (request := read(connection)):
                _remove(lent)
                if "store" in request:
                    sop_class, instance, syntax = request["store"]
                    data = iter(connection.recv_bytes, b"")
                    incoming = Incoming(sop_class, instance, syntax, data, origin, "", connection)
                    with suppress(NotStored):  # the retrieval has the reason
                        queues = store(shared, incoming, None, Originator(origin.called, retrieval.move_id))
                        shared.spool.queues.wake(*queues)
                heard = len(retrieval.heard)  # first, so that it counts no arrival that is not in this report
                arrived = shared.retrievals.collect(retrieval)
                lent += (file for _, file in arrived if file)
                write(connection, **vars(_report(retrieval, arrived, heard)))
        finally:
            _remove(lent)
            shared.retrievals.end(retrieval, may_go_on=not request.get("end"))


def _report(retrieval: Retrieval, arrived: list[tuple[str, Path | None]], heard: int) -> Report:
    named = [(instance, file.name if file else None) for instance, file in arrived]
    waits, refusal = retrieval.is_short_of_room, retrieval.refusal
    return Report(named, heard, retrieval.doubted, waits, refusal, retrieval.has_called, retrieval.turned_away)


def _remove(files: list[Path]) -> None:
    while files:
        files.pop().unlink(missing_ok=True)
