"""A pynetdicom association for queries and moves, on which no wait is endless and no response is lost.

Responses are taken from pynetdicom's events, since its own iterator blocks, and can lose one to its reactor thread.
"""

import logging
import queue
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from io import BytesIO
from typing import Any
from weakref import WeakKeyDictionary

from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, Association, evt  # type: ignore[attr-defined]
from pynetdicom.dsutils import decode
from pynetdicom.dul import DULServiceProvider
from pynetdicom.pdu import A_ASSOCIATE_RJ, A_RELEASE_RQ

from ..dimse.connection import described
from ..dimse.negotiate import Peer
from .source import FEW_TRIES, IF_DOWN, IF_SLOW, MANY_TRIES, Busy, FetchError, Silent, Unavailable

_PENDING = (0xFF00, 0xFF01)
_TRANSIENT = 2  # the result in an A-ASSOCIATE-RJ
_POLL_S, _LINGER_S = 0.02, 1
_socket_errors: WeakKeyDictionary[threading.Thread, OSError] = WeakKeyDictionary()  # by the association's thread


def _note_socket_error(_record: logging.LogRecord) -> bool:
    """pynetdicom tells why a connection failed only to its log. This filter keeps the cause, and lets nothing out."""
    if isinstance(error := sys.exception(), OSError):
        _socket_errors.setdefault(threading.current_thread(), error)
    return False


def _unless_in_pynetdicom(crash: threading.ExceptHookArgs, report: Any = threading.excepthook) -> None:
    """Its thread dies of a malformed message. The request then fails by its timeout, and needs no traceback."""
    if not isinstance(crash.thread, DULServiceProvider):
        report(crash)


threading.excepthook = _unless_in_pynetdicom
for _logger in map(logging.getLogger, ("pynetdicom.transport", "pynetdicom.dul")):
    _logger.setLevel(logging.ERROR)
    _logger.addFilter(_note_socket_error)


class Aborted(Exception):
    """The archive ended the association before its final response."""


