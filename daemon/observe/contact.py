"""How a stage's dealings with a peer or a worker are going. The stage reports, and the health verdict reads."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from .. import MB

PATIENCE_S = 5  # an answer that takes longer is shown as trouble, long before the stage's own timeout ends the wait
_BYTES_PER_S = 2 * MB  # a large object gets the time that a slow link needs for it


@dataclass(frozen=True)
class ContactState:
    checked_at: float | None = None  # when the last attempt ended, well or badly; None before the first
    cause: str = ""  # of the failure, if the last attempt failed
    failing_since: float | None = None
    is_reachable: bool = False  # although the last attempt failed: the peer answered, and did not do as asked
    retry_at: float | None = None  # if the peer has asked us to stay away until then
    unanswered_since: float | None = None  # when the oldest overdue attempt began
    busy_since: float | None = None  # when the oldest attempt that is still running began


class Contact:
    """Several threads may share one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._state = ContactState()
        self._attempts: dict[object, tuple[float, float]] = {}  # when each began, and when it is overdue
        self._hung_since: float | None = None  # an attempt that timed out is still unanswered

    @contextmanager
    def attempt(self, size_bytes: int = 0) -> Iterator[None]:
        """Around each wait for the other side, connecting included."""
        token, began, due = object(), time.time(), time.monotonic() + PATIENCE_S + size_bytes / _BYTES_PER_S
        with self._lock:
            self._attempts[token] = began, due
        try:
            yield
        except Exception:
            if time.monotonic() > due:
                self._hung_since = self._hung_since or began
            raise
        finally:
            with self._lock:
                del self._attempts[token]

    def succeeded(self) -> bool:
        """Returns whether that is news, and so worth a line in the log."""
        with self._lock:
            old, self._state, self._hung_since = self._state, ContactState(time.time()), None
        return old.checked_at is None or bool(old.cause)

    def failed(self, cause: str, is_reachable: bool = False, retry_at: float | None = None) -> bool:
        """`cause` is shown on the status page, so it must quote no peer and no header. Returns whether it is news."""
        with self._lock:
            old, now = self._state, time.time()
            self._state = ContactState(now, cause, old.failing_since or self._hung_since or now, is_reachable, retry_at)
        return cause != old.cause

    @property
    def state(self) -> ContactState:
        with self._lock:
            overdue = [began for began, due in self._attempts.values() if time.monotonic() > due]
            busy_since = min((began for began, _ in self._attempts.values()), default=None)
            unanswered_since = self._hung_since or min(overdue, default=None)
            return replace(self._state, unanswered_since=unanswered_since, busy_since=busy_since)
