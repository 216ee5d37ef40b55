"""Writing the history: what arrived, what the filter made of it, and where it went.

Each function runs inside the transaction that makes the change which it records. The history therefore costs no
sync of its own, and agrees with the queues after any crash.

A series has one `history` entry for each sender and rule. Each of its instances has a mark at the filter and a mark
at each destination. A mark is in one state, and triggers count the marks in each state, so a resend finds its
mark and is not counted twice. Marks are kept only while an entry is open.
"""

import os
import pwd
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from enum import StrEnum

from ...denoise.eligibility import SkipReason
from ...denoise.job import NO_DOSE, Derived, Dose
from ...dicom.fingerprint import hashed
from ...route import Filtering, Plan
from ..records import FILTER_QUEUE, Cause, Item, Protocol, Scan, Stored, destination_of

STUDY_KEYS = 1 << 40
OPEN_S = 7 * 86400  # a series that comes again after a longer silence gets a new entry


class Mark(StrEnum):
    """The values are stored. At the filter, a `SkipReason` is a state too."""

    QUEUED = "queued"  # waiting or held
    DENOISED = "denoised"
    DELIVERED = "delivered"
    COMMITTED = "committed"
    NOT_NEEDED = "not_needed"
    MOVED = "moved"
    DROPPED = "dropped"
    FAILED = "failed"  # at the filter, and then given up


_DONE = (Mark.DENOISED, Mark.DELIVERED, Mark.COMMITTED)
_MARKS = "SELECT queue, state FROM history_marks WHERE entry = ? AND instance = ? AND NOT derived"
_UPSERT = (
    "INSERT INTO history_marks VALUES (?, ?, ?, ?, ?, ?, {}) ON CONFLICT (entry, instance, queue, derived) "
    "DO UPDATE SET state = excluded.state, version = excluded.version {} "
    "WHERE excluded.version > version OR (excluded.version = version AND NOT instr(?, state))"
)
_DOSE = "".join(f", {x} = ifnull(excluded.{x}, iif(excluded.version = version, {x}, NULL))" for x in Dose._fields)
_SET_MARK, _SET_WITH_DOSE = _UPSERT.format("NULL, NULL, NULL, NULL", ""), _UPSERT.format("?, ?, ?, ?", _DOSE)


def received(sql: sqlite3.Connection, stored: Stored, plan: Plan, scan: Scan | None = None) -> Stored:
    """Record an acknowledged object, and return it with its entry. Its derived image gets the same entry."""
    filtering = plan.treatment if isinstance(plan.treatment, Filtering) else None
    reason = "" if isinstance(plan.treatment, Filtering) else plan.treatment
    entry, rank, old_reason = _entry(sql, stored, plan.rule or "", filtering)
    stored = replace(stored, entry=entry)
    if not sql.execute(_MARKS, (entry, hashed(stored.sop_instance))).fetchall():
        _count_minute(sql, received=1)
    if scan and (scan.rank > rank or (scan.rank == rank and reason not in ("", old_reason))):
        _describe(sql, stored, scan, reason)
        if scan.rank > rank > 0:
            sql.execute("UPDATE history_marks SET exposure = NULL WHERE entry = ?", (entry,))
    _note_arrival(sql, stored)
    dose = Dose(scan.exposure) if scan and scan.rank >= rank else NO_DOSE
    _mark(sql, stored, FILTER_QUEUE, reason or Mark.QUEUED, dose=dose)
    return stored


def _describe(sql: sqlite3.Connection, stored: Stored, scan: Scan, reason: str) -> None:
    """Set an entry's protocol and reason from this object.

    As a rule that happens once, but a slice takes over from a localizer that came first in its series.
    """
    protocol = protocol_id(sql, scan.protocol) if scan.protocol else 0
    sql.execute(
        "UPDATE history SET rank = ?2, protocol = ?3, reason = ?4, sign_reason = ?5, sign = ?6 WHERE id = ?1",
        (stored.entry, scan.rank, protocol, reason, *(scan.sign or ("", ""))),
    )


def protocol_id(sql: sqlite3.Connection, protocol: Protocol) -> int:
    columns, values = ", ".join(Protocol._fields), ", ".join("?" * len(protocol))
    found = sql.execute(f"SELECT id FROM protocols WHERE ({columns}) = ({values})", protocol).fetchone()
    return int(found[0] if found else sql.execute(f"INSERT INTO protocols VALUES (NULL, {values})", protocol).lastrowid)  # type: ignore[arg-type]


def _note_arrival(sql: sqlite3.Connection, stored: Stored) -> None:
    sql.execute("UPDATE history SET last_at = max(first_at, ?) WHERE id = ?", (stored.received_at, stored.entry))


