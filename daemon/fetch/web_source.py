"""An archive that takes DICOMweb QIDO-RS and WADO-RS (PS3.18 sections 10.6 and 10.4)."""

import re
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, urlencode

from pydicom import Dataset
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from urllib3 import BaseHTTPResponse

from .. import MB
from ..config.peers import WebDestination
from ..dicomweb.client import DICOM_JSON, Client
from ..dicomweb.datasets import read_datasets
from ..dicomweb.transport import BrokenOff, NoAnswer, WebError, retry_after_s, status_line
from .source import (
    FEW_TRIES,
    IF_DOWN,
    IF_SLOW,
    MANY_TRIES,
    MAX_MATCHES,
    PATIENCE,
    Busy,
    Declined,
    FetchError,
    Inbox,
    Level,
    Matches,
    Silent,
    Unavailable,
    Unsupported,
)

_PAGE = 200  # the most that Azure allows
_MAX_PAGE_BYTES = 64 * MB
_NOT_FOUND, _GONE = 404, 410
_NOT_ACCEPTABLE = (400, 406, 415)
_NOT_AS_PUT = (*_NOT_ACCEPTABLE, 405, 413, 414, 416, 422, 501)
_MULTIPART = 'multipart/related; type="application/dicom"'
_MEDIA_TYPES = (f"{_MULTIPART}; transfer-syntax=*", _MULTIPART, "application/dicom")  # the first gives it as stored
# Orthanc does not decode a query. So what RFC 3986 allows in one is left as it is, unless it could be a separator.
_LITERAL = "/:@,?!$'()"
_ENCODED = re.compile(rf"[^\w.~{re.escape(_LITERAL)}-]", re.ASCII)


