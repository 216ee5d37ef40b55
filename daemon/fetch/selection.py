"""Which of a study's series to fetch, and why not the others."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from pydicom import Dataset

from ..config.schema import Config
from ..denoise.eligibility import SkipReason
from ..dicom.values import integer, text, words
from ..spool.history.reader import History
from ..spool.history.records import Query
from ..spool.history.records import Series as Entry
from .forecast import keys_at, looks_derived, skip_reason
from .search import MODALITIES, Study, find
from .source import Declined, Matches, Source


@dataclass(frozen=True)
class Series:
    study: str
    uid: str
    modality: str
    description: str
    size: int  # in instances; zero if the archive does not tell
    received: int  # of them, by the history
    skipped: SkipReason | None = None  # why no rule would filter any of it
    wanted: frozenset[str] = frozenset()  # the instances listed that a rule may filter
    is_listed: bool = False  # the archive has listed all its instances

    @property
    def is_in_history(self) -> bool:
        return 0 < self.size <= self.received


@dataclass(frozen=True)
class Contents:
    series: list[Series]  # those of CT and NM
    is_cut: bool  # the archive would not list them all


class Selector:
    def __init__(self, source: Source, config: Config, name: str, history: History | None) -> None:
        self._source, self._config, self._name, self._history = source, config, name, history
        self._series_keys = ["Modality", "NumberOfSeriesRelatedInstances", *keys_at("SERIES", config)]
        self._image_keys = keys_at("IMAGE", config)

    def contents(self, study: Study, only_missing: bool) -> Contents:
        """With `only_missing`, a series that the history has whole is not looked into."""
        entries = list(self._history.find(Query(study=study.uid))) if self._history else []
        matches = self._series_of(study)
        ours = (match for match in matches.found.values() if words(match, "Modality") in (*MODALITIES, ""))
        return Contents([self._judged(study, match, entries, only_missing) for match in ours], matches.is_cut)

    def _series_of(self, study: Study) -> Matches:
        above = {"StudyInstanceUID": study.uid}
        matches = find(self._source, "SERIES", above, self._series_keys)
        total = integer(study.attributes, "NumberOfStudyRelatedSeries")
        if not matches.is_cut and len(matches.found) >= max(total, 1):
            return matches
        parts = [find(self._source, "SERIES", above | {"Modality": kind}, self._series_keys) for kind in MODALITIES]
        found = matches.found | {uid: match for part in parts for uid, match in part.found.items()}
        is_at_cap = len(found) < total and any(1 < len(matches.found) == len(part.found) for part in parts)
        return Matches(found, is_at_cap or any(part.is_cut for part in parts))

    def _judged(self, study: Study, match: Dataset, entries: Sequence[Entry], only_missing: bool) -> Series:
        uid, count = text(match, "SeriesInstanceUID"), integer(match, "NumberOfSeriesRelatedInstances")
        received = max((entry.received for entry in entries if entry.series == uid), default=0)
        about = study.uid, uid, text(match, "Modality"), text(match, "SeriesDescription")
        is_derived = any(entry.derived_series == uid for entry in entries)
        skipped = SkipReason.OWN_OUTPUT if is_derived else self._skip_reason(study, match)
        if skipped or (only_missing and 0 < count <= received):
            return Series(*about, count, received, skipped)
        images = self._images(study, uid)
        if looks_derived(study.uid, match, list(images.found.values())):
            return Series(*about, count or len(images.found), received, SkipReason.OWN_OUTPUT)
        reasons = {instance: self._skip_reason(study, match, image) for instance, image in images.found.items()}
        wanted = frozenset(instance for instance, reason in reasons.items() if reason is None)
        is_listed = bool(reasons) and not images.is_cut and len(reasons) >= count
        if is_listed and self._history and wanted <= self._history.instances(uid, wanted):
            received = len(reasons)  # in parts from several senders, or without the images that no rule filters
        skipped = next(iter(reasons.values())) if is_listed and not wanted else None
        return Series(*about, len(reasons) if is_listed else count, received, skipped, wanted, is_listed)

    def _images(self, study: Study, series: str) -> Matches:
        with suppress(Declined):  # not every archive lists instances
            above = {"StudyInstanceUID": study.uid, "SeriesInstanceUID": series}
            return find(self._source, "IMAGE", above, self._image_keys)
        return Matches({})

    def _skip_reason(self, study: Study, *answers: Dataset) -> SkipReason | None:
        return skip_reason(self._config, self._name, study.attributes, *answers)
