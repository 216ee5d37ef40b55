"""Who we talk to: senders and destinations, with their certificates and credentials."""

import base64
import ipaddress
import os
import ssl
from typing import Annotated, Literal, Self, TypeGuard
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, ValidationInfo, model_validator

from .fields import AETitle, FilePath, Host, Networks, Port, Problem, Seconds, Section, one_or_many
from .rules import wildcard_matches


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def in_networks(address: str, networks: Networks) -> bool:
    return any(ipaddress.ip_address(address) in network for network in networks)


class _Tls(Section):
    certificate: FilePath | None = None
    key: FilePath | None = None
    ca: FilePath | None = None

    def _context(self, protocol: Literal["server", "client"]) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if protocol == "server" else ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        if bool(self.certificate) != bool(self.key):
            raise Problem(
                "missing; a certificate and its key go together", "key" if self.certificate else "certificate"
            )
        try:
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            fix = "both must be readable PEM files that belong together, and the key must have no passphrase"
            raise Problem(f"cannot use {self.certificate} with {self.key} ({error}); {fix}", "certificate") from None
        try:
            if self.ca:
                context.load_verify_locations(self.ca)
        except OSError as error:
            raise Problem(f"cannot use {self.ca} ({error}); it must be a readable PEM file", "ca") from None
        return context


class ServerTls(_Tls):
    certificate: FilePath
    key: FilePath
    verify_clients: bool = True
    port: Port | None = None  # TLS here and plain DICOM on listen.port; without it, listen.port speaks only TLS

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.verify_clients and not self.ca:
            raise Problem(
                "missing; name the CA that signs the senders' certificates, or set verify_clients: false", "ca"
            )
        self.context()
        return self

    def context(self) -> ssl.SSLContext:
        context = self._context("server")
        context.verify_mode = ssl.CERT_REQUIRED if self.verify_clients else ssl.CERT_NONE
        return context


class ClientTls(_Tls):
    server_name: Host | None = None  # the name in the peer's certificate, where it differs from the host

    @model_validator(mode="after")
    def _usable(self) -> Self:
        self.context()
        return self

    def context(self) -> ssl.SSLContext:
        context = self._context("client")
        if not self.ca:
            context.load_default_certs()
        return context


class Callback(Section):
    """Where a sender listens for its storage commitment reports."""

    port: Port
    tls: ClientTls | None = None


class CallingIdentity(Section):
    ae_title: AETitle
    address: Annotated[Networks, Field(min_length=1)]

    def admits(self, ae_title: str, address: str) -> bool:
        return wildcard_matches(self.ae_title, ae_title) and in_networks(address, self.address)


class Sender(CallingIdentity):
    commitment: Callback | None = None


class _Destination(Section):
    tls: ClientTls | None = None
    timeout_s: Seconds = 30
    retry_max_s: Seconds = 15
    archive: bool = False
    connections: Annotated[int, Field(ge=1, le=64)] = 4
    paused: bool = False
    sends_from: Annotated[tuple[CallingIdentity, ...], BeforeValidator(one_or_many)] = ()


class DicomDestination(_Destination):
    ae_title: AETitle
    host: Host
    port: Port
    calling_ae_title: AETitle | None = None
    commitment: bool = False
    commitment_timeout_s: Seconds = 600

    @property
    def location(self) -> str:
        return f"{self.ae_title} at {self.host}:{self.port}"


class Auth(Section):
    """A bearer token, or with `username` a password. The secret itself is never in the configuration."""

    username: str | None = None
    secret_file: FilePath | None = None
    secret_env: str | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.secret_file) == bool(self.secret_env):
            raise ValueError("give either secret_file or secret_env")
        return self

    def header(self) -> str:
        """Read afresh each time, so that a rotated token needs no reload. Raises ValueError, without the secret."""
        source = self.secret_file or f"the environment variable {self.secret_env}"
        try:
            raw = self.secret_file.read_text("utf-8-sig") if self.secret_file else os.environ[str(self.secret_env)]
        except (KeyError, OSError, UnicodeError):
            raise ValueError(f"cannot read the secret from {source}") from None
        secret = raw.strip("\r\n") if self.username else raw.strip()
        if not secret or not secret.isprintable() or not (self.username or secret.isascii()):
            raise ValueError(f"{source} must hold the secret alone, on one line")
        if self.username:
            return "Basic " + base64.b64encode(f"{self.username}:{secret}".encode()).decode()
        return f"Bearer {secret}"


def _url(url: str) -> str:
    parts = urlsplit(url)
    if parts.username or parts.password or parts.query or parts.fragment:
        raise ValueError("must hold no credentials and no query; put credentials under auth")
    if (
        parts.scheme not in ("http", "https")
        or not parts.hostname
        or parts.port == 0
        or not url.isascii()
        or " " in url
    ):
        raise ValueError("write the DICOMweb base URL, such as https://archive.example.org/dicom-web")
    return url.rstrip("/").removesuffix("/studies")


class WebDestination(_Destination):
    url: Annotated[str, AfterValidator(_url)]
    auth: Auth | None = None
    ae_title: AETitle | None = None  # what the archive calls itself if it also sends to us

    @model_validator(mode="after")
    def _protected(self) -> Self:
        if self.url.lower().startswith("http:") and (self.tls or (self.auth and not is_loopback(self.host))):
            raise Problem("plain http would expose the credentials and ignore tls; use https", "url")
        return self

    @property
    def host(self) -> str:
        return str(urlsplit(self.url).hostname)

    @property
    def location(self) -> str:
        return self.url


Destination = DicomDestination | WebDestination


def _destination(written: object, info: ValidationInfo) -> Destination:
    kind = WebDestination if isinstance(written, dict) and "url" in written else DicomDestination
    return kind.model_validate(written, context=info.context)


AnyDestination = Annotated[Destination, PlainValidator(_destination)]


def asks_commitment(destination: Destination) -> TypeGuard[DicomDestination]:
    return isinstance(destination, DicomDestination) and destination.commitment


def is_archive(destination: Destination) -> bool:
    return destination.archive or asks_commitment(destination)


def has_title(destination: Destination, ae_title: str) -> bool:
    return destination.ae_title is not None and destination.ae_title.casefold() == ae_title.casefold()
