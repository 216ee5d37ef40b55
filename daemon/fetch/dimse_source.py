"""An archive that takes C-FIND and C-MOVE in the Study Root model (PS3.4 annex C)."""

import queue
import socket
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, Association, evt  # type: ignore[attr-defined]
from pynetdicom.status import QR_FIND_SERVICE_CLASS_STATUS, QR_MOVE_SERVICE_CLASS_STATUS

from ..dicom.values import integer, new_item, text
from ..dimse.connection import DimseError
from ..dimse.negotiate import Peer, associate
from .source import UNIQUE_KEYS, Declined, Inbox, Level, Matches, Unavailable

_FIND, _MOVE = "1.2.840.10008.5.1.4.1.2.2.1", "1.2.840.10008.5.1.4.1.2.2.2"
_PENDING = (0xFF00, 0xFF01)
_DESTINATION_UNKNOWN, _SOME_FAILED = 0xA801, 0xB000
_MOVE_PATIENCE = 4  # times `timeout_s`: the archive may have to recall the series, and the node may slow it down
_POLL_S = 0.02


class DimseSource:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._association: Association | None = None
        self._socket: socket.socket | None = None
        self._silence_s = peer.timeout_s
        self._is_progressing: Callable[[], bool] = bool

    def find(self, level: Level, matching: Mapping[str, str], returned: Collection[str]) -> Matches:
        keys = dict.fromkeys([UNIQUE_KEYS[level], *returned]) | dict(matching)
        identifier = new_item(QueryRetrieveLevel=level, **keys)
        if not all(value.isascii() for value in matching.values()):
            identifier.SpecificCharacterSet = "ISO_IR 192"
        self._silence_s, self._is_progressing = self._peer.timeout_s, bool
        *pending, (final, _) = self._responses(self._open(_FIND).send_c_find(identifier, _FIND))
        found = {uid: match for _, match in pending if match and (uid := text(match, UNIQUE_KEYS[level]))}
        # At its limit, Orthanc ends its matches with "cancelled", and dcm4chee gives none, for want of resources.
        if final.Status and not found and final.Status >> 8 != 0xA7:
            raise Declined(f"it answered C-FIND with {_meaning(final.Status, QR_FIND_SERVICE_CLASS_STATUS)}")
        return Matches(found, is_cut=bool(final.Status))

    def retrieve(self, study: str, series: str, instances: Sequence[str], inbox: Inbox) -> int:
        identifier = new_item(QueryRetrieveLevel="SERIES", StudyInstanceUID=study, SeriesInstanceUID=series)
        if instances:
            identifier.QueryRetrieveLevel, identifier.SOPInstanceUID = "IMAGE", list(instances)
        self._silence_s, self._is_progressing = _MOVE_PATIENCE * self._peer.timeout_s, inbox.collect
        title = self._peer.calling
        *_, (final, _) = self._responses(self._open(_MOVE).send_c_move(identifier, title, _MOVE))
        if final.Status == _DESTINATION_UNKNOWN:
            raise Unavailable(f"it does not know {title} as a move destination; register this node in it")
        sent, failed = (integer(final, f"NumberOf{kind}Suboperations") for kind in ("Completed", "Failed"))
        if failed or final.Status not in (0, _SOME_FAILED):  # with no failure, B000 means warnings alone
            answer = f"it answered C-MOVE with {_meaning(final.Status, QR_MOVE_SERVICE_CLASS_STATUS)}"
            fix = f"; check that it knows {title} at this node's address and port, and that it is in senders"
            raise Declined(answer + ("" if sent else fix))
        return sent + integer(final, "NumberOfWarningSuboperations")

    def close(self) -> None:
        if self._association:
            self._association.release()
            self._cut()

    def _cut(self) -> None:
        """pynetdicom's own abort can wait for ever on a peer that has stalled."""
        association, self._association = self._association, None
        if association and self._socket:
            with suppress(OSError):  # it has gone already
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # beneath TLS, whose state is its thread's
            association.dul.kill_dul()

    def _responses(self, responses: Iterator[tuple[Dataset, Dataset | None]]) -> list[tuple[Dataset, Dataset | None]]:
        """The last is the final one."""
        try:
            received = list(responses)
            if "Status" not in received[-1][0] or received[-1][0].Status in _PENDING:
                raise Unavailable("it ended the association before it had answered")
        except BaseException:
            self._cut()
            raise
        return received

    def _open(self, model: str) -> Association:
        if not (self._association and self._association.is_established):
            self._cut()
            self._association = self._associate()
        if not any(context.abstract_syntax == model for context in self._association.accepted_contexts):
            raise Unavailable(self._lacks("C-FIND" if model == _FIND else "C-MOVE"))
        return self._association

    def _lacks(self, service: str) -> str:
        return f"it does not offer Study Root {service} to {self._peer.calling}; allow this node to query and retrieve"

    def _associate(self) -> Association:
        peer, entity = self._peer, AE(self._peer.calling)
        entity.connection_timeout = entity.acse_timeout = peer.timeout_s
        entity.network_timeout = None
        for model in (_FIND, _MOVE):
            entity.add_requested_context(model, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
        with suppress(OSError, ValueError):  # the host's name or a certificate
            tls = (peer.tls.context(), peer.tls.server_name or peer.host) if peer.tls else None
            handlers: list[Any] = [(evt.EVT_CONN_OPEN, self._mend)]
            association = entity.associate(
                peer.host, peer.port, ae_title=peer.called, tls_args=tls, evt_handlers=handlers
            )
            if association.is_established:
                return association
        try:  # pynetdicom only logs the cause, so our own requestor asks again
            associate(peer, [(_FIND, ImplicitVRLittleEndian)]).release()
        except DimseError as error:
            raise Unavailable(str(error)) from None
        raise Unavailable(self._lacks("C-FIND"))

    def _mend(self, event: Any) -> None:
        """As it comes, pynetdicom has no socket timeout, stalls on delayed ACKs, and can lose a response in a race."""
        transport, dimse = event.assoc.dul.socket, event.assoc.dimse
        connected, receive = transport.socket, transport.recv
        self._socket = connected
        connected.settimeout(self._peer.timeout_s)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def receive_at_once(size: int) -> Any:
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            return receive(size)

        transport.recv = receive_at_once
        dimse.get_msg = lambda block=False: self._await(dimse.msg_queue) if block else (None, None)

    def _await(self, messages: queue.Queue[Any]) -> Any:
        """Pending responses are optional, so an image that arrives shows just as well that the archive is at work."""
        heard_at = time.monotonic()
        while time.monotonic() - heard_at < self._silence_s:
            if self._is_progressing():
                heard_at = time.monotonic()
            with suppress(queue.Empty):
                return messages.get(timeout=_POLL_S)
        raise Unavailable("no answer in time")


def _meaning(status: int, table: Mapping[int, tuple[str, str]]) -> str:
    return f"status {status:04X}, {table.get(status, ('', ''))[1].lower() or 'a failure'}"
