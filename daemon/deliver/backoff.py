"""What a failed delivery means: a destination that is down, one that allows fewer connections, or one bad image.

No single failure can tell them apart. What other images meet before and after it can.
"""

import time
from dataclasses import dataclass

from ..spool.records import Item
from ..spool.scheduler import Capacity
from .channel import ProcessingFailure, Unavailable, Unreachable

_FIRST_RETRY_S = 0.25
_JUST_ANSWERED_S = 2  # a destination that has just answered gets a second try before it is called down
_FAILING_ALONE_S = 1  # and so does one that has failed a single image for less than this
# An image is held after this many failures that each followed another image's success, and a few more tries.
_STRIKES, _TRIES_AFTER_STRIKE, _TRYING_AFTER_STRIKE_S = 2, 6, 10
_FORGET_SUSPECT_S = 86400
_CROWDED_S, _FIRST_RAISE_S, _SLOWEST_RAISE_S = 5, 2, 120


@dataclass(frozen=True)
class Retry:
    delay_s: float = 0
    is_counted: bool = True  # as a failure of the destination; meeting its limit on connections is none
    blames_image: bool = False


@dataclass(frozen=True)
class Resumption:
    """Items are waiting out a failure, which they need do no longer."""

    known_bad: list[int]  # except these, which fail while others succeed
    after_outage: bool


@dataclass
class _Suspect:
    batch: int
    failed_at: float
    watched_from: float  # its first failure, or its latest strike
    strikes: int = 0
    struck_at: float = 0
    tries_since: int = 0


class ConnectionLimit:
    """As many as are configured, or as the destination has shown that it allows. It tries one more now and then."""

    def __init__(self, configured: int) -> None:
        self._configured = self._limit = configured
        self._wait_s, self._raise_at, self.is_on_trial = float(_FIRST_RAISE_S), 0.0, False

    def now(self) -> int:
        if self._raise_at and time.monotonic() > self._raise_at:
            if self.is_on_trial:  # and it held
                self._wait_s = _FIRST_RAISE_S
            self.is_on_trial = self._limit < self._configured
            self._limit = min(self._limit + 1, self._configured)
            self._raise_at = time.monotonic() + self._wait_s if self.is_on_trial else 0
        return self._limit

    def lower(self, to: int, for_s: float = 0) -> None:
        if self.is_on_trial:
            self._wait_s, self.is_on_trial = min(2 * self._wait_s, _SLOWEST_RAISE_S), False
        self._limit = max(min(self._limit, to), 1)
        self._raise_at = time.monotonic() + max(self._wait_s, for_s)