def also_filtered(sql: sqlite3.Connection, stored: Stored, filtering: Filtering) -> Stored:
    """Record that an object goes into another derived series too, and return it with that one's entry."""
    stored = _in_entry_for(sql, stored, filtering)
    _mark(sql, stored, FILTER_QUEUE, Mark.QUEUED)
    return stored


def refiled(sql: sqlite3.Connection, stored: Stored, filtering: Filtering) -> Stored:
    """Move an object's marks to the entry for these other settings, and return it with that entry."""
    moved = _in_entry_for(sql, stored, filtering)
    for queue, state in sql.execute(_MARKS, (stored.entry, hashed(stored.sop_instance))).fetchall():
        _mark(sql, moved, queue, Mark.QUEUED if queue == FILTER_QUEUE else state)
        merged(sql, stored, moved, queue)
    return moved


def _in_entry_for(sql: sqlite3.Connection, stored: Stored, filtering: Filtering) -> Stored:
    """The object with the entry for this filtering. A new entry takes the protocol of the object's own."""
    entry, rank, _ = _entry(sql, stored, filtering.rule, filtering)
    if not rank:
        copy = "UPDATE history SET (protocol, rank) = (SELECT protocol, rank FROM history WHERE id = ?) WHERE id = ?"
        sql.execute(copy, (stored.entry, entry))
    _note_arrival(sql, stored := replace(stored, entry=entry))
    return stored


def merged(sql: sqlite3.Connection, gone: Stored, kept: Stored, queue: str) -> None:
    """Record that `gone` has left a queue, in which an equal copy stays."""
    if gone.entry != kept.entry:
        not_needed(sql, gone, queue)


def queued(sql: sqlite3.Connection, stored: Stored, queue: str) -> None:
    """Record a new item, waiting or held."""
    if queue != FILTER_QUEUE:
        _mark(sql, stored, queue, Mark.QUEUED)


def filtered(sql: sqlite3.Connection, source: Stored, result: Derived | SkipReason) -> None:
    if isinstance(result, SkipReason):
        _mark(sql, source, FILTER_QUEUE, result)
        sql.execute("UPDATE history SET reason = ? WHERE id = ?", (result, source.entry))
    elif _mark(sql, source, FILTER_QUEUE, Mark.DENOISED, dose=result.dose):
        sql.execute(  # SQLite takes NaN for NULL
            "UPDATE history SET identity = ?2, derived_series = ?3, caveat = iif(?4 = '', caveat, ?4), "
            "measured = measured + 1, noise_before_sum = noise_before_sum + ifnull(?5, 0), "
            "noise_after_sum = noise_after_sum + ifnull(?6, 0) WHERE id = ?1",
            (source.entry, result.identity, result.series, result.caveat, result.noise_before, result.noise_after),
        )


def delivered(sql: sqlite3.Connection, stored: Stored, destination: str) -> None:
    """Record that the destination has stored the object, or already had it."""
    if _mark(sql, stored, destination, Mark.DELIVERED):
        _count_minute(sql, delivered=1)


def committed(sql: sqlite3.Connection, stored: Stored, destination: str) -> None:
    _mark(sql, stored, destination, Mark.COMMITTED, kept=(Mark.COMMITTED,))


def not_committed(sql: sqlite3.Connection, stored: Stored, destination: str) -> None:
    """Record that a stored object was not committed, and so is to be sent again or is held."""
    _mark(sql, stored, destination, Mark.QUEUED, kept=(Mark.QUEUED,))


def not_needed(sql: sqlite3.Connection, stored: Stored, queue: str) -> None:
    """Record that the object will not be sent or filtered: the destination has it, or gets a later version."""
    _mark(sql, stored, destination_of(queue), Mark.NOT_NEEDED)


def dropped(sql: sqlite3.Connection, items: Iterable[Item]) -> None:
    """Record that an operator has dropped these items."""
    items = list(items)
    for item in items:
        mark = Mark.FAILED if item.cause == Cause.FILTER_FAILED else Mark.DROPPED
        _mark(sql, item.stored, destination_of(item.queue), mark)
    _note_items(sql, "drop", items, "")


def withdrew(sql: sqlite3.Connection, items: list[Item]) -> None:
    """Record the removal of these items, whose derived images are withdrawn."""
    _note_items(sql, "withdraw", items, "removed from the queue")


