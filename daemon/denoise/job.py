"""What a worker is asked to do with an image, and what it answers."""

from dataclasses import dataclass
from typing import Literal

from ..dicom.fingerprint import Fingerprint

Method = Literal["adaptive", "paper"]
Strength = Literal["low", "medium", "high"]

JOB_TIMEOUT_S = 120.0


@dataclass(frozen=True)
class Settings:
    filter: str  # a key of `table.FILTERS`
    method: Method = "adaptive"
    strength: Strength = "medium"
    database: str | None = None  # a path, or None for the built-in one
    database_digest: str | None = None  # what that file held when the plan was made
    series_description: str | None = None  # a template for `naming`, or None for the default
    series_number: int | None = None
    series_number_offset: int | None = None


@dataclass(frozen=True)
class Derived:
    sop_instance: str
    syntax: str
    size: int  # of the file
    fingerprint: Fingerprint
    noise_before: float  # as the filter's `NoiseMeasure` describes it
    noise_after: float
    series: str = ""  # the derived Series Instance UID
    identity: str = ""  # `Identity.description`
    caveat: str = ""  # as in `Filtered`
