"""Which of a study's series to fetch, and why not the others."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from pydicom import Dataset

from ..config.schema import Config
from ..denoise.eligibility import SkipReason
from ..dicom.values import integer, text, words
from ..spool.derived.series import forget_lost
from ..spool.history.coverage import Coverage, derived_series
from ..spool.history.scans import shown_name
from ..spool.store.database import Database
from .forecast import could_be_filtered, keys_at, looks_derived, skip_reason
from .listing import MODALITIES, SERIES_SIZE, series_of
from .queries import Queries
from .source import Declined, Matches, Silent
from .studies import Study

_SCANNER_KEYS = ("StationName", "ManufacturerModelName", "ProtocolName")
_BY_RULE = (SkipReason.NO_RULE, SkipReason.NO_FILTER, SkipReason.MEASUREMENT)


@dataclass(frozen=True)
class Series:
    study: str
    uid: str
    modality: str
    description: str
    station: str  # this and the protocol are empty if the archive does not tell
    protocol: str
    size: int  # in instances; zero if the archive does not tell
    received: int  # of them, by the history, if that counts
    skipped: SkipReason | None = None  # why no rule would filter any of it
    wanted: frozenset[str] = frozenset()  # the instances listed that a filter could take
    is_listed: bool = False  # the archive has listed all its instances
    is_in_history: bool = False  # all that is wanted has arrived


@dataclass(frozen=True)
class Contents:
    series: list[Series]  # those of CT and NM
    doubt: str  # why there may be more, if there may
    listed: frozenset[str] = frozenset()  # the UIDs of all the study's series, unless there is doubt


class Selector:
    def __init__(self, queries: Queries, config: Config, name: str, database: Database | None) -> None:
        self._queries, self._config, self._name, self._database = queries, config, name, database
        self._series_keys = sorted({*_SCANNER_KEYS, *keys_at("SERIES", config)})
        self._image_keys = keys_at("IMAGE", config)
        self._lists_images = True

    def coverage(self, series: str) -> Coverage:
        return Coverage(self._database, series)

    def note_lost(self, series: str, contents: Contents) -> None:
        """Before a series is fetched again: an edit to a derived series that the archive has lost no longer counts."""
        if self._database and contents.listed:
            with self._database.transaction() as sql:
                forget_lost(sql, series, self._name, contents.listed)

    def contents(self, study: Study, counts: Callable[[Coverage], bool], chosen: Collection[str] = ()) -> Contents:
        """Of the `chosen` series, or of all. `counts` says whether to go by what the history has of a series."""
        found, doubt = series_of(self._queries, study, self._series_keys)
        derived = derived_series(self._database, study.uid)
        ours = [
            self._judged(study, match, uid in derived, counts)
            for uid, match in found.items()
            if words(match, "Modality") in (*MODALITIES, "") and (uid in chosen or not chosen)
        ]
        return Contents(
            ours, "" if chosen and found.keys() >= set(chosen) else doubt, frozenset(() if doubt else found)
        )

    def _judged(self, study: Study, match: Dataset, is_derived: bool, counts: Callable[[Coverage], bool]) -> Series:
        uid, count = text(match, "SeriesInstanceUID"), integer(match, SERIES_SIZE)
        skipped = SkipReason.OWN_OUTPUT if is_derived else self._reason(study, match)
        coverage = known if counts(known := self.coverage(uid)) else Coverage(None, uid)
        modality, description = words(match, "Modality"), text(match, "SeriesDescription")
        name, model, protocol = (
            shown_name(self._database, key, text(match, key), study.attributes) for key in _SCANNER_KEYS
        )
        station = name or model
        series = Series(study.uid, uid, modality, description, station, protocol, count, coverage.received, skipped)
        is_counted = 0 < count <= coverage.received  # yet an image may have been replaced, so UIDs decide if they can
        if skipped or (is_counted and len(coverage.instances) < count):
            return replace(series, is_in_history=is_counted)
        images = self._images(study, uid)
        if looks_derived(study.uid, match, list(images.found.values())):
            return replace(series, size=count or len(images), skipped=SkipReason.OWN_OUTPUT)
        reasons = {instance: self._reason(study, match, image) for instance, image in images.found.items()}
        wanted = frozenset(
            instance
            for instance, reason in reasons.items()
            if reason is None or (reason in _BY_RULE and could_be_filtered(match, images.found[instance]))
        )
        if not reasons or images.is_cut or images.nameless or len(reasons) < count:
            return replace(series, wanted=wanted, is_in_history=is_counted and coverage.has_all(wanted))
        # The rules judge a series by one image, and then it is filtered whole.
        skipped = None if None in reasons.values() else reasons[min(wanted or reasons)]
        is_had = coverage.has_all(wanted)
        return replace(series, size=len(reasons), skipped=skipped, wanted=wanted, is_listed=True, is_in_history=is_had)

    def _images(self, study: Study, series: str) -> Matches:
        """None, if the archive fails to list them: a series can be fetched without."""
        above = {"StudyInstanceUID": study.uid, "SeriesInstanceUID": series}
        try:
            return self._queries.find("IMAGE", above, self._image_keys, 1) if self._lists_images else Matches()
        except Declined as error:
            self._lists_images = not isinstance(error, Silent)
            return Matches()

    def _reason(self, study: Study, *answers: Dataset) -> SkipReason | None:
        return skip_reason(self._config, self._name, study.attributes, *answers)
