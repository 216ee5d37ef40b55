"""Which series goes next, among one queue's originals, or its derived images, or one lane of the filter queue.

1. A series that is started comes before one that is not, since a reader may open it half complete.
2. Fresh studies come before the backlog, which still gets a fifth of the items. A few go in the order of their arrival.
   Many at once are a bulk transfer or an overload, and then the newest goes first.
3. So that one long series does not keep a fresh one waiting, a newcomer may start beside it.
"""

import json
import sqlite3
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from .records import Item

_LONG_SERIES, _LONGER_BY = 32, 8  # items still to go, for a first newcomer to start beside it, and for each further one
_BACKLOG_SHARE = 0.25  # items for each fresh one
_BACKLOG_DUE = 32  # what the backlog must be owed before it starts a series ahead of a fresh one
_LONGEST_WAITING_TURN = 4
_FEW_STUDIES, _FEW_SERIES = 6, 32

_COLUMNS = "SELECT batch, lane, study, first, ready, started, served_at FROM batches"
_READY = "WHERE queue = :queue AND derived = :derived AND ready > 0"
_UNSTARTED = f"{_READY} AND started IS NULL AND batch NOT IN (SELECT value FROM json_each(:skip))"
_NEWEST = f"INDEXED BY batches_in_turn {_UNSTARTED} AND lane = :lane AND first > :place ORDER BY first DESC"


@dataclass(frozen=True)
class Batch:
    """A row of `summary`'s table."""

    id: int
    lane: str
    study: str
    first: int
    ready: int
    started: int | None
    served_at: float


def lanes_with_work(sql: sqlite3.Connection, queue: str, derived: bool) -> list[str]:
    """One step of the index for each lane."""
    lanes: list[str] = []
    following = f"SELECT lane FROM batches INDEXED BY batches_in_turn {_READY} AND lane >= :lane ORDER BY lane LIMIT 1"
    values = {"queue": queue, "derived": derived, "lane": ""}
    while row := sql.execute(following, values).fetchone():
        lanes.append(row[0])
        values["lane"] = row[0] + " "
    return lanes


def oldest_place(sql: sqlite3.Connection, queue: str, derived: bool) -> int | None:
    oldest = f"SELECT first FROM batches INDEXED BY batches_by_age {_READY} ORDER BY first LIMIT 1"
    row = sql.execute(oldest, {"queue": queue, "derived": derived}).fetchone()
    return int(row[0]) if row else None


def has_originals(sql: sqlite3.Connection, queue: str, study: str) -> bool:
    found = f"SELECT 1 FROM batches INDEXED BY batches_by_study {_READY} AND study = :study LIMIT 1"
    return sql.execute(found, {"queue": queue, "derived": False, "study": study}).fetchone() is not None


