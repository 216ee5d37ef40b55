"""Writing down what became of items: in groups, and even when the disk is too full or too broken just now."""

import sqlite3
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from .database import Database, last_item
from .files import Files

Write = Callable[[sqlite3.Connection], list[str] | None]  # returns the files that are no longer needed


class Recorder:
    """Commits the outcomes of items, and deletes their files after one shared sync.

    Until that sync a power cut can only make the node repeat the work. An outcome that cannot be written waits in
    memory, so that its item is not sent again.
    """

    def __init__(self, database: Database, files: Files) -> None:
        self._database, self._files = database, files
        self._pending: dict[int, Write] = {}  # by item, the oldest first
        self._lapses_at: dict[int, float] = {}  # for those of them that only put off a further attempt
        self._retry_at = 0.0
        self._unsynced: list[list[str]] = []  # for each outcome, the files that it has freed

    @property
    def pending(self) -> Collection[int]:
        """The items whose outcomes wait in memory, as a live view. Read it with the database's lock held."""
        return self._pending.keys()

    @property
    def unrecorded(self) -> int:
        """How many outcomes must still be written."""
        if not self._pending:  # as a rule, and then nobody need wait for the lock
            return 0
        with self._database.lock:
            return len(self._pending) - len(self._lapses_at)

    def commit(self, write: Write, synced: bool = False) -> None:
        """Commit an outcome now. Raises sqlite3.Error if it cannot be written."""
        with self._database.lock:
            with self._database.transaction((), synced) as sql:  # the end of the item's claim wakes its queues
                unneeded = write(sql)
            self._unsynced.append(unneeded or [])

    def sync(self) -> None:
        """Make the outcomes so far durable, and remove the files that they have freed. One thread calls this."""
        if self._unsynced:
            with self._database.reading() as sql:
                count, latest = len(self._unsynced), last_item(sql)
            with suppress(OSError, sqlite3.OperationalError):  # the health verdict tells of a failing disk
                self._database.sync_log()
                self._files.set_high_water_mark(latest)
                self._files.remove(*(file for files in self._unsynced[:count] for file in files))
                del self._unsynced[:count]

    def record(self, item: int, write: Write, synced: bool = False) -> bool:
        """Commit an outcome, or keep it in memory until it can be. Returns whether it is committed."""
        if self._try(write, synced):
            return True
        with self._database.lock:
            self._pending[item] = write
            self._lapses_at.pop(item, None)
        return False

    def record_deferral(self, item: int, write: Write, delay_s: float) -> None:
        """Commit an item's deferral, or keep it in memory until its delay ends: a retry must not wait for the disk."""
        if not self._try(write) and delay_s:
            with self._database.lock:
                self._pending[item], self._lapses_at[item] = write, time.monotonic() + delay_s

    def catch_up(self) -> None:
        if self._lapses_at:
            with self._database.lock:
                for lapsed in [item for item, at in self._lapses_at.items() if at <= time.monotonic()]:
                    self._forget(lapsed)
        while self._pending and time.monotonic() >= self._retry_at:
            with self._database.lock:
                if (item := next(iter(self._pending), None)) is None:
                    return
                if self._try(self._pending[item]):
                    self._forget(item)
                else:
                    self._retry_at = time.monotonic() + 1

    def _forget(self, item: int) -> None:
        del self._pending[item]
        self._lapses_at.pop(item, None)

    def _try(self, write: Write, synced: bool = False) -> bool:
        try:
            self.commit(write, synced)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_ERROR:  # a bug
                raise
            return False
        return True
