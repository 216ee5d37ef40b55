"""Which days catch-up compares: the recent ones, and back to the oldest that it has not yet found whole."""

import sqlite3
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta

from ..spool.catch_up import Progress, load, update
from ..spool.spool import Spool

RECENT_DAYS, MAX_DAYS = 3, 30
_WARN_DAYS = 7  # of days that were given up


class Window:
    def __init__(self, spool: Spool, destination: str) -> None:
        """With nothing stored, it begins at the history's latest arrival. So make it before the node receives."""
        self._database, self._destination = spool.database, destination
        today = date.today()
        latest = min([today, *(date.fromtimestamp(entry.last_at) for entry in spool.history.recent(1))])
        self.progress = load(self._database, destination) or Progress(min(latest, _recent(today)), latest)
        self._change(lambda progress: progress)

    @property
    def uncovered(self) -> tuple[date, date] | None:
        first, last = self.progress.uncovered_first, self.progress.uncovered_last
        return (first, last) if first and last else None

    def open(self, today: date, keep_days: int) -> date:
        """The first day to compare. It is never one of which the history may have forgotten what came."""
        limit = min(MAX_DAYS, keep_days - 1)
        oldest = today - timedelta(limit)

        def opened(old: Progress) -> Progress:
            if old.done_before < min(oldest, today - timedelta(1)):
                first, last = old.uncovered_first or old.done_before, oldest - timedelta(1)
                old = replace(old, done_before=oldest, uncovered_first=first, uncovered_last=last, uncovered_on=today)
            elif old.uncovered_on and (today - old.uncovered_on).days > _WARN_DAYS:
                old = replace(old, uncovered_first=None, uncovered_last=None, uncovered_on=None)
            return replace(old, since=max(min(old.since, _recent(today)), oldest))

        self._change(opened)
        return self.progress.since

    def advance(self, compared_on: date, unfinished: Collection[date]) -> None:
        """All the days were compared then, and only the `unfinished` ones may still lack something."""
        done = min([compared_on, *unfinished])
        self._change(lambda old: replace(old, done_before=max(done, old.since), since=max(old.since, _recent(done))))

    def set_fetched(self, fetched: dict[str, int]) -> None:
        self._change(lambda old: replace(old, fetched=fetched))

    def _change(self, change: Callable[[Progress], Progress]) -> None:
        """A command may have changed what is stored. If the disk fails, the next start compares some days again."""
        before = self.progress

        def changed(stored: Progress | None) -> Progress:
            self.progress = change(stored or before)
            return self.progress

        with suppress(sqlite3.Error, OSError):
            update(self._database, self._destination, changed)


def _recent(day: date) -> date:
    """A study may reach the archive some days after its date."""
    return day - timedelta(RECENT_DAYS)
