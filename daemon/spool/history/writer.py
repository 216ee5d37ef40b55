"""Writing the history: what arrived, what the filter made of it, and where it went.

Each function runs inside the transaction that makes the change which it records. The history therefore costs no
sync of its own, and agrees with the queues after any crash.

A series has one `history` entry for each sender and rule. Each of its instances has a mark at the filter and a mark
at each destination. A mark is in one state, and `history_counts` counts the marks in each state, so a resend finds
its mark and is not counted twice. Marks are kept only while an entry is open.
"""

import hashlib
import os
import pwd
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable
from enum import StrEnum

from ... import VERSION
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


def received(sql: sqlite3.Connection, stored: Stored, plan: Plan, station: str = "") -> int:
    """An object was acknowledged. Returns its entry, which it and its derived image keep as `Stored.entry`."""
    filtering = plan.treatment if isinstance(plan.treatment, Filtering) else None
    entry = entry_for(sql, stored, plan.rule or "", filtering, station)
    state = Mark.QUEUED if isinstance(plan.treatment, Filtering) else plan.treatment
    if _begin(sql, entry, stored, FILTER_QUEUE, state):
        _count_minute(sql, received=1)
    _expect(sql, entry, filtering)
    return entry


def refiled(sql: sqlite3.Connection, stored: Stored, filtering: Filtering) -> int:
    """An object is to be filtered under other settings after all. Returns its new entry, which gets its marks."""
    (station,) = sql.execute("SELECT station FROM history WHERE id = ?", (stored.entry,)).fetchone()
    entry = entry_for(sql, stored, filtering.rule, filtering, station)
    marks = "SELECT queue, state FROM history_marks WHERE entry = ? AND instance = ? AND NOT derived"
    for queue, state in sql.execute(marks, _key(stored.entry, stored, "")[:2]).fetchall():
        _begin(sql, entry, stored, queue, Mark.QUEUED if queue == FILTER_QUEUE else state)
        if entry != stored.entry:
            not_needed(sql, stored, queue)
    _expect(sql, entry, filtering)
    return entry


def merged(sql: sqlite3.Connection, gone: Stored, kept: Stored, queue: str) -> None:
    """Of two equal copies in a queue, one goes for both."""
    if gone.entry != kept.entry:
        not_needed(sql, gone, queue)


def queued(sql: sqlite3.Connection, stored: Stored, queue: str) -> None:
    """An item was added, waiting or held."""
    if queue != FILTER_QUEUE:
        _begin(sql, stored.entry, stored, queue, Mark.QUEUED)


def filtered(sql: sqlite3.Connection, source: Stored, result: Derived | SkipReason) -> None:
    if isinstance(result, SkipReason):
        _settle(sql, source, FILTER_QUEUE, result)
    elif _settle(sql, source, FILTER_QUEUE, Mark.DENOISED):
        sql.execute(
            "UPDATE history SET identity = ?, derived_series = ?, caveat = iif(? = '', caveat, ?), "
            "measured = measured + 1, "
            "noise_before_sum = noise_before_sum + ifnull(?, 0), noise_after_sum = noise_after_sum + ifnull(?, 0) "
            "WHERE id = ?",  # SQLite takes NaN for NULL
            (
                result.identity,
                result.series,
                *[result.caveat] * 2,
                result.noise_before,
                result.noise_after,
                source.entry,
            ),
        )


def delivered(sql: sqlite3.Connection, stored: Stored, destination: str) -> None:
    """The destination stored it, or already had it."""
    if _settle(sql, stored, destination, Mark.DELIVERED):
        _count_minute(sql, delivered=1)


def committed(sql: sqlite3.Connection, stored: Stored, destination: str) -> None:
    _settle(sql, stored, destination, Mark.COMMITTED, kept=(Mark.COMMITTED,))


def not_committed(sql: sqlite3.Connection, stored: Stored, destination: str) -> None:
    """The destination stored it but does not answer for it, so it is to be sent again or is held."""
    _settle(sql, stored, destination, Mark.QUEUED, kept=(Mark.QUEUED,))


def not_needed(sql: sqlite3.Connection, stored: Stored, queue: str) -> None:
    """It will not be sent or filtered, because the destination has it already or gets a later version."""
    _settle(sql, stored, queue, Mark.NOT_NEEDED)


def dropped(sql: sqlite3.Connection, items: Iterable[Item]) -> None:
    """An operator gave these items up."""
    items = list(items)
    for item in items:
        mark = Mark.FAILED if item.cause == Cause.FILTER_FAILED else Mark.DROPPED
        _settle(sql, item.stored, destination_of(item.queue), mark)
    _note_items(sql, "drop", items, "")


