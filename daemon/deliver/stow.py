"""A destination that takes DICOMweb STOW-RS (PS3.18 section 10.5)."""

import http.client
import json
import ssl
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import BinaryIO
from urllib.parse import urlsplit

from pydicom import Dataset
from pydicom.uid import ExplicitVRBigEndian, ExplicitVRLittleEndian, ImplicitVRLittleEndian

from .. import MB, VERSION
from ..config.peers import ClientTls, WebDestination
from ..dicom.values import integer, items, text
from ..dimse.connection import described, is_readable
from .channel import NeedsSyntax, OutgoingInstance, Refused, Unavailable, Unreachable
from .statuses import stow_failure

_ABOUT_THE_IMAGE = (400, 409, 413, 415, 422)
_ABOUT_ANY_IMAGE = (*range(300, 400), 401, 404, 405, 407, 429)
# PS3.18 bars these from the web, and servers word that refusal in many ways.
_BARRED = (ImplicitVRLittleEndian, ExplicitVRBigEndian)
_SYNTAX_NOT_SUPPORTED = 0xC122
_MAX_RETRY_AFTER_S = 3600
_REMEMBER_REFUSAL_S = 600


class StowChannel:
    """Redirects are not followed, since they could carry the credentials and the image elsewhere."""

    def __init__(self, destination: WebDestination) -> None:
        self._destination = destination
        self._url = urlsplit(destination.url)
        self._connection: http.client.HTTPConnection | None = None
        self._refused_until: dict[tuple[str, str], float] = {}  # by class and syntax

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    def is_ready_for(self, instance: OutgoingInstance) -> bool:
        return True  # a server shows its limit only in its answer to a request

    def prepare(self, instance: OutgoingInstance) -> None:
        """HTTP has nothing to negotiate."""

    def probe(self) -> None:
        """OPTIONS needs no right to read. Many servers lack it, so most errors still show that one is there."""
        response, _ = self._exchange("OPTIONS", {}, None)
        if response.status in (401, 429) or (response.status >= 500 and response.status != 501):
            raise Unreachable(_status_line(response.status))

    def _was_refused(self, sop_class: str, syntax: str) -> bool:
        """HTTP has no negotiation, so what the server has refused lately stands in for it."""
        return time.monotonic() < self._refused_until.get((sop_class, syntax), 0)

    def _require_other_syntax(self, instance: OutgoingInstance) -> None:
        """Raises NeedsSyntax if any is left to try."""
        for syntax in instance.other_syntaxes:
            if syntax == ExplicitVRLittleEndian or not (
                syntax in _BARRED or self._was_refused(instance.sop_class, syntax)
            ):
                raise NeedsSyntax(syntax)

    def send(self, instance: OutgoingInstance) -> int:
        if self._was_refused(instance.sop_class, instance.syntax):
            self._require_other_syntax(instance)
        boundary = uuid.uuid4().hex
        opening = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
        closing = f"\r\n--{boundary}--\r\n".encode()
        headers = {
            "Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}',
            "Content-Length": str(len(opening) + instance.path.stat().st_size + len(closing)),
        }
        with instance.path.open("rb") as file:
            response, body = self._exchange("POST", headers, _chunks(opening, file, closing))
        try:
            return _judged(response, body, instance)
        except Refused:
            unsupported = response.status == 415 or _SYNTAX_NOT_SUPPORTED in _failure_reasons(_receipt(body))
            if unsupported:
                self._refused_until[instance.sop_class, instance.syntax] = time.monotonic() + _REMEMBER_REFUSAL_S
            if unsupported or instance.syntax in _BARRED:
                self._require_other_syntax(instance)
            raise

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _connected(self) -> http.client.HTTPConnection:
        if self._connection and (not self._connection.sock or is_readable(self._connection.sock)):
            self.close()  # the server has hung up since the last request
        if self._connection is None:
            host, port, timeout_s = self._destination.host, self._url.port, self._destination.timeout_s
            if self._url.scheme == "https":
                context = (self._destination.tls or ClientTls()).context()
                self._connection = http.client.HTTPSConnection(host, port or 443, timeout=timeout_s, context=context)
            else:
                self._connection = http.client.HTTPConnection(host, port or 80, timeout=timeout_s)
            self._connection.connect()
        return self._connection

    def _exchange(
        self, method: str, headers: dict[str, str], body: Iterator[bytes] | None
    ) -> tuple[http.client.HTTPResponse, bytes]:
        headers = headers | {"Accept": "application/dicom+json", "User-Agent": f"quietscan/{VERSION}"}
        kind: type[Unavailable] = Unreachable  # until the image is on its way
        try:
            if self._destination.auth:
                headers["Authorization"] = self._destination.auth.header()
            connection, kind = self._connected(), Unavailable
            # A server may answer 401, 413 or 429 and hang up before it has read the body. That answer counts.
            with suppress(ConnectionError, ssl.SSLEOFError):
                connection.request(method, f"{self._url.path}/studies", body, headers)
            response = connection.getresponse()
            content = response.read(MB)
        except OSError as error:
            self.close()
            raise kind(str(described(error))) from None
        except http.client.HTTPException:
            self.close()
            raise Unavailable("its answer is not HTTP, or is cut short") from None
        except ValueError as error:  # the secret or a certificate cannot be read
            self.close()
            raise Unreachable(str(error)) from None
        if response.status >= 300 or not response.isclosed():
            self.close()
        return response, content


def _chunks(opening: bytes, file: BinaryIO, closing: bytes) -> Iterator[bytes]:
    yield opening
    while chunk := file.read(MB // 4):
        yield chunk
    yield closing


def _status_line(status: int) -> str:
    """In our own words. The server's could quote the patient or the credentials."""
    return f"HTTP {status} {http.client.responses.get(status, '')}".strip()


def _retry_after_s(response: http.client.HTTPResponse) -> float:
    written = response.getheader("Retry-After", "").strip()
    try:
        seconds = float(written) if written.isdigit() else parsedate_to_datetime(written).timestamp() - time.time()
    except ValueError:
        return 0
    return min(max(seconds, 0), _MAX_RETRY_AFTER_S)


def _receipt(body: bytes) -> Dataset:
    try:
        parsed = json.loads(body)
        return Dataset.from_json(parsed[0] if isinstance(parsed, list) else parsed)
    except Exception:  # whatever it is, it is no receipt
        return Dataset()


def _failure_reasons(receipt: Dataset) -> list[int]:
    failures = items(receipt, "FailedSOPSequence") + items(receipt, "OtherFailuresSequence")
    return [integer(entry, "FailureReason") or 0x0110 for entry in failures]


def _judged(response: http.client.HTTPResponse, body: bytes, instance: OutgoingInstance) -> int:
    """A status of 200 is not enough: a login page has it too. The receipt must name the instance."""
    status, receipt = _status_line(response.status), _receipt(body)
    if response.status not in (200, 202, *_ABOUT_THE_IMAGE):
        kind = Unreachable if response.status in _ABOUT_ANY_IMAGE else Unavailable
        raise kind(status, retry_after_s=_retry_after_s(response))
    for reason in _failure_reasons(receipt):
        raise stow_failure(reason)
    if response.status in _ABOUT_THE_IMAGE:
        raise Refused(status)
    for entry in items(receipt, "ReferencedSOPSequence"):
        if text(entry, "ReferencedSOPInstanceUID") == instance.sop_instance:
            return integer(entry, "WarningReason")
    raise Unavailable(f"{status}, but with no DICOM JSON receipt for the instance; is the url right?")
