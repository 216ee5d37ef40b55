"""An archive that takes C-FIND and C-MOVE in the Study Root model (PS3.4 annex C)."""

import itertools
from collections.abc import Collection, Mapping, Sequence

from pydicom import Dataset
from pydicom.uid import UID
from pynetdicom.pdu_primitives import SOPClassExtendedNegotiation
from pynetdicom.status import QR_FIND_SERVICE_CLASS_STATUS, QR_MOVE_SERVICE_CLASS_STATUS

from ..dicom.values import integer, new_item
from ..dimse.negotiate import Peer
from .dimse_link import Aborted, Link
from .source import (
    FEW_TRIES,
    IF_STUDIES_ONLY,
    MANY_TRIES,
    MAX_MATCHES,
    PATIENCE,
    UNIQUE_KEYS,
    Busy,
    Declined,
    FetchError,
    Inbox,
    Level,
    Matches,
    Unavailable,
    Unsupported,
)

_FIND, _MOVE = "1.2.840.10008.5.1.4.1.2.2.1", "1.2.840.10008.5.1.4.1.2.2.2"
_DESTINATION_UNKNOWN, _SOME_FAILED, _NONE_SENT, _NOT_AUTHORISED = 0xA801, 0xB000, 0xA702, 0x0124
_WRONG_IDENTIFIER = 0xA9  # the high byte
_MAY_PASS = (0x0110, 0x0213, *range(0xA700, 0xA800))  # as for delivery


class _TooMany(Exception):
    """Ends an answer that has reached MAX_MATCHES."""


class DimseSource:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._link: Link | None = None
        self._has_answered = False
        self._query_ids = itertools.cycle(range(2, 0x1000))  # below those of moves

    def find(self, level: Level, matching: Mapping[str, str], returned: Collection[str]) -> Matches:
        keys = dict.fromkeys([UNIQUE_KEYS[level], *returned]) | dict(matching)
        identifier, matches, number = _identifier(level, keys), Matches(is_cut=True), next(self._query_ids)

        def note(match: Dataset | None) -> bool:
            if len(matches) >= MAX_MATCHES:
                raise _TooMany
            return match is not None and matches.add(level, match)

        link, title = self._open(_FIND, level != "STUDY" and "StudyInstanceUID" not in matching), self._peer.calling
        try:
            status = link.exchange(
                _FIND, number, lambda to: to.send_c_find(identifier, _FIND, number), self._peer.timeout_s, note
            ).Status
        except _TooMany:
            return matches
        except Aborted:  # which is Orthanc's answer to a title that it does not know
            register = f"register {title} in it, with this node's address and port, and allow it to query and retrieve"
            fix = "see its log" if self._has_answered else register
            raise Declined(f"it aborted a C-FIND at the {level} level", fix, FEW_TRIES) from None
        self._has_answered = True
        if status and not matches:
            answer = f"it answered a C-FIND at the {level} level with {_meaning(status, _FIND)}"
            fix = f"check that it allows {title} such queries, and its limit on their results"
            raise Unsupported(answer, fix, MANY_TRIES if status in _MAY_PASS else 1)
        matches.is_cut = bool(status)  # at its limit, Orthanc ends its matches with "cancelled"
        return matches

    def retrieve(self, study: str, series: str, instances: Sequence[str], inbox: Inbox) -> int:
        level: Level = "IMAGE" if instances else "SERIES"
        keys = {"StudyInstanceUID": study, "SeriesInstanceUID": series}
        identifier = _identifier(level, keys | ({"SOPInstanceUID": "\\".join(instances)} if instances else {}))
        try:
            final = self._open(_MOVE).exchange(
                _MOVE,
                inbox.move_id,
                lambda to: to.send_c_move(identifier, self._peer.calling, _MOVE, inbox.move_id),
                PATIENCE * self._peer.timeout_s,
                lambda _: inbox.collect(),  # a pending response is optional, and shows nothing
            )
        except Aborted:
            raise Declined(f"it aborted a C-MOVE at the {level} level", tries=FEW_TRIES) from None
        failed = integer(final, "NumberOfFailedSuboperations")
        if failed or final.Status not in (0, _SOME_FAILED):  # with no failure, B000 means warnings alone
            raise self._move_failure(final.Status, level)
        return sum(integer(final, f"NumberOf{kind}Suboperations") for kind in ("Completed", "Warning"))

    def require_retrieval(self) -> None:
        self._open(_MOVE)

    def close(self) -> None:
        link, self._link = self._link, None
        if link:
            link.close()

    def _move_failure(self, status: int, level: Level) -> FetchError:
        title = self._peer.calling
        answer = f"it answered a C-MOVE at the {level} level with {_meaning(status, _MOVE)}"
        if status == _DESTINATION_UNKNOWN:
            return Unavailable(f"it does not know {title} as a move destination", "register this node in it")
        if status == _NOT_AUTHORISED:
            return Declined(answer, f"allow {title} to retrieve this study")
        if status in (0, _SOME_FAILED, _NONE_SENT):
            return Declined(answer, tries=FEW_TRIES)
        if status in _MAY_PASS:
            return Busy(answer, "try later", MANY_TRIES)
        return Unsupported(answer, IF_STUDIES_ONLY if status >> 8 == _WRONG_IDENTIFIER else "")

    def _open(self, model: str, is_relational: bool = False) -> Link:
        if is_relational or not (self._link and self._link.is_open):
            self.close()
            relational = SOPClassExtendedNegotiation()
            relational.sop_class_uid, relational.service_class_application_information = UID(_FIND), b"\x01"
            self._link = Link(self._peer, (_FIND, _MOVE), [relational] * is_relational)
        assert self._link
        if not self._link.offers(model):
            offer = f"Study Root {'C-FIND' if model == _FIND else 'C-MOVE'} to {self._peer.calling}"
            raise Unavailable(f"it does not offer {offer}", "allow this node to query and retrieve")
        return self._link


def _identifier(level: Level, keys: Mapping[str, str | None]) -> Dataset:
    if not all(value.isascii() for key, value in keys.items() if value and key in UNIQUE_KEYS.values()):
        raise Declined("it gave a UID that cannot be put in a request", "correct that in the archive")
    identifier = new_item(QueryRetrieveLevel=level, **keys)
    if not all(value.isascii() for value in keys.values() if value):
        identifier.SpecificCharacterSet = "ISO_IR 192"
    return identifier


def _meaning(status: int, model: str) -> str:
    table = QR_FIND_SERVICE_CLASS_STATUS if model == _FIND else QR_MOVE_SERVICE_CLASS_STATUS
    return f"status {status:04X}, {table.get(status, ('', ''))[1].lower() or 'a failure'}"
