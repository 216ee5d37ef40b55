"""Which series goes next, among those of one priority in one queue.

1. A series that is started is finished before another starts, since a reader may open it half complete.
2. But one that has arrived since may start beside it and go first, so that no backlog keeps a fresh scan waiting.
3. Series start by round robin among the senders, each sender's in order; but the newest first if it has many.
   Those that have arrived since an outage start before its backlog.
4. So that nothing starves, every fifth start is a sender's oldest, and every fifth image the longest-waiting series'.
"""

import itertools
import sqlite3
from collections import Counter
from collections.abc import Callable, Collection, Iterator

from ..records import SeriesKey
from .ready import Ready

_OLDEST_EVERY, _FEW_SERIES = 5, 6
_PAUSED_SERIES = 8  # that count as started though they have no item at the moment, as when a scanner is slower than we


def _newest(sql: sqlite3.Connection) -> int:
    return int(sql.execute("SELECT max(id) FROM history").fetchone()[0])


class SeriesOrder:
    def __init__(self, priority: int) -> None:
        self._priority = priority
        self._started: dict[SeriesKey, int] = {}  # each with the newest series when it started; the last served last
        self._last_start: dict[str, int] = {}  # by flow
        self._starts = self._images = 0
        self._backlog_end = 0  # the newest series when the last outage ended
        self._oldest: SeriesKey | None = None  # the series that was last started for having waited longest

    def candidates(
        self, due: Ready, flows: list[str], slots: int, may_go: Callable[[SeriesKey], bool]
    ) -> Iterator[SeriesKey]:
        """The ready series that `may_go` allows, the best first. `slots` is how many series are served at once."""
        ready = due.among(self._started)
        for finished in [series for series in self._started if series not in ready][:-_PAUSED_SERIES]:
            del self._started[finished]
        started = [series for series in ready if may_go(series)]
        self._oldest = self._oldest if self._oldest in started else None
        flows = sorted(flows, key=lambda flow: self._last_start.get(flow, 0))
        is_oldests_turn = self._starts % _OLDEST_EVERY == _OLDEST_EVERY - 1 and not self._oldest
        afters = (self._backlog_end, 0) if self._backlog_end and not is_oldests_turn else (0,)
        unstarted = (one for after in afters for one in self._unstarted(due, flows, after, is_oldests_turn))
        unstarted = (series for series in unstarted if may_go(series))
        if started and len({*started} - {self._oldest}) <= slots + 1:
            since = min(self._started[series] for series in started)
            for fresh in itertools.islice(filter(may_go, self._unstarted(due, flows, since, False)), 1):
                yield next(unstarted) if is_oldests_turn else fresh
        if self._images % _OLDEST_EVERY:  # a sender with several started is not to keep another's one waiting
            shares = Counter(series.flow for series in ready if series != self._oldest)
            started.sort(key=lambda series: (max(shares[series.flow], 1), -series.entry))
        yield from started
        yield from unstarted

    def note_claim(self, sql: sqlite3.Connection, series: SeriesKey) -> bool:
        """Returns whether this starts the series."""
        self._images += 1
        if is_start := series not in self._started:
            self._last_start[series.flow] = self._starts = self._starts + 1
            self._oldest = self._oldest or (None if self._starts % _OLDEST_EVERY else series)
            self._started[series] = _newest(sql)
        self._started[series] = self._started.pop(series)
        return is_start

    def take_back_start(self, series: SeriesKey) -> None:
        """Nothing of it was sent after all. Its sender has the next turn."""
        self._starts -= 1
        self._started.pop(series, None)
        self._last_start.pop(series.flow, None)

    def start_afresh(self, sql: sqlite3.Connection, in_hand: Collection[SeriesKey]) -> None:
        """After an outage, count only the series in hand as started, and all that waits as backlog."""
        self._backlog_end = _newest(sql)
        self._started = {series: self._backlog_end for series in self._started if series in in_hand}

    def has_arrived_since(self, series: SeriesKey, started: SeriesKey) -> bool:
        return series.entry > self._started.get(started, 0)

    def _unstarted(self, due: Ready, flows: list[str], after: int, oldest: bool) -> Iterator[SeriesKey]:
        for flow in flows:
            later = due.series(SeriesKey(self._priority, flow, after), oldest)
            found = (series for series in later if series not in self._started)
            first = list(itertools.islice(found, _FEW_SERIES + 1))
            yield from sorted(first) if len(first) <= _FEW_SERIES else itertools.chain(first, found)
