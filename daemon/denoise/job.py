"""What a worker is asked to do with an image, and what it answers."""

import hashlib
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

from ..dicom.fingerprint import Fingerprint
from .eligibility import SkipReason

Method = Literal["adaptive", "paper"]
Strength = Literal["low", "medium", "high"]

JOB_TIMEOUT_S = 120.0
# Each filter's ALGORITHM_VERSION, for the node's own process, which never imports a filter. A test compares the two.
ALGORITHM_VERSIONS = {"lc-nlm": 4, "aar": 4}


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
    renamed: str | None = None  # the Series Description that an archive has given the derived series
    filter_measurements: bool = False  # it changes no pixel, so it is no part of the recipe

    @property
    def despite(self) -> tuple[SkipReason, ...]:
        """The reasons for passing through that these settings overrule."""
        return (SkipReason.MEASUREMENT,) if self.filter_measurements else ()

    @property
    def recipe(self) -> str:
        """Equal for settings that make the same derived series, whatever it is called. The spool stores it."""
        version, database = ALGORITHM_VERSIONS.get(self.filter), self.database_digest or self.database
        return _digest(version, self.filter, self.method, self.strength, database)


@cache
def _digest(*parts: int | str | None) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


class Dose(NamedTuple):
    """Of a source object: means over its frames, or None for what is not known."""

    exposure: float | None = None  # CTDIvol in mGy, or the counts of all an NM object's frames
    diameter_mm: float | None = None  # water-equivalent
    cut_off: float | None = None  # as in `ct_size.Size`
    ssde_mgy: float | None = None


NO_DOSE = Dose()


@dataclass(frozen=True)
class Derived:
    sop_instance: str
    syntax: str
    size: int  # of the file
    fingerprint: Fingerprint | None
    noise_before: float  # as the filter's `NoiseMeasure` describes it
    noise_after: float
    series: str = ""  # the derived Series Instance UID
    identity: str = ""  # `Identity.description`
    caveat: str = ""  # as in `Filtered`
    name: str = ""  # its Series Description
    subject: bytes = b""  # `rejection.subject_of` it
    dose: Dose = NO_DOSE
