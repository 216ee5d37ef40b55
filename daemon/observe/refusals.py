"""Whom the node has turned away lately, and why. It lives in memory and is bounded."""

import threading
import time
from dataclasses import dataclass

REMEMBER_S = 600
_MAX_KEPT = 64


@dataclass(frozen=True)
class Refused:
    reason: str  # one of `metrics.REFUSALS`
    detail: str
    address: str
    calling: str  # empty if it did not get as far as naming itself
    count: int
    first_at: float
    last_at: float


class Refusals:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[tuple[str, str, str], Refused] = {}  # the latest last

    def note(self, reason: str, detail: str, address: str, calling: str = "") -> None:
        """`detail` is shown on the status page, so it must quote no header."""
        key, now = (address, calling, reason), time.time()
        with self._lock:
            old = self._kept.pop(key, None)
            count, first_at = (old.count, old.first_at) if old and now - old.last_at < REMEMBER_S else (0, now)
            self._kept[key] = Refused(reason, detail, address, calling, count + 1, first_at, now)
            if len(self._kept) > _MAX_KEPT:
                del self._kept[next(iter(self._kept))]

    def note_stored(self, address: str, calling: str) -> None:
        """The sender gets through again. An object that was refused for its own faults is still missing, though."""
        with self._lock:
            for key in [key for key in self._kept if key[:2] in ((address, calling), (address, ""))]:
                if key[2] not in ("damaged", "oversized", "commitment"):
                    del self._kept[key]

    def recent(self) -> list[Refused]:
        """The latest first."""
        with self._lock:
            return [entry for entry in reversed(self._kept.values()) if time.time() - entry.last_at < REMEMBER_S]
