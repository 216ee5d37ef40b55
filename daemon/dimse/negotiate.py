"""Setting up an association, from either end."""

import socket
import ssl
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from pynetdicom.pdu import A_ASSOCIATE_RJ

from .associate_pdus import (
    ACCEPTED,
    Answer,
    Proposal,
    Request,
    decode_acceptance,
    decode_request,
    encode_acceptance,
    encode_request,
)
from .association import Association, Context
from .connection import Connection, DimseError, Pdu, described, framed

CLASS_NOT_SUPPORTED, SYNTAXES_NOT_SUPPORTED = 3, 4
_CONNECT_TIMEOUT_S = 10
_DEFAULT_SYNTAX = "1.2.840.10008.1.2"


class Congested(DimseError):
    """The peer rejected the association because it is busy or has too many."""


class Tls(Protocol):
    @property
    def server_name(self) -> str | None:
        """The name in the peer's certificate, where it differs from the host."""

    def context(self) -> ssl.SSLContext: ...


@dataclass(frozen=True)
class Peer:
    """Whom to call, and as whom."""

    calling: str
    called: str
    host: str
    port: int
    tls: Tls | None
    timeout_s: float


def read_request(connection: Connection) -> Request:
    kind, body = connection.read_pdu()
    if kind != Pdu.ASSOCIATE_RQ:
        raise DimseError(f"the peer sent {kind.name} before asking for an association")
    return decode_request(body)


def reject(connection: Connection, result: int, source: int, reason: int) -> None:
    connection.write_pdu(Pdu.ASSOCIATE_RJ, bytes([0, result, source, reason]))
    connection.await_close()


def accept(
    connection: Connection, request: Request, choose: Callable[[Proposal], str | int], role_class: str
) -> Association:
    """`choose` gives a proposal's syntax or the code that refuses it. The peer picks its roles for `role_class`."""
    accepted, answers = [], []
    for proposal in request.proposals:
        if isinstance(choice := choose(proposal), str):
            accepted.append(Context(proposal.id, proposal.sop_class, choice))
            answers.append(Answer(proposal.id, ACCEPTED, choice))
        else:
            answers.append(Answer(proposal.id, choice, _DEFAULT_SYNTAX))
    roles = {sop_class: role for sop_class, role in request.roles.items() if sop_class == role_class and any(role)}
    connection.write_pdu(Pdu.ASSOCIATE_AC, encode_acceptance(request, answers, roles))
    return Association(connection, accepted, request.max_pdu)


def associate(peer: Peer, pairs: Sequence[tuple[str, str]], as_scp_of: str | None = None) -> Association:
    """Propose one context for each pair of class and syntax, so that the peer cannot choose among them for us."""
    proposed = {2 * index + 1: pair for index, pair in enumerate(pairs)}
    proposals = [Proposal(number, sop_class, (syntax,)) for number, (sop_class, syntax) in proposed.items()]
    request = encode_request(peer.calling, peer.called, proposals, {as_scp_of: (False, True)} if as_scp_of else {})
    try:
        connected = socket.create_connection((peer.host, peer.port), min(peer.timeout_s, _CONNECT_TIMEOUT_S))
    except OSError as error:
        raise described(error) from None
    connection = Connection(connected, peer.timeout_s)
    try:
        if peer.tls:
            connection.start_tls(peer.tls.context, peer.tls.server_name or peer.host)
        connection.write_pdu(Pdu.ASSOCIATE_RQ, request)
        return _established(connection, proposed)
    except BaseException:
        connection.close()
        raise


def _established(connection: Connection, proposed: dict[int, tuple[str, str]]) -> Association:
    kind, body = connection.read_pdu()
    if kind == Pdu.ASSOCIATE_RJ:
        rejection = A_ASSOCIATE_RJ()
        try:
            rejection.decode(framed(kind, body))
            reason = rejection.reason_str
        except Exception:
            reason = "no reason given"
        by_presentation_layer = body[2:3] == b"\x03"  # PS3.8 table 9-21
        raise (Congested if by_presentation_layer else DimseError)(f"association rejected: {reason}")
    if kind != Pdu.ASSOCIATE_AC:
        raise DimseError(f"the peer sent {kind.name} out of turn")
    acceptance = decode_acceptance(body)
    syntaxes = {answer.id: answer.syntax for answer in acceptance.answers if answer.result == ACCEPTED}
    # A peer that accepts a context and names no syntax can only mean the one that was proposed.
    accepted = [Context(number, *pair) for number, pair in proposed.items() if syntaxes.get(number) in (pair[1], "")]
    return Association(connection, accepted, acceptance.max_pdu)
