"""DIMSE messages over an established association (PS3.7)."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from io import BytesIO
from typing import BinaryIO

from pydicom import Dataset
from pynetdicom.dsutils import decode, encode

from .. import MB
from ..dicom.values import integer, new_item, number, text
from .connection import MAX_PDU_BYTES, Connection, DimseError, Oversized, Pdu, framed

VERIFICATION = "1.2.840.10008.1.1"
SUCCESS = 0x0000
_RESPONSE = 0x8000
_NO_DATA_SET = 0x0101
_IS_COMMAND, _IS_LAST = 1, 2
_MAX_COMMAND_BYTES = 65536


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
    command: Dataset

    @property
    def service(self) -> int:
        return integer(self.command, "CommandField")

    @property
    def status(self) -> int:
        return integer(self.command, "Status")


class Association:
    def __init__(self, connection: Connection, contexts: list[Context], peer_max_pdu: int) -> None:
        self.connection = connection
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
        try:
            command = decode(BytesIO(encoded), True, True)
            self._data_follows = command.CommandDataSetType != _NO_DATA_SET
        except Exception:  # pydicom has a different exception for each way that bytes can be malformed
            raise DimseError("the peer sent a malformed command") from None
        return Message(self._contexts[context_id], command)

    def data(self, limit: int) -> Iterator[memoryview]:
        """What is still unread of the current message's data set, piece by piece."""
        if self._data_follows:
            for _, fragment in self._fragments(0, limit):
                yield fragment

    def respond(self, request: Message, status: int, comment: str = "") -> None:
        asked, response = request.command, Dataset()
        response.AffectedSOPClassUID = request.context.sop_class
        response.CommandField = request.service | _RESPONSE
        response.MessageIDBeingRespondedTo = integer(asked, "MessageID")
        response.Status = status
        if instance := text(asked, "AffectedSOPInstanceUID") or text(asked, "RequestedSOPInstanceUID"):
            response.AffectedSOPInstanceUID = instance[:64]
        if comment:
            response.ErrorComment = comment[:64]
        self._send(request.context, response, None)

    def request(self, context: Context, service: Service, data: BinaryIO | None = None, **fields: object) -> None:
        command = new_item(**fields)
        command.CommandField = int(service)
        command.MessageID = self._message_id = self._message_id % 0xFFFF + 1
        self._send(context, command, data)

    def is_response(self, message: Message) -> bool:
        """Whether it answers our latest request. An answer to anything else, or one with no status, is an error."""
        if not message.service & _RESPONSE:
            return False
        answered = integer(message.command, "MessageIDBeingRespondedTo")
        if answered != self._message_id or number(message.command, "Status") is None:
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
                self._unread = memoryview(self._data_pdu())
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

    def _data_pdu(self) -> bytes:
        kind, body = self.connection.read_pdu()
        if kind == Pdu.RELEASE_RQ:
            self.connection.write_pdu(Pdu.RELEASE_RP)
            raise Released("the peer released the association")
        if kind != Pdu.DATA:
            raise DimseError(f"the peer sent {kind.name} out of turn")
        return body

    def _send(self, context: Context, command: Dataset, data: BinaryIO | None) -> None:
        command.CommandDataSetType = _NO_DATA_SET if data is None else 0
        elements = encode(command, True, True) or b""
        group_length = struct.pack("<HHLL", 0, 0, 4, len(elements))
        pending = bytearray()
        for kind, source in ((_IS_COMMAND, BytesIO(group_length + elements)), (0, data)):
            following = source.read(self._fragment_bytes) if source else b""
            while source and (fragment := following):
                following = source.read(self._fragment_bytes)
                if len(fragment) % 2:  # as a deflated or careless data set may; DCMTK would abort on it for ever
                    fragment += b"\0"
                control = kind if following else kind | _IS_LAST
                pending += framed(Pdu.DATA, struct.pack(">LBB", len(fragment) + 2, context.id, control) + fragment)
                if len(pending) > MB // 4:
                    self.connection.write(pending)
                    pending.clear()
        self.connection.write(pending)
