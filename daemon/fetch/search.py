"""Finding studies, in archives that cap their answers and ignore keys. Every match is checked again here."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime

from pydicom.datadict import dictionary_description

from ..dicom.values import text
from .listing import MODALITIES
from .queries import Queries
from .source import IF_CAPPED, Declined, Matches, Silent, lacking
from .studies import Period, Study, whole_days

_KEYS = ("StudyDate", "StudyTime", "AccessionNumber", "ModalitiesInStudy")
_COUNTS = ("NumberOfStudyRelatedSeries", "NumberOfStudyRelatedInstances")
_MOST_REFUSED = 20  # periods that are refused however short they are made; after that, none is split
_LEAST_CAP = 5  # a shorter answer is not worth ten more queries
_CAPPED = f"it will not list all its studies; {IF_CAPPED}"


@dataclass(frozen=True, order=True)
class Unlisted:
    """Days of which the archive has not listed every study."""

    first: date
    last: date
    reason: str

    @property
    def days(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first} to {self.last}"


class Search:
    def __init__(self, queries: Queries, more_keys: Collection[str]) -> None:
        self._queries, self._keys = queries, list(dict.fromkeys([*_KEYS, *_COUNTS, *more_keys]))
        self._longest = 0  # of the answers so far: a shorter one cannot have met the archive's cap
        self._cap: int | None = None  # the length of an answer that proved to lack matches
        self._indivisible: list[tuple[Period, Matches]] = []
        self._refused: list[tuple[Period, str]] = []
        self._probed: set[tuple[bool, bool]] = set()  # the forms of query that the archive is known to take

    def named(self, keyword: str, value: str, more_keys: Collection[str] = ()) -> list[Study]:
        """The studies that have this accession number or UID."""
        matches = self._queries.find("STUDY", {keyword: value}, [*self._keys, "PatientID", *more_keys])
        if matches.is_cut:
            raise Declined("it would not list all its matches", IF_CAPPED)
        told = {study: text(study.attributes, keyword).casefold() for study in _studies(matches)}
        if "" in told.values() and value.casefold() not in told.values():
            raise lacking(dictionary_description(keyword))
        return [study for study in told if told[study] == value.casefold()]

    def study_of(self, series: str, likely: Collection[str]) -> str:
        """The UID of the study that holds a series. The `likely` ones are tried first, as any archive allows that."""
        failure = ""
        for above in (*({"StudyInstanceUID": study} for study in likely), {}):
            try:
                matching = above | {"SeriesInstanceUID": series}
                found = self._queries.find("SERIES", matching, ["StudyInstanceUID"], most_tries=2).found
            except Declined as error:
                failure = f" ({error})"
                continue
            if series in found and (study := above.get("StudyInstanceUID") or text(found[series], "StudyInstanceUID")):
                return study
        raise Declined(f"the archive does not find it by its UID alone{failure}", "add --study or --accession")

    def within(self, period: Period) -> list[Study]:
        """The studies of a period, the latest first, and then any that have no date. See `unlisted` afterwards.

        They are of every modality, since archives match Modalities in Study in too many wrong ways.
        """
        found = self._all(whole_days(period.first.date(), period.last.date()))
        kept = (study for study in found if period.holds(study) or not study.day)
        return sorted(kept, key=lambda one: (one.day or date.min, one.moment or datetime.min, one.uid), reverse=True)

    @property
    def unlisted(self) -> list[Unlisted]:
        capped = [(part, _CAPPED) for part, answer in self._indivisible if answer.is_cut or len(answer) == self._cap]
        return sorted({Unlisted(part.first.date(), part.last.date(), why) for part, why in capped + self._refused})

    def _all(self, period: Period) -> set[Study]:
        """Some archives cap an answer and do not say so. The longest yet is therefore asked for again in parts."""
        try:
            matches = self._ask(period)
        except Declined as error:
            return self._despite(error, period)
        found = _studies(matches)
        if not matches.is_cut and (not found or len(found) < self._longest):
            return found
        self._longest = max(self._longest, len(found))
        parts = period.split(found) if found or len(self._indivisible) < _MOST_REFUSED else []
        is_divided = bool(parts) and not (period.is_one_day and not all(study.moment for study in found))
        try:
            found = found.union(*map(self._all, parts))
        except Declined:  # it cannot match on the time
            is_divided = False
        if not is_divided:
            self._indivisible.append((period, matches))
            found |= self._by_other_keys(period, len(matches)) if matches.is_cut or len(matches) > 1 else set()
        if len(found) > len(matches) > 1:
            self._cap = len(matches)
        return found

    def _despite(self, refusal: Declined, period: Period) -> set[Study]:
        """What the parts of a refused period give. Raises Declined if the archive refuses every query of its form.

        Otherwise the cause is among its matches: one that the archive cannot read, or too many. dcm4chee reports its
        cap with the status of any other failure.
        """
        time = period.keys().get("StudyTime", "")
        if (form := (period.is_one_day, bool(time))) not in self._probed:
            self._queries.probe(not period.is_one_day, time)
            self._probed.add(form)
            return self._all(period)  # the trouble may have passed meanwhile
        known, found = len(self._refused), set[Study]()
        if known < _MOST_REFUSED and not (period.is_one_day and isinstance(refusal, Silent)):
            with suppress(Declined):  # it cannot match on the time
                found = found.union(*map(self._all, parts := period.split([])))
                is_explained = len(found) > max(self._longest, 1) or len(self._refused) > known
                if parts and (is_explained or not period.is_one_day):
                    return found
                return _studies(self._whole(period))  # or it holds studies with no time, which are in no part
        self._refused.append((period, str(refusal)))
        return found | (set() if isinstance(refusal, Silent) else self._by_other_keys(period, 0))

    def _by_other_keys(self, period: Period, answered: int) -> set[Study]:
        """The last ways to narrow a query. They may find more, but never show that there are no others."""
        narrower = [{"ModalitiesInStudy": modality} for modality in sorted(MODALITIES)]
        narrower += [{"AccessionNumber": f"*{digit}"} for digit in range(10) if answered >= _LEAST_CAP]
        found: set[Study] = set()
        for keys in narrower:
            with suppress(Declined):
                found |= _studies(self._ask(period, **keys))
        return found

    def _whole(self, period: Period) -> Matches:
        if (matches := self._ask(period)).is_cut:
            raise Declined(_CAPPED)
        return matches

    def _ask(self, period: Period, **more: str) -> Matches:
        return self._queries.find("STUDY", period.keys() | more, self._keys, most_tries=1)


def _studies(matches: Matches) -> set[Study]:
    nameless = {Study("", match, values) for values, match in matches.nameless.items()}
    return nameless | {Study(uid, match) for uid, match in matches.found.items()}
