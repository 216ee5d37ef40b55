"""Whom the node has turned away lately, and why. It lives in memory and is bounded."""

import threading
import time
from dataclasses import dataclass, replace

REMEMBER_S = 600
_MAX_KEPT, _MAX_INSTANCES = 64, 2000


@dataclass(frozen=True)
class Refused:
    reason: str  # one of `metrics.REFUSALS`
    detail: str
    address: str
    calling: str  # empty if it did not get as far as naming itself
    count: int
    first_at: float
    last_at: float
    instances: int = 0  # the objects that it has yet to send again


class Refusals:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Each with the hashed UIDs of its objects; the latest last.
        self._kept: dict[tuple[str, str, str], tuple[Refused, set[int]]] = {}

    def note(self, reason: str, detail: str, address: str, calling: str = "", instance: str = "") -> None:
        """`detail` is shown on the status page, so it must quote no header. `instance` is a refused object's UID."""
        key, now = (address, calling, reason), time.time()
        with self._lock:
            old, instances = self._kept.pop(key, (None, set()))
            if not old or now - old.last_at >= REMEMBER_S:
                old, instances = Refused(reason, detail, address, calling, 0, now, now), set()
            if instance and len(instances) < _MAX_INSTANCES:
                instances.add(hash(instance))
            self._kept[key] = replace(old, detail=detail, count=old.count + 1, last_at=now), instances
            if len(self._kept) > _MAX_KEPT:
                del self._kept[next(iter(self._kept))]

    def note_stored(self, address: str, calling: str, instance: str) -> None:
        """A refusal ends when what was refused gets through: each of its objects, or else its sender."""
        with self._lock:
            for key, (refused, instances) in list(self._kept.items()):
                if instances:
                    instances.discard(hash(instance))
                    has_ended = not instances
                else:
                    is_its_sender = key[:2] in ((address, calling), (address, ""))
                    has_ended = is_its_sender and refused.reason not in ("damaged", "oversized", "commitment")
                if has_ended:
                    del self._kept[key]

    def recent(self) -> list[Refused]:
        """The latest first."""
        with self._lock:
            kept = [replace(refused, instances=len(instances)) for refused, instances in self._kept.values()]
        return [refused for refused in reversed(kept) if time.time() - refused.last_at < REMEMBER_S]
