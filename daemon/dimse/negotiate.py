"""Setting up an association, from either end."""

import socket
import ssl
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from pydicom.uid import UID
from pynetdicom.pdu import A_ASSOCIATE_AC, A_ASSOCIATE_RJ, A_ASSOCIATE_RQ
from pynetdicom.pdu_primitives import (
    A_ASSOCIATE,
    ImplementationClassUIDNotification,
    ImplementationVersionNameNotification,
    MaximumLengthNotification,
    SCP_SCU_RoleSelectionNegotiation,
)
from pynetdicom.presentation import PresentationContext, build_context, build_role

from .. import IMPLEMENTATION_NAME, IMPLEMENTATION_UID
from .association import Association, Context
from .connection import MAX_PDU_BYTES, Connection, DimseError, Pdu, described, framed

CLASS_NOT_SUPPORTED, SYNTAXES_NOT_SUPPORTED = 3, 4
_CONNECT_TIMEOUT_S = 10


@dataclass(frozen=True)
class Proposal:
    id: int
    sop_class: str
    syntaxes: tuple[str, ...]


@dataclass(frozen=True)
class Request:
    calling: str
    called: str
    proposals: tuple[Proposal, ...]
    max_pdu: int
    roles: dict[str, tuple[bool, bool]]  # by SOP class: whether the peer would be SCU, and SCP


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


def _primitive(calling: str, called: str, roles: Sequence[SCP_SCU_RoleSelectionNegotiation]) -> A_ASSOCIATE:
    length, uid, name = (
        MaximumLengthNotification(),
        ImplementationClassUIDNotification(),
        ImplementationVersionNameNotification(),
    )
    length.maximum_length_received = MAX_PDU_BYTES // 2  # half the limit, for peers that leave headers out of the count
    uid.implementation_class_uid = UID(IMPLEMENTATION_UID)
    name.implementation_version_name = IMPLEMENTATION_NAME
    primitive = A_ASSOCIATE()
    primitive.application_context_name = UID("1.2.840.10008.3.1.1.1")
    primitive.calling_ae_title, primitive.called_ae_title = calling, called
    primitive.user_information = [length, uid, *roles, name]
    return primitive


def _context(context_id: int, sop_class: str, syntax: str, result: int | None = None) -> PresentationContext:
    context = build_context(sop_class, syntax)
    context.context_id, context.result = context_id, result
    return context


def read_request(connection: Connection) -> Request:
    kind, body = connection.read_pdu()
    if kind != Pdu.ASSOCIATE_RQ:
        raise DimseError(f"the peer sent {kind.name} before asking for an association")
    try:
        pdu = A_ASSOCIATE_RQ()
        pdu.decode(framed(kind, body))
        proposals = tuple(
            Proposal(int(item.context_id or 0), str(item.abstract_syntax), tuple(map(str, item.transfer_syntax)))
            for item in pdu.presentation_context
        )
        user = pdu.user_information
        roles = (
            {str(uid): (bool(r.scu_role), bool(r.scp_role)) for uid, r in user.role_selection.items()} if user else {}
        )
        request = Request(
            pdu.calling_ae_title, pdu.called_ae_title, proposals, (user and user.maximum_length) or 0, roles
        )
    except Exception:  # pynetdicom's decoders raise assertion, key, struct and value errors alike
        raise DimseError("its association request is malformed") from None
    if len(proposals) > 128 or any(proposal.id % 2 == 0 for proposal in proposals):
        raise DimseError("its presentation contexts are numbered wrongly")
    return request


def reject(connection: Connection, result: int, source: int, reason: int) -> None:
    connection.write_pdu(Pdu.ASSOCIATE_RJ, bytes([0, result, source, reason]))
    connection.await_close()


def accept(
    connection: Connection, request: Request, choose: Callable[[Proposal], str | int], role_class: str
) -> Association:
    """`choose` gives a proposal's syntax or the code that refuses it. The peer picks its roles for `role_class`."""
    accepted, results = [], []
    for proposal in request.proposals:
        choice = choose(proposal)
        if isinstance(choice, str):
            accepted.append(Context(proposal.id, proposal.sop_class, choice))
        # The answer carries no class, and a refusal's syntax is not read, so neither is echoed from the peer.
        syntax, result = (choice, 0) if isinstance(choice, str) else ("1.2.840.10008.1.2", choice)
        results.append(_context(proposal.id, role_class, syntax, result))
    wanted = request.roles.get(role_class, ())
    primitive = _primitive(request.calling, request.called, [build_role(role_class, *wanted)] if any(wanted) else [])
    primitive.result = 0
    primitive.presentation_context_definition_results_list = results
    connection.write(A_ASSOCIATE_AC(primitive).encode())
    return Association(connection, accepted, request.max_pdu)


def associate(peer: Peer, pairs: Sequence[tuple[str, str]], as_scp_of: str | None = None) -> Association:
    """Propose one context for each pair of class and syntax, so that the peer cannot choose among them for us."""
    proposed = {2 * index + 1: pair for index, pair in enumerate(pairs)}
    primitive = _primitive(peer.calling, peer.called, [build_role(as_scp_of, scp_role=True)] if as_scp_of else [])
    primitive.presentation_context_definition_list = [_context(number, *pair) for number, pair in proposed.items()]
    try:
        connected = socket.create_connection((peer.host, peer.port), min(peer.timeout_s, _CONNECT_TIMEOUT_S))
    except OSError as error:
        raise described(error) from None
    connection = Connection(connected, peer.timeout_s)
    try:
        if peer.tls:
            connection.start_tls(peer.tls.context, peer.tls.server_name or peer.host)
        connection.write(A_ASSOCIATE_RQ(primitive).encode())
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
        raise DimseError(f"association rejected: {reason}")
    if kind != Pdu.ASSOCIATE_AC:
        raise DimseError(f"the peer sent {kind.name} out of turn")
    try:
        pdu = A_ASSOCIATE_AC()
        pdu.decode(framed(kind, body))
        answers = {item.context_id: item.transfer_syntax for item in pdu.presentation_context if item.result == 0}
        max_pdu = pdu.user_information and pdu.user_information.maximum_length
    except Exception:  # as in read_request
        raise DimseError("its answer to the association request is malformed") from None
    accepted = [Context(number, *pair) for number, pair in proposed.items() if answers.get(number) == pair[1]]
    return Association(connection, accepted, max_pdu or 0)
