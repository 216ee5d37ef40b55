"""Items and objects as rows: the SQL that the other parts of the spool share."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..dicom.fingerprint import hashed
from ..route import Filtering
from . import history
from .database import placeholders
from .plans import decode_plan, encode_plan
from .records import Cause, Item, Stored, destination_of

_SELECT = (
    "SELECT id, queue, state, attempts, transient_failures, cause, reason, remark, lane, batch, place, "
    "unless_taken_since, filtering, objects.* FROM items CROSS JOIN objects USING (file) "
)


def select_items(sql: sqlite3.Connection, clauses: str, values: Sequence[object] | dict[str, object]) -> Iterator[Item]:
    return map(_item, sql.execute(_SELECT + clauses, values))


def _item(row: tuple[Any, ...]) -> Item:
    derived, superseded, entry, size, version, correction, framing = row[25:]
    later = bool(derived), bool(superseded), entry, size, version, bool(correction), framing
    stored = Stored(*row[13:25], *later)  # type: ignore[call-arg]
    return Item(*row[:12], decode_plan(row[12]) if row[12] else None, stored)  # type: ignore[call-arg]


def current(sql: sqlite3.Connection, item: Item) -> Item | None:
    """The item as it is now. An operator may drop or move an item while a stage has it, and a resend supersede it."""
    return next(iter(list(select_items(sql, "WHERE id = ? AND +queue = ?", (item.id, item.queue)))), None)


def add_object(sql: sqlite3.Connection, stored: Stored) -> None:
    values = tuple(vars(stored).values())
    sql.execute(f"INSERT INTO objects VALUES ({placeholders(values)})", values)


def lane_and_batch(stored: Stored, filtering: Filtering | None) -> tuple[str, int]:
    lane = "\\".join(
        (stored.sender, filtering.settings.filter, filtering.settings.method) if filtering else [stored.sender]
    )
    return lane, hashed(lane, stored.study, stored.series, str(stored.derived))


def add_item(
    sql: sqlite3.Connection,
    stored: Stored,
    queue: str,
    place: int,
    filtering: Filtering | None = None,
    held: tuple[Cause, str] | None = None,
    unless_taken_since: float | None = None,
) -> None:
    state = ("held", *held) if held else ("waiting", None, "")
    plan = encode_plan(filtering) if filtering else None
    sql.execute(
        "INSERT INTO items (file, queue, lane, batch, place, created_at, state, cause, reason, filtering, "
        "unless_taken_since) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (stored.file, queue, *lane_and_batch(stored, filtering), place, time.time(), *state, plan, unless_taken_since),
    )
    history.queued(sql, stored, queue)


def delete_items(sql: sqlite3.Connection, items: Iterable[Item]) -> list[str]:
    """Returns the files that no item needs any more. The caller removes them once the transaction is committed.

    An item that an operator has moved to another queue meanwhile stays there.
    """
    unneeded = []
    for item in items:
        sql.execute("DELETE FROM items WHERE id = ? AND +queue = ?", (item.id, item.queue))
        last = "DELETE FROM objects WHERE file = :file AND NOT EXISTS (SELECT 1 FROM items WHERE file = :file)"
        if sql.execute(last, {"file": item.stored.file}).rowcount:
            unneeded.append(item.stored.file)
    return unneeded


def forget_asks(sql: sqlite3.Connection, item: Item) -> None:
    for table in ("asked", "commitment_waits"):
        sql.execute(f"DELETE FROM {table} WHERE item = ?", (item.id,))


def return_from_commitment(
    sql: sqlite3.Connection, item: Item, reason: str, delay_s: float = 0, hold: Cause | None = None, attempts: int = 0
) -> None:
    """Move an item back to its destination's queue. It meets `versions.guard` there, like any other."""
    destination = destination_of(item.queue)
    forget_asks(sql, item)
    sql.execute(
        "UPDATE items SET queue = ?, state = ?, cause = ?, reason = ?, attempts = attempts + ?, not_before = ?, "
        "unless_taken_since = NULL WHERE id = ?",
        (destination, "held" if hold else "waiting", hold, reason, attempts, not_before(delay_s), item.id),
    )
    history.not_committed(sql, item.stored, destination)


def not_before(delay_s: float) -> float:
    """Zero marks an item as ready, so that the index holds a series' ready items together and in order."""
    return time.monotonic() + delay_s if delay_s else 0


def supersede(sql: sqlite3.Connection, latest: Stored) -> None:
    """A resend with other content may be a correction, so no earlier version may stand in for it."""
    earlier = "UPDATE objects SET superseded = TRUE WHERE sop_instance = ? AND version < ? AND digest != ?"
    sql.execute(earlier, (latest.sop_instance, latest.version, latest.digest))
    sql.execute("DELETE FROM archived WHERE sop_instance = ? AND digest != ?", (latest.sop_instance, latest.digest))


def note_archived(sql: sqlite3.Connection, stored: Stored) -> None:
    """Call while the object is still in the spool."""
    sql.execute(
        "INSERT OR REPLACE INTO archived SELECT sop_instance, sop_class, digest, ? FROM objects "
        "WHERE file = ? AND NOT derived AND NOT superseded",
        (time.time(), stored.file),
    )
