"""HTTP to one server, directly or through a forward proxy, with every failure in our own words."""

import http.client
import re
import ssl
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import urllib3
from urllib3.connection import HTTPSConnection
from urllib3.exceptions import ConnectTimeoutError, DecodeError, HTTPError, ProtocolError, ProxyError, ReadTimeoutError

from .. import VERSION
from ..config.peers import ClientTls, WebDestination
from ..dimse.connection import described

_MAX_RETRY_AFTER_S = 3600


class WebError(Exception):
    """A request failed. The message quotes nothing from the server, which could name a patient or a secret."""

    def __init__(self, reason: str, status: int = 0) -> None:
        super().__init__(reason)
        self.status = status  # the token server's, if it refused


class NoAnswer(WebError):
    """The server had the request, and fell silent."""


class BrokenOff(WebError):
    """The server had the request, and ended the connection or did not answer in HTTP."""


def status_line(status: int) -> str:
    return f"HTTP {status} {http.client.responses.get(status, '')}".strip()


def retry_after_s(response: urllib3.BaseHTTPResponse) -> float:
    """The pause that the server asks for, up to an hour. Zero if it names none."""
    written = response.headers.get("Retry-After", "").strip()
    try:
        seconds = float(written) if written.isdigit() else parsedate_to_datetime(written).timestamp() - time.time()
    except ValueError:
        return 0
    return min(max(seconds, 0), _MAX_RETRY_AFTER_S)


@contextmanager
def as_web_error() -> Iterator[None]:
    """Around a request, and around reading its response."""
    try:
        yield
    except HTTPError as error:
        kind = {ReadTimeoutError: NoAnswer, ProtocolError: BrokenOff, DecodeError: BrokenOff}.get(type(error), WebError)
        raise kind(("the proxy: " if isinstance(error, ProxyError) else "") + _cause(error)) from None
    except ValueError as error:  # a secret or a certificate cannot be read
        raise WebError(str(error)) from None


def _cause(error: BaseException) -> str:
    """urllib3 wraps the socket's error, sometimes twice."""
    while isinstance(error, HTTPError):
        wrapped = (inner for inner in (*error.args, error.__cause__) if isinstance(inner, BaseException))
        error = next(wrapped, TimeoutError() if isinstance(error, ConnectTimeoutError) else EOFError())
    if tunnel := re.match(r"Tunnel connection failed: (\d+)", str(error)):
        return status_line(int(tunnel[1]))
    return str(described(error)) if isinstance(error, OSError) else "its answer is not HTTP, or is cut short"


class _TlsConnection(HTTPSConnection):
    def request(self, *arguments: Any, **options: Any) -> None:
        """A server may answer 401 or 413 and hang up before it has read the body. urllib3 allows for that on TCP."""
        with suppress(ssl.SSLEOFError):
            super().request(*arguments, **options)


class _TlsPool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _TlsConnection


def connect(destination: WebDestination, url: str) -> urllib3.PoolManager:
    """For the destination's URL or its token server's. Raises ValueError if a secret or certificate is unusable."""
    options: dict[str, Any] = {}
    if url.lower().startswith("https:"):
        tls = destination.tls or ClientTls()
        options["ssl_context"] = context = tls.context()
        if url == destination.url:
            options["server_hostname"] = tls.server_name
        else:  # an archive with a private CA may well have a public token server
            context.load_default_certs()
    if destination.proxy:
        headers = {"Proxy-Authorization": destination.proxy_auth.header()} if destination.proxy_auth else {}
        pool: urllib3.PoolManager = urllib3.ProxyManager(destination.proxy, proxy_headers=headers, **options)
    else:
        pool = urllib3.PoolManager(**options)
    pool.pool_classes_by_scheme = {"http": urllib3.HTTPConnectionPool, "https": _TlsPool}
    return pool


def send(
    pool: urllib3.PoolManager,
    method: str,
    url: str,
    headers: dict[str, str],
    body: Iterable[bytes] | bytes | None,
    timeout: urllib3.Timeout,
) -> urllib3.BaseHTTPResponse:
    """One request, with the response's body still to read. A redirect could carry secrets away, and is not followed."""
    headers = headers | {"User-Agent": f"quietscan/{VERSION}"}
    return pool.urlopen(
        method, url, redirect=False, retries=False, headers=headers, body=body, timeout=timeout, preload_content=False
    )
