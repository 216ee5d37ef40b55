"""Recent series and throughput, for the status page. It lives in memory, is bounded, and names no patient."""

import threading
import time
from collections import Counter, OrderedDict
from dataclasses import dataclass, replace

from ..denoise.eligibility import SkipReason
from ..denoise.job import Derived
from ..spool.records import Stored

RECENT_SERIES = 20
MINUTES = 60


@dataclass
class Series:
    sender: str
    modality: str
    first_at: float
    received: int = 0
    denoised: int = 0
    filter: str = ""
    noise_before_sum: float = 0
    noise_after_sum: float = 0
    passed_because: SkipReason | None = None


class Activity:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._series: OrderedDict[tuple[str, str], Series] = OrderedDict()
        self._minutes: dict[int, Counter[str]] = {}

    def received(self, stored: Stored) -> None:
        with self._lock:
            self._entry(stored).received += 1
            self._count("received")

    def denoised(self, stored: Stored, name: str, result: Derived) -> None:
        with self._lock:
            series = self._entry(stored)
            series.denoised, series.filter = series.denoised + 1, name
            series.noise_before_sum += result.noise_before
            series.noise_after_sum += result.noise_after

    def passed_through(self, stored: Stored, reason: SkipReason) -> None:
        with self._lock:
            self._entry(stored).passed_because = reason

    def delivered(self) -> None:
        with self._lock:
            self._count("delivered")

    def recent_series(self) -> list[Series]:
        with self._lock:
            return sorted(map(replace, self._series.values()), key=lambda series: -series.first_at)

    def per_minute(self, event: str) -> list[int]:
        """The last hour, oldest first."""
        now = int(time.time() // 60)
        with self._lock:
            return [self._minutes.get(minute, Counter())[event] for minute in range(now - MINUTES + 1, now + 1)]

    def _entry(self, stored: Stored) -> Series:
        key = stored.sender, stored.series
        series = self._series.setdefault(key, Series(stored.sender, stored.modality, stored.received_at))
        self._series.move_to_end(key)
        if len(self._series) > RECENT_SERIES:
            self._series.popitem(last=False)
        return series

    def _count(self, event: str) -> None:
        self._minutes.setdefault(int(time.time() // 60), Counter())[event] += 1
        if len(self._minutes) > MINUTES:
            del self._minutes[min(self._minutes)]