class Link:
    def __init__(self, peer: Peer, models: Sequence[str], extended: Sequence[Any] = ()) -> None:
        """Raises FetchError, unless the archive accepts the association. It may accept none of the models."""
        self._peer, self._last_id = peer, 0
        self._socket: socket.socket | None = None
        self._rejection: A_ASSOCIATE_RJ | None = None
        self._responses: queue.SimpleQueue[tuple[Dataset, bytes] | None] = queue.SimpleQueue()  # None at the end
        entity = AE(peer.calling)
        entity.connection_timeout = entity.acse_timeout = peer.timeout_s
        entity.network_timeout, entity.dimse_timeout = None, _LINGER_S
        for model in models:
            entity.add_requested_context(model, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
        handlers: list[Any] = [
            (evt.EVT_CONN_OPEN, self._on_open),
            (evt.EVT_DATA_SENT, self._on_sent),
            (evt.EVT_PDU_RECV, self._on_pdu),
            (evt.EVT_DIMSE_RECV, self._on_message),
            (evt.EVT_CONN_CLOSE, lambda _: self._responses.put(None)),
        ]
        began = time.monotonic()
        try:
            tls = (peer.tls.context(), peer.tls.server_name or peer.host) if peer.tls else None
            self._association = entity.associate(
                peer.host, peer.port, ae_title=peer.called, ext_neg=list(extended), tls_args=tls, evt_handlers=handlers
            )
        except OSError as error:  # the host's name
            raise Unavailable(str(described(error)), "check its host", MANY_TRIES) from None
        except ValueError as error:  # a certificate has become unreadable
            raise Unavailable(f"TLS: {error}") from None
        except KeyboardInterrupt:
            self._shut()
            raise
        if not (self.is_open or self._association.rejected_contexts):
            raise self._why_not(time.monotonic() - began)

    @property
    def is_open(self) -> bool:
        return self._association.is_established

    def offers(self, model: str) -> bool:
        return any(context.abstract_syntax == model for context in self._association.accepted_contexts)

    def exchange(
        self,
        model: str,
        message_id: int,
        send: Callable[[Association], Iterator[object]],
        patience_s: float,
        advances: Callable[[Dataset | None], bool],
    ) -> Dataset:
        """Send a request, and return the command set of its final response. Raises Aborted or Silent.

        `advances` is given each pending response's identifier, and None while there is none. It returns whether the
        request has made progress, without which it ends in `patience_s`. Any exception closes the link.
        """
        syntax = next(c.transfer_syntax[0] for c in self._association.accepted_contexts if c.abstract_syntax == model)
        stale_id, self._last_id = self._last_id if self._last_id != message_id else -1, message_id
        try:
            try:
                unread = send(self._association)
            except RuntimeError:  # the association has just ended
                unread = iter(())
                self._responses.put(None)
            deadline = time.monotonic() + patience_s
            while time.monotonic() < deadline:
                identifier = None
                with suppress(queue.Empty):
                    if (response := self._responses.get(timeout=_POLL_S)) is None:
                        raise Aborted
                    command, data = response
                    if "Status" not in command or command.get("MessageIDBeingRespondedTo") == stale_id:
                        continue
                    if command.Status not in _PENDING:
                        for _ in unread:  # all there by now; pynetdicom takes up its own duties after the last
                            pass
                        return command
                    identifier = _decoded(data, syntax.is_implicit_VR)
                if advances(identifier):
                    deadline = time.monotonic() + patience_s
            raise Silent(f"no answer in time, with no progress for {patience_s:g} s", IF_SLOW)
        except BaseException:
            self.cut()
            raise

    def close(self) -> None:
        self._association.acse_timeout = _LINGER_S
        self._association.release()
        self.cut()

    def cut(self) -> None:
        """pynetdicom's own abort would wait on a peer that has stalled."""
        self._shut()
        self._association.kill()
        if self._socket:
            self._socket.close()

    def _shut(self) -> None:
        if self._socket:
            with suppress(OSError):  # it has gone already
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # beneath TLS, whose state is its thread's

    def _why_not(self, elapsed_s: float) -> FetchError:
        peer = self._peer
        if self._rejection:
            reason = "no reason given"
            with suppress(ValueError):
                reason = self._rejection.reason_str
            if self._rejection.result == _TRANSIENT:
                return Busy(f"association rejected for now: {reason}", "try later", MANY_TRIES)
            fix = f"check that its AE title is {peer.called}, and that it knows {peer.calling}"
            return Unavailable(f"association rejected: {reason}", fix)
        error = _socket_errors.get(self._association.dul) or (TimeoutError() if elapsed_s >= peer.timeout_s else None)
        if error and not isinstance(error, ConnectionResetError):
            tries = FEW_TRIES if isinstance(error, TimeoutError) else MANY_TRIES
            return Unavailable(str(described(error)), IF_DOWN, tries)
        return Busy("it closed the connection without accepting", "check its port, and whether it uses TLS", FEW_TRIES)

    def _on_open(self, event: Any) -> None:
        self._socket = connected = event.assoc.dul.socket.socket
        connected.settimeout(self._peer.timeout_s)  # for a peer that stalls within a PDU
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _on_sent(self, _event: Any) -> None:
        """Or an archive without TCP_NODELAY would hold back each answer for 40 ms."""
        if self._socket:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def _on_pdu(self, event: Any) -> None:
        if isinstance(event.pdu, A_ASSOCIATE_RJ):
            self._rejection = event.pdu
        elif isinstance(event.pdu, A_RELEASE_RQ):
            self._responses.put(None)

    def _on_message(self, event: Any) -> None:
        self._responses.put((event.message.command_set, event.message.data_set.getvalue()))


def _decoded(data: bytes, is_implicit: bool) -> Dataset:
    """Empty if it cannot be read."""
    try:
        return decode(BytesIO(data), is_implicit, True)
    except Exception:  # pydicom has a different exception for each way that a data set can be malformed
        return Dataset()
