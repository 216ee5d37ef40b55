"""Access tokens by the OAuth2 client credentials grant (RFC 6749 section 4.4)."""

import json
import re
import threading
import time
from functools import lru_cache
from urllib.parse import quote_plus, urlencode

import urllib3

from .. import MB
from ..config.credentials import basic
from ..config.peers import WebDestination
from ..dicom.values import as_number
from .transport import WebError, as_web_error, connect, send, status_line

_RENEW_AT = 0.8  # of a token's lifetime
_DEFAULT_LIFETIME_S = 300
_ERRORS = re.compile(rb"\b(invalid_(request|client|grant|scope)|unauthorized_client|unsupported_grant_type)\b")


class Tokens:
    """One destination's token, shared by all its connections."""

    def __init__(self, destination: WebDestination) -> None:
        self._destination = destination
        self._lock = threading.Lock()
        self._header, self._renew_at = "", 0.0
        self._uses_basic = False

    def header(self, rejected: str = "") -> str:
        """The Authorization header. A token is renewed when it is old, or is the one that was `rejected`."""
        with self._lock:
            if self._header == rejected or time.monotonic() >= self._renew_at:
                try:
                    with as_web_error():
                        self._renew()
                except WebError as error:
                    raise WebError(f"no token from auth.token_url: {error}", error.status) from None
            return self._header

    def _renew(self) -> None:
        """A client is registered to give its secret either in the form or by Basic authentication."""
        asked_at, (status, body) = time.monotonic(), self._ask(self._uses_basic)
        if status in (400, 401) and (other := self._ask(not self._uses_basic))[0] == 200:
            (status, body), self._uses_basic = other, not self._uses_basic
        if status != 200:
            code = _ERRORS.search(body)
            raise WebError(status_line(status) + (f", {code[0].decode()}" if code else ""), status)
        try:
            grant = json.loads(body)
            token = re.fullmatch(r"[!-~]+", grant["access_token"])[0]  # type: ignore[index]
        except (ValueError, LookupError, TypeError):
            raise WebError("its answer holds no access token") from None
        lifetime_s = as_number(str(grant.get("expires_in"))) or _DEFAULT_LIFETIME_S
        self._header, self._renew_at = f"Bearer {token}", asked_at + _RENEW_AT * lifetime_s

    def _ask(self, by_basic: bool) -> tuple[int, bytes]:
        destination, auth = self._destination, self._destination.auth
        assert auth and auth.token_url and auth.client_id
        form = {"grant_type": "client_credentials"} | ({"scope": auth.scope} if auth.scope else {})
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
        if by_basic:
            headers["Authorization"] = basic(quote_plus(auth.client_id), quote_plus(auth.secret()))
        else:
            form |= {"client_id": auth.client_id, "client_secret": auth.secret()}
        with connect(destination, auth.token_url) as pool:
            timeout = urllib3.Timeout(connect=destination.timeout_s, read=destination.timeout_s)
            with send(pool, "POST", auth.token_url, headers, urlencode(form).encode(), timeout) as response:
                return response.status, response.read(MB)


tokens_for = lru_cache(maxsize=64)(Tokens)
