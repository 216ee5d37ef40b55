"""Which item goes next. Claims live in memory only, so that a crash gives every claimed item back.

A delivery queue sends each series in order, one image at a time, and its originals before its derived images. The
filter queue shares the workers' time equally between lanes. `turns` chooses among the series.
"""

import json
import sqlite3
import time
from collections.abc import Collection
from dataclasses import dataclass

from .database import last_item
from .records import FILTER_QUEUE, Item
from .rows import select_items
from .turns import Batch, Turns, has_originals, lanes_with_work, oldest_place

_DERIVED_PATIENCE_S = 30  # after this long behind originals, derived images use a connection that those leave idle
_ORDER_PATIENCE_S = 2  # how long a derived image waits for an earlier slice that another worker still has
_DERIVED_CHOICES = 16  # series looked at for one claim, while their originals are still to go
_SLOW_JOB_S, _LANE_ACTIVE_S = 1, 10


@dataclass(frozen=True)
class Capacity:
    """What a stage can take on at the moment."""

    slots: int = 1  # its connections, or the workers
    resting: Collection[int] = ()  # batches to leave alone
    # When it is not known whether the destination or some images are at fault, other images show which: those that have
    # never failed come first, and before all those outside these batches.
    failing: Collection[int] | None = None


@dataclass
class _Cost:
    """A filter lane's use of the workers."""

    spent_s: float = 0
    last_job_s: float = 0
    claimed_at: float = -_LANE_ACTIVE_S


