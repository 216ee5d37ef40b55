"""The contract between fetching and a kind of archive, and the ways in which a request to one can fail."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from pydicom import Dataset

from ..dicom.values import text

Level = Literal["STUDY", "SERIES", "IMAGE"]
UNIQUE_KEYS: dict[Level, str] = {"STUDY": "StudyInstanceUID", "SERIES": "SeriesInstanceUID", "IMAGE": "SOPInstanceUID"}
FEW_TRIES, MANY_TRIES = 3, 6
PATIENCE = 4  # times `timeout_s`, for the next image: the archive may have to recall it, and the node may slow it down
MAX_MATCHES = 100_000  # in one answer; the rest is cut off
IF_SLOW = "if it is just slow, raise timeout_s"
IF_DOWN = "check that it is running, and that its settings here are right"
IF_STUDIES_ONLY = "if it sends only whole studies, have it allow retrieval at the SERIES level"
IF_CAPPED = "raise its limit on query results"


class FetchError(Exception):
    """What was refused, and what to do if that is known. Both are in our words, and name no patient and no UID.

    `tries` is how often the request is worth making in all.
    """

    def __init__(self, reason: str, fix: str = "", tries: int = 1, retry_after_s: float = 0) -> None:
        super().__init__(reason)
        self.reason, self.fix, self.tries, self.retry_after_s = reason, fix, tries, retry_after_s

    def __str__(self) -> str:
        return f"{self.reason}; {self.fix}" if self.fix else self.reason


class Unavailable(FetchError):
    """The failure would have been the same for any study."""


class Busy(FetchError):
    """The archive has asked for a pause."""


class Declined(FetchError):
    """This request failed. A plainer or a narrower one might not."""


class Unsupported(Declined):
    """The archive would not take the request as it was put, perhaps for its level, its keys or its size."""


class Silent(Declined):
    """The archive made no progress in the time allowed."""


def lacking(key: str) -> Declined:
    return Declined(f"it gave a match with no {key}", "have it return that attribute in its answers to queries")


@dataclass
class Matches:
    found: dict[str, Dataset] = field(default_factory=dict)  # by UID
    is_cut: bool = False  # there are more than the archive has listed
    nameless: dict[tuple[str, ...], Dataset] = field(default_factory=dict)  # those with no UID, by their values

    def __len__(self) -> int:
        return len(self.found) + len(self.nameless)

    def add(self, level: Level, match: Dataset) -> bool:
        """Returns whether it is new."""
        before = len(self)
        if uid := text(match, UNIQUE_KEYS[level]):
            self.found[uid] = match
        else:
            self.nameless[tuple(text(match, tag) for tag in sorted(match.keys()))] = match
        return len(self) > before


class Inbox(Protocol):
    """Where the images of one request arrive."""

    @property
    def move_id(self) -> int:
        """The Message ID for a C-MOVE, by which the node knows its images."""

    def collect(self) -> bool:
        """Call often while the archive is sending. Returns whether a new image has come since the last call."""

    def store(self, file: Path) -> bool:
        """Hand over a file that was downloaded. Returns whether it is a new image."""


class Source(Protocol):
    """Each call makes its request once, and raises FetchError."""

    def find(self, level: Level, matching: Mapping[str, str], returned: Collection[str]) -> Matches:
        """Keys are given by keyword. Unless `matching` holds the UIDs of the levels above, the query is relational."""

    def retrieve(self, study: str, series: str, instances: Sequence[str], inbox: Inbox) -> int | None:
        """Those instances, or with none the whole series.

        Returns how many the archive says that it sent, or None if they have all been through `inbox.store`.
        """

    def require_retrieval(self) -> None:
        """Raises Unavailable if the archive shows, with no image being asked for, that it would send none."""

    def close(self) -> None:
        """The next call connects again."""
