"""Each source series of CT and NM once, as arrays, for the report and for the watch on the scanners."""

import itertools
import sqlite3
import time
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from ...denoise.eligibility import SkipReason
from ...dicom.technique import names_patient
from ..records import FILTER_QUEUE, Protocol
from ..store.database import Database
from .writer import Mark, protocol_id

# With more of the body's girth at the edge of the field, the diameter is typically over 2% too small.
MOST_CUT_OFF = 0.25
_SMALLEST_FITTED_MM = 60  # the reports' tables begin here
# The entries that share a dose with this one: its series may have come from several senders, or under several rules.
_AKIN = """
SELECT other.id FROM history AS own, history AS other WHERE own.id = :entry AND other.rank = own.rank
    AND (other.id = own.id OR other.series = nullif(own.series, ''))
"""
# Each image counts once, in its latest version, and as a worker measured it if one did. Null is what none has told.
_DOSE = f"""
SELECT count(), avg(exposure), avg(diameter_mm) * (avg(cut_off) <= {MOST_CUT_OFF}),
    avg(ssde_mgy) * (avg(cut_off) <= {MOST_CUT_OFF} AND avg(diameter_mm) >= {_SMALLEST_FITTED_MM})
FROM (
    SELECT max(2 * version + (state = '{Mark.DENOISED}')), exposure, diameter_mm, cut_off, ssde_mgy
    FROM history_marks WHERE entry IN ({_AKIN}) AND queue = '{FILTER_QUEUE}' GROUP BY instance
)
"""
# All are numbers, with 0 for what is not known, so that a million rows go straight into one array.
_OF_THE_HISTORY = """
SELECT ifnull(first_entry, id), first_seen, protocol, study_key, rank, is_recent, measured,
    iif(measured, iif(caveat = '', 0, word(caveat)), iif(reason = '', 0, word(reason))),
    ifnull(noise_before_sum / measured, 0), ifnull(noise_after_sum / measured, 0),
    ifnull(exposure, 0), ifnull(diameter_mm, 0), ifnull(ssde_mgy, 0), id
FROM history NOT INDEXED WHERE protocol AND first_seen >= :since AND first_seen < :before
    AND id >= (SELECT min(+id) FROM history INDEXED BY history_by_start WHERE first_at >= :since)
UNION ALL SELECT 0, at, protocol, 0, 0, 0, 0, word(reason), 0, 0, 0, 0, 0, 0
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

    def standing_for(self, figure: Column) -> Column:
        """The series whose figure counts: in each protocol, those of the best `Rank` that has it."""
        is_known = (figure > 0) & np.isfinite(figure)
        best = np.zeros(max(self.protocols, default=0) + 1, self.rank.dtype)
        np.maximum.at(best, self.protocol[is_known], self.rank[is_known])
        chosen: Column = is_known & (self.rank == best[self.protocol])
        return chosen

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
        table = np.fromiter(itertools.chain.from_iterable(rows), float).reshape(-1, len(fields(Scans)) - 1)
        _add_unfinished_doses(sql, table)
        found = sql.execute(f"SELECT id, {', '.join(Protocol._fields)} FROM protocols")
        protocols = {number: Protocol(*rest) for number, *rest in found}
    kinds = np.int64, float, np.int64, np.int64, np.int8, bool, np.int32, np.int32, *[np.float32] * 5
    scans = Scans(
        protocols, list(words), *(column.astype(kind) for column, kind in zip(table.T[:-1], kinds, strict=True))
    )
    return scans.where(_one_entry_each(scans))


def keep_dose(sql: sqlite3.Connection, entry: int) -> None:
    """Copy a finished series' dose to its entries from its marks, which do not last. A late part replaces no whole."""
    values = dict(zip("nabc", sql.execute(_DOSE, {"entry": entry}).fetchone(), strict=True), entry=entry)
    sql.execute(
        "UPDATE history SET dosed = :n, exposure = ifnull(:a, exposure), diameter_mm = ifnull(:b, diameter_mm), "
        f"ssde_mgy = ifnull(:c, ssde_mgy) WHERE id IN ({_AKIN}) AND dosed <= :n",
        values,
    )


def _add_unfinished_doses(sql: sqlite3.Connection, table: Column) -> None:
    """What `keep_dose` is yet to copy, into the rows of `_OF_THE_HISTORY`."""
    doses: dict[int, list[float | None]] = {}
    for (entry,) in sql.execute("SELECT entry FROM history_open WHERE NOT logged").fetchall():
        _, *dose = sql.execute(_DOSE, {"entry": entry}).fetchone()
        doses |= {other: dose for (other,) in sql.execute(_AKIN, {"entry": entry})}
    for row in np.flatnonzero(np.isin(table[:, -1], list(doses))):
        fresh = np.array(doses[table[row, -1]], np.float64)
        np.copyto(table[row, -4:-1], fresh, where=~np.isnan(fresh))


def _one_entry_each(scans: Scans) -> Column:
    """Of a series' entries, that with the most denoised images, else the best described, else the first."""
    first = scans.entry - scans.entry[scans.entry > 0].min(initial=2**62) + 1
    first[scans.entry == 0] = 0
    is_kept: Column = (np.bincount(first)[first] == 1) | (first == 0)
    rivals = np.flatnonzero(~is_kept)
    rivals = rivals[np.lexsort((-scans.rank[rivals], -scans.denoised[rivals], first[rivals]))]
    is_kept[rivals[np.diff(first[rivals], prepend=0) != 0]] = True
    return is_kept


def shown_name(database: Database | None, keyword: str, words: str, patient: Dataset) -> str:
    """An attribute that names a scanner or a protocol, as it may be stored and shown.

    If it may name the patient it is withheld whole, since a gap would give the name away. One that is stored already
    came with another patient, and so is the site's own.
    """
    if words and names_patient(words, patient, is_station=keyword == "StationName"):
        known = "SELECT 1 FROM protocols WHERE ? IN (station, name, serial, kind, kernel)"
        with database.reading() if database else nullcontext() as sql:
            if not (sql and sql.execute(known, (words[:128],)).fetchone()):
                return "[removed]" * (keyword == "ProtocolName")
    return words[:128]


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
