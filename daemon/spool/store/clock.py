"""The steady clock, by which the spool forgets things. Setting the machine's clock does not move it."""

import sqlite3
import time

_LONGEST_STOP_S = 12 * 3600  # a longer one may be a wrong date, so the rest of it does not count


class SteadyClock:
    """Seconds that advance with the node's running time, from the wall clock's reading when the spool was made.

    In SQL it is `steady()`.
    """

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def now(self) -> float:
        return time.monotonic() + self._offset

    def load(self, sql: sqlite3.Connection) -> None:
        for steady, wall in sql.execute("SELECT steady, wall FROM clock").fetchall():
            self._offset = steady + min(max(time.time() - wall, 0), _LONGEST_STOP_S) - time.monotonic()

    def save(self, sql: sqlite3.Connection) -> None:
        sql.execute("REPLACE INTO clock (rowid, steady, wall) VALUES (1, ?, ?)", (self.now(), time.time()))
