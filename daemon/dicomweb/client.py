"""One authorised connection to a DICOMweb destination."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import urllib3

from ..config.peers import WebDestination
from .oauth import tokens_for
from .transport import as_web_error, connect, send

DICOM_JSON = "application/dicom+json"


class Client:
    def __init__(self, destination: WebDestination) -> None:
        self._destination = destination
        self._pool: urllib3.PoolManager | None = None

    @property
    def is_open(self) -> bool:
        return self._pool is not None

    def close(self) -> None:
        """The next request connects again, and reads the certificates again."""
        if self._pool is not None:
            self._pool.clear()
            self._pool = None

    @contextmanager
    def request(
        self,
        method: str,
        path: str,
        headers: dict[str, str],
        body: Callable[[], Iterable[bytes] | None] = lambda: None,
        patience: float = 1,
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """The response, with its body still to read. Raises WebError, also while that is read.

        `body` is called again if the request is repeated with a new token. The wait for the response is `patience`
        times `timeout_s`.
        """
        destination, auth = self._destination, self._destination.auth
        timeout = urllib3.Timeout(connect=destination.timeout_s, read=destination.timeout_s * patience)

        def attempt(authorization: str) -> urllib3.BaseHTTPResponse:
            authorised = {"Accept": DICOM_JSON} | headers | ({"Authorization": authorization} if auth else {})
            return send(self._connected(), method, destination.url + path, authorised, body(), timeout)

        is_reusable = False
        try:
            with as_web_error():
                tokens = tokens_for(destination) if auth and auth.token_url else None
                authorization = tokens.header() if tokens else auth.header() if auth else ""
                response = attempt(authorization)
                # A revoked token should get 401, but some gateways answer 403. Others forbid OPTIONS to any token.
                if tokens and (response.status == 401 or (response.status == 403 and method != "OPTIONS")):
                    response.close()
                    response = attempt(tokens.header(rejected=authorization))
                with response:
                    yield response
                    is_reusable = response.status < 300 and response.closed
        finally:
            if not is_reusable:
                self.close()

    def _connected(self) -> urllib3.PoolManager:
        if self._pool is None:
            self._pool = connect(self._destination, self._destination.url)
        return self._pool
