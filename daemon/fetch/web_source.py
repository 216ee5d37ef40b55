"""An archive that takes DICOMweb QIDO-RS and WADO-RS (PS3.18 sections 10.6 and 10.4)."""

import itertools
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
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
from ..dicom.values import text
from ..dicomweb.client import DICOM_JSON, Client
from ..dicomweb.datasets import read_datasets
from ..dicomweb.transport import WebError, status_line
from .source import UNIQUE_KEYS, Declined, Inbox, Level, Matches, Unavailable

_PAGE = 200  # the most that Azure allows
_MAX_PAGE_BYTES = 64 * MB
_ABOUT_THE_REQUEST = (400, 404, 406, 410, 413, 500)
_TOO_MANY_MATCHES = 413
_AS_STORED = 'multipart/related; type="application/dicom"; transfer-syntax=*'


class WebSource:
    def __init__(self, destination: WebDestination, max_object_bytes: int) -> None:
        self._client, self._max_object_bytes = Client(destination), max_object_bytes

    def find(self, level: Level, matching: Mapping[str, str], returned: Collection[str]) -> Matches:
        """Pages are asked for until one brings nothing new, since a server may make them shorter than it was told."""
        keys, path = dict(matching), "/studies"
        if level != "STUDY":
            path += f"/{quote(keys.pop('StudyInstanceUID'), safe='')}/series"
        if level == "IMAGE":
            path += f"/{quote(keys.pop('SeriesInstanceUID'), safe='')}/instances"
        query = keys | ({"includefield": ",".join(returned)} if returned else {}) | {"limit": _PAGE}
        found: dict[str, Dataset] = {}
        offset, is_cut = 0, False
        while True:
            parameters = urlencode(query | {"offset": offset}, safe=",", quote_via=quote)
            with self._get(f"{path}?{parameters}", DICOM_JSON, _TOO_MANY_MATCHES) as response:
                if response.status == _TOO_MANY_MATCHES:
                    return Matches(found, is_cut=True)
                body = response.read(_MAX_PAGE_BYTES)
            page = read_datasets(body) if body.strip() else []
            if page is None:
                raise Unavailable("its answer to a search is not DICOM JSON; is the url right?")
            matches = {uid: match for match in page if (uid := text(match, UNIQUE_KEYS[level]))}
            if matches.keys() <= found.keys():
                return Matches(found, is_cut=is_cut and bool(page))  # a page that comes again: it ignores `offset`
            found, offset = found | matches, offset + len(page)
            is_cut = len(page) == _PAGE or "additional results" in response.headers.get("Warning", "")

    def retrieve(self, study: str, series: str, instances: Sequence[str], inbox: Inbox) -> int:
        path = f"/studies/{quote(study, safe='')}/series/{quote(series, safe='')}"
        paths = [f"{path}/instances/{quote(instance, safe='')}" for instance in instances] or [path]
        return sum(self._download(each, inbox) for each in paths)

    def close(self) -> None:
        self._client.close()

    def _download(self, path: str, inbox: Inbox) -> int:
        """Only one object is on disk at a time, and none is in memory."""
        parts, is_whole = itertools.count(), False
        with self._get(path, _AS_STORED) as response, tempfile.NamedTemporaryFile(prefix="quietscan-") as file:

            def write(data: bytes, start: int, end: int) -> None:
                if file.tell() + file.write(data[start:end]) > self._max_object_bytes:
                    raise Declined("it sent an object larger than limits.object_mb")

            def hand_over() -> None:
                file.flush()
                inbox.store(Path(file.name))
                next(parts)
                file.seek(0)
                file.truncate()

            def end() -> None:
                nonlocal is_whole
                is_whole = True

            boundary = parse_options_header(response.headers.get("Content-Type"))[1].get(b"boundary")
            if not boundary:
                raise Declined("its answer to a retrieval is not multipart DICOM")
            parser = MultipartParser(boundary, {"on_part_data": write, "on_part_end": hand_over, "on_end": end})
            try:
                for chunk in response.stream(MB // 4):
                    parser.write(chunk)
            except FormParserError:
                is_whole = False
        if not is_whole:
            raise Declined("its answer to a retrieval is malformed or cut short")
        if response.status == 206:
            raise Declined(f"it answered {status_line(206)}")
        return next(parts)

    @contextmanager
    def _get(self, path: str, accept: str, *tolerated: int) -> Iterator[BaseHTTPResponse]:
        try:
            with self._client.request("GET", path, {"Accept": accept}) as response:
                if response.status not in (200, 204, 206, *tolerated):
                    kind = Declined if response.status in _ABOUT_THE_REQUEST else Unavailable
                    raise kind(f"it answered {status_line(response.status)}")
                yield response
        except WebError as error:
            raise Unavailable(str(error)) from None
