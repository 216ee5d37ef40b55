"""Writing down what became of an item, even when the disk is too full or too broken to take it just now."""

import sqlite3
import time
from collections.abc import Callable, Collection

from .database import Database
from .files import Files

Write = Callable[[sqlite3.Connection], list[str] | None]  # returns the files that are no longer needed


class Recorder:
    """An outcome that cannot be written waits in memory, so that its item is not sent again and again meanwhile."""

    def __init__(self, database: Database, files: Files) -> None:
        self._database, self._files = database, files
        self._pending: dict[int, Write] = {}  # by item, the oldest first
        self._retry_at = 0.0

    @property
    def pending(self) -> Collection[int]:
        """A live view. Read it with the database's lock held."""
        return self._pending.keys()

    def record(self, item: int, write: Write) -> bool:
        """Returns whether it is on disk."""
        try:
            self._commit(write)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_ERROR:  # a bug
                raise
            with self._database.lock:
                self._pending[item] = write
            return False
        return True

    def catch_up(self) -> None:
        while self._pending and time.monotonic() >= self._retry_at:
            with self._database.lock:
                if (item := next(iter(self._pending), None)) is None:
                    return
                if self.record(item, self._pending[item]):
                    del self._pending[item]
                else:
                    self._retry_at = time.monotonic() + 1

    def _commit(self, write: Write) -> None:
        with self._database.transaction(wakes=()) as sql:  # the end of the item's claim does that
            unneeded = write(sql)
        self._files.remove(*unneeded or ())
