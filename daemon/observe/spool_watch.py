"""Looks at the spool for the health verdict. A disk that is read-only, gone or hanging gives a fault, not an error."""

import sqlite3
import tempfile
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace
from typing import TypeVar

from ..spool.derived.review import troubled
from ..spool.spool import Spool
from .snapshot import SpoolState, queue_states

PATIENCE_S = 5
_MAX_REPEATING = 10  # their titles are metric labels
_MAX_TROUBLED = 50
_Answer = TypeVar("_Answer")


class SpoolFault(Exception):
    """The message may be shown."""


class SpoolWatch:
    def __init__(self, spool: Spool, over_their_share: Callable[[], tuple[str, ...]]) -> None:
        self._spool, self._over_their_share = spool, over_their_share
        self._last = SpoolState()
        self._busy = threading.Lock()
        self._database_id = self._identify_database()

    def state(self, queues: Iterable[str], min_free_mb: int | None, doubt_database: bool) -> SpoolState:
        """With `doubt_database` it tries a commit too, which costs a sync."""
        try:
            self._last = self.ask(lambda: self._read(queues, min_free_mb))
            if self._last.free_bytes >= self._last.reserve_bytes:  # or else it is just full, and every byte is needed
                self.ask(lambda: self._write(doubt_database), "written")
        except SpoolFault as fault:
            return replace(self._last, fault=str(fault))
        return self._last

    def ask(self, question: Callable[[], _Answer], verb: str = "read") -> _Answer:
        """In a thread of its own, and one at a time, so that a hanging disk takes one thread and not the endpoints."""
        answer: Future[_Answer] = Future()

        def work() -> None:
            try:
                answer.set_result(question())
            except Exception as error:
                answer.set_exception(error)
            finally:
                self._busy.release()

        if self._busy.acquire(timeout=PATIENCE_S):
            threading.Thread(target=work, name="spool-watch", daemon=True).start()
            try:
                return answer.result(PATIENCE_S)
            except (OSError, sqlite3.Error) as error:
                if answer.done():
                    cause = getattr(error, "strerror", None) or error
                    raise SpoolFault(f"the spool cannot be {verb}: {cause}") from None
        raise SpoolFault("the spool's disk does not answer")

    def _read(self, queues: Iterable[str], min_free_mb: int | None) -> SpoolState:
        spool = self._spool
        if self._identify_database() != self._database_id:  # what we commit now, the next start would not find
            raise SpoolFault("spool.db has been replaced under the running node; restart it")
        free, reserve = spool.files.space(min_free_mb)
        states = queue_states(queues, spool.overview.tallies(), spool.overview.failing())
        repeating = spool.overview.repeating() if any(queue.delayed for queue in states) else []
        return SpoolState(
            free_bytes=free,
            reserve_bytes=reserve,
            commitment_requests=spool.commitments.open_requests(),
            over_their_share=self._over_their_share(),
            queues=states,
            repeating=tuple(sorted(repeating, key=lambda entry: -entry.images)[:_MAX_REPEATING]),
            troubled=tuple(troubled(spool.database, _MAX_TROUBLED)),
        )

    def _write(self, doubt_database: bool) -> None:
        with tempfile.TemporaryFile(dir=self._spool.files.path("probe").parent, buffering=0) as probe:
            probe.write(b"\0")
        if doubt_database or self._spool.queues.unrecorded:
            self._spool.overview.try_commit()

    def _identify_database(self) -> tuple[int, int]:
        status = self._spool.files.database.stat()
        return status.st_dev, status.st_ino
