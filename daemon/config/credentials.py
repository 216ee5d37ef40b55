"""Credentials for HTTP. A secret itself is never in the configuration."""

import base64
import os
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, model_validator

from .fields import FilePath, Problem, Section


def checked_url(url: str, example: str, schemes: tuple[str, ...] = ("http", "https")) -> str:
    parts = urlsplit(url)
    if parts.username or parts.password:
        raise ValueError("must hold no credentials; put them under auth, or a proxy's under proxy_auth")
    if parts.scheme not in schemes or not parts.hostname or parts.port == 0 or not url.isascii() or " " in url:
        raise ValueError(f"write {example}")
    return url


def basic(username: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


class Secret(Section):
    """A bearer token, or with `username` a password."""

    username: str | None = None
    secret_file: FilePath | None = None
    secret_env: str | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.secret_file) == bool(self.secret_env):
            raise ValueError("give either secret_file or secret_env")
        return self

    def secret(self) -> str:
        """Read afresh each time, so that a rotated one needs no reload. Raises ValueError, without the secret."""
        source = self.secret_file or f"the environment variable {self.secret_env}"
        try:
            raw = self.secret_file.read_text("utf-8-sig") if self.secret_file else os.environ[str(self.secret_env)]
        except (KeyError, OSError, UnicodeError):
            raise ValueError(f"cannot read the secret from {source}") from None
        secret = raw.strip("\r\n") if self.username else raw.strip()
        if not secret or not secret.isprintable() or not (self.username or secret.isascii()):
            raise ValueError(f"{source} must hold the secret alone, on one line")
        return secret

    def header(self) -> str:
        return basic(self.username, self.secret()) if self.username else f"Bearer {self.secret()}"


def _token_url(url: str) -> str:
    return checked_url(url, "the token endpoint's URL, such as https://login.example.org/oauth2/token")


class Auth(Secret):
    """With `token_url`, the secret is an OAuth2 client's."""

    token_url: Annotated[str, AfterValidator(_token_url)] | None = None
    client_id: str | None = None
    scope: str | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.client_id or self.scope) and not self.token_url:
            raise Problem("missing; client_id and scope are for OAuth2, which needs the token endpoint", "token_url")
        if self.token_url and self.username:
            raise Problem("has no meaning beside token_url; name the client in client_id", "username")
        if self.token_url and not self.client_id:
            raise Problem("missing; give the ID under which this node is registered at token_url", "client_id")
        return self