class Scheduler:
    """Call it with the database's lock held."""

    def __init__(self, set_aside: Collection[int]) -> None:
        self._set_aside = set_aside  # items that are neither in hand nor to be claimed
        self._claims: dict[int, tuple[Item, float]] = {}  # each with when it was claimed
        self._turns: dict[tuple[str, bool, str | None], Turns] = {}
        self._originals_since: dict[str, float] = {}  # since when a queue has not been free of originals
        self._costs: dict[str, _Cost] = {}
        self._least_spent_s = 0.0

    def claim(self, sql: sqlite3.Connection, queue: str, capacity: Capacity) -> Item | None:
        in_hand = [item for item, _ in self._claims.values() if item.queue == queue]
        if queue == FILTER_QUEUE:
            item = self._next_to_filter(sql, capacity.slots, in_hand)
        else:
            item = self._next_to_deliver(sql, queue, capacity, in_hand)
        if item:
            self._claims[item.id] = item, time.monotonic()
        return item

    def claim_due(self, sql: sqlite3.Connection, queue: str, capacity: Capacity) -> Item | None:
        """A deferred delivery whose time has come, for when the database cannot be written to mark it as ready."""
        busy = self.occupied(queue)
        if queue == FILTER_QUEUE or len(busy) >= capacity.slots:
            return None
        skip, unavailable = {*capacity.resting, *busy}, {*self._claims, *self._set_aside}
        due = "WHERE queue = ? AND state = 'waiting' AND not_before > 0 AND not_before <= ? ORDER BY not_before"
        for item in select_items(sql, due, (queue, time.monotonic())):
            if item.batch in skip or item.id in unavailable:
                continue
            copies = [copy[0] for copy in _waiting_copies(sql, item)]
            if copies[0] == item.id and unavailable.isdisjoint(copies):
                self._claims[item.id] = item, time.monotonic()
                return item
        return None

    def occupied(self, queue: str) -> list[int]:
        """The batches that can give no further item until the one in hand is done."""
        return [item.batch for item, _ in self._claims.values() if item.queue == queue != FILTER_QUEUE]

    def served(self, sql: sqlite3.Connection, item: Item) -> None:
        """The item is done, so its series is started."""
        self._turns_of(sql, item).served(item)
        sql.execute(
            "UPDATE batches SET started = ifnull(started, (SELECT max(seq) FROM sqlite_sequence)), served_at = ? "
            "WHERE queue = ? AND batch = ?",
            (time.time(), item.queue, item.batch),
        )

    def keep_turn(self, sql: sqlite3.Connection, item: Item, was_tried: bool) -> None:
        self._turns_of(sql, item).given_back(item, was_tried)

    def release(self, item: Item) -> None:
        _, claimed_at = self._claims.pop(item.id)
        if item.queue == FILTER_QUEUE:
            cost = self._costs[item.lane]
            cost.last_job_s = time.monotonic() - claimed_at
            cost.spent_s += cost.last_job_s

    def begin_backlog(self, sql: sqlite3.Connection, queue: str) -> None:
        """Whatever waits now is backlog, and what arrives from now on is fresh."""
        for derived in (False, True):
            self._turns_in(sql, queue, derived).backlog_ends = last_item(sql)
        self._originals_since.pop(queue, None)

    def _turns_in(self, sql: sqlite3.Connection, queue: str, derived: bool, lane: str | None = None) -> Turns:
        if (key := (queue, derived, lane)) not in self._turns:
            self._turns[key] = Turns(queue, derived, lane, last_item(sql))
        return self._turns[key]

    def _turns_of(self, sql: sqlite3.Connection, item: Item) -> Turns:
        return self._turns_in(sql, item.queue, item.stored.derived, item.lane if item.filtering else None)

    def _next_to_deliver(
        self, sql: sqlite3.Connection, queue: str, capacity: Capacity, in_hand: list[Item]
    ) -> Item | None:
        if len(in_hand) >= capacity.slots:
            return None
        skip = {*capacity.resting, *(item.batch for item in in_hand)}
        passes = [(skip, False)]
        if capacity.failing is not None:
            passes = [({*skip, *capacity.failing}, True), (skip, True), *passes]
        for skipped, untried in passes:
            for choose in (self._next_original, self._next_derived):
                if item := choose(sql, queue, capacity.slots, in_hand, set(skipped), untried):
                    return item
        return None

    def _next_original(
        self, sql: sqlite3.Connection, queue: str, slots: int, in_hand: list[Item], skip: set[int], untried: bool
    ) -> Item | None:
        turns, originals = self._turns_in(sql, queue, False), [item for item in in_hand if not item.stored.derived]
        while batch := turns.next_batch(sql, slots, originals, skip):
            if item := self._head(sql, queue, batch, in_hand, untried):
                return item
            skip.add(batch.id)
        return None

    def _next_derived(
        self, sql: sqlite3.Connection, queue: str, slots: int, in_hand: list[Item], skip: set[int], untried: bool
    ) -> Item | None:
        """One connection is always left for an original. While any waits, derived images have one at the most.

        They use even that one only for a fresh study, or after a long wait: it may slow the destination for the others.
        """
        turns, derived = self._turns_in(sql, queue, True), [item for item in in_hand if item.stored.derived]
        oldest_original, now = oldest_place(sql, queue, False), time.monotonic()
        if oldest_original is None:
            self._originals_since.pop(queue, None)
        share = max(slots - 1, 1) if oldest_original is None else 1
        if len(derived) >= share or oldest_place(sql, queue, True) is None:
            return None
        after = 0
        if oldest_original and not untried and now - self._originals_since.setdefault(queue, now) < _DERIVED_PATIENCE_S:
            after = max(oldest_original, turns.backlog_ends)
        choices = _DERIVED_CHOICES
        while choices and (batch := turns.next_batch(sql, share, derived, skip, after)):
            if oldest_original and has_originals(sql, queue, batch.study):
                choices -= 1
            elif (item := self._head(sql, queue, batch, in_hand, untried)) and not self._is_ahead_of_its_series(item):
                return item
            skip.add(batch.id)
        return None

    def _is_ahead_of_its_series(self, derived: Item) -> bool:
        return any(
            item.filtering and item.stored.series == derived.stored.series and item.place < derived.place
            for item, claimed_at in self._claims.values()
            if time.monotonic() - claimed_at < _ORDER_PATIENCE_S
        )

    def _next_to_filter(self, sql: sqlite3.Connection, workers: int, in_hand: list[Item]) -> Item | None:
        """Fair queueing by time. A lane that was idle starts level with the others, with nothing saved up."""
        now = time.monotonic()
        costs = {lane: self._costs.setdefault(lane, _Cost()) for lane in lanes_with_work(sql, FILTER_QUEUE, False)}
        if not costs:
            return None
        for cost in costs.values():
            cost.spent_s = max(cost.spent_s, self._least_spent_s)
        self._least_spent_s = min(cost.spent_s for cost in costs.values())
        running = {lane: [now - self._claims[item.id][1] for item in in_hand if item.lane == lane] for lane in costs}

        def spent_s(lane: str) -> float:
            return costs[lane].spent_s + sum(max(job_s, costs[lane].last_job_s) for job_s in running[lane])

        # A job cannot be interrupted, so slow ones leave the last worker to a quick lane that is between two slices.
        keeps_last = 0 < len(in_hand) == workers - 1 and any(
            now - cost.claimed_at < _LANE_ACTIVE_S and cost.last_job_s < _SLOW_JOB_S / 4 and not running.get(lane)
            for lane, cost in self._costs.items()
        )
        for lane in sorted(costs, key=spent_s):
            if keeps_last and max(costs[lane].last_job_s, *running[lane], 0) > _SLOW_JOB_S:
                continue
            turns, skip = self._turns_in(sql, FILTER_QUEUE, False, lane), set[int]()
            while batch := turns.next_batch(sql, 1, [item for item in in_hand if item.lane == lane], skip):
                if item := self._head(sql, FILTER_QUEUE, batch, [], untried=False):
                    self._costs.setdefault(item.lane, _Cost()).claimed_at = now
                    return item
                skip.add(batch.id)
        return None

    def _head(
        self, sql: sqlite3.Connection, queue: str, batch: Batch, in_hand: list[Item], untried: bool
    ) -> Item | None:
        """The batch's first item that may go. Copies of one instance go one at a time, the oldest version first."""
        unavailable = {*self._claims, *self._set_aside}
        ready = (
            "WHERE queue = ? AND state = 'waiting' AND not_before = 0 AND batch = ? "
            "AND id NOT IN (SELECT value FROM json_each(?)) AND (transient_failures = 0 OR NOT ?) ORDER BY place"
        )
        for item in select_items(sql, ready, (queue, batch.id, json.dumps(list(unavailable)), untried)):
            copies = _waiting_copies(sql, item)
            earliest, is_deferred, its_batch = copies[0]
            if its_batch != batch.id and any(other.batch == its_batch for other in in_hand):
                return None
            if is_deferred or any(copy[0] in unavailable for copy in copies):
                continue
            return item if earliest == item.id else next(iter(list(select_items(sql, "WHERE id = ?", (earliest,)))))
        return None


def _waiting_copies(sql: sqlite3.Connection, item: Item) -> list[tuple[int, float, int]]:
    """The id, `not_before` and batch of each copy of its instance in its queue, the oldest version first."""
    return sql.execute(
        "SELECT id, not_before, batch FROM objects CROSS JOIN items INDEXED BY items_by_file USING (file) "
        "WHERE sop_instance = ? AND queue = ? AND state = 'waiting' ORDER BY version, id",
        (item.stored.sop_instance, item.queue),
    ).fetchall()
