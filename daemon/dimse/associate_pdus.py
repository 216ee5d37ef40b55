"""The bodies of A-ASSOCIATE-RQ and A-ASSOCIATE-AC (PS3.8 sections 9.3.2 and 9.3.3).

Only what the node needs is read. A fault in any other field cannot matter, and must not cost the association.
"""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum

from .. import IMPLEMENTATION_NAME, IMPLEMENTATION_UID
from .connection import MAX_PDU_BYTES, DimseError

ACCEPTED = 0
_DICOM_APPLICATION = b"1.2.840.10008.3.1.1.1"
_PROTOCOL_VERSION = 1
_TITLES = slice(4, 36)  # called, then calling
_FIXED_BYTES = 68

Roles = dict[str, tuple[bool, bool]]  # by SOP class: whether the requestor is SCU, and SCP


class _Item(IntEnum):
    APPLICATION_CONTEXT = 0x10
    PROPOSED_CONTEXT = 0x20
    ANSWERED_CONTEXT = 0x21
    ABSTRACT_SYNTAX = 0x30
    TRANSFER_SYNTAX = 0x40
    USER_INFORMATION = 0x50
    MAXIMUM_LENGTH = 0x51
    IMPLEMENTATION_CLASS = 0x52
    ROLE_SELECTION = 0x54
    IMPLEMENTATION_VERSION = 0x55


_NEEDED_WHOLE: dict[int, str] = {
    _Item.PROPOSED_CONTEXT: "Presentation Context",
    _Item.ANSWERED_CONTEXT: "Presentation Context",
    _Item.MAXIMUM_LENGTH: "Maximum Length",
}


@dataclass(frozen=True)
class Proposal:
    id: int
    sop_class: str
    syntaxes: tuple[str, ...]


@dataclass(frozen=True)
class Answer:
    id: int
    result: int
    syntax: str


@dataclass(frozen=True)
class Request:
    calling: str
    called: str
    proposals: tuple[Proposal, ...]
    max_pdu: int
    roles: Roles
    raw_titles: bytes  # the answer repeats them as they came


@dataclass(frozen=True)
class Acceptance:
    answers: tuple[Answer, ...]
    max_pdu: int


def decode_request(body: bytes) -> Request:
    proposals: dict[int, Proposal] = {}
    for context in _top_level(body, _Item.PROPOSED_CONTEXT):
        sop_class = _text(next(_values(context[4:], _Item.ABSTRACT_SYNTAX), b""))
        syntaxes = tuple(map(_text, _values(context[4:], _Item.TRANSFER_SYNTAX)))
        proposals.setdefault(context[0], Proposal(context[0], sop_class, syntaxes))
    roles = {
        _text(role[2:-2]): (bool(role[-2]), bool(role[-1]))
        for role in _user_information(body, _Item.ROLE_SELECTION)
        if len(role) > 4
    }
    titles = body[_TITLES]
    return Request(_text(titles[16:]), _text(titles[:16]), tuple(proposals.values()), _max_pdu(body), roles, titles)


def decode_acceptance(body: bytes) -> Acceptance:
    answers = []
    for context in _top_level(body, _Item.ANSWERED_CONTEXT):
        result = context[2]
        # The syntax of a rejected context "shall not be tested" (PS3.8 table 9-18).
        syntax = next(_values(context[4:], _Item.TRANSFER_SYNTAX), b"") if result == ACCEPTED else b""
        answers.append(Answer(context[0], result, _text(syntax)))
    return Acceptance(tuple(answers), _max_pdu(body))


def encode_request(calling: str, called: str, proposals: Iterable[Proposal], roles: Roles) -> bytes:
    contexts = (
        _item(
            _Item.PROPOSED_CONTEXT,
            bytes([proposal.id, 0, 0, 0]),
            _item(_Item.ABSTRACT_SYNTAX, _bytes(proposal.sop_class)),
            *(_item(_Item.TRANSFER_SYNTAX, _bytes(syntax)) for syntax in proposal.syntaxes),
        )
        for proposal in proposals
    )
    return _body(_bytes(called).ljust(16) + _bytes(calling).ljust(16), contexts, roles)


def encode_acceptance(request: Request, answers: Iterable[Answer], roles: Roles) -> bytes:
    contexts = (
        _item(
            _Item.ANSWERED_CONTEXT,
            bytes([answer.id, 0, answer.result, 0]),
            _item(_Item.TRANSFER_SYNTAX, _bytes(answer.syntax)),
        )
        for answer in answers
    )
    return _body(request.raw_titles, contexts, roles)


def _values(data: bytes, wanted: _Item) -> Iterator[bytes]:
    """The value of each item of one type. Other types are passed over, known or not (PS3.8 annex D.2)."""
    start = 0
    while start + 4 <= len(data):
        kind, length = struct.unpack_from(">BxH", data, start)
        start += 4 + length
        if kind == wanted:
            value = data[start - length : start]
            if kind in _NEEDED_WHOLE and len(value) < max(length, 4):
                raise DimseError(f"the peer's A-ASSOCIATE has a {_NEEDED_WHOLE[kind]} item that is cut short")
            yield value


def _top_level(body: bytes, wanted: _Item) -> Iterator[bytes]:
    if len(body) < _FIXED_BYTES:
        raise DimseError("the peer's A-ASSOCIATE ends within its AE titles or reserved fields")
    return _values(body[_FIXED_BYTES:], wanted)


def _user_information(body: bytes, wanted: _Item) -> Iterator[bytes]:
    for information in _top_level(body, _Item.USER_INFORMATION):
        yield from _values(information, wanted)


def _max_pdu(body: bytes) -> int:
    """0 if the peer sets no limit."""
    return int.from_bytes(next(_user_information(body, _Item.MAXIMUM_LENGTH), b"")[:4])


def _text(raw: bytes) -> str:
    """An AE title or a UID. As in DCMTK, it ends at a NUL, since C programs leave anything after that."""
    decoded = raw.partition(b"\0")[0].decode("latin-1").strip()
    return "".join(character if character.isprintable() else "?" for character in decoded)


def _bytes(text: str) -> bytes:
    return text.encode("latin-1")


def _item(kind: _Item, *parts: bytes) -> bytes:
    value = b"".join(parts)
    return struct.pack(">BxH", kind, len(value)) + value


def _body(titles: bytes, contexts: Iterable[bytes], roles: Roles) -> bytes:
    information = _item(
        _Item.USER_INFORMATION,
        # Half the limit, for peers that leave headers out of the count.
        _item(_Item.MAXIMUM_LENGTH, (MAX_PDU_BYTES // 2).to_bytes(4)),
        _item(_Item.IMPLEMENTATION_CLASS, _bytes(IMPLEMENTATION_UID)),
        *(
            _item(_Item.ROLE_SELECTION, len(sop_class).to_bytes(2), _bytes(sop_class), bytes(role))
            for sop_class, role in roles.items()
        ),
        _item(_Item.IMPLEMENTATION_VERSION, _bytes(IMPLEMENTATION_NAME)),
    )
    fixed = struct.pack(">H2x32s32x", _PROTOCOL_VERSION, titles)
    return b"".join([fixed, _item(_Item.APPLICATION_CONTEXT, _DICOM_APPLICATION), *contexts, information])
