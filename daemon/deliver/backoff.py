"""What to do after a failed delivery: a circuit breaker, a delay for each item, and a limit on connections.

No single failure shows whether the destination or the image is at fault. What other images meet does.
"""

import time
from dataclasses import dataclass, field

from ..spool.queue.scheduler import Capacity
from ..spool.records import Item, SeriesKey
from .channel import ProcessingFailure, Unavailable, Unreachable

_FIRST_DELAY_S = 0.25
_DOWN_AFTER, _DOWN_AFTER_UNREACHABLE = 4, 2  # failures in a row
_POISON_FAILURES, _POISON_AMONG_STORES, _POISON_AFTER_S = 5, 2, 10
_FEWEST_STORES, _MOST_STORES = 8, 512  # between two rises of the limit


@dataclass(frozen=True)
class Retry:
    delay_s: float = 0
    is_counted: bool = True  # as a failure of the destination; meeting its limit on connections is none


@dataclass
class _Failures:
    """A count of consecutive failures. For a destination or a series, it is also a circuit breaker."""

    stores_before: int = 0  # those that the destination had done or begun at the first failure
    count: int = 0
    since: float = field(default_factory=lambda: time.monotonic())
    open_until: float = 0


class ConnectionLimit:
    """How many connections may be used at once.

    It falls to what the destination allows. After a run of stores it tries one more, and each failed trial doubles the
    run that the next one needs.
    """

    def __init__(self, configured: int) -> None:
        self.value = self._configured = configured
        self._stores, self._needed, self._is_on_trial = 0, _FEWEST_STORES, False

    def stored(self) -> None:
        self._stores += 1
        if self._stores >= self._needed:
            self._stores, self._needed = 0, _FEWEST_STORES if self._is_on_trial else self._needed
            self._is_on_trial = self.value < self._configured
            self.value += self._is_on_trial

    def lower(self, to: int) -> None:
        self._needed = min(self._needed * (1 + self._is_on_trial), _MOST_STORES)
        self.value, self._stores, self._is_on_trial = max(min(self.value, to), 1), 0, False


class Backoff:
    """Decides when a destination, a series and an item are next tried. The caller serialises the calls.

    Each series has a circuit breaker of its own, so that one which always fails slows no other.
    """

    def __init__(self, connections: int, retry_max_s: float) -> None:
        self._connections, self._retry_max_s = connections, retry_max_s
        self.limit, self.is_down, self._stores = ConnectionLimit(connections), False, 0
        self._breaker = _Failures()
        self._series: dict[SeriesKey, _Failures] = {}  # the latest to fail comes last
        self._failing: dict[int, _Failures] = {}

    @property
    def pause_s(self) -> float:
        return max(self._breaker.open_until - time.monotonic(), 0)

    def capacity(self) -> Capacity | None:
        """What may be claimed now, or None during a pause. In an outage, that is one image from each series in turn."""
        if self.pause_s:
            return None
        resting = [series for series, breaker in self._series.items() if breaker.open_until > time.monotonic()]
        return Capacity(1, resting, list(self._series)) if self.is_down else Capacity(self.limit.value, resting)

    def try_now(self) -> None:
        self._breaker.open_until, self._series = 0, {}

    def answered(self, item: Item | None = None, is_stored: bool = False) -> bool:
        """Note a store, a refusal or an answered echo. Returns whether the destination was down."""
        was_down, self.is_down, self._breaker = self.is_down, False, _Failures()
        if was_down:
            self.limit, self._series = ConnectionLimit(self._connections), {}
        if item:
            self._series.pop(item.series, None)
            if self._failing.pop(item.id, None) and is_stored:  # failures here do pass, so the others' may too
                self._failing = {number: _Failures(self._stores) for number in self._failing}
        if is_stored:
            self._stores += 1
            self.limit.stored()
        return was_down

    def failed(self, item: Item, error: Unavailable, concurrent: int) -> Retry | None:
        """Note a failed store. Returns when to retry it, or None if the image is to be held.

        `concurrent` is how many other stores were under way.
        """
        is_unreachable = isinstance(error, Unreachable)
        is_first = item.id not in self._failing and item.series not in self._series
        if concurrent and (is_unreachable or is_first):
            self.limit.lower(concurrent)
            if not error.retry_after_s:
                return Retry(is_counted=False)
        if is_unreachable or error.retry_after_s:
            self._trip(_DOWN_AFTER_UNREACHABLE, error.retry_after_s)
            return Retry()
        series = self._series[item.series] = self._series.pop(item.series, _Failures(self._stores + concurrent))
        failing = self._failing.setdefault(item.id, _Failures(series.stores_before))
        series.count, failing.count = series.count + 1, failing.count + 1
        if (others_stored := self._stores - failing.stores_before) <= 0:
            self._trip(_DOWN_AFTER, 0)
        elif isinstance(error, ProcessingFailure) and not self.is_down and others_stored >= _POISON_AMONG_STORES:
            series.count = 1  # it need not rest, since these end by being held
            if failing.count >= _POISON_FAILURES and time.monotonic() - failing.since >= _POISON_AFTER_S:
                del self._failing[item.id]
                return None
        if is_first and not self.is_down:  # it may be chance, and at once keeps the series in order
            self.limit = ConnectionLimit(self._connections)  # it fails alone, so other stores were not the cause
            return Retry()
        series.open_until = time.monotonic() + self._delay_s(series.count - 3)
        return Retry(self._delay_s(item.failures))

    def _trip(self, down_after: int, retry_after_s: float) -> None:
        self._breaker.count += 1
        self.is_down |= self._breaker.count >= down_after or bool(retry_after_s)
        pause_s = max(self._delay_s(self._breaker.count - down_after), retry_after_s, self.pause_s)
        self._breaker.open_until = time.monotonic() + pause_s

    def _delay_s(self, doublings: int) -> float:
        return float(min(_FIRST_DELAY_S * 2 ** min(doublings, 30), self._retry_max_s)) if doublings >= 0 else 0
