"""Which series goes next, among those of one priority in one queue.

1. A series that is started is finished before another starts, since a reader may open it half complete.
2. But one that has arrived since may start beside it and go first, so that no backlog keeps a fresh scan waiting.
3. Series start by round robin among the senders, each sender's in order; but the newest first if it has many.
4. So that nothing starves, every fifth start is a sender's oldest, and every fifth image the longest-waiting series'.
"""

import itertools
import sqlite3
import time
from collections.abc import Callable, Iterator

from ..records import SeriesKey

READY = "queue = :queue AND state = 'waiting' AND priority = :priority AND not_before <= :now"
IN_SERIES = f"{READY} AND flow = :flow AND history_entry = :entry"
_OLDEST_EVERY, _FEW_SERIES = 5, 6
_PAUSED_SERIES = 8  # that count as started though they have no item at the moment, as when a scanner is slower than we


def ready_values(queue: str, series: SeriesKey) -> dict[str, object]:
    return {"queue": queue, "now": time.monotonic(), **series._asdict()}


def is_ready(sql: sqlite3.Connection, queue: str, series: SeriesKey) -> bool:
    return sql.execute(f"SELECT 1 FROM items WHERE {IN_SERIES}", ready_values(queue, series)).fetchone() is not None


def ready_flows(sql: sqlite3.Connection, queue: str, priority: int) -> list[str]:
    """One step of the index for each."""
    flows: list[str] = []
    values = ready_values(queue, SeriesKey(priority, "", 0))
    while row := sql.execute(
        f"SELECT flow FROM items WHERE {READY} AND flow >= :flow ORDER BY flow", values
    ).fetchone():
        flows.append(row[0])
        values["flow"] = row[0] + " "
    return flows


class SeriesOrder:
    def __init__(self, queue: str, priority: int) -> None:
        self._queue, self._priority = queue, priority
        self._started: dict[SeriesKey, int] = {}  # each with the newest series when it started; the last served last
        self._last_start: dict[str, int] = {}  # by flow
        self._starts = self._images = 0
        self._oldest: SeriesKey | None = None  # the latest to start because it was that

    def candidates(
        self, sql: sqlite3.Connection, flows: list[str], slots: int, may_go: Callable[[SeriesKey], bool]
    ) -> Iterator[SeriesKey]:
        """The best first. `slots` is how many series are served at once."""
        ready = [series for series in self._started if is_ready(sql, self._queue, series)]
        for finished in [series for series in self._started if series not in ready][:-_PAUSED_SERIES]:
            del self._started[finished]
        started = [series for series in ready if may_go(series)]
        self._oldest = self._oldest if self._oldest in started else None
        flows = sorted(flows, key=lambda flow: self._last_start.get(flow, 0))
        is_oldests_turn = self._starts % _OLDEST_EVERY == _OLDEST_EVERY - 1 and not self._oldest
        unstarted = filter(may_go, self._unstarted(sql, flows, 0, is_oldests_turn))
        if started and len({*started} - {self._oldest}) <= slots + 1:
            since = min(self._started[series] for series in started)
            for fresh in itertools.islice(filter(may_go, self._unstarted(sql, flows, since, False)), 1):
                yield next(unstarted) if is_oldests_turn else fresh
        if self._images % _OLDEST_EVERY:  # a sender with several started is not to keep another's one waiting
            started.sort(key=lambda one: (sum(other.flow == one.flow for other in ready), -one.entry))
        yield from started
        yield from unstarted

    def note_claim(self, sql: sqlite3.Connection, series: SeriesKey) -> None:
        self._images += 1
        if series not in self._started:
            self._last_start[series.flow] = self._starts = self._starts + 1
            self._oldest = self._oldest or (None if self._starts % _OLDEST_EVERY else series)
            (self._started[series],) = sql.execute("SELECT max(id) FROM history").fetchone()
        self._started[series] = self._started.pop(series)

    def has_arrived_since(self, series: SeriesKey, started: SeriesKey) -> bool:
        return series.entry > self._started.get(started, 0)

    def _unstarted(self, sql: sqlite3.Connection, flows: list[str], after: int, oldest: bool) -> Iterator[SeriesKey]:
        for flow in flows:
            found = (series for series in self._ready_series(sql, flow, after, oldest) if series not in self._started)
            first = list(itertools.islice(found, _FEW_SERIES + 1))
            yield from sorted(first) if len(first) <= _FEW_SERIES else itertools.chain(first, found)

    def _ready_series(self, sql: sqlite3.Connection, flow: str, after: int, oldest: bool) -> Iterator[SeriesKey]:
        """Series are numbered by their entries in the history, and so in the order of their arrival."""
        following = (
            f"SELECT history_entry FROM items WHERE {READY} AND flow = :flow AND history_entry > :entry "
            f"AND history_entry < :below ORDER BY history_entry {'ASC' if oldest else 'DESC'}"
        )
        values = ready_values(self._queue, SeriesKey(self._priority, flow, after)) | {"below": 2**62}
        while row := sql.execute(following, values).fetchone():
            values["entry" if oldest else "below"] = row[0]
            yield SeriesKey(self._priority, flow, row[0])
