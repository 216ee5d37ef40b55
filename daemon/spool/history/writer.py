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
from ...denoise.job import Derived
from ...dicom.fingerprint import hashed
from ...route import Filtering, Plan
from ..records import FILTER_QUEUE, Cause, Item, Stored, destination_of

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


def received(sql: sqlite3.Connection, stored: Stored, plan: Plan, station: str = "") -> Stored:
    """An object was acknowledged. Returns it with its entry, which its derived image gets too."""
    filtering = plan.treatment if isinstance(plan.treatment, Filtering) else None
    stored = replace(stored, entry=entry_for(sql, stored, plan.rule or "", filtering, station))
    if not sql.execute(_MARKS, (stored.entry, hashed(stored.sop_instance))).fetchall():
        _count_minute(sql, received=1)
    _mark(sql, stored, FILTER_QUEUE, Mark.QUEUED if isinstance(plan.treatment, Filtering) else plan.treatment)
    return stored


def also_filtered(sql: sqlite3.Connection, stored: Stored, filtering: Filtering, station: str) -> Stored:
    """An object is to go into another derived series as well. Returns it with the entry for that one."""
    stored = replace(stored, entry=entry_for(sql, stored, filtering.rule, filtering, station))
    _mark(sql, stored, FILTER_QUEUE, Mark.QUEUED)
    return stored


def refiled(sql: sqlite3.Connection, stored: Stored, filtering: Filtering) -> Stored:
    """An object is to be filtered under other settings after all. Returns it with the entry that has its marks now."""
    moved = replace(stored, entry=entry_for(sql, stored, filtering.rule, filtering, station_of(sql, stored)))
    for queue, state in sql.execute(_MARKS, (stored.entry, hashed(stored.sop_instance))).fetchall():
        _mark(sql, moved, queue, Mark.QUEUED if queue == FILTER_QUEUE else state)
        merged(sql, stored, moved, queue)
    return moved


def station_of(sql: sqlite3.Connection, stored: Stored) -> str:
    return str(sql.execute("SELECT station FROM history WHERE id = ?", (stored.entry,)).fetchone()[0])


def merged(sql: sqlite3.Connection, gone: Stored, kept: Stored, queue: str) -> None:
    """Of two equal copies in a queue, one goes for both."""
    if gone.entry != kept.entry:
        not_needed(sql, gone, queue)


def queued(sql: sqlite3.Connection, stored: Stored, queue: str) -> None:
    """An item was added, waiting or held."""
    if queue != FILTER_QUEUE:
        _mark(sql, stored, queue, Mark.QUEUED)


def filtered(sql: sqlite3.Connection, source: Stored, result: Derived | SkipReason) -> None:
    if isinstance(result, SkipReason):
        _mark(sql, source, FILTER_QUEUE, result)
    elif _mark(sql, source, FILTER_QUEUE, Mark.DENOISED):
        sql.execute(  # SQLite takes NaN for NULL
            "UPDATE history SET identity = :identity, derived_series = :series, measured = measured + 1, "
            "caveat = iif(:caveat = '', caveat, :caveat), noise_before_sum = noise_before_sum + "
            "ifnull(:noise_before, 0), noise_after_sum = noise_after_sum + ifnull(:noise_after, 0) WHERE id = :entry",
            vars(result) | {"entry": source.entry},
        )


def delivered(sql: sqlite3.Connection, stored: Stored, destination: str) -> None:
    """The destination stored it, or already had it."""
    if _mark(sql, stored, destination, Mark.DELIVERED):
        _count_minute(sql, delivered=1)


def committed(sql: sqlite3.Connection, stored: Stored, destination: str) -> None:
    _mark(sql, stored, destination, Mark.COMMITTED, kept=(Mark.COMMITTED,))


def not_committed(sql: sqlite3.Connection, stored: Stored, destination: str) -> None:
    """The destination stored it but does not answer for it, so it is to be sent again or is held."""
    _mark(sql, stored, destination, Mark.QUEUED, kept=(Mark.QUEUED,))