def retried(sql: sqlite3.Connection, items: Iterable[Item], to: str | None) -> None:
    """An operator retried these items, which are as they were before the retry."""
    items = list(items)
    for item in items:
        if to and destination_of(item.queue) not in (FILTER_QUEUE, to):
            _settle(sql, item.stored, destination_of(item.queue), Mark.MOVED)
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
    settings = _fingerprint(filtering)
    values = vars(stored) | {"rule": rule, "settings": settings, "station": station, "open_s": OPEN_S}
    found = sql.execute(
        "SELECT id, settings FROM history INDEXED BY history_by_series WHERE series = :series AND study = :study "
        "AND accession = :accession AND sender = :sender AND rule = :rule AND touched_at > steady() - :open_s "
        "AND (settings IN (:settings, '') OR :settings = '') ORDER BY id DESC LIMIT 1",
        values,
    ).fetchone()
    if found:
        sql.execute("UPDATE history SET last_at = max(first_at, ?) WHERE id = ?", (stored.received_at, found[0]))
    else:
        found = sql.execute(
            "INSERT INTO history (first_at, last_at, sender, rule, accession, study, series, modality, station) VALUES "
            "(:received_at, :received_at, :sender, :rule, :accession, :study, :series, :modality, :station) "
            "RETURNING id, settings",
            values,
        ).fetchall()[0]
    entry = int(found[0])
    if filtering and not found[1]:
        chosen = filtering.settings
        sql.execute(
            "UPDATE history SET settings = ?, filter = ?, method = ?, strength = ? WHERE id = ?",
            (settings, chosen.filter, chosen.method, chosen.strength, entry),
        )
    _touch(sql, entry)
    return entry


def _fingerprint(filtering: Filtering | None) -> str:
    if filtering is None:
        return ""
    chosen = filtering.settings
    parts = VERSION, chosen.filter, chosen.method, chosen.strength, chosen.database_digest or chosen.database
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _touch(sql: sqlite3.Connection, entry: int) -> None:
    sql.execute("INSERT INTO history_open VALUES (?, 0) ON CONFLICT DO UPDATE SET logged = 0 WHERE logged", (entry,))
    sql.execute(
        "UPDATE history SET touched_at = round(steady()) WHERE id = ? AND touched_at < steady() - 3600", (entry,)
    )


def _expect(sql: sqlite3.Connection, entry: int, filtering: Filtering | None) -> None:
    """The destinations of derived images have their rows before the first one is made."""
    for destination in filtering.derived_to if filtering else ():
        sql.execute("INSERT OR IGNORE INTO history_counts VALUES (?, ?, 1, ?, 0, 0)", (entry, destination, Mark.QUEUED))


_Key = tuple[int, int, str, bool]


def _key(entry: int, stored: Stored, queue: str) -> _Key:
    return entry, hashed(stored.sop_instance), queue, stored.derived


def _mark_of(sql: sqlite3.Connection, key: _Key) -> tuple[str, int] | None:
    mark = "SELECT state, version FROM history_marks WHERE entry = ? AND instance = ? AND queue = ? AND derived = ?"
    return sql.execute(mark, key).fetchone()  # type: ignore[no-any-return]


def _begin(sql: sqlite3.Connection, entry: int, stored: Stored, queue: str, state: str) -> bool:
    """A resend undoes nothing that is done, but a later version starts afresh. Returns whether the mark is new."""
    key = _key(entry, stored, queue)
    old = _mark_of(sql, key)
    if _may_move(old, stored, _DONE):
        _move(sql, key, old[0] if old else None, state, stored.version)
    return old is None


def _settle(sql: sqlite3.Connection, stored: Stored, queue: str, state: str, kept: tuple[str, ...] = _DONE) -> bool:
    """A mark in one of the `kept` states stays as it is. Returns whether it moved."""
    key = _key(stored.entry, stored, queue)
    old = _mark_of(sql, key)
    if not _may_move(old, stored, kept):
        return False
    _move(sql, key, old[0] if old else None, state, stored.version)
    _touch(sql, stored.entry)
    return True


def _may_move(old: tuple[str, int] | None, stored: Stored, kept: tuple[str, ...]) -> bool:
    """Only the latest version of an instance decides its mark."""
    return old is None or stored.version > old[1] or (stored.version == old[1] and old[0] not in kept)


def _move(sql: sqlite3.Connection, key: _Key, old: str | None, new: str, version: int) -> None:
    entry, _, queue, derived = key
    sql.execute("INSERT OR REPLACE INTO history_marks VALUES (?, ?, ?, ?, ?, ?)", (*key, new, version))
    if old:
        sql.execute(
            "UPDATE history_counts SET count = count - 1 WHERE entry = ? AND queue = ? AND derived = ? AND state = ?",
            (entry, queue, derived, old),
        )
    sql.execute(
        "INSERT INTO history_counts VALUES (?, ?, ?, ?, 1, ?) "
        "ON CONFLICT DO UPDATE SET count = count + 1, at = excluded.at",
        (entry, queue, derived, new, time.time()),
    )


def _count_minute(sql: sqlite3.Connection, received: int = 0, delivered: int = 0) -> None:
    sql.execute(
        "INSERT INTO history_minutes VALUES (?, ?, ?) ON CONFLICT DO UPDATE "
        "SET received = received + excluded.received, delivered = delivered + excluded.delivered",
        (int(time.time() // 60), received, delivered),
    )
