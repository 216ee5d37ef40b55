"""The contract between fetching and a kind of archive, and the ways in which a request to one can fail."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from pydicom import Dataset

Level = Literal["STUDY", "SERIES", "IMAGE"]
UNIQUE_KEYS: dict[Level, str] = {"STUDY": "StudyInstanceUID", "SERIES": "SeriesInstanceUID", "IMAGE": "SOPInstanceUID"}


class FetchError(Exception):
    """The message is in our words, and names no patient."""


class Unavailable(FetchError):
    """The next request would most likely fail too."""


class Declined(FetchError):
    """The archive answered this request with a failure."""


@dataclass(frozen=True)
class Matches:
    found: dict[str, Dataset]  # by UID
    is_cut: bool = False  # the archive has said that there are more than it will list


class Inbox(Protocol):
    """Where the images of one retrieval arrive."""

    def collect(self) -> bool:
        """Call often while the archive is sending. Returns whether an image has come since the last call."""

    def store(self, file: Path) -> None:
        """Hand over a file that was downloaded."""


class Source(Protocol):
    def find(self, level: Level, matching: Mapping[str, str], returned: Collection[str]) -> Matches:
        """Keys are given by keyword. Below STUDY, `matching` holds the UIDs of the levels above."""

    def retrieve(self, study: str, series: str, instances: Sequence[str], inbox: Inbox) -> int:
        """Those instances, or with none the whole series. Returns how many the archive says that it sent."""

    def close(self) -> None:
        """The next call connects again."""
