"""What only shows over time: recent errors, a filling disk, a draining backlog, and a frozen worker."""

import statistics
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from .snapshot import ERRORS_S, RESTARTS_S, QueueState, Trends

_SAMPLE_EVERY_S = 10
_MIN_TREND_S = 900  # over less, one study would look like a trend
FROZEN_AFTER_S = 4
BACKLOG_AFTER_S = 300
NEW_LOW_WITHIN_S = 600


class _Sample(NamedTuple):
    at: float
    errors: int
    restarts: int
    spare_bytes: int


class Samples:
    """The last half hour. The counters are totals since the start."""

    def __init__(self) -> None:
        self._samples: deque[_Sample] = deque(maxlen=RESTARTS_S // _SAMPLE_EVERY_S + 1)

    def trends(self, now: float, errors: int, restarts: int, spare_bytes: int) -> Trends:
        if not self._samples or now - self._samples[-1].at >= _SAMPLE_EVERY_S:
            self._samples.append(_Sample(now, errors, restarts, spare_bytes))
        samples, full_in_s = list(self._samples), None
        if samples[-1].at - samples[0].at >= _MIN_TREND_S:
            slope = statistics.linear_regression([s.at for s in samples], [s.spare_bytes for s in samples]).slope
            full_in_s = spare_bytes / -slope if slope < 0 else None
        return Trends(
            errors=errors - max((s.errors for s in samples if now - s.at >= ERRORS_S), default=0),
            worker_restarts=restarts - max((s.restarts for s in samples if now - s.at >= RESTARTS_S), default=0),
            full_in_s=full_in_s,
        )


class _Length(NamedTuple):
    at: float
    items: int


class Backlogs:
    """A backlog is draining while it keeps reaching new lows. Fresh scans may lengthen it in between."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[_Length, _Length]] = {}  # by queue: when it was last blocked, and its low since

    def drains(self, now: float, queues: Iterable[QueueState], blocked: set[str]) -> dict[str, float]:
        """The seconds to go, for each backlog that is draining."""
        seen, drains = {}, {}
        for queue in queues:
            if queue.oldest_s > BACKLOG_AFTER_S:
                latest = _Length(now, queue.due)
                first, low = self._seen.get(queue.name, (latest, latest))
                if queue.name in blocked:
                    first = low = latest
                elif latest.items < low.items:
                    low = latest
                seen[queue.name] = first, low
                if low.items < first.items and now - low.at < NEW_LOW_WITHIN_S:
                    drains[queue.name] = latest.items * (now - first.at) / (first.items - low.items)
        self._seen = seen
        return drains


class CpuWatch:
    """Tells a frozen worker from one with a long job."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[int | None, float]] = {}  # by pid: its CPU time, and since when that has stood

    def sample(self, pids: list[int]) -> None:
        seen = {}
        for pid in pids:
            ticks, old = _cpu_ticks(pid), self._seen.get(pid)
            seen[pid] = old if old and old[0] == ticks else (ticks, time.monotonic())
        self._seen = seen

    def is_idle(self, pid: int | None) -> bool:
        ticks, since = self._seen.get(pid or 0, (None, 0))
        return ticks is not None and time.monotonic() - since > FROZEN_AFTER_S


def _cpu_ticks(pid: int) -> int | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return int(fields[11]) + int(fields[12])  # utime and stime in proc(5)