class Turns:
    def __init__(self, queue: str, derived: bool, lane: str | None, backlog_ends: int) -> None:
        self.backlog_ends = backlog_ends  # what has a later place is fresh
        self._values: dict[str, object] = {"queue": queue, "derived": derived}
        self._queue, self._derived, self._lane = queue, derived, lane
        self._served = 0
        self._lane_served: dict[str, int] = {}
        self._owed = 0.0  # to the backlog
        self._paying: int | None = None  # the batch that was started because of that
        self._from_newest = False
        self._given_back: int | None = None
        self._retries: list[int] = []

    def next_batch(
        self, sql: sqlite3.Connection, slots: int, in_hand: Sequence[Item], skip: Collection[int], after: int = 0
    ) -> Batch | None:
        """`slots` is how many series are served at once. With `after`, only those that have a later place may go."""
        while self._retries:
            retry = self._values | {"batch": self._retries.pop(0)}
            if retry["batch"] not in skip and (batch := _first(sql, f"{_READY} AND batch = :batch", retry)):
                return batch
        rows = sql.execute(f"{_COLUMNS} INDEXED BY batches_started {_READY} AND started IS NOT NULL", self._values)
        started = [batch for batch in (Batch(*row) for row in rows) if self._lane in (None, batch.lane)]
        free = [batch for batch in started if batch.id not in skip and batch.first > after]
        values = self._values | {"skip": json.dumps(list(skip))}
        if not free and after:
            return self._newest_after(sql, values, self._lanes(sql, in_hand), after)
        if not free:
            return self._to_start(sql, values, in_hand)
        extra = len({batch.id for batch in started} | {item.batch for item in in_hand}) - slots
        if extra >= 0 and min(batch.ready for batch in started) > _LONG_SERIES * _LONGER_BY**extra:
            since = max(min(batch.started or 0 for batch in started), self.backlog_ends, after)
            if newcomer := self._newest_after(sql, values, self._lanes(sql, in_hand), since):
                return newcomer
        if self._served % _LONGEST_WAITING_TURN == 0:
            return min(free, key=lambda batch: batch.served_at)
        return min(free, key=lambda batch: (batch.ready, batch.served_at))

    def served(self, item: Item) -> None:
        self._served += 1
        self._lane_served[item.lane] = self._served
        if item.batch == self._paying:
            self._owed -= 1
        elif item.place <= self.backlog_ends:
            self._owed = max(self._owed - 1, min(self._owed, 0))
        else:
            self._owed = min(self._owed + _BACKLOG_SHARE, _BACKLOG_DUE)

    def given_back(self, item: Item, was_tried: bool) -> None:
        """Its series had the turn, and keeps it. If the item was not even tried, started series still come first."""
        self._given_back = item.batch
        if was_tried:
            self._retries.append(item.batch)

    def _lanes(self, sql: sqlite3.Connection, in_hand: Sequence[Item]) -> list[str]:
        if self._lane is not None:
            return [self._lane]
        busy = [item.lane for item in in_hand]
        lanes = lanes_with_work(sql, self._queue, self._derived)
        return sorted(lanes, key=lambda lane: (busy.count(lane), self._lane_served.get(lane, 0)))

    def _to_start(self, sql: sqlite3.Connection, values: dict[str, object], in_hand: Sequence[Item]) -> Batch | None:
        if self._given_back is not None:
            again, self._given_back = values | {"batch": self._given_back}, None
            if batch := _first(sql, f"{_UNSTARTED} AND batch = :batch", again):
                return batch
        if not _first(sql, f"INDEXED BY batches_by_age {_UNSTARTED}", values):
            return None
        lanes = self._lanes(sql, in_hand)
        is_due = self._owed >= _BACKLOG_DUE
        if not is_due and (fresh := self._fresh(sql, values, lanes)):
            return fresh
        # The backlog is worked from both ends: its newest study may be moments old, and its oldest must not starve.
        in_lane = f"INDEXED BY batches_in_turn {_UNSTARTED} AND lane = :lane"
        in_backlog = f"{in_lane} AND first <= :ends ORDER BY first {'DESC' if self._from_newest else 'ASC'}"
        for choice in (in_backlog, f"{in_lane} ORDER BY first"):
            for lane in lanes:
                if batch := _first(sql, choice, values | {"lane": lane, "ends": self.backlog_ends}):
                    batch = _earliest_in_study(sql, values, batch)
                    self._from_newest = not self._from_newest
                    self._paying = batch.id if is_due else self._paying
                    return batch
        return None

    def _fresh(self, sql: sqlite3.Connection, values: dict[str, object], lanes: list[str]) -> Batch | None:
        for lane in lanes:
            own = values | {"lane": lane, "place": self.backlog_ends}
            if newest := [Batch(*row) for row in sql.execute(f"{_COLUMNS} {_NEWEST} LIMIT {_FEW_SERIES}", own)]:
                are_few = len(newest) < _FEW_SERIES and len({batch.study for batch in newest}) <= _FEW_STUDIES
                return newest[-1] if are_few else _earliest_in_study(sql, values, newest[0], after=self.backlog_ends)
        return None

    @staticmethod
    def _newest_after(sql: sqlite3.Connection, values: dict[str, object], lanes: list[str], place: int) -> Batch | None:
        for lane in lanes:
            if batch := _first(sql, _NEWEST, values | {"lane": lane, "place": place}):
                return _earliest_in_study(sql, values, batch, after=place)
        return None


def _first(sql: sqlite3.Connection, clauses: str, values: dict[str, object]) -> Batch | None:
    row = sql.execute(f"{_COLUMNS} {clauses} LIMIT 1", values).fetchone()
    return Batch(*row) if row else None


def _earliest_in_study(sql: sqlite3.Connection, values: dict[str, object], batch: Batch, after: int = 0) -> Batch:
    earliest = f"INDEXED BY batches_by_study {_UNSTARTED} AND study = :study AND lane = :lane AND first > :after"
    return (
        _first(sql, f"{earliest} ORDER BY first", values | {"study": batch.study, "lane": batch.lane, "after": after})
        or batch
    )
