"""Bringing a database to today's format. It is one transaction, so a crash or a full disk leaves the old one whole."""

import sqlite3

from . import history, versions
from .database import FORMAT_VERSION, Database, last_item, run_script
from .rows import lane_and_batch, select_items
from .schema import SCHEMA

_KEPT_FROM_FORMAT_1 = ("objects", "items", "asked", "archived", "requests", "requested")
_BATCH = 1000


def migrate(database: Database) -> None:
    """Call with the spool locked. A new database, of format 0, gets its tables."""
    if database.format == FORMAT_VERSION:
        return
    with database.reading() as sql:
        sql.execute("PRAGMA foreign_keys = OFF")  # or dropping the old tables would cascade
        try:
            with database.transaction():
                if database.format == 0:
                    run_script(sql, SCHEMA)
                else:
                    _from_format_1(sql)
                sql.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        finally:
            sql.execute("PRAGMA foreign_keys = ON")
    database.format = FORMAT_VERSION


def _from_format_1(sql: sqlite3.Connection) -> None:
    latest = last_item(sql)
    sql.execute("DROP TABLE arrivals")  # ten minutes' worth of digests
    for (index,) in sql.execute("SELECT name FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL").fetchall():
        sql.execute(f"DROP INDEX {index}")
    sql.execute("ALTER TABLE items RENAME COLUMN setbacks TO transient_failures")
    for table in _KEPT_FROM_FORMAT_1:
        sql.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    run_script(sql, SCHEMA)
    for table in _KEPT_FROM_FORMAT_1:
        columns = ", ".join(name for (name,) in sql.execute("SELECT name FROM pragma_table_info(?)", (f"old_{table}",)))
        sql.execute(f"INSERT INTO {table} ({columns}) SELECT {columns} FROM old_{table}")
        sql.execute(f"DROP TABLE old_{table}")
    sql.execute("DELETE FROM sqlite_sequence")
    sql.execute("INSERT INTO sqlite_sequence VALUES ('items', ?)", (latest,))
    # Reasons are shown on the status page, and format 1 put a library's words there.
    reword = "UPDATE items SET remark = reason, reason = ? WHERE"
    sql.execute(f"{reword} cause = 'filter_failed' AND reason NOT LIKE 'the worker %'", ("it could not be filtered",))
    sql.execute(f"{reword} reason LIKE '%transcoding failed: %'", ("it could not be transcoded",))
    versions.adopt_format_1(sql)
    after = 0
    while items := list(select_items(sql, "WHERE id > ? ORDER BY id LIMIT ?", (after, _BATCH))):
        for item in items:
            placed = (*lane_and_batch(item.stored, item.filtering), item.id)
            sql.execute("UPDATE items SET lane = ?, batch = ?, place = id WHERE id = ?", placed)
            sql.execute("UPDATE objects SET entry = ? WHERE file = ?", (history.adopted(sql, item), item.stored.file))
        after = items[-1].id
