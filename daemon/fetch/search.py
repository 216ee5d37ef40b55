"""Finding studies, in archives that cap their answers and ignore keys. Every match is checked again here."""

import re
import statistics
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta

from pydicom import Dataset

from ..dicom.values import integer, text
from .source import Declined, Level, Matches, Source, Unavailable

MODALITIES = ("CT", "NM")
_REQUIRED = ("StudyDate", "StudyTime", "AccessionNumber", "Modality")  # PS3.4 C.6.2.1, as far as we ask for them
_STUDY_KEYS = (*_REQUIRED[:3], "NumberOfStudyRelatedSeries", "NumberOfStudyRelatedInstances")
_SECOND, _DAY = timedelta(seconds=1), timedelta(days=1)
_MAX_INDIVISIBLE = 20  # seconds that each have too many studies: the archive is then refusing whatever it is asked
_LAST_SECOND = time(23, 59, 59)


@dataclass(frozen=True)
class Study:
    uid: str
    attributes: Dataset = field(compare=False)

    @property
    def accession(self) -> str:
        return text(self.attributes, "AccessionNumber")

    @property
    def size(self) -> int:
        """In instances; zero if the archive does not say."""
        return integer(self.attributes, "NumberOfStudyRelatedInstances")

    @property
    def day(self) -> date | None:
        try:
            return date.fromisoformat(re.sub(r"\D", "", text(self.attributes, "StudyDate")))
        except ValueError:
            return None

    @property
    def moment(self) -> datetime | None:
        digits = text(self.attributes, "StudyTime").replace(":", "").partition(".")[0]
        with suppress(ValueError):
            return datetime.combine(self.day, time.fromisoformat(digits)) if self.day else None
        return None


@dataclass(frozen=True)
class Period:
    """Whole seconds on the archive's clock, with both ends included."""

    first: datetime
    last: datetime

    def holds(self, study: Study) -> bool:
        """A study with no time may be at any time of its day."""
        if study.moment:
            return self.first <= study.moment <= self.last
        return study.day is not None and self.first.date() <= study.day <= self.last.date()

    @property
    def is_one_day(self) -> bool:
        return self.first.date() == self.last.date()

    def keys(self) -> dict[str, str]:
        """A time range runs one second over, so that no fraction of a second falls between two ranges."""
        first, last = self.first, self.last
        if not self.is_one_day:
            return {"StudyDate": f"{first:%Y%m%d}-{last:%Y%m%d}"}
        end = "235959.999999" if last.time() == _LAST_SECOND else f"{last + _SECOND:%H%M%S}"
        times = {} if self == _days(first.date(), last.date()) else {"StudyTime": f"{first:%H%M%S}-{end}"}
        return {"StudyDate": f"{first:%Y%m%d}"} | times

    def split(self, answered: Collection[Study]) -> list["Period"]:
        """Before, at and after the median of an answer: a day of several, or a second of one day.

        There are no parts if it is one second, or if the answer shows that the archive cannot match more narrowly.
        """
        dated = [study for study in answered if study.day]
        if not all(map(Period(self.first, self.last + _SECOND).holds, dated)):
            return []
        moments = [
            study.moment or datetime.combine(study.day, time())
            for study in dated
            if study.day and self.holds(study) and (study.moment or not self.is_one_day)
        ]
        if answered and not moments:
            return []
        middle = self.first + timedelta(seconds=(self.last - self.first) // _SECOND // 2)
        pivot = statistics.median_low(moments or [middle])
        at = Period(pivot, pivot) if self.is_one_day else _days(pivot.date(), pivot.date())
        parts = Period(self.first, at.first - _SECOND), at, Period(at.last + _SECOND, self.last)
        return [part for part in parts if part.first <= part.last and part != self]


def _days(first: date, last: date) -> Period:
    return Period(datetime.combine(first, time()), datetime.combine(last, _LAST_SECOND))


def period_between(since: float | None, before: float | None) -> Period:
    """An open end reaches to 1970, or to tomorrow, since a scanner's clock may be ahead."""
    first = datetime.fromtimestamp(int(since or 0))
    end = (
        datetime.fromtimestamp(int(before)) if before is not None else datetime.combine(date.today(), time()) + 2 * _DAY
    )
    return Period(first, end - _SECOND)


def find(source: Source, level: Level, matching: Mapping[str, str], returned: Collection[str]) -> Matches:
    """An archive should ignore the optional keys that it lacks. One that fails over them is asked without."""
    try:
        return source.find(level, matching, returned)
    except Declined:
        plain = {key: value for key, value in matching.items() if key != "ModalitiesInStudy"}
        return source.find(level, plain, [key for key in returned if key in _REQUIRED])


class Search:
    def __init__(self, source: Source, more_keys: Collection[str]) -> None:
        self._source, self._keys = source, list(dict.fromkeys([*_STUDY_KEYS, *more_keys]))
        self._longest = 0  # of the answers so far: a shorter one cannot have met the archive's cap
        self._cap: int | None = None  # the length of an answer that proved to lack matches
        self._indivisible: list[tuple[date, Matches]] = []

    def named(self, keyword: str, value: str) -> list[Study]:
        """The studies that have this accession number or UID."""
        matches = find(self._source, "STUDY", {keyword: value}, self._keys)
        if matches.is_cut:
            raise Declined("it would not list all its matches")
        return [study for study in _studies(matches) if text(study.attributes, keyword).casefold() == value.casefold()]

    def within(self, period: Period) -> list[Study]:
        """The studies that may have CT or NM, the latest first. See `capped_days` afterwards."""
        days = _days(period.first.date(), period.last.date())
        found = {study for modality in MODALITIES for study in self._all(days, modality) if period.holds(study)}
        return sorted(found, key=lambda study: (study.day, study.moment or datetime.min, study.uid), reverse=True)

    @property
    def capped_days(self) -> list[date]:
        """Those of which the archive would not list every study, however narrow the question."""
        return sorted({day for day, answer in self._indivisible if answer.is_cut or len(answer.found) == self._cap})

    def _all(self, period: Period, modality: str) -> set[Study]:
        """Some archives cap an answer and do not say so. The longest yet is therefore asked for again in parts."""
        matches = find(self._source, "STUDY", period.keys() | {"ModalitiesInStudy": modality}, self._keys)
        found = set(_studies(matches))
        if not matches.is_cut and (not found or len(found) < self._longest):
            return found
        self._longest = max(self._longest, len(found))
        parts = period.split(found)
        if not parts and len(self._indivisible) >= _MAX_INDIVISIBLE and not found:
            raise Unavailable("it answers every query with too many matches, or too few resources")
        if not parts or (period.is_one_day and not all(study.moment for study in found)):
            self._indivisible.append((period.first.date(), matches))
        try:
            found = found.union(*(self._all(part, modality) for part in parts))
        except Declined:  # it cannot match on the time
            self._indivisible.append((period.first.date(), matches))
        if len(found) > len(matches.found) > 1:
            self._cap = len(matches.found)
        return found


def _studies(matches: Matches) -> list[Study]:
    return [Study(uid, attributes) for uid, attributes in matches.found.items()]
