"""Starts, stops and unclean exits. The file `running` is in the spool from a start until a clean stop."""

import sqlite3
import time
from contextlib import suppress
from datetime import datetime

from ..spool.history.records import Query
from ..spool.spool import Spool
from .snapshot import RESTARTS_S, Run

_UNCLEAN_EXIT = "unclean exit"


class Runs:
    """A spool that cannot be written stops no start, reload or stop. The verdict tells of it."""

    def __init__(self, spool: Spool) -> None:
        self._history, self._marker = spool.history, spool.files.root / "running"

    def begin(self, detail: str) -> Run:
        died_at, exits = None, []
        with suppress(OSError):
            died_at = self._marker.stat().st_mtime
        if died_at:
            last_seen = datetime.fromtimestamp(died_at).astimezone().isoformat(" ", "seconds")
            self.note(_UNCLEAN_EXIT, f"the node crashed, was killed or lost power; it was last seen at {last_seen}")
        self.note("start", detail)
        with suppress(sqlite3.Error, OSError):
            self.mark_alive()
            exits = self._history.events(Query(since=time.time() - RESTARTS_S))
        return Run(time.time(), died_at, tuple(event.at for event in exits if event.event == _UNCLEAN_EXIT))

    def mark_alive(self) -> None:
        """Raises OSError."""
        self._marker.touch(0o600)

    def end(self, detail: str) -> None:
        self.note("stop", detail)
        with suppress(OSError):
            self._marker.unlink()

    def note(self, event: str, detail: str) -> None:
        with suppress(sqlite3.Error, OSError):
            self._history.note(event, detail)