def retried(sql: sqlite3.Connection, items: Iterable[Item], to: str | None) -> None:
    """Record an operator's retry. `items` are as they were before it."""
    items = list(items)
    for item in items:
        if to and destination_of(item.queue) not in (FILTER_QUEUE, to):
            _mark(sql, item.stored, destination_of(item.queue), Mark.MOVED)
            queued(sql, item.stored, to)
    _note_items(sql, "retry", items, f"to {to}" if to else "")


def note_event(
    sql: sqlite3.Connection, event: str, detail: str, entry: int | None = None, queue: str = "", items: int = 0
) -> None:
    values = time.time(), event, _user(), entry, queue, items, detail
    sql.execute("INSERT INTO history_events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, steady())", values)


def _note_items(sql: sqlite3.Connection, event: str, items: list[Item], detail: str) -> None:
    for (entry, queue), count in Counter((item.stored.entry, destination_of(item.queue)) for item in items).items():
        note_event(sql, event, detail, entry, queue, count)


def _user() -> str:
    """The commands run as the node's user, so the person is the one who called sudo."""
    try:
        return os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def entry_for(sql: sqlite3.Connection, stored: Stored) -> int:
    """Record the arrival of an object whose rule is not known, and return its entry."""
    stored = replace(stored, entry=_entry(sql, stored, "", None)[0])
    _note_arrival(sql, stored)
    return stored.entry


def _entry(sql: sqlite3.Connection, stored: Stored, rule: str, filtering: Filtering | None) -> tuple[int, int, str]:
    """Find or make the object's entry, and return its number, rank and reason.

    An image that is passed through joins the entry of its filtered neighbours.
    """
    settings = filtering.settings.recipe if filtering else ""
    found = sql.execute(
        "SELECT id, settings, rank, reason FROM history INDEXED BY history_by_series "
        "WHERE (series, study, accession, sender, rule) = (?1, ?2, ?3, ?4, ?5) AND touched_at > steady() - ?6 "
        "AND (settings IN (?7, '') OR ?7 = '') ORDER BY id DESC LIMIT 1",
        (stored.series, stored.study, stored.accession, stored.sender, rule, OPEN_S, settings),
    ).fetchone()
    entry, has_settings, rank, reason = found or (_new_entry(sql, stored, rule), "", 0, "")
    if filtering and not has_settings:
        chosen = filtering.settings
        sql.execute(
            "UPDATE history SET settings = ?, filter = ?, method = ?, strength = ? WHERE id = ?",
            (settings, chosen.filter, chosen.method, chosen.strength, entry),
        )
    for destination in filtering.derived_to if filtering else ():  # it has its row before its first image is made
        sql.execute("INSERT OR IGNORE INTO history_counts VALUES (?, ?, 1, ?, 0, 0)", (entry, destination, Mark.QUEUED))
    return entry, rank, reason


def _new_entry(sql: sqlite3.Connection, stored: Stored, rule: str) -> int:
    earlier = "SELECT ifnull(first_entry, id), first_seen, is_recent FROM history WHERE series = ? AND series != ''"
    first = sql.execute(earlier, (stored.series,)).fetchone() or (None, stored.received_at, stored.recent)
    sql.execute("DELETE FROM skipped WHERE series = ?", (stored.series,))
    values = (
        *(stored.received_at, stored.received_at, stored.sender, rule, stored.accession, stored.study, stored.series),
        *(stored.modality, stored.station, hashed(stored.study or stored.series) % STUDY_KEYS, *first),
    )
    made = sql.execute(
        "INSERT INTO history (first_at, last_at, sender, rule, accession, study, series, modality, station, study_key, "
        f"first_entry, first_seen, is_recent) VALUES ({', '.join('?' * len(values))})",
        values,
    )
    return made.lastrowid or 0


def _mark(
    sql: sqlite3.Connection,
    stored: Stored,
    queue: str,
    state: str,
    kept: tuple[str, ...] = _DONE,
    dose: Dose | None = None,
) -> bool:
    """Set the object's mark, and return whether it moved. One in a `kept` state moves only for a later version.

    Our own rejection notes are no images of the series, so only events record them.
    """
    if stored.is_own_note:
        return False
    mark = stored.entry, hashed(stored.sop_instance), queue, stored.derived, state, stored.version
    return bool(sql.execute(_SET_WITH_DOSE if dose else _SET_MARK, (*mark, *(dose or ()), " ".join(kept))).rowcount)


def _count_minute(sql: sqlite3.Connection, received: int = 0, delivered: int = 0) -> None:
    sql.execute(
        "INSERT INTO history_minutes VALUES (?, ?, ?) ON CONFLICT (minute) DO UPDATE "
        "SET received = received + excluded.received, delivered = delivered + excluded.delivered",
        (int(time.time() // 60), received, delivered),
    )
