"""Each source series of CT and NM once, as arrays, for the report and for the watch on the scanners."""

import itertools
import sqlite3
import time
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...denoise.eligibility import SkipReason
from ..records import Protocol
from ..store.database import Database
from .writer import protocol_id

# With more of the body's girth at the edge of the field, the diameter is typically over 2% too small.
MOST_CUT_OFF = 0.25
_SMALLEST_FITTED_MM = 60  # the reports' tables begin here
_IS_WHOLE = f"cut_off_sum <= {MOST_CUT_OFF} * sized"
# All are numbers, with 0 for what is not known, so that a million rows go straight into one array.
_OF_THE_HISTORY = f"""
SELECT ifnull(first_entry, id), first_seen, protocol, study_key, rank, is_recent, measured,
    iif(measured, iif(caveat = '', 0, word(caveat)), iif(reason = '', 0, word(reason))),
    ifnull(noise_before_sum / measured, 0), ifnull(noise_after_sum / measured, 0),
    coalesce(exposure_sum / exposures, stated_sum / stated, 0), ifnull(iif({_IS_WHOLE}, diameter_sum / sized, 0), 0),
    ifnull(iif({_IS_WHOLE} AND diameter_sum >= {_SMALLEST_FITTED_MM} * sized, ssde_sum / dosed, 0), 0)
FROM history NOT INDEXED WHERE protocol AND first_seen >= :since AND first_seen < :before
    AND id >= (SELECT min(+id) FROM history INDEXED BY history_by_start WHERE first_at >= :since)
UNION ALL SELECT 0, at, protocol, 0, 0, 0, 0, word(reason), 0, 0, 0, 0, 0
FROM skipped WHERE at >= :since AND at < :before
"""
Column = NDArray[Any]


@dataclass(frozen=True)
class Scans:
    """The columns have a value for each series. A figure is its mean over the series, or 0 if it is not known."""

    protocols: dict[int, Protocol]
    words: list[str]
    entry: Column  # its first in the history; 0 if catch-up skipped it
    at: Column  # when it first arrived
    protocol: Column
    study: Column  # 40 bits of a hash
    rank: Column  # a `Rank`
    is_recent: Column  # it came within a day or so of its study
    denoised: Column  # images
    why: Column  # an index into `words`: the caveat if it was denoised, or else its `SkipReason`; 0 for neither
    noise_before: Column
    noise_after: Column
    exposure: Column  # CTDIvol in mGy, or an NM object's counts
    diameter_mm: Column
    ssde_mgy: Column

    @cached_property
    def patient_mm(self) -> Column:
        """Its diameter, or else that of another series in its study: a thick series is seldom measured itself."""
        sized = np.flatnonzero(self.diameter_mm)
        if not len(sized):
            return self.diameter_mm
        sized = sized[np.argsort(self.study[sized], kind="stable")]
        lacking, found = np.flatnonzero(self.diameter_mm == 0), self.diameter_mm.copy()
        other = sized[np.searchsorted(self.study[sized], self.study[lacking]).clip(max=len(sized) - 1)]
        found[lacking] = np.where(self.study[other] == self.study[lacking], self.diameter_mm[other], 0)
        return found

    def where(self, chosen: Column) -> Self:
        return replace(self, **{field.name: getattr(self, field.name)[chosen] for field in fields(self)[2:]})


def read_scans(database: Database, since: float, before: float) -> Scans:
    """Those that first arrived in that time. The database is busy meanwhile, so give it one that no stage uses."""
    words = {"": 0}
    with database.reading() as sql:
        sql.create_function("word", 1, lambda word: words.setdefault(word, len(words)))
        rows = sql.cursor()
        rows.row_factory = None
        rows.execute(_OF_THE_HISTORY, {"since": since, "before": before})
        table = np.fromiter(itertools.chain.from_iterable(rows), float).reshape(-1, len(fields(Scans)) - 2)
        found = sql.execute(f"SELECT id, {', '.join(Protocol._fields)} FROM protocols")
        protocols = {number: Protocol(*rest) for number, *rest in found}
    kinds = np.int64, float, np.int64, np.int64, np.int8, bool, np.int32, np.int32, *[np.float32] * 5
    scans = Scans(protocols, list(words), *(column.astype(kind) for column, kind in zip(table.T, kinds, strict=True)))
    return scans.where(_one_entry_each(scans))


def _one_entry_each(scans: Scans) -> Column:
    """Of a series' entries, that with the most denoised images, else the best described, else the first."""
    first = scans.entry - scans.entry[scans.entry > 0].min(initial=2**62) + 1
    first[scans.entry == 0] = 0
    is_kept: Column = (np.bincount(first)[first] == 1) | (first == 0)
    rivals = np.flatnonzero(~is_kept)
    rivals = rivals[np.lexsort((-scans.rank[rivals], -scans.denoised[rivals], first[rivals]))]
    is_kept[rivals[np.diff(first[rivals], prepend=0) != 0]] = True
    return is_kept


def note_skipped(database: Database, skipped: Collection[tuple[str, Protocol, SkipReason]]) -> None:
    """Catch-up has left these series, by UID. It may say so again. Those that have arrived are left out."""

    def is_news(sql: sqlite3.Connection, series: str, reason: SkipReason) -> bool:
        arrived = "SELECT 1 FROM history WHERE series = ?1"
        known = f"SELECT 1 FROM skipped WHERE series = ?1 AND reason = ?2 UNION ALL {arrived}"
        return not sql.execute(known, (series, reason)).fetchone()

    with database.reading() as sql:
        if news := [one for one in skipped if is_news(sql, one[0], one[2])]:
            with database.transaction(wakes=(), synced=False):
                sql.executemany(
                    "INSERT INTO skipped VALUES (?, ?, ?, ?, steady()) "
                    "ON CONFLICT (series) DO UPDATE SET reason = excluded.reason",
                    [(series, time.time(), protocol_id(sql, protocol), reason) for series, protocol, reason in news],
                )
