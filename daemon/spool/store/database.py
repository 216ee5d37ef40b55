"""The SQLite database: one durable transaction at a time."""

import os
import sqlite3
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..records import SpoolError
from .clock import SteadyClock
from .files import Files, sync

# A change to the schema, to the JSON in items.filtering or to the files' layout raises this and adds a migration.
FORMAT_VERSION = 4
OLDEST_SQLITE = (3, 34)  # that of RHEL 9, so no statement may use RETURNING, or ON CONFLICT without its target

_NO_SPACE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)
_CHECKPOINT_PAGES, _CHECKPOINT_PAGES_WHEN_FULL = 1000, 1


def damaged(path: Path, how: object) -> SpoolError:
    if isinstance(how, sqlite3.Error) and getattr(how, "sqlite_errorcode", None) in _NO_SPACE:
        return SpoolError(f"{path}: its disk is full; free some space, but delete nothing from the spool")
    return SpoolError(f"{path}: {how}; see 'A damaged spool' in docs/operations.md")


def last_item(sql: sqlite3.Connection) -> int:
    """The number of the latest item ever added."""
    return int(sql.execute("SELECT total(seq) FROM sqlite_sequence").fetchone()[0])


def placeholders(values: Collection[object]) -> str:
    return ", ".join("?" * len(values))


def _connect(path: Path) -> sqlite3.Connection:
    uri = f"{path.as_uri()}?mode=rw"
    sql = sqlite3.connect(uri, 30, uri=True, isolation_level=None, check_same_thread=False, cached_statements=512)
    sql.row_factory = sqlite3.Row
    return sql


class _Changes(threading.Condition):
    count = 0


class Database:
    def __init__(self, files: Files, may_create: bool) -> None:
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            needed = ".".join(map(str, OLDEST_SQLITE))
            found = f"this Python uses SQLite {sqlite3.sqlite_version}"
            raise SpoolError(f"{found}, and the spool needs {needed} or later; install quietscan with another Python")
        self.lock, self._reader_lock, self.clock = threading.RLock(), threading.Lock(), SteadyClock()
        self._is_log_suspect = False
        self._changes: dict[str, _Changes] = {}  # by queue
        self._files, self._is_cramped, self._is_syncing, path = files, False, True, files.database
        if may_create:
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))  # SQLite gives its other files the same mode
        files.give_up_ballast_if_full()
        try:
            self._connection, self._reader = _connect(path), _connect(path)
            self.format = int(self._connection.execute("PRAGMA user_version").fetchone()[0])
        except sqlite3.Error as error:
            raise damaged(path, error) from None
        if self.format > FORMAT_VERSION:
            raise SpoolError(f"{path}: written by a newer quietscan (format {self.format}); run that release")
        if self.format == 0 and not may_create:
            raise damaged(path, "empty")
        self._connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY"
        )
        self._connection.create_function("steady", 0, self.clock.now, deterministic=True)  # within one statement
        if self.format == FORMAT_VERSION:
            try:
                self.clock.load(self._connection)
            except sqlite3.Error as error:
                raise damaged(path, error) from None

    def read_beside(self, query: str, values: dict[str, object]) -> list[sqlite3.Row]:
        """The rows of a long query, from a second connection, so that no stage waits for it."""
        with self._reader_lock:
            return self._reader.execute(query, values).fetchall()

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self.lock:
            yield self._connection

    @contextmanager
    def transaction(self, wakes: Collection[str] | None = None, synced: bool = True) -> Iterator[sqlite3.Connection]:
        """Commit the block as a whole, or not at all. Then wake the queues in `wakes`, or with None all of them.

        If `synced`, it is on disk when the block ends. Otherwise a power cut may undo it, together with all later ones,
        until the log's next sync.
        """
        with self.lock:
            if synced != self._is_syncing:
                self._connection.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
                self._is_syncing = synced
            if self._files.give_up_ballast_if_full() != self._is_cramped:
                self._set_cramped(not self._is_cramped)
            if synced:
                self._require_sound_log()
            self._connection.execute("BEGIN IMMEDIATE")
            try:
                with self._connection:
                    yield self._connection
            except (
                sqlite3.OperationalError
            ) as error:  # a quota may be used up, which the disk's free space does not show
                self._files.give_up_ballast()
                self._is_log_suspect |= error.sqlite_errorcode == sqlite3.SQLITE_IOERR_FSYNC
                with suppress(sqlite3.Error):
                    self._connection.execute("PRAGMA wal_checkpoint")
                raise
            self.wake(*self._changes if wakes is None else wakes)

    def sync_log(self) -> None:
        """Make all commits so far durable. Raises OSError or sqlite3.OperationalError. Commits go on meanwhile."""
        with self.lock:
            self._require_sound_log()
        try:
            sync(self._files.log)
        except OSError:
            self._is_log_suspect = True
            raise

    def rewrite_log(self) -> None:
        """Copy the whole log into the database, sync that, and empty the log. Raises sqlite3.OperationalError."""
        with self.lock:
            is_busy, _, _ = self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            if is_busy:
                error = sqlite3.OperationalError("a reader is keeping the log from being rewritten")
                error.sqlite_errorcode = sqlite3.SQLITE_BUSY
                raise error
            self._is_log_suspect = False

    def _require_sound_log(self) -> None:
        """Rewrite the log if one of its syncs has failed. Raises sqlite3.OperationalError if that fails too.

        After a failed fsync, Linux marks the unwritten pages clean, so the next one succeeds without writing them. At a
        power cut SQLite would lose the log from there on, however well the rest was synced.
        """
        if self._is_log_suspect:
            self.rewrite_log()

    def changes(self, queue: str) -> int:
        """A number that rises whenever the queue may have changed. Read it before looking at the queue."""
        return (self._changes.get(queue) or self._changes.setdefault(queue, _Changes())).count

    def wait(self, queue: str, seen: int, timeout_s: float) -> None:
        """Return once `changes` differs from `seen`, or after the timeout."""
        with (changes := self._changes[queue]):
            if changes.count == seen:
                changes.wait(timeout_s)

    def wake(self, *queues: str) -> None:
        for changes in filter(None, map(self._changes.get, queues)):
            with changes:
                changes.count += 1
                changes.notify_all()

    def _set_cramped(self, cramped: bool) -> None:
        """While the disk is full, checkpoint at every commit. The log is then written over, and needs no new room."""
        self._is_cramped = cramped
        pages = _CHECKPOINT_PAGES_WHEN_FULL if cramped else _CHECKPOINT_PAGES
        self._connection.execute(f"PRAGMA wal_autocheckpoint = {pages}")
        with suppress(sqlite3.Error):
            self._connection.execute("PRAGMA wal_checkpoint")

    def close(self) -> None:
        with self.lock, self._reader_lock:
            self._reader.close()
            self._connection.close()
