"""The contract between a delivery queue and a kind of destination, and the ways in which a delivery can fail."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS


@dataclass(frozen=True)
class OutgoingInstance:
    path: Path
    offset: int  # where the data set starts
    sop_class: str
    sop_instance: str
    syntax: str


class NotDelivered(Exception):
    """The message is in our words. `remark` is the destination's own, which may name any patient."""

    def __init__(self, reason: str, remark: str = "", retry_after_s: float = 0) -> None:
        super().__init__(reason)
        self.remark, self.retry_after_s = remark, retry_after_s


class Unavailable(NotDelivered):
    """The destination did not take the image this time. Most likely it is down, so the image is not charged."""


class Refused(NotDelivered):
    """The destination will not take this image, and would say so again."""


class NeedsSyntax(Exception):
    """The destination would take this image in another transfer syntax."""

    def __init__(self, syntax: str) -> None:
        super().__init__(syntax)
        self.syntax = syntax


class Channel(Protocol):
    def probe(self) -> None:
        """Raises Unavailable unless the destination answers."""

    def send(self, instance: OutgoingInstance) -> int:
        """Returns the destination's status, a success or a warning, once it has the image. Else raises."""

    def close(self) -> None:
        """The next call connects again."""


def failure(status: int, remark: str = "") -> NotDelivered | None:
    """What a storage status means for the image: None if it is stored (PS3.4 B.2.3, PS3.7 annex C)."""
    if status in (0x0000, 0x0001, 0x0107, 0x0116) or status >> 12 == 0xB:
        return None
    meaning = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", ""))[1] or "a failure"
    kind = Unavailable if status >> 8 == 0xA7 or status == 0x0213 else Refused
    return kind(f"status {status:04X}, {meaning}", remark)
