"""Which item goes next. Claims live in memory only, so that a crash gives every claimed item back.

Live work goes before background work, and originals before derived images. A delivery queue sends each series in order,
one image at a time. The filter queue shares the workers' time equally between flows.
"""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from ..records import FILTER_QUEUE, Item, SeriesKey
from .items import age_order, other_copies, select_items
from .ready import IN_SERIES, Ready, ready_values
from .series_order import SeriesOrder

_LIVE, _BACKGROUND = (0, 1), (2, 3)  # priorities: of the originals, and of the derived images
_ORDER_PATIENCE_S = 2  # how long a derived image waits for an earlier slice that another worker still has
_EARLIER_IN_STUDY = (
    "SELECT 1 FROM history CROSS JOIN items INDEXED BY items_by_entry ON history_entry = history.id WHERE study = ? "
    "AND queue = ? AND position < ? AND (state, priority, failures) = ('waiting', 0, 0) AND delay IS NULL"
)


@dataclass(frozen=True)
class Capacity:
    """What a stage can take on at the moment."""

    slots: int = 1  # its connections
    resting: Collection[SeriesKey] = ()  # to be left alone
    failing: Sequence[SeriesKey] = ()  # to be tried only after all others, and in this order
    max_bytes: int | None = None  # of an object, decoded


class Scheduler:
    """Chooses and tracks the claims of every queue. Call it with the database's lock held."""

    def __init__(self, set_aside: Collection[int]) -> None:
        self._set_aside = set_aside  # items that are neither in hand nor to be claimed
        self._claims: dict[int, tuple[Item, float]] = {}  # each with when it was claimed
        self._starting: set[int] = set()  # those of them that start a series
        self._order = cache(lambda queue, priority, flow: SeriesOrder(priority))
        self._spent_s: dict[str, float] = defaultdict(float)  # the workers' time, by flow
        self._least_spent_s = 0.0

    @property
    def claimed(self) -> set[int]:
        return {*self._claims, *self._set_aside}

    def claim(self, sql: sqlite3.Connection, queue: str, capacity: Capacity) -> Item | None:
        for series in self._to_filter(sql) if queue == FILTER_QUEUE else self._to_deliver(sql, queue, capacity):
            if (item := self._head(sql, queue, series, capacity)) and not self._is_early(sql, item):
                if self._order(queue, series.priority, series.flow if item.filtering else "").note_claim(sql, series):
                    self._starting.add(item.id)
                self._claims[item.id] = item, time.monotonic()
                return item
        return None

    def release(self, item: Item, is_untouched: bool) -> None:
        _, claimed_at = self._claims.pop(item.id)
        if is_untouched and item.id in self._starting:
            self._order(item.queue, item.series.priority, "").take_back_start(item.series)
        self._starting.discard(item.id)
        if item.filtering:
            self._spent_s[item.series.flow] += time.monotonic() - claimed_at

    def start_afresh(self, sql: sqlite3.Connection, queue: str) -> None:
        in_hand = [item.series for item, _ in self._claims.values() if item.queue == queue]
        for priority in (*_LIVE, *_BACKGROUND):
            self._order(queue, priority, "").start_afresh(sql, in_hand)

    def _to_deliver(self, sql: sqlite3.Connection, queue: str, capacity: Capacity) -> Iterator[SeriesKey]:
        """The series that a connection may serve now, the best first.

        One connection is always left for a live original. A store may slow the destination for the others, so while
        originals are going, only a newer series' derived images go, on one connection, and no background work.
        """
        busy = [item.series for item, _ in self._claims.values() if item.queue == queue]
        if len(busy) >= capacity.slots:
            return
        ready = Ready(sql, queue)
        skipped, going = {*capacity.resting, *capacity.failing}, [series.priority for series in busy]

        def may_go(series: SeriesKey) -> bool:
            if series in skipped or not series.priority % 2:
                return series not in skipped
            own = series._replace(priority=series.priority - 1)
            order, others = self._order(queue, own.priority, ""), [o for o in busy if o.priority == own.priority]
            is_newer = all(order.has_arrived_since(series, other) for other in others)
            return is_newer and (own in skipped or not ready.among([own]))

        for priority in (*_LIVE, *(_BACKGROUND if min(going, default=_BACKGROUND[0]) in _BACKGROUND else ())):
            slots = capacity.slots if not priority else 1 if priority - 1 in going else max(capacity.slots - 1, 1)
            in_use = sum(other >= priority for other in going)
            if in_use < slots and (flows := ready.flows(priority)):
                found = self._order(queue, priority, "").candidates(ready, flows, slots, may_go)
                yield from (series for series in found if series not in busy)
        yield from (series for series in capacity.failing if series not in (*busy, *capacity.resting))

    def _to_filter(self, sql: sqlite3.Connection) -> Iterator[SeriesKey]:
        """The series that a worker may serve now, those of the flow that has had the least worker time first.

        A flow that was idle starts level with the others, with nothing saved up.
        """
        now, ready = time.monotonic(), Ready(sql, FILTER_QUEUE)

        def spent_s(flow: str) -> float:
            running = (now - at for item, at in self._claims.values() if item.filtering and item.series.flow == flow)
            return self._spent_s[flow] + sum(running)

        for priority in (_LIVE[0], _BACKGROUND[0]):
            flows = ready.flows(priority)
            self._spent_s.update({flow: max(self._spent_s[flow], self._least_spent_s) for flow in flows})
            self._least_spent_s = min((self._spent_s[flow] for flow in flows), default=self._least_spent_s)
            for flow in sorted(flows, key=spent_s):
                yield from self._order(FILTER_QUEUE, priority, flow).candidates(ready, [flow], 1, lambda _: True)

    def _head(self, sql: sqlite3.Connection, queue: str, series: SeriesKey, capacity: Capacity) -> Item | None:
        """The series' first item that may be claimed, if any. Copies of one instance go one at a time, the oldest
        first.
        """
        ready = f"WHERE {IN_SERIES} AND decoded_bytes <= ifnull(:most, decoded_bytes) ORDER BY failures, position"
        claimed = self.claimed
        for item in select_items(sql, ready, ready_values(queue, series) | {"most": capacity.max_bytes}):
            if item.id not in claimed:
                copies = other_copies(sql, item)
                if claimed.isdisjoint(copy.id for copy in copies):
                    due = (copy for copy in copies if copy.state == "waiting" and copy.not_before <= time.monotonic())
                    return min([item, *due], key=age_order)
        return None

    def _is_early(self, sql: sqlite3.Connection, item: Item) -> bool:
        """Whether something that should reach the destination before it has yet to.

        A rejection note must not overtake the images that it cites, or the archive would keep them.
        """
        if item.stored.is_own_note:
            in_hand = (other for other, _ in self._claims.values() if other.queue == item.queue)
            return any(other.stored.series == item.stored.series for other in in_hand)
        if item.stored.modality == "KO":
            return bool(sql.execute(_EARLIER_IN_STUDY, (item.stored.study, item.queue, item.position)).fetchone())
        return self._is_ahead_of_its_series(item)

    def _is_ahead_of_its_series(self, derived: Item) -> bool:
        return derived.stored.derived and any(
            item.filtering and item.stored.entry == derived.stored.entry and item.position < derived.position
            for item, claimed_at in self._claims.values()
            if time.monotonic() - claimed_at < _ORDER_PATIENCE_S
        )
