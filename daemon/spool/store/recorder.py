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
        self._lapses_at: dict[int, float] = {}  # for those of them that only put off a further attempt
        self._retry_at = 0.0

    @property
    def pending(self) -> Collection[int]:
        """A live view. Read it with the database's lock held."""
        return self._pending.keys()

    @property
    def unrecorded(self) -> int:
        """How many outcomes must still be written."""
        if not self._pending:  # as a rule, and then nobody need wait for the lock
            return 0
        with self._database.lock:
            return len(self._pending) - len(self._lapses_at)

    def record(self, item: int, write: Write) -> bool:
        """Returns whether it is on disk."""
        if self._try(write):
            return True
        with self._database.lock:
            self._pending[item] = write
            self._lapses_at.pop(item, None)
        return False

    def record_deferral(self, item: int, write: Write, delay_s: float) -> None:
        """If it cannot be written, it lapses after its delay: the next attempt must not wait for room on the disk."""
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

    def _try(self, write: Write) -> bool:
        try:
            with self._database.transaction(wakes=()) as sql:  # the end of the item's claim does that
                unneeded = write(sql)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_ERROR:  # a bug
                raise
            return False
        self._files.remove(*unneeded or ())
        return True