class WebSource:
    def __init__(self, destination: WebDestination, max_object_bytes: int) -> None:
        self._client, self._max_object_bytes = Client(destination), max_object_bytes
        self._patience_s = PATIENCE * destination.timeout_s
        self._is_qido = False  # the URL has answered a search, so a 404 from it means no match
        self._first_media_type = 0  # the one that it last took

    def find(self, level: Level, matching: Mapping[str, str], returned: Collection[str]) -> Matches:
        keys, path = dict(matching), ""
        if level != "STUDY" and "StudyInstanceUID" in keys:
            path += f"/studies/{quote(keys.pop('StudyInstanceUID'), safe='')}"
        if level == "IMAGE":
            path += f"/series/{quote(keys.pop('SeriesInstanceUID'), safe='')}"
        path += {"STUDY": "/studies", "SERIES": "/series", "IMAGE": "/instances"}[level]
        keys |= {"includefield": ",".join(returned)} if returned else {}
        matches = self._pages(level, path, keys)
        if not matches and _ENCODED.search(number := keys.get("AccessionNumber", "")):
            return self._pages(level, path, keys | {"AccessionNumber": _ENCODED.sub("?", number)})  # a wildcard
        return matches

    def retrieve(self, study: str, series: str, instances: Sequence[str], inbox: Inbox) -> None:
        path = f"/studies/{quote(study, safe='')}/series/{quote(series, safe='')}"
        for each in [f"{path}/instances/{quote(instance, safe='')}" for instance in instances] or [path]:
            self._download(each, inbox)

    def require_retrieval(self) -> None:
        """HTTP has nothing to negotiate."""

    def close(self) -> None:
        self._client.close()

    def _pages(self, level: Level, path: str, keys: Mapping[str, str]) -> Matches:
        """Pages are asked for until one brings nothing new, since a server may make them shorter than it was told."""
        matches, offset, was_full, has_more = Matches(), 0, False, False
        while len(matches) < MAX_MATCHES:
            query = {**keys, "limit": _PAGE} | ({"offset": offset} if offset else {})
            try:
                page, warning = self._page(f"{path}?{urlencode(query, safe=_LITERAL, quote_via=quote)}")
            except Unsupported:
                if not offset:
                    raise
                matches.is_cut |= was_full or has_more  # it takes no offset, or none past its last match
                return matches
            new = sum([matches.add(level, match) for match in page])
            if not new:  # the end, or a page that comes again from a server that ignores the offset
                matches.is_cut |= has_more or (was_full and bool(page))
                return matches
            matches.is_cut |= bool(offset) and new < len(page)  # pages that overlap leave other matches out
            offset, was_full, has_more = offset + len(page), len(page) >= _PAGE, "additional results" in warning.lower()
        matches.is_cut = True
        return matches

    def _page(self, path: str) -> tuple[list[Dataset], str]:
        """Its matches, and its Warning header."""
        body, deadline = bytearray(), time.monotonic() + self._patience_s
        with self._get(path, DICOM_JSON) as response:
            if response.status not in (200, 204, 206, _NOT_FOUND):
                raise _failure(response, "a search")
            for piece in _pieces(response, lambda: deadline):
                body += piece
                if len(body) > _MAX_PAGE_BYTES:
                    raise Unsupported(f"its answer to a search is larger than {_MAX_PAGE_BYTES // MB} MB")
        if response.status == _NOT_FOUND:
            self._require_qido()
            return [], ""
        page = [] if bytes(body).strip() in (b"", b"null") else read_datasets(bytes(body))
        if page is None or (response.status == 200 and not page and "html" in response.headers.get("Content-Type", "")):
            raise Declined("its answer to a search is not DICOM JSON", "is the url right?")
        self._is_qido = True
        return page, response.headers.get("Warning", "")

    def _require_qido(self) -> None:
        """Some servers answer 404 when nothing matches, and any server does so for a wrong URL."""
        if not self._is_qido:
            with self._get("/studies?limit=1", DICOM_JSON) as response:
                if response.status not in (200, 204, 206, 400, 413):  # the last two, for being too broad
                    raise _failure(response, "a search for any study")
            self._is_qido = True

    def _download(self, path: str, inbox: Inbox) -> None:
        for number in range(self._first_media_type, len(_MEDIA_TYPES)):
            with self._get(path, _MEDIA_TYPES[number]) as response:
                if response.status in (200, 206):
                    self._first_media_type = min(number, 1)  # the last is only for one instance
                    self._take(response, inbox)
                    return
            if response.status not in _NOT_ACCEPTABLE:
                break
        raise _failure(response, "a retrieval")

    def _take(self, response: BaseHTTPResponse, inbox: Inbox) -> None:
        """Only one object is on disk at a time, and none is in memory. A large one gets more time, for each MB."""
        kind, options = parse_options_header(response.headers.get("Content-Type"))
        heard_at, is_whole = time.monotonic(), False
        with tempfile.NamedTemporaryFile(prefix="quietscan-") as file:

            def write(data: bytes, start: int = 0, end: int | None = None) -> None:
                if file.tell() + file.write(data[start:end]) > self._max_object_bytes:
                    raise Declined("it sent an object larger than limits.object_mb", "raise that limit")

            def hand_over() -> None:
                nonlocal heard_at
                file.flush()
                if inbox.store(Path(file.name)):
                    heard_at = time.monotonic()
                file.seek(0)
                file.truncate()

            def end() -> None:
                nonlocal is_whole
                is_whole = True

            pieces = _pieces(response, lambda: heard_at + self._patience_s * (1 + file.tell() / MB))
            if boundary := options.get(b"boundary"):
                parser = MultipartParser(boundary, {"on_part_data": write, "on_part_end": hand_over, "on_end": end})
                try:
                    for piece in pieces:
                        parser.write(piece)
                except FormParserError:
                    is_whole = False
            elif kind.lower() in (b"application/dicom", b"application/octet-stream"):
                for piece in pieces:
                    write(piece)
                hand_over()
                end()
            else:
                raise Unsupported("its answer to a retrieval is not DICOM", "check that it offers WADO-RS at this url")
        if not is_whole:
            raise Declined("its answer to a retrieval is malformed or cut short", tries=FEW_TRIES)
        if response.status == 206:
            raise Declined(f"it answered a retrieval with {status_line(206)}")

    @contextmanager
    def _get(self, path: str, accept: str) -> Iterator[BaseHTTPResponse]:
        try:
            with self._client.request("GET", path, {"Accept": accept}) as response:
                yield response
        except NoAnswer as error:
            raise Silent(str(error), IF_SLOW, 1 if accept == DICOM_JSON else 2) from None
        except BrokenOff as error:
            raise Declined(str(error), tries=FEW_TRIES) from None
        except WebError as error:
            if error.status == 429 or error.status >= 500:  # from the token server
                raise Busy(str(error), "try later", MANY_TRIES) from None
            raise Unavailable(str(error), IF_DOWN, 1 if error.status else MANY_TRIES) from None


def _pieces(response: BaseHTTPResponse, deadline: Callable[[], float]) -> Iterator[bytes]:
    """The body as it comes. The timeout on the socket alone would let a trickle go on for ever."""
    while piece := response.read1(MB // 4):
        if time.monotonic() > deadline():
            raise Silent("its answer makes no progress", IF_SLOW)
        yield piece


def _failure(response: BaseHTTPResponse, request: str) -> FetchError:
    status, pause_s = response.status, retry_after_s(response)
    answer = f"it answered {request} with {status_line(status)}"
    if status in (429, 503) or (pause_s and status >= 500):
        return Busy(answer, "try later", MANY_TRIES, pause_s)
    if status in (401, 403, 407):
        return Declined(answer, "check the credentials, and that they give the right to read this")
    if status in _NOT_AS_PUT:
        return Unsupported(answer, "see its log")
    if status == 408 or status >= 500:
        return Declined(answer, "see its log", MANY_TRIES)
    return Declined(
        answer, "" if request == "a retrieval" and status in (204, _NOT_FOUND, _GONE) else "is the url right?"
    )
