"""The values of the metrics' label `station`. They come from headers, so their number is bounded."""

import threading
import time
from typing import Any, TypeVar

from prometheus_client import Counter, Histogram

MOST_STATIONS = 50
OTHER = "other"
_IDLE_S = 86400
_Metric = TypeVar("_Metric", Counter, Histogram)


class Stations:
    """A newcomer takes the place of one that has been idle for a day, so that other hospitals' priors keep none."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seen_at: dict[str, float] = {}
        self._children: dict[str, dict[tuple[Any, str], Any]] = {OTHER: {}}

    def child(self, metric: _Metric, value: str, station: str) -> _Metric:
        """Of a metric whose labels are one other and then `station`."""
        with self._lock:
            if station != OTHER and station and (station in self._seen_at or self._makes_room()):
                self._seen_at[station] = time.monotonic()
            else:
                station = OTHER
            children = self._children.setdefault(station, {})
            if (metric, value) not in children:
                children[metric, value] = metric.labels(value, station)
            child: _Metric = children[metric, value]
            return child

    def _makes_room(self) -> bool:
        if len(self._seen_at) < MOST_STATIONS:
            return True
        idlest = min(self._seen_at, key=self._seen_at.__getitem__)
        if time.monotonic() - self._seen_at[idlest] < _IDLE_S:
            return False
        del self._seen_at[idlest]
        for metric, value in self._children.pop(idlest):
            metric.remove(value, idlest)
        return True
