"""Telling a routing loop from a resend. Laps are counted and not timed, so a loop ends however slow it is.

Three things end one, the gentlest first:

1. What a destination sends us unchanged is not sent back to it as a derived image that it took lately.
2. A sender that returns the same derived image twice is a destination under another name, for that study.
3. Each return of an instance from one sender adds to a score. Past the limit, the instance goes no further.
"""

import sqlite3
import time
from dataclasses import dataclass

from ..dicom.fingerprint import hashed
from . import versions
from .records import Stored
from .versions import Arrival, Recognised

LATELY_S = 7 * 86400
LOOP_REASON = "it keeps arriving again from this sender, as in a routing loop; if that is a destination, see sends_from"
# So the 6th arrival is stopped if it surely looks like a loop, the 11th if it might be a scanner's resend or has
# changed, and the 21st if both.
_SCORE_LIMIT = 20
_QUICK_LAP_S, _QUIET_S = 150, 600

SCHEMA = """
-- How often each sender has brought each instance. `passed_at` is when we last let it through.
CREATE TABLE arrivals (
    study INTEGER NOT NULL, sender TEXT NOT NULL, instance INTEGER NOT NULL, version INTEGER NOT NULL,
    score INTEGER NOT NULL, longest_lap_s INTEGER NOT NULL, passed_at INTEGER NOT NULL, at INTEGER NOT NULL,
    PRIMARY KEY (study, sender, instance)
) WITHOUT ROWID;
-- Senders that keep returning what we delivered to a destination.
CREATE TABLE returners (
    study INTEGER NOT NULL, sender TEXT NOT NULL, destination TEXT NOT NULL, at INTEGER NOT NULL,
    PRIMARY KEY (study, sender, destination)
) WITHOUT ROWID;
-- For a filter item, the `unless_taken_since` of the deliveries that it will lead to.
CREATE TABLE returning_to (
    item INTEGER NOT NULL REFERENCES items ON DELETE CASCADE, destination TEXT NOT NULL,
    unless_taken_since REAL NOT NULL, PRIMARY KEY (item, destination)
) WITHOUT ROWID;
"""


@dataclass(frozen=True)
class Lap:
    """What an arrival means for the work that it brings."""

    stored: Stored  # with its version
    comes_from: frozenset[str]  # destinations, known or inferred
    is_over_limit: bool
    is_known_version: bool

    @property
    def is_held(self) -> bool:
        """A destination's unchanged copy is needed by nobody who has it. From any other sender a person must decide."""
        return self.is_over_limit and not (self.comes_from and self.is_known_version)

    def unless_taken_since(self, destination: str) -> float | None:
        if self.is_over_limit:
            return None if self.is_held else 0
        return self.stored.received_at - LATELY_S if destination in self.comes_from else None


def note_arrival(sql: sqlite3.Connection, stored: Stored, arrival: Arrival) -> Lap:
    study, now = hashed(stored.study), int(stored.received_at)
    key = (study, stored.sender, hashed(stored.sop_instance))
    last = sql.execute(
        "SELECT version, score, longest_lap_s, passed_at, at FROM arrivals "
        "WHERE study = ? AND sender = ? AND instance = ?",
        key,
    ).fetchone()
    brought, score, longest_lap_s, passed_at, at = last or (0, 0, 0, now, now)
    if last and arrival.is_own_output and not arrival.destinations:
        found = ((study, stored.sender, destination, now) for destination in versions.takers(sql, stored))
        sql.executemany("INSERT OR REPLACE INTO returners VALUES (?, ?, ?, ?)", found)
    inferred = "SELECT destination FROM returners WHERE study = ? AND sender = ? AND at > ?"
    comes_from = frozenset(arrival.destinations) or frozenset(
        row[0] for row in sql.execute(inferred, (study, stored.sender, now - LATELY_S))
    )
    seen = versions.recognise(sql, stored, arrival, brought, bool(comes_from))
    if score >= _SCORE_LIMIT and now - _last_passed_at(sql, study, stored.sender) > max(_QUIET_S, 3 * longest_lap_s):
        score = 0  # nothing of this study has been let through for several laps, so this arrival is not our doing
    elif last:
        score += _weight(seen, now - at, bool(comes_from))
        if score < _SCORE_LIMIT:
            longest_lap_s = max(longest_lap_s, now - at)
    passed_at = now if score < _SCORE_LIMIT else passed_at
    values = (*key, seen.stored.version, score, longest_lap_s, passed_at, now)
    sql.execute("INSERT OR REPLACE INTO arrivals VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)
    return Lap(seen.stored, comes_from, score >= _SCORE_LIMIT, seen.is_known_version)


def _weight(seen: Recognised, lap_s: int, is_destination: bool) -> int:
    may_be_scanner = seen.first_sender == seen.stored.sender and not is_destination
    if may_be_scanner and seen.is_new_syntax:  # as when a scanner is set up; the syntaxes soon run out
        return 0
    if not seen.is_unchanged:
        return 1 if may_be_scanner else 2
    return 2 if may_be_scanner and lap_s > _QUICK_LAP_S else 4


def _last_passed_at(sql: sqlite3.Connection, study: int, sender: str) -> int:
    """Of the whole study, since a PACS may route all of it again for any one image."""
    latest = "SELECT max(passed_at) FROM arrivals WHERE study = ? AND sender = ?"
    return int(sql.execute(latest, (study, sender)).fetchone()[0])


def forget_old(sql: sqlite3.Connection, keys: tuple[int, int]) -> None:
    """Among a range of hashes."""
    for table in ("arrivals", "returners"):
        old = (*keys, time.time() - versions.REMEMBER_S)
        sql.execute(f"DELETE FROM {table} WHERE study BETWEEN ? AND ? AND at < ?", old)