def not_needed(sql: sqlite3.Connection, stored: Stored, queue: str) -> None:
    """It will not be sent or filtered, because the destination has it already or gets a later version."""
    _mark(sql, stored, queue, Mark.NOT_NEEDED)


def dropped(sql: sqlite3.Connection, items: Iterable[Item]) -> None:
    """An operator gave these items up."""
    items = list(items)
    for item in items:
        mark = Mark.FAILED if item.cause == Cause.FILTER_FAILED else Mark.DROPPED
        _mark(sql, item.stored, destination_of(item.queue), mark)
    _note_items(sql, "drop", items, "")


def withdrew(sql: sqlite3.Connection, items: list[Item]) -> None:
    """These items are being removed, because their derived images are withdrawn."""
    _note_items(sql, "withdraw", items, "removed from the queue")


def retried(sql: sqlite3.Connection, items: Iterable[Item], to: str | None) -> None:
    """An operator retried these items, which are as they were before the retry."""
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


def entry_for(
    sql: sqlite3.Connection, stored: Stored, rule: str, filtering: Filtering | None, station: str = ""
) -> int:
    """An image that is passed through joins the entry of its filtered neighbours."""
    settings = filtering.settings.recipe if filtering else ""
    values = vars(stored) | {"rule": rule, "settings": settings, "station": station, "open_s": OPEN_S}
    found = sql.execute(
        "SELECT id, settings FROM history INDEXED BY history_by_series WHERE (series, study, accession, sender, rule) "
        "= (:series, :study, :accession, :sender, :rule) AND touched_at > steady() - :open_s "
        "AND (settings IN (:settings, '') OR :settings = '') ORDER BY id DESC LIMIT 1",
        values,
    ).fetchone()
    new = (
        "INSERT INTO history (first_at, last_at, sender, rule, accession, study, series, modality, station) VALUES "
        "(:received_at, :received_at, :sender, :rule, :accession, :study, :series, :modality, :station)"
    )
    entry, has_settings = found or (sql.execute(new, values).lastrowid or 0, "")
    if found:
        sql.execute("UPDATE history SET last_at = max(first_at, ?) WHERE id = ?", (stored.received_at, entry))
    if filtering and not has_settings:
        chosen = filtering.settings
        sql.execute(
            "UPDATE history SET settings = ?, filter = ?, method = ?, strength = ? WHERE id = ?",
            (settings, chosen.filter, chosen.method, chosen.strength, entry),
        )
    for destination in filtering.derived_to if filtering else ():  # it has its row before its first image is made
        sql.execute("INSERT OR IGNORE INTO history_counts VALUES (?, ?, 1, ?, 0, 0)", (entry, destination, Mark.QUEUED))
    return int(entry)


def _mark(sql: sqlite3.Connection, stored: Stored, queue: str, state: str, kept: tuple[str, ...] = _DONE) -> bool:
    """Returns whether the mark moved. One in a `kept` state stays, unless this is a later version.

    Our own rejection notes are no images of the series, so only events record them.
    """
    if stored.is_own_note:
        return False
    moved = sql.execute(
        "INSERT INTO history_marks VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (entry, instance, queue, derived) DO UPDATE "
        "SET state = excluded.state, version = excluded.version "
        "WHERE excluded.version > version OR (excluded.version = version AND NOT instr(?, state))",
        (stored.entry, hashed(stored.sop_instance), queue, stored.derived, state, stored.version, " ".join(kept)),
    )
    return bool(moved.rowcount)


def _count_minute(sql: sqlite3.Connection, received: int = 0, delivered: int = 0) -> None:
    sql.execute(
        "INSERT INTO history_minutes VALUES (?, ?, ?) ON CONFLICT (minute) DO UPDATE "
        "SET received = received + excluded.received, delivered = delivered + excluded.delivered",
        (int(time.time() // 60), received, delivered),
    )
