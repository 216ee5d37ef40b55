"""The SQLite database: its format, and one durable transaction at a time."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .records import SpoolError

# A change to the schema, to the JSON in items.filtering or to the files' layout raises this and adds a migration.
FORMAT_VERSION = 1

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE objects (
    file TEXT PRIMARY KEY, sop_class TEXT NOT NULL, sop_instance TEXT NOT NULL, syntax TEXT NOT NULL,
    study TEXT NOT NULL, series TEXT NOT NULL, accession TEXT NOT NULL, modality TEXT NOT NULL,
    sender TEXT NOT NULL, decoded_bytes INTEGER NOT NULL, received_at REAL NOT NULL, digest BLOB NOT NULL,
    derived INTEGER NOT NULL, superseded INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX objects_by_instance ON objects (sop_instance);

CREATE TABLE items (
    id INTEGER PRIMARY KEY AUTOINCREMENT,  -- never reused, so an operator's number cannot hit another image
    file TEXT NOT NULL REFERENCES objects,
    queue TEXT NOT NULL,
    lane TEXT NOT NULL,  -- the sender: lanes take turns
    created_at REAL NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('waiting', 'held')),
    cause TEXT,
    reason TEXT NOT NULL DEFAULT '',
    remark TEXT NOT NULL DEFAULT '',
    filtering TEXT,  -- JSON, so that the item outlives the rule that made it
    attempts INTEGER NOT NULL DEFAULT 0,
    setbacks INTEGER NOT NULL DEFAULT 0,
    not_before REAL NOT NULL DEFAULT 0  -- on the monotonic clock; cleared at each start
);
CREATE INDEX items_in_turn ON items (queue, state, setbacks, lane, id);
CREATE INDEX items_by_file ON items (file);

-- Digests of what arrived lately, to notice loops.
CREATE TABLE arrivals (digest BLOB NOT NULL, at REAL NOT NULL);
CREATE INDEX arrivals_by_digest ON arrivals (digest);

-- Storage commitment: what we have asked of destinations, what the archive holds, and what senders asked of us.
CREATE TABLE asked (
    item INTEGER NOT NULL REFERENCES items ON DELETE CASCADE, transaction_uid TEXT NOT NULL,
    PRIMARY KEY (item, transaction_uid)
) WITHOUT ROWID;
CREATE INDEX asked_by_transaction ON asked (transaction_uid);
CREATE TABLE archived (
    sop_instance TEXT PRIMARY KEY, sop_class TEXT NOT NULL, digest BLOB NOT NULL, at REAL NOT NULL
) WITHOUT ROWID;
CREATE INDEX archived_by_time ON archived (at);
CREATE TABLE requests (
    transaction_uid TEXT PRIMARY KEY, ae_title TEXT NOT NULL, address TEXT NOT NULL, called TEXT NOT NULL,
    at REAL NOT NULL, not_before REAL NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE TABLE requested (
    transaction_uid TEXT NOT NULL REFERENCES requests ON DELETE CASCADE,
    sop_instance TEXT NOT NULL, sop_class TEXT NOT NULL,
    PRIMARY KEY (transaction_uid, sop_instance, sop_class)
) WITHOUT ROWID;

PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


def damaged(path: Path, how: object) -> SpoolError:
    return SpoolError(f"{path}: {how}; see 'A damaged spool' in docs/operations.md")


def last_item(sql: sqlite3.Connection) -> int:
    """The number of the latest item ever added."""
    return int(sql.execute("SELECT total(seq) FROM sqlite_sequence").fetchone()[0])


def placeholders(values: tuple[object, ...] | list[str]) -> str:
    return ", ".join("?" * len(values))


class Database:
    def __init__(self, path: Path, may_create: bool) -> None:
        self.changed = threading.Condition()  # also the lock on the connection
        if may_create:
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))  # SQLite gives its other files the same mode
        try:
            self._connection = sqlite3.connect(
                f"{path.as_uri()}?mode=rw", uri=True, timeout=30, isolation_level=None, check_same_thread=False
            )
            version = self._connection.execute("PRAGMA user_version").fetchone()[0]
        except sqlite3.Error as error:
            raise damaged(path, error) from None
        if version > FORMAT_VERSION:
            raise SpoolError(f"{path}: written by a newer quietscan (format {version}); run that release")
        if version == 0 and not may_create:
            raise damaged(path, "empty")
        # FULL syncs the write-ahead log at each commit. With NORMAL a power cut could undo an acknowledged one.
        self._connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
        if version == 0:
            self._connection.executescript(_SCHEMA)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self.changed:
            yield self._connection

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """On disk once the block ends, or not at all."""
        with self.changed:
            self._connection.execute("BEGIN IMMEDIATE")
            with self._connection:
                yield self._connection
            self.changed.notify_all()

    def close(self) -> None:
        with self.changed:
            self._connection.close()
