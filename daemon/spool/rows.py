"""Items and objects as rows: the SQL that the other parts of the spool share."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from typing import Any

from ..route import Filtering
from .database import placeholders
from .plans import decode_plan, encode_plan
from .records import Cause, Item, Stored

_SELECT = (
    "SELECT id, queue, state, attempts, setbacks, cause, reason, remark, filtering, objects.* "
    "FROM items CROSS JOIN objects USING (file) "
)


def select_items(sql: sqlite3.Connection, clauses: str, values: Sequence[object] | dict[str, object]) -> Iterator[Item]:
    return map(_item, sql.execute(_SELECT + clauses, values))


def _item(row: tuple[Any, ...]) -> Item:
    filtering = decode_plan(row[8]) if row[8] else None
    return Item(*row[:8], filtering, Stored(*row[9:-2], *map(bool, row[-2:])))  # type: ignore[call-arg]


def add_object(sql: sqlite3.Connection, stored: Stored) -> None:
    sql.execute(f"INSERT INTO objects VALUES ({placeholders(astuple(stored))})", astuple(stored))


def add_item(
    sql: sqlite3.Connection,
    stored: Stored,
    queue: str,
    filtering: Filtering | None = None,
    held: tuple[Cause, str] | None = None,
) -> None:
    state = ("held", *held) if held else ("waiting", None, "")
    sql.execute(
        "INSERT INTO items (file, queue, lane, created_at, state, cause, reason, filtering) VALUES (?,?,?,?,?,?,?,?)",
        (stored.file, queue, stored.sender, time.time(), *state, encode_plan(filtering) if filtering else None),
    )


def delete_items(sql: sqlite3.Connection, items: Iterable[Item]) -> list[str]:
    """Returns the files that no item needs any more. The caller removes them once the transaction is committed."""
    unneeded = []
    for item in items:
        sql.execute("DELETE FROM items WHERE id = ?", (item.id,))
        last = "DELETE FROM objects WHERE file = :file AND NOT EXISTS (SELECT 1 FROM items WHERE file = :file)"
        if sql.execute(last, {"file": item.stored.file}).rowcount:
            unneeded.append(item.stored.file)
    return unneeded


def supersede(sql: sqlite3.Connection, latest: Stored) -> None:
    """A resend with other bytes may be a correction, so no earlier version may stand in for it."""
    others, values = "WHERE sop_instance = ? AND digest != ?", (latest.sop_instance, latest.digest)
    sql.execute(f"UPDATE objects SET superseded = TRUE {others}", values)
    sql.execute(f"DELETE FROM archived {others}", values)


def note_archived(sql: sqlite3.Connection, stored: Stored) -> None:
    """Call while the object is still in the spool."""
    sql.execute(
        "INSERT OR REPLACE INTO archived SELECT sop_instance, sop_class, digest, ? FROM objects "
        "WHERE file = ? AND NOT derived AND NOT superseded",
        (time.time(), stored.file),
    )
