"""The contract between a delivery queue and a kind of destination, and the ways in which a delivery can fail."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class OutgoingInstance:
    path: Path
    offset: int  # where the data set starts
    sop_class: str
    sop_instance: str
    syntax: str
    other_syntaxes: tuple[str, ...] = ()  # those that it can be transcoded to, best first


class NotDelivered(Exception):
    """A store has failed. The message is ours, and `remark` is the destination's, which may name any patient."""

    def __init__(self, reason: str, remark: str = "", retry_after_s: float = 0) -> None:
        super().__init__(reason)
        self.remark, self.retry_after_s = remark, retry_after_s


class Unavailable(NotDelivered):
    """The destination did not take the image this time. Most likely it is down, so the image is never held for it."""


class Unreachable(Unavailable):
    """The failure would have been the same with any image."""


class ProcessingFailure(Unavailable):
    """Status 0110, which an archive gives both when its database is down and when it cannot read the image."""


class Refused(NotDelivered):
    """The destination will not take this image, and would say so again."""


class AlreadyStored(NotDelivered):
    """The destination has an image with this UID, and keeps that one."""


class NeedsSyntax(Exception):
    """The destination would take this image in another transfer syntax."""

    def __init__(self, syntax: str) -> None:
        super().__init__(syntax)
        self.syntax = syntax


class Channel(Protocol):
    """One association or HTTP connection. Only one thread uses it at a time."""

    @property
    def is_open(self) -> bool: ...

    def is_ready_for(self, instance: OutgoingInstance) -> bool:
        """Whether `send` needs no negotiation first, which a destination with a limit might refuse or keep waiting."""

    def prepare(self, instance: OutgoingInstance) -> None:
        """Negotiate for images like this one. Raises Unavailable."""

    def probe(self) -> None:
        """Raises Unavailable unless the destination answers."""

    def send(self, instance: OutgoingInstance) -> int:
        """Returns the destination's status, a success or a warning, once it has the image. Else raises."""

    def close(self) -> None:
        """End the connection. The next call connects again."""
