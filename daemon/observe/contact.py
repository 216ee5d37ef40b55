"""How a stage's dealings with a peer or a worker are going. The stage reports, and the health verdict reads."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from .. import MB

# An answer is overdue after this long, or after twice the slowest of the peer's last few answers. So a hang shows long
# before the stage's own timeout ends the wait, and a peer that is always slow is not taken for one that hangs.
PATIENCE_S = 9
_ANSWERS_KEPT = 10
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
    slowest_s: float = 0  # of the last few answers, beyond the time allowed for their size
    succeeded_at: float | None = None


class Contact:
    """Several threads may share one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._state = ContactState()
        self._attempts: dict[object, tuple[float, float]] = {}  # when each began, and when it should all be sent
        self._answers_s = deque([0.0], _ANSWERS_KEPT)
        self._hung_since: float | None = None  # an attempt that timed out is still unanswered

    @contextmanager
    def attempt(self, size_bytes: int = 0) -> Iterator[None]:
        """Around each wait for the other side, connecting included."""
        token, began, sent_at = object(), time.time(), time.monotonic() + size_bytes / _BYTES_PER_S
        with self._lock:
            self._attempts[token] = began, sent_at
        try:
            yield
        except Exception:
            with self._lock:
                if self._is_overdue(sent_at):
                    self._hung_since = self._hung_since or began
            raise
        else:
            with self._lock:
                self._answers_s.append(max(time.monotonic() - sent_at, 0))
        finally:
            with self._lock:
                del self._attempts[token]

    def succeeded(self) -> bool:
        """Returns whether that is news, and so worth a line in the log."""
        with self._lock:
            now = time.time()
            old, self._state, self._hung_since = self._state, ContactState(now, succeeded_at=now), None
        return old.checked_at is None or bool(old.cause)

    def failed(self, cause: str, is_reachable: bool = False, retry_at: float | None = None) -> bool:
        """`cause` is shown on the status page, so it must quote no peer and no header. Returns whether it is news."""
        with self._lock:
            old, now = self._state, time.time()
            since = old.failing_since or self._hung_since or now
            self._state = ContactState(now, cause, since, is_reachable, retry_at, succeeded_at=old.succeeded_at)
        return cause != old.cause

    @property
    def state(self) -> ContactState:
        with self._lock:
            overdue = [began for began, sent_at in self._attempts.values() if self._is_overdue(sent_at)]
            return replace(
                self._state,
                unanswered_since=self._hung_since or min(overdue, default=None),
                busy_since=min((began for began, _ in self._attempts.values()), default=None),
                slowest_s=max(self._answers_s),
            )

    def _is_overdue(self, sent_at: float) -> bool:
        return time.monotonic() - sent_at > max(PATIENCE_S, 2 * max(self._answers_s))
