"""What the connections to one destination share: whose turn it is, and what each answer says of the destination."""

import threading
import time
from dataclasses import dataclass, replace
from enum import Enum, auto

from ..config.peers import Destination, DicomDestination, asks_commitment
from ..config.schema import Config
from ..observe import logs
from ..observe.contact import Contact
from ..spool.ledger import Withheld
from ..spool.queue.scheduler import Capacity
from ..spool.records import Cause, Item
from ..stage import Shared
from .backoff import Backoff
from .channel import Channel, Unavailable, Unreachable
from .cstore import DimseChannel, peer_of
from .stow import StowChannel

PROBE_EVERY_S = 60
HANG_UP_AFTER_S = 2  # many a PACS shows a series only once the association closes


def open_channel(destination: Destination, config: Config) -> Channel:
    if isinstance(destination, DicomDestination):
        return DimseChannel(peer_of(destination, config))
    return StowChannel(destination)


class Doing(Enum):
    NOTHING = auto()
    CONNECTING = auto()  # with an item in hand, as no other is in use
    SENDING = auto()
    OPENING = auto()  # beside another, and with no item in hand
    TENDING = auto()  # it is probing, or hanging up


@dataclass(eq=False)
class Slot:
    """One connection, as the others see it. Only its own thread changes it."""

    channel: Channel
    doing: Doing = Doing.NOTHING
    used_at: float = 0  # on the monotonic clock

    @property
    def is_in_use(self) -> bool:
        return self.doing is not Doing.NOTHING or self.channel.is_open


class Delivery:
    """One destination's connections, back-off and health. Any thread may call it.

    Its lock is never held while it uses the spool.
    """

    def __init__(self, name: str, shared: Shared) -> None:
        self.queue, self.destination, self.contact = name, shared.config.destinations[name], Contact()
        self.slots = [Slot(open_channel(self.destination, shared.config)) for _ in range(self.destination.connections)]
        self.backoff = Backoff(self.destination.connections, self.destination.retry_max_s)
        self.mends_flaws = False  # a flaw in an object's framing has upset it
        self.probe_at = 0.0
        self._shared, self._queues, self._lock = shared, shared.spool.queues, threading.Lock()
        self._last_retry, self._is_recording = shared.spool.history.last_retry(name), True

    def is_next(self, slot: Slot) -> bool:
        """Whether it is this connection's turn: it is idle, and is the open one that was used last, if any is open.

        The other idle connections then get no work, and hang up.
        """
        idle = (one for one in self.slots if one.doing is Doing.NOTHING)
        return slot is max(idle, key=lambda one: (one.channel.is_open, one.used_at), default=None)

    def others_in_use(self, slot: Slot) -> list[Slot]:
        """The other connections that are open or at work.

        An opening that is still unanswered after the rest have hung up does not count, since images must not wait for
        it.
        """
        others = [one for one in self.slots if one is not slot and one.is_in_use]
        if not slot.channel.is_open and [one.doing for one in others] == [Doing.OPENING]:
            is_ignored = time.monotonic() - max(one.used_at for one in self.slots) > HANG_UP_AFTER_S + 1
            return [] if is_ignored else others
        return others

    def capacity(self, slot: Slot) -> Capacity | None:
        """What this connection may claim now. None during a pause, or if the turn is another's."""
        with self._lock:
            capacity = self.backoff.capacity()
        if capacity is None or not self.is_next(slot):
            return None
        others = self.others_in_use(slot)
        working = [one for one in others if one.doing in (Doing.NOTHING, Doing.SENDING)]
        if not slot.channel.is_open:  # one opens at a time
            return capacity if len(working) == len(others) < capacity.slots else None
        # One that is opening may never be answered, so the series take their turns on those that are open.
        is_opening = any(one.doing is Doing.OPENING for one in others)
        return replace(capacity, slots=min(capacity.slots, len(working) + 1)) if is_opening else capacity

    def sending_beside(self, slot: Slot) -> int:
        return sum(one.doing is Doing.SENDING for one in self.slots if one is not slot)

    def look_round(self) -> None:
        """Notice an operator's `queue retry`, and log a spool that cannot be written. Call it before each claim."""
        if self.backoff.is_down and self._last_retry != (retry := self._shared.spool.history.last_retry(self.queue)):
            with self._lock:
                self._last_retry = retry
                self.backoff.try_now()
        if self._is_recording != (is_recording := not self._queues.unrecorded):
            self._is_recording = is_recording
            if not is_recording:
                logs.error("cannot write to the spool; deliveries are noted in memory for now", destination=self.queue)

    def cannot_open_another(self) -> None:
        with self._lock:
            self.backoff.limit.lower(sum(one.channel.is_open for one in self.slots))

    def delivered(self, item: Item, status: int) -> None:
        """Record a store. After a crash before this commit, the destination gets the same UID and bytes again."""
        if asks_commitment(self.destination):
            self._queues.await_commitment(item)
        else:
            self._queues.delivered(item, archived=self.destination.archive)
        self.answered(item, is_stored=True)
        if status:
            logs.info("stored with a warning", destination=self.queue, item=item.id, status=f"{status:04X}")
        self._shared.metrics.note_delivered(self.queue, item.stored)

    def refused(self, item: Item, reason: str, remark: str) -> None:
        self.answered(item)
        self._shared.hold(item, Cause.REFUSED, reason, remark)

    def failed(self, item: Item, error: Unavailable, concurrent: int) -> None:
        """Defer the item, or hold it. `concurrent` is how many other stores were under way."""
        if error.retry_after_s:  # only a later `queue retry` cuts this wait short
            self._last_retry = self._shared.spool.history.last_retry(self.queue)
        with self._lock:
            retry, is_down = self.backoff.failed(item, error, concurrent), self.backoff.is_down
        if retry is None:
            reason = f"{error}, again and again while other images were stored"
            self._shared.hold(item, Cause.REFUSED, reason, error.remark)
            return
        if is_down:
            self.note_down(error)
        if retry.is_counted:
            remark = self._shared.redact(error.remark, item)
            self._queues.defer(item, retry.delay_s, str(error), remark, failures=bool(retry.delay_s))
            self._shared.metrics.delivery_failures.labels(self.queue).inc()

    def withheld(self, item: Item, why: Withheld) -> None:
        if why is Withheld.MAY_HAVE_LATER:
            self._shared.note_held(Cause.SUPERSEDED, why.value, item=item.id, queue=self.queue)
            return
        self._shared.metrics.not_needed.labels("took_lately" if why is Withheld.SENT_IT else "has_later").inc()
        logs.info("not sent", destination=self.queue, item=item.id, reason=why.value)

    def answered(self, item: Item | None = None, is_stored: bool = False) -> None:
        """Note that the destination has stored or refused the item, or answered an echo. That ends any outage."""
        with self._lock:
            was_down = self.backoff.answered(item, is_stored)
        if was_down:
            self._queues.resume(self.queue)
        self.probe_at = time.monotonic() + PROBE_EVERY_S
        if self.contact.succeeded():
            logs.info("destination up", destination=self.queue)

    def note_down(self, error: Unavailable) -> None:
        is_reachable = not isinstance(error, Unreachable) or bool(error.retry_after_s)
        retry_at = time.time() + error.retry_after_s if error.retry_after_s else None
        if self.contact.failed(str(error), is_reachable, retry_at):
            logs.warning("destination down", destination=self.queue, at=self.destination.location, reason=str(error))
