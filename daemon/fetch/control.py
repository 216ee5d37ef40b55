"""The Unix socket through which a fetch tells the node what to expect and learns what has come.

One connection serves one retrieval, so a fetch that is killed leaves nothing behind. Each request is a JSON object, and
gets one in reply:

    {"begin": SERIES, "source": NAME, "for_folder": BOOL}  ->  as for collect, or {"error": TEXT}
    {"store": [CLASS, INSTANCE, SYNTAX]}, the data set in pieces, an empty piece  ->  as for collect
    {"collect": true}  ->  {"arrived": [[INSTANCE, FILE or null], ...], "refusal": TEXT, "must_wait": BOOL}
    {"end": true}, which has no reply

A FILE is in the spool until the next request.
"""

import json
import os
import socket
import struct
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ..receive.admit import Incoming, NotStored
from ..receive.store import store
from ..retrievals import Retrieval
from ..stage import POLL_S, Shared, Stage
from .forecast import origin_of


def address_of(spool: Path) -> str:
    """In Linux's abstract namespace, so that it needs no room on the disk and no crash leaves it behind."""
    status = spool.stat()
    return f"\0quietscan-{status.st_dev}-{status.st_ino}"


def trusted(connected: socket.socket, spool: Path) -> Connection:
    """Such a socket has no permissions, so each end checks the other's user. Raises PermissionError."""
    credentials = struct.Struct("iII")
    _, user, _ = credentials.unpack(connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size))
    if user not in (0, os.getuid(), spool.stat().st_uid):
        raise PermissionError
    return Connection(connected.detach())


def write(connection: Connection, **message: object) -> None:
    connection.send_bytes(json.dumps(message).encode())


def read(connection: Connection) -> Any:
    return json.loads(connection.recv_bytes())


class Control(Stage):
    def __init__(self, shared: Shared) -> None:
        super().__init__("fetch", shared)
        self._server = socket.socket(socket.AF_UNIX)
        self._server.bind(address_of(shared.spool.files.root))
        self._server.listen()
        self._server.settimeout(POLL_S)

    def step(self) -> None:
        with suppress(TimeoutError):
            threading.Thread(target=self._serve, args=self._server.accept()[:1], name="retrieval", daemon=True).start()

    def close(self) -> None:
        self._server.close()

    def _serve(self, connected: socket.socket) -> None:
        try:
            with (
                suppress(EOFError, ConnectionError, PermissionError),
                connected,
                trusted(connected, self.shared.spool.files.root) as connection,
            ):
                self._converse(connection, read(connection))
        except Exception as error:
            if not self.stopping.is_set():
                self.shared.note_error(self.name, error)

    def _converse(self, connection: Connection, opening: dict[str, Any]) -> None:
        shared, series, source = self.shared, opening["begin"], opening["source"]
        if source not in shared.config.destinations:
            write(connection, error=f'the running node has no destination "{source}"; reload it')
            return
        origin = origin_of(shared.config, source)
        retrieval = Retrieval(source, origin.called, opening["for_folder"])
        has_room = retrieval.is_for_folder or shared.has_room_for_background()
        if not (has_room and shared.retrievals.begin(series, retrieval)):
            _report(connection, [], "", must_wait=True)
            return
        lent: list[Path] = []
        has_ended = False
        try:
            _report(connection, [], "", must_wait=False)
            while not (has_ended := "end" in (request := read(connection))):
                _remove(lent)
                if "store" in request:
                    sop_class, instance, syntax = request["store"]
                    data = iter(connection.recv_bytes, b"")
                    incoming = Incoming(sop_class, instance, syntax, data, origin, "", connection, is_moved=True)
                    try:
                        shared.spool.queues.wake(*store(shared, incoming, None))
                    except NotStored as refusal:
                        retrieval.refusal = str(refusal)
                arrived = shared.retrievals.collect(retrieval)
                lent += (file for _, file in arrived if file)
                _report(connection, arrived, retrieval.refusal, retrieval.is_short_of_room)
        finally:
            _remove(lent)
            shared.retrievals.end(series, may_go_on=not has_ended)


def _report(connection: Connection, arrived: list[tuple[str, Path | None]], refusal: str, must_wait: bool) -> None:
    named = [(instance, file and file.name) for instance, file in arrived]
    write(connection, arrived=named, refusal=refusal, must_wait=must_wait)


def _remove(files: list[Path]) -> None:
    while files:
        files.pop().unlink(missing_ok=True)
