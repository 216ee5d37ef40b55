"""Items and objects as rows: the SQL that the other parts of the spool share."""

import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import fields
from operator import itemgetter

from ...dicom.fingerprint import is_native
from ...route import Filtering
from ..history import writer as history
from ..records import Cause, Delay, Item, SeriesKey, Stored, destination_of
from ..store.database import placeholders
from ..store.plans import decode_plan, encode_plan

_SELECT = (
    "SELECT id, queue, state, attempts, failures, cause, reason, remark, position, not_before, delay, asked_since, "
    "EXISTS (SELECT 1 FROM objects AS copy CROSS JOIN items AS other INDEXED BY items_by_file USING (file) WHERE "
    "copy.sop_instance = objects.sop_instance AND other.queue = items.queue AND other.id != items.id) AS has_copies, "
    "priority, flow, history_entry AS entry, filtering, objects.* FROM {} "
)
_NAMES = {kind: [field.name for field in fields(kind)] for kind in (Item, Stored)}
_OWN_FIELDS = itemgetter(*(name for name in _NAMES[Item] if name not in ("series", "filtering", "stored")))
_STORED_FIELDS = itemgetter(*_NAMES[Stored])


def select_items(
    sql: sqlite3.Connection,
    clauses: str,
    values: Sequence[object] | dict[str, object],
    tables: str = "items CROSS JOIN objects USING (file)",
) -> Iterator[Item]:
    return map(_item, sql.execute(_SELECT.format(tables) + clauses, values))


def _item(found: sqlite3.Row) -> Item:
    row = dict(zip(found.keys(), found, strict=True))  # a Row looks through all its names for each
    series, plan = SeriesKey(row["priority"], row["flow"], row["entry"]), row["filtering"]
    return Item(*_OWN_FIELDS(row), series, plan and decode_plan(plan), Stored(*_STORED_FIELDS(row)))  # type: ignore[call-arg]


def copies_of(sql: sqlite3.Connection, sop_instance: str, queue: str, besides: int = 0) -> list[Item]:
    """An instance's items in one queue, the oldest version first. `besides` is the number of one to leave out."""
    tables = "objects CROSS JOIN items INDEXED BY items_by_file USING (file)"
    chosen = "WHERE sop_instance = ? AND queue = ? AND id != ?"
    return sorted(select_items(sql, chosen, (sop_instance, queue, besides), tables), key=age_order)


def other_copies(sql: sqlite3.Connection, item: Item) -> list[Item]:
    """The instance's other items in the same queue, if it had any when this one was read."""
    return copies_of(sql, item.stored.sop_instance, item.queue, item.id) if item.has_copies else []


def age_order(item: Item) -> tuple[int, int]:
    return item.stored.version, item.id


def current(sql: sqlite3.Connection, item: Item) -> Item | None:
    """Read the item again. Returns None if it has been dropped, or moved to another queue."""
    return next(iter(list(select_items(sql, "WHERE id = ? AND +queue = ?", (item.id, item.queue)))), None)


def series_of(stored: Stored, filtering: Filtering | None) -> SeriesKey:
    flow = (stored.sender, filtering.settings.filter, filtering.settings.method) if filtering else (stored.sender,)
    return SeriesKey(2 * stored.background + stored.derived, "\\".join(flow), stored.entry)


def add_item(
    sql: sqlite3.Connection,
    stored: Stored,
    queue: str,
    position: int,
    claimed: Collection[int],
    filtering: Filtering | None = None,
    held: tuple[Cause, str] | None = None,
    delay: tuple[Delay, float] | None = None,
    asked_since: float | None = None,
) -> list[str]:
    """Queue the object, or merge it with an equal copy that is queued. Returns the files that are no longer needed.

    A waiting copy with the same plan stays, and becomes due as soon as either would be. Otherwise the new item replaces
    it. The object gets its row with its first item.
    """
    history.queued(sql, stored, queue)
    kind, delay_s = delay if delay and delay[1] else (None, 0)
    equal = [
        old
        for old in copies_of(sql, stored.sop_instance, queue)
        if old.id not in claimed and _is_equal(old.stored, stored) and _covers(filtering, old.filtering)
        if (old.delay == Delay.PROPOSED) == (kind == Delay.PROPOSED)
    ]
    due_at = time.time() + (delay_s if kind == Delay.REPEAT else 0)
    values = {"delay": kind, "reason": kind.reason if kind else "", "not_before": not_before(delay_s), "due_at": due_at}
    for old in equal:
        will_do = old.state == "waiting" and old.filtering == filtering and old.stored.background <= stored.background
        if (will_do and not old.asked_since) or old.cause == Cause.SUPERSEDED:
            if old.delay == Delay.REPEAT or (old.delay and not kind):  # a round ends sooner than any repeat's delay
                sql.execute(
                    "UPDATE items SET delay = :delay, reason = :reason, not_before = :not_before, due_at = :due_at "
                    "WHERE id = :id AND (not_before > :not_before OR :delay = 'resend')",
                    values | {"id": old.id},
                )
            history.merged(sql, stored, old.stored, queue)
            return []
    if not all(old.asked_since for old in equal):  # it takes over work that no echo may cancel
        asked_since = None
    *row, _entry = vars(stored).values()
    sql.execute(f"INSERT OR IGNORE INTO objects VALUES ({placeholders(row)})", row)
    state = ("held", *held, None, 0) if held else ("waiting", None, values["reason"], kind, values["not_before"])
    row = [stored.file, queue, *state, *series_of(stored, filtering), position, due_at, asked_since]
    sql.execute(
        "INSERT INTO items (file, queue, state, cause, reason, delay, not_before, priority, flow, history_entry, "
        f"position, due_at, asked_since, filtering) VALUES ({placeholders(row)}, ?)",
        (*row, filtering and encode_plan(filtering)),
    )
    for old in equal:
        history.merged(sql, old.stored, stored, queue)
    return delete_items(sql, equal)


