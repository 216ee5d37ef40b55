"""The whole configuration, and the checks that span its sections."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from ..denoise.job import JOB_TIMEOUT_S
from ..dicom.fingerprint import hashed
from .fields import (
    AETitle,
    AnyCase,
    FilePath,
    Host,
    Name,
    Networks,
    Port,
    Problem,
    Seconds,
    Section,
    suggestion,
)
from .peers import (
    AnyDestination,
    Callback,
    DicomDestination,
    Sender,
    ServerTls,
    is_archive,
    is_loopback,
)
from .reach import hidden_by
from .rules import CALLED, SENDER, Rule


class Listen(Section):
    ae_title: AETitle = "QUIETSCAN"
    host: Host = "127.0.0.1"
    port: Port = 11112
    tls: ServerTls | None = None
    proxies: Networks = ()

    @model_validator(mode="after")
    def _distinct_ports(self) -> Self:
        if self.tls and self.tls.port == self.port:
            raise Problem("is listen.port too; choose another, or remove it to speak only TLS", "tls", "port")
        return self

    @property
    def ports(self) -> dict[int, bool]:
        """Each port, and whether it speaks TLS."""
        return {self.port: False} | ({self.tls.port or self.port: True} if self.tls else {})


class SpoolSection(Section):
    path: FilePath = Path("spool")
    min_free_mb: Annotated[int, Field(ge=1)] | None = None


class HistorySection(Section):
    keep_days: Annotated[int, Field(ge=1, le=36500)] = 90


class MetricsSection(Section):
    host: Host = "127.0.0.1"
    port: Port = 9464


class Log(Section):
    format: Annotated[Literal["text", "json"], AnyCase] = "text"
    level: Annotated[Literal["info", "warning", "error"], AnyCase] = "info"


class Limits(Section):
    associations: Annotated[int, Field(ge=1, le=256)] = 128
    object_mb: Annotated[int, Field(ge=1)] = 4096
    idle_timeout_s: Seconds = 300
    filter_timeout_s: Seconds = JOB_TIMEOUT_S


class Config(Section):
    listen: Listen = Field(default={})  # type: ignore[assignment]
    spool: SpoolSection = Field(default={})  # type: ignore[assignment]
    history: HistorySection = Field(default={})  # type: ignore[assignment]
    metrics: MetricsSection = Field(default={})  # type: ignore[assignment]
    log: Log = Field(default={})  # type: ignore[assignment]
    limits: Limits = Field(default={})  # type: ignore[assignment]
    workers: Annotated[int, Field(ge=1, le=256)] | None = None
    senders: Annotated[tuple[Sender, ...], Field(min_length=1)] | None = None
    destinations: Annotated[dict[Name, AnyDestination], Field(min_length=1)]
    rules: tuple[Rule, ...] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.senders is None and (self.listen.proxies or not is_loopback(self.listen.host)):
            example = "senders: [{ae_title: CT1, address: 192.0.2.7}]"
            raise Problem(f"missing; a node that others can reach must list who may send, as in {example}", "senders")
        for index, sender in enumerate(self.senders or ()):
            if sender.commitment and not self.archives:
                fix = "set commitment: true or archive: true on a destination"
                raise Problem(f"no destination is the archive; {fix}", "senders", index, "commitment")
        for name, destination in self.destinations.items():
            if name == "filter":
                raise Problem("is the name of the filters' own queue; choose another", "destinations", name)
            if isinstance(destination, DicomDestination) and self._is_us(destination):
                raise Problem("is this node's own port; give the PACS's port", "destinations", name, "port")
        for index, rule in enumerate(self.rules):
            if any(rule.name == earlier.name for earlier in self.rules[:index]):
                raise Problem(f'"{rule.name}" names an earlier rule too; rename one', "rules", index, "name")
            for key, names in (("to", rule.to), ("derived_to", rule.derived_to)):
                for name in names or ():
                    if name not in (*self.destinations, SENDER):
                        fix = suggestion(name, (*self.destinations, SENDER))
                        raise Problem(f'no destination "{name}"; {fix}', "rules", index, key)
        return self

    @model_validator(mode="after")
    def _leaks_nothing(self, info: ValidationInfo) -> Self:
        """Where the rules keep images from a destination, those that match no rule must not go to all of them."""
        named = [set(names) for rule in self.rules for names in (rule.to, rule.derived_to) if names]
        is_narrowed = any(not names >= self.destinations.keys() for names in named) and len(self.destinations) > 1
        if is_narrowed and (info.context or {}).get("check_databases", True) and not self.has_catch_all:
            common = (name for name in self.destinations if all(name in (rule.to or [name]) for rule in self.rules))
            to, is_taken = ", ".join(common) or SENDER, any(rule.name == "rest" for rule in self.rules)
            name = f"rest-{len(self.rules) + 1}" if is_taken else "rest"
            raise Problem(
                "some rules leave a destination out, but an object that matches no rule would go to every one; "
                f"say where it goes in a last rule, such as\n  - {{name: {name}, match: {{}}, to: [{to}]}}",
                "rules",
            )
        return self

    @property
    def has_catch_all(self) -> bool:
        anything = Rule.model_validate({"name": "anything", "match": {}})
        return any(hidden_by(anything, [rule]) for rule in self.rules)

    @cached_property
    def rules_hash(self) -> int:
        """It changes with anything that could give a series another decision."""
        return hashed(
            repr([(rule.model_dump(exclude={"match"}), rule.match) for rule in self.rules]), *self.destinations
        )

    def _is_us(self, destination: DicomDestination) -> bool:
        here = {self.listen.host, "localhost", "127.0.0.1"} if self.listen.host in ("0.0.0.0", "127.0.0.1") else set()
        return destination.port in self.listen.ports and destination.host in {self.listen.host, *here}

    @property
    def archives(self) -> list[str]:
        """The destinations on whose word a scanner may be told that an image is committed."""
        return [name for name, destination in self.destinations.items() if is_archive(destination)]

    def sender(self, ae_title: str, address: str) -> Sender | None:
        return next((sender for sender in self.senders or () if sender.admits(ae_title, address)), None)

    def callback(self, ae_title: str, address: str) -> Callback | None:
        sender = self.sender(ae_title, address)
        return sender.commitment if sender else None

    def calling_title(self, destination: DicomDestination) -> str:
        return destination.calling_ae_title or self.listen.ae_title

    def answers_to(self, called: str) -> bool:
        """Our own title, any that we call a destination with, and any that a rule matches on."""
        dicom = (entry for entry in self.destinations.values() if isinstance(entry, DicomDestination))
        titles = {title.casefold() for title in (self.listen.ae_title, *map(self.calling_title, dicom))}
        conditions = (condition for rule in self.rules for condition in rule.match if condition.keyword == CALLED)
        # A title that a rule only fails to exclude is not one of ours.
        return called.casefold() in titles or any(entry.wanted and entry.holds([called]) for entry in conditions)
