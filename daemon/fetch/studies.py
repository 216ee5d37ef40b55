"""A study as an archive lists it, and a period in which to look for studies."""

import re
import statistics
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta

from pydicom import Dataset

from ..dicom.values import integer, text

_SECOND, _DAY = timedelta(seconds=1), timedelta(days=1)
_LAST_SECOND = time(23, 59, 59)
_TIME = re.compile(r"(\d\d)(?::?(\d\d)(?::?(\d\d))?)?(?![\d:])")


@dataclass(frozen=True)
class Study:
    uid: str  # empty if the archive gave none
    attributes: Dataset = field(compare=False)
    likeness: tuple[str, ...] = ()  # tells apart those that have no UID

    @property
    def accession(self) -> str:
        return text(self.attributes, "AccessionNumber")

    @property
    def size(self) -> int:
        """In instances; zero if the archive does not say."""
        return integer(self.attributes, "NumberOfStudyRelatedInstances")

    @property
    def modalities(self) -> set[str]:
        """A hint only: some archives name just the first, or the one that was ordered."""
        return set(re.findall(r"\w+", text(self.attributes, "ModalitiesInStudy").upper()))

    @property
    def day(self) -> date | None:
        with suppress(ValueError):
            return date.fromisoformat(re.sub(r"\D", "", text(self.attributes, "StudyDate"))[:8])
        return None

    @property
    def moment(self) -> datetime | None:
        """As written, which is how the archive matches it: a fraction or a UTC offset is left out."""
        if self.day and (written := _TIME.match(text(self.attributes, "StudyTime"))):
            hour, minute, second = map(int, written.groups("0"))
            with suppress(ValueError):
                return datetime.combine(self.day, time(hour, minute, second))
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

    @property
    def whole_days(self) -> tuple[date, date]:
        """The first and the last day that it holds whole."""
        return (self.first - _SECOND + _DAY).date(), (self.last + _SECOND - _DAY).date()

    def keys(self) -> dict[str, str]:
        """A time range runs one second over, so that no fraction of a second falls between two ranges."""
        first, last = self.first, self.last
        if not self.is_one_day:
            return {"StudyDate": f"{first:%Y%m%d}-{last:%Y%m%d}"}
        end = "235959.999999" if last.time() == _LAST_SECOND else f"{last + _SECOND:%H%M%S}"
        times = {} if self == whole_days(first.date(), last.date()) else {"StudyTime": f"{first:%H%M%S}-{end}"}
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
        at = Period(pivot, pivot) if self.is_one_day else whole_days(pivot.date(), pivot.date())
        parts = Period(self.first, at.first - _SECOND), at, Period(at.last + _SECOND, self.last)
        return [part for part in parts if part.first <= part.last and part != self]


def whole_days(first: date, last: date) -> Period:
    return Period(datetime.combine(first, time()), datetime.combine(last, _LAST_SECOND))


def period_between(since: float | None, before: float | None) -> Period:
    """An open end reaches to 1970, or to tomorrow, since a scanner's clock may be ahead."""
    first = datetime.fromtimestamp(int(since or 0))
    end = (
        datetime.fromtimestamp(int(before)) if before is not None else datetime.combine(date.today(), time()) + 2 * _DAY
    )
    return Period(first, end - _SECOND)
