"""Who we talk to: senders and destinations, with their certificates."""

import ipaddress
import ssl
from typing import Annotated, Literal, Self, TypeGuard
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, ValidationInfo, model_validator

from .credentials import Auth, Secret, checked_url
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
    catch_up: bool = False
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


def _is_exposed(url: str, proxy: str | None) -> bool:
    """Whether a request to this URL would cross a network as plain text."""
    hosts = (str(urlsplit(hop).hostname) for hop in (url, proxy or url))
    return urlsplit(url).scheme == "http" and not all(map(is_loopback, hosts))


def _url(url: str) -> str:
    checked_url(url, "the DICOMweb base URL, such as https://archive.example.org/dicom-web")
    if set(url) & set("?#"):
        raise ValueError("must hold no query; put credentials under auth")
    return url.rstrip("/").removesuffix("/studies")


def _proxy(url: str) -> str:
    return checked_url(url, "the proxy's URL, such as http://proxy.example.org:3128", ("http",))


class WebDestination(_Destination):
    url: Annotated[str, AfterValidator(_url)]
    auth: Auth | None = None
    proxy: Annotated[str, AfterValidator(_proxy)] | None = None
    proxy_auth: Secret | None = None
    ae_title: AETitle | None = None  # what the archive calls itself if it also sends to us

    @model_validator(mode="after")
    def _protected(self) -> Self:
        token_url = self.auth and self.auth.token_url
        if (self.tls and urlsplit(self.url).scheme == "http") or (self.auth and _is_exposed(self.url, self.proxy)):
            raise Problem("plain http would expose the credentials and ignore tls; use https", "url")
        if token_url and _is_exposed(token_url, self.proxy):
            raise Problem("plain http would expose the client's secret; use https", "auth", "token_url")
        if self.proxy_auth and not self.proxy:
            raise Problem("has no meaning without proxy; remove it", "proxy_auth")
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