def _is_equal(one: Stored, other: Stored) -> bool:
    """Whether two objects are certainly the same: one version, and the same bytes or two uncompressed syntaxes.

    Other bytes of one version may differ in private attributes, or in compressed pixels.
    """
    is_recoded = one.syntax != other.syntax and is_native(one.syntax) and is_native(other.syntax)
    return (one.version, one.derived) == (other.version, other.derived) and (one.digest == other.digest or is_recoded)


def _covers(new: Filtering | None, old: Filtering | None) -> bool:
    if new is None or old is None:
        return True
    to = set(old.derived_to) <= set(new.derived_to) and set(old.fallback_to) <= set(new.fallback_to)
    return to and old.settings.recipe == new.settings.recipe


def delete_items(sql: sqlite3.Connection, items: Iterable[Item]) -> list[str]:
    """Delete items, and return the files that no item needs any more, to be removed after the commit.

    An item that an operator has moved to another queue meanwhile stays there.
    """
    unneeded = []
    for item in items:
        sql.execute("DELETE FROM items WHERE id = ? AND +queue = ?", (item.id, item.queue))
        last = "DELETE FROM objects WHERE file = :file AND NOT EXISTS (SELECT 1 FROM items WHERE file = :file)"
        if sql.execute(last, {"file": item.stored.file}).rowcount:
            unneeded.append(item.stored.file)
    return unneeded


def unless_needed(sql: sqlite3.Connection, stored: Stored) -> list[str]:
    """The new object's file, if no item was added for it."""
    return [] if sql.execute("SELECT 1 FROM objects WHERE file = ?", (stored.file,)).fetchone() else [stored.file]


def retire(sql: sqlite3.Connection, items: list[Item]) -> list[str]:
    """Delete items that need not be done, and mark them so in the history. Returns the files that are freed."""
    for item in items:
        history.not_needed(sql, item.stored, item.queue)
    return delete_items(sql, items)


def set_plan(sql: sqlite3.Connection, item: Item, filtering: Filtering) -> None:
    sql.execute("UPDATE items SET filtering = ? WHERE id = ?", (encode_plan(filtering), item.id))


def end_delays(sql: sqlite3.Connection, items: Iterable[Item]) -> None:
    """Make delayed items due now. Proposed work is left, since only the end of its round may start it."""
    end = "UPDATE items SET delay = NULL, reason = '', not_before = 0, due_at = ? WHERE id = ? AND delay != ?"
    for item in items:
        sql.execute(end, (time.time(), item.id, Delay.PROPOSED))


def forget_asks(sql: sqlite3.Connection, item: Item) -> None:
    for table in ("asked", "commitment_waits"):
        sql.execute(f"DELETE FROM {table} WHERE item = ?", (item.id,))


def return_from_commitment(
    sql: sqlite3.Connection, item: Item, reason: str, hold: Cause | None = None, attempts: int = 0
) -> None:
    """Move an item back to its destination's queue. It meets `ledger.guard` there, like any other."""
    destination = destination_of(item.queue)
    forget_asks(sql, item)
    sql.execute(
        "UPDATE items SET queue = ?, state = ?, cause = ?, reason = ?, attempts = attempts + ?, not_before = 0 "
        "WHERE id = ?",
        (destination, "held" if hold else "waiting", hold, reason, attempts, item.id),
    )
    history.not_committed(sql, item.stored, destination)


def not_before(delay_s: float) -> float:
    return time.monotonic() + delay_s if delay_s else 0


def supersede(sql: sqlite3.Connection, latest: Stored) -> None:
    """Mark the earlier versions of an instance, so that none of them answers a sender's commitment request."""
    if latest.correction:
        earlier = "UPDATE objects SET superseded = TRUE WHERE sop_instance = ? AND version < ?"
        sql.execute(earlier, (latest.sop_instance, latest.version))
    if latest.correction or not latest.derived:
        sql.execute("DELETE FROM archived WHERE sop_instance = ?", (latest.sop_instance,))


def note_archived(sql: sqlite3.Connection, stored: Stored) -> None:
    """Record that an archive holds this original, unless it is superseded. Call before its row is deleted."""
    found = "SELECT sop_instance, sop_class, steady() FROM objects WHERE file = ? AND NOT derived AND NOT superseded"
    sql.execute(f"REPLACE INTO archived {found}", (stored.file,))
