"""A destination that takes DICOMweb STOW-RS (PS3.18 section 10.5)."""

import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset
from pydicom.uid import ExplicitVRBigEndian, ExplicitVRLittleEndian, ImplicitVRLittleEndian

from .. import MB
from ..config.peers import WebDestination
from ..dicom.values import integer, items, text
from ..dicomweb.client import Client
from ..dicomweb.datasets import read_datasets
from ..dicomweb.transport import WebError, retry_after_s, status_line
from .channel import NeedsSyntax, OutgoingInstance, Refused, Unavailable, Unreachable
from .statuses import stow_failure

_ABOUT_THE_IMAGE = (400, 409, 413, 415, 422)
_ABOUT_ANY_IMAGE = (*range(300, 400), 401, 404, 405, 407, 429)
_BARRED = (ImplicitVRLittleEndian, ExplicitVRBigEndian)  # from the web, by PS3.18
_PROCESSING_FAILURE, _SYNTAX_NOT_SUPPORTED = 0x0110, 0xC122
_GOOGLE_FAILURE_DETAIL = 0x00090097
_REMEMBER_REFUSAL_S = 600
_SECOND_TRY_S = 0.5
_BYTES_PER_TIMEOUT = 16 * MB  # a proxy may take the whole body at once, and then pass it on over a slow link


@dataclass(frozen=True)
class _Answer:
    status: int
    receipt: Dataset
    retry_after_s: float

    @property
    def failures(self) -> list[Dataset]:
        return items(self.receipt, "FailedSOPSequence") + items(self.receipt, "OtherFailuresSequence")

    @property
    def reason(self) -> int | None:
        return (integer(self.failures[0], "FailureReason") or _PROCESSING_FAILURE) if self.failures else None

    @property
    def is_conflict(self) -> bool:
        """Whether it is 409 with reason 0110: final from Google, but from Azure a failure that may pass."""
        return self.status == 409 and self.reason == _PROCESSING_FAILURE


class StowChannel:
    def __init__(self, destination: WebDestination) -> None:
        self._client = Client(destination)
        self._refused_until: dict[tuple[str, str], float] = {}  # by class and syntax
        self._last_refused: OutgoingInstance | None = None  # perhaps for its syntax

    @property
    def is_open(self) -> bool:
        return self._client.is_open

    def is_ready_for(self, instance: OutgoingInstance) -> bool:
        return True  # a server shows its limit only in its answer to a request

    def prepare(self, instance: OutgoingInstance) -> None:
        """HTTP has nothing to negotiate."""

    def probe(self) -> None:
        """Raises Unreachable unless a server answers OPTIONS, which needs no right to read.

        Many servers lack that method, so most errors count as an answer.
        """
        try:
            with self._client.request("OPTIONS", "/studies", {}) as response:
                response.read(MB)
        except WebError as error:
            raise Unreachable(str(error)) from None
        status = response.status
        if status == 403:  # some gateways forbid OPTIONS alone, which a store of nothing shows
            with suppress(Unavailable):
                status = self._post(None).status
        if status in (401, 403, 407, 429) or (status >= 500 and status != 501):
            raise Unreachable(status_line(status))

    def probe_store(self) -> None:
        """Raises Unreachable if a store of nothing shows that no image would be stored.

        A server may well answer OPTIONS for any URL, and to anyone. It may also fail over an empty request, which
        shows nothing.
        """
        try:
            status = self._post(None).status
        except Unavailable:
            return
        if status in (403, *_ABOUT_ANY_IMAGE):
            raise Unreachable(status_line(status))

    def send(self, instance: OutgoingInstance) -> int:
        if self._was_refused(instance.sop_class, instance.syntax):
            self._require_other_syntax(instance)
        earlier, self._last_refused = self._last_refused, None
        if (answer := self._post(instance.path)).is_conflict:
            time.sleep(_SECOND_TRY_S)
            answer = self._post(instance.path)
        try:
            warning = _judged(answer, instance)
        except Refused:
            if answer.status == 415 or answer.reason == _SYNTAX_NOT_SUPPORTED:
                self._note_refused(instance)
                self._require_other_syntax(instance)
            # Servers refuse a syntax in many other ways. Only storing the image in the default one tells.
            elif answer.status != 413 and ExplicitVRLittleEndian in {*instance.other_syntaxes} - {instance.syntax}:
                self._last_refused = instance
                raise NeedsSyntax(ExplicitVRLittleEndian) from None
            raise
        if earlier and earlier.sop_instance == instance.sop_instance and earlier.syntax != instance.syntax:
            self._note_refused(earlier)
        return warning

    def close(self) -> None:
        self._client.close()

    def _note_refused(self, instance: OutgoingInstance) -> None:
        self._refused_until[instance.sop_class, instance.syntax] = time.monotonic() + _REMEMBER_REFUSAL_S

    def _was_refused(self, sop_class: str, syntax: str) -> bool:
        """Whether the server has lately refused this class in this syntax. HTTP has no negotiation to ask it by."""
        return time.monotonic() < self._refused_until.get((sop_class, syntax), 0)

    def _require_other_syntax(self, instance: OutgoingInstance) -> None:
        """Raises NeedsSyntax if any is left to try."""
        for syntax in instance.other_syntaxes:
            if syntax == ExplicitVRLittleEndian or not (
                syntax in _BARRED or self._was_refused(instance.sop_class, syntax)
            ):
                raise NeedsSyntax(syntax)

    def _post(self, path: Path | None) -> _Answer:
        boundary, size = uuid.uuid4().hex, path.stat().st_size if path else 0
        opening = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode() if path else b""
        closing = f"\r\n--{boundary}--\r\n".encode()
        headers = {
            "Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}',
            "Content-Length": str(len(opening) + size + len(closing)),
        }
        kind: type[Unavailable] = Unreachable

        def body() -> Iterator[bytes]:
            nonlocal kind
            kind = Unavailable  # from here on, the image may be the cause
            if path:
                yield opening
                with path.open("rb") as file:
                    yield from iter(lambda: file.read(MB // 4), b"")
            yield closing

        try:
            with self._client.request("POST", "/studies", headers, body, 1 + size / _BYTES_PER_TIMEOUT) as response:
                receipt = (read_datasets(response.read(MB)) or [Dataset()])[0]
        except WebError as error:
            raise kind(str(error)) from None
        return _Answer(response.status, receipt, retry_after_s(response))


def _judged(answer: _Answer, instance: OutgoingInstance) -> int:
    """Return the warning status of a stored instance, or raise its failure.

    The receipt must name the instance, since a login page has status 200 too.
    """
    status = status_line(answer.status)
    if answer.status not in (200, 202, *_ABOUT_THE_IMAGE):
        kind = Unreachable if answer.status in _ABOUT_ANY_IMAGE else Unavailable
        raise kind(status, retry_after_s=answer.retry_after_s)
    if answer.is_conflict:
        raise Refused(f"{status}, failure reason 0110", text(answer.failures[0], _GOOGLE_FAILURE_DETAIL))
    if answer.reason:
        raise stow_failure(answer.reason)
    if answer.status in _ABOUT_THE_IMAGE:
        raise Refused(status)
    for entry in items(answer.receipt, "ReferencedSOPSequence"):
        if text(entry, "ReferencedSOPInstanceUID") == instance.sop_instance:
            return integer(entry, "WarningReason")
    raise Unavailable(f"{status}, but with no receipt for the instance; is the url right?")
