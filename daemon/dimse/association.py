"""DIMSE messages over an established association (PS3.7)."""

import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from io import BytesIO
from typing import BinaryIO

from .. import MB
from .command import Command, encode_command
from .connection import MAX_PDU_BYTES, Connection, DimseError, Oversized, Pdu

VERIFICATION = "1.2.840.10008.1.1"
SUCCESS = 0x0000
_RESPONSE = 0x8000
_NO_DATA_SET = 0x0101
_IS_COMMAND, _IS_LAST = 1, 2
_MAX_COMMAND_BYTES = 65536
_BLOCK_BYTES = MB // 4  # read and written at a time


class Service(IntEnum):
    C_STORE = 0x0001
    C_ECHO = 0x0030
    N_EVENT_REPORT = 0x0100
    N_ACTION = 0x0130


class Released(DimseError):
    """The peer ended the association in good order."""


@dataclass(frozen=True)
class Context:
    id: int
    sop_class: str
    syntax: str


@dataclass(frozen=True)
class Message:
    context: Context
    command: Command

    @property
    def service(self) -> int:
        return self.command.number("CommandField") or 0

    @property
    def status(self) -> int:
        return self.command.number("Status") or 0


class Association:
    def __init__(self, connection: Connection, contexts: list[Context], peer_max_pdu: int) -> None:
        self.connection = connection
        self.before_release: Callable[[], None] = lambda: None  # called before the peer's A-RELEASE is answered
        self._contexts = {context.id: context for context in contexts}
        self._fragment_bytes = max(min(peer_max_pdu or MAX_PDU_BYTES, MB // 8) - 6, 2) & ~1
        self._unread = memoryview(b"")
        self._data_follows = False
        self._message_id = 0

    def context(self, sop_class: str, *syntaxes: str) -> Context | None:
        """The accepted context for this class with the earliest of these syntaxes."""
        accepted = {entry.syntax: entry for entry in self._contexts.values() if entry.sop_class == sop_class}
        return next((accepted[syntax] for syntax in syntaxes if syntax in accepted), None)

    def receive(self) -> Message:
        """The next command. Its data set, if it has one, is then read with `data`."""
        for _ in self.data(MB):
            pass
        encoded, context_id = bytearray(), 0
        for context_id, fragment in self._fragments(_IS_COMMAND, _MAX_COMMAND_BYTES):  # noqa: B007
            encoded += fragment
        if context_id not in self._contexts:
            raise DimseError("the peer used a presentation context that was not accepted")
        command = Command(bytes(encoded))
        self._data_follows = command.number("CommandDataSetType") != _NO_DATA_SET
        return Message(self._contexts[context_id], command)

    def data(self, limit: int) -> Iterator[memoryview]:
        """What is still unread of the current message's data set, piece by piece."""
        if self._data_follows:
            for _, fragment in self._fragments(0, limit):
                yield fragment

    def respond(self, request: Message, status: int, comment: str = "") -> None:
        asked = request.command
        response: dict[str, object] = {
            "AffectedSOPClassUID": request.context.sop_class,
            "CommandField": request.service | _RESPONSE,
            "MessageIDBeingRespondedTo": asked.number("MessageID") or 0,
            "Status": status,
        }
        if instance := asked.text("AffectedSOPInstanceUID") or asked.text("RequestedSOPInstanceUID"):
            response["AffectedSOPInstanceUID"] = instance[:64]
        if comment:
            response["ErrorComment"] = comment[:64]
        self._send(request.context, response, None)

    def request(self, context: Context, service: Service, data: BinaryIO | None = None, **fields: object) -> None:
        self._message_id = self._message_id % 0xFFFF + 1
        self._send(context, fields | {"CommandField": service, "MessageID": self._message_id}, data)

    def is_response(self, message: Message) -> bool:
        """Whether it answers our latest request. An answer to anything else, or one with no status, is an error."""
        if not message.service & _RESPONSE:
            return False
        answered = message.command.number("MessageIDBeingRespondedTo")
        if answered != self._message_id or message.command.number("Status") is None:
            raise DimseError("the peer's response has no status, or is for another request")
        return True

    def response(self) -> Message:
        if not self.is_response(message := self.receive()):
            raise DimseError("the peer sent a request instead of a response")
        return message

    def release(self) -> None:
        with suppress(DimseError):
            self.connection.set_timeout(2)
            self.connection.write_pdu(Pdu.RELEASE_RQ)
            self.connection.read_pdu()
        self.connection.close()

    def _fragments(self, kind: int, limit: int) -> Iterator[tuple[int, memoryview]]:
        total, control = 0, 0
        while not control & _IS_LAST:
            while not self._unread:
                self._unread = self._data_pdu()
            if len(self._unread) < 6:
                raise DimseError("the peer sent a malformed PDU")
            length, context_id, control = struct.unpack_from(">LBB", self._unread)
            if not 2 <= length <= len(self._unread) - 4 or control & _IS_COMMAND != kind:
                raise DimseError("the peer sent a malformed PDU")
            fragment, self._unread = self._unread[6 : 4 + length], self._unread[4 + length :]
            total += max(len(fragment), 1)
            if total > limit:
                raise Oversized(f"a {'command' if kind else 'data set'} is past the limit of {limit:,} bytes")
            self._data_follows = not kind and not control & _IS_LAST
            yield context_id, fragment

    def _data_pdu(self) -> memoryview:
        kind, body = self.connection.view_pdu()
        if kind == Pdu.RELEASE_RQ:
            self.before_release()
            self.connection.write_pdu(Pdu.RELEASE_RP)
            raise Released("the peer released the association")
        if kind != Pdu.DATA:
            raise DimseError(f"the peer sent {kind.name} out of turn")
        return body

    def _send(self, context: Context, fields: dict[str, object], data: BinaryIO | None) -> None:
        command = encode_command(fields | {"CommandDataSetType": _NO_DATA_SET if data is None else 0})
        size = self._fragment_bytes
        block_bytes, pending = size * min(max(_BLOCK_BYTES // size, 1), 256), list[bytes | memoryview]()
        for kind, source in ((_IS_COMMAND, BytesIO(command)), (0, data)):
            following = source.read(block_bytes) if source else b""
            while source and (block := following):
                following = source.read(block_bytes)
                # A deflated or careless data set may have an odd length. DCMTK would abort on that for ever.
                view = memoryview(block + b"\0" if len(block) % 2 else block)
                for start in range(0, len(view), size):
                    fragment = view[start : start + size]
                    control = kind if following or start + size < len(view) else kind | _IS_LAST
                    lengths = len(fragment) + 6, len(fragment) + 2
                    pending += struct.pack(">BxLLBB", Pdu.DATA, *lengths, context.id, control), fragment
                if kind != _IS_COMMAND:
                    self.connection.write(b"".join(pending))
                    pending.clear()
        if pending:
            self.connection.write(b"".join(pending))