class Backoff:
    """The caller serialises the calls."""

    def __init__(self, connections: int, retry_max_s: float) -> None:
        self.limit, self.is_down = ConnectionLimit(connections), False
        self._connections, self._retry_max_s = connections, retry_max_s
        self._suspects: dict[int, _Suspect] = {}  # the items that have failed and are still to deliver
        self._answered_at = self._success_began = -float(_JUST_ANSWERED_S)
        self._crowded: set[int] = set()  # the items that have failed only beside others
        self._crowded_at = -float(_CROWDED_S)
        self._begin_afresh()

    def _begin_afresh(self) -> None:
        """What follows is all since the latest success."""
        self._resume_at = self._failing_since = self._unexplained_since = 0.0
        self._outages = 0
        self._failed: dict[int, set[int]] = {}  # items, by batch
        self._unexplained: set[int] = set()  # those of them that are not known to fail while others succeed
        self._resting: dict[int, float] = {}  # until when, by batch

    def capacity(self) -> Capacity | None:
        """None during a pause. An outage is probed with one image at a time."""
        now = time.monotonic()
        if now < self._resume_at:
            return None
        self._resting = {batch: until for batch, until in self._resting.items() if until > now}
        is_probing = self.is_down and bool(self._failed)
        return Capacity(1 if self.is_down else self.limit.now(), self._resting, self._failed if is_probing else None)

    @property
    def pause_s(self) -> float:
        return max(self._resume_at - time.monotonic(), 0)

    def succeeded(self, item: Item, began: float) -> Resumption | None:
        now, was_crowded = time.monotonic(), item.id in self._crowded
        self._crowded.discard(item.id)
        if self._suspects.pop(item.id, None) or was_crowded:  # failures here do pass, so the others' may too
            self._suspects = {
                number: _Suspect(suspect.batch, suspect.failed_at, now)
                for number, suspect in self._suspects.items()
                if now - suspect.failed_at < _FORGET_SUSPECT_S
            }
        self._success_began = max(self._success_began, began)
        is_waiting = any(self._is_due_a_try(suspect) for suspect in self._suspects.values())
        was_down = self.is_down
        self.answered()
        if not (was_down or is_waiting):
            return None
        return Resumption([number for number, bad in self._suspects.items() if bad.strikes >= _STRIKES], was_down)

    def _is_due_a_try(self, suspect: _Suspect) -> bool:
        return suspect.strikes < _STRIKES and time.monotonic() - suspect.failed_at <= self._retry_max_s

    def refused(self, item: Item) -> None:
        self._suspects.pop(item.id, None)
        self._crowded.discard(item.id)
        self.answered()

    def answered(self) -> None:
        if self.is_down:
            self.limit = ConnectionLimit(self._connections)
        self.is_down, self._answered_at = False, time.monotonic()
        self._begin_afresh()

    def failed(self, item: Item, error: Unavailable, others: int) -> Retry | None:
        """`others` is how many sends were under way beside it. Returns None if the image is to be held."""
        now, is_first = time.monotonic(), item.id not in self._suspects and not item.transient_failures
        is_explained = not is_first or any(suspect.batch == item.batch for suspect in self._suspects.values())
        if others and (isinstance(error, Unreachable) or not is_explained):
            # One such failure may be chance. After a second, the image is tried beside ever fewer sends.
            if now - self._crowded_at < _CROWDED_S or error.retry_after_s or self.limit.is_on_trial:
                self.limit.lower(others, error.retry_after_s)
            self._crowded_at, self._crowded = now, self._crowded | {item.id}
            return Retry(is_counted=False)
        if item.id in self._crowded:  # it fails alone too, so the other sends were not the cause
            self.limit, self._crowded, is_first = ConnectionLimit(self._connections), set(), False
        self._pause(error.retry_after_s)
        if isinstance(error, Unreachable):
            self.is_down |= bool(self._outages) or now - self._answered_at > _JUST_ANSWERED_S
            self._pause(self._wait_s(self._outages) if self.is_down else _FIRST_RETRY_S / 5)
            self._outages += 1
            return Retry()
        suspect = self._suspects.setdefault(item.id, _Suspect(item.batch, now, now))
        if is_first and not (others or self._failed or self.is_down):
            return Retry()  # at once, so that its series stays in order
        is_struck = self._note_evidence(suspect, now)
        if is_struck and isinstance(error, ProcessingFailure) and not self.is_down:
            del self._suspects[item.id]
            return None
        self._slow_down(item, suspect, now)
        return Retry(self._wait_s(item.transient_failures), blames_image=True)

    def _note_evidence(self, suspect: _Suspect, now: float) -> bool:
        """A strike is a failure, then another image's whole delivery, then a failure again. Returns if that will do."""
        if self._success_began > suspect.watched_from:
            suspect.struck_at = suspect.struck_at if suspect.strikes else now
            suspect.strikes, suspect.watched_from = suspect.strikes + 1, now
        suspect.failed_at, suspect.tries_since = now, suspect.tries_since + bool(suspect.strikes)
        return (
            suspect.strikes >= _STRIKES
            and suspect.tries_since >= _TRIES_AFTER_STRIKE
            and now - suspect.struck_at >= _TRYING_AFTER_STRIKE_S
        )

    def _slow_down(self, item: Item, suspect: _Suspect, now: float) -> None:
        """A series rests longer for each of its images that fails, and the whole queue for each series."""
        is_new_series = item.batch not in self._failed
        failed = self._failed.setdefault(item.batch, set())
        failed.add(item.id)
        self._failing_since = self._failing_since or now
        if len(failed) > 1:
            by_time_s = min((now - self._failing_since) / 10, self._retry_max_s)
            self._resting[item.batch] = now + max(self._wait_s(len(failed) / 2 - 2), by_time_s)
        if suspect.strikes:
            return
        self._unexplained.add(item.id)
        self._unexplained_since = self._unexplained_since or now
        self._outages += is_new_series and not item.transient_failures
        is_silent = now - self._success_began > _JUST_ANSWERED_S
        self.is_down |= (
            self._outages > 2
            or (is_silent and len(self._unexplained) > 1)
            or now - self._unexplained_since > _FAILING_ALONE_S
        )
        if self.is_down and self._outages > 1:
            self._pause(self._wait_s(self._outages - 2))

    def _pause(self, seconds: float) -> None:
        self._resume_at = max(self._resume_at, time.monotonic() + seconds)

    def _wait_s(self, failures: float) -> float:
        return float(min(_FIRST_RETRY_S * 2 ** min(failures, 30), self._retry_max_s))
