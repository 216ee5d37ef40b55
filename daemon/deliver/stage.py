"""The stage that empties one destination's queue, over as many connections as the destination allows."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..config.peers import Destination, DicomDestination, asks_commitment
from ..config.schema import Config
from ..dicom.header import data_set_offset
from ..dicom.syntaxes import transcoding_targets
from ..observe import logs
from ..observe.contact import Contact
from ..process.worker import WorkerLost
from ..spool.ledger import Withheld
from ..spool.queue.scheduler import Capacity
from ..spool.records import Cause, Framing, Item
from ..stage import POLL_S, Shared, Stage
from .backoff import Backoff
from .channel import AlreadyStored, Channel, OutgoingInstance, Refused, Unavailable, Unreachable
from .connection import DeliveryConnection
from .cstore import DimseChannel, peer_of
from .stow import StowChannel

PROBE_EVERY_S = 60
HANG_UP_AFTER_S = 2  # many a PACS shows a series only once the association closes
MAX_TRANSCODE_ATTEMPTS = 3
KEEPS_EARLIER_VERSION = "it is a correction, and the destination keeps the earlier version; delete that one, and retry"


def open_channel(destination: Destination, config: Config) -> Channel:
    if isinstance(destination, DicomDestination):
        return DimseChannel(peer_of(destination, config))
    return StowChannel(destination)


class DeliveryStage(Stage):
    """This thread claims items and hands them to connections, whose threads do all the waiting on the destination.

    While one connection is open, another is opened with no item in hand. A destination that takes fewer connections may
    refuse it or leave it unanswered, and neither then delays an image.
    """

    def __init__(self, name: str, shared: Shared) -> None:
        super().__init__(f"deliver-{name}", shared)
        self.queue, self.destination, self.contact = name, shared.config.destinations[name], Contact()
        self._config, self._queues = shared.config, shared.spool.queues
        self._backoff = Backoff(self.destination.connections, self.destination.retry_max_s)
        self._connections: list[DeliveryConnection] = []
        self._lock = threading.Lock()  # for `_backoff` and the connections' flags; never held while using the spool
        self._probe_at, self._is_recording, self._mends_flaws = 0.0, True, False
        self._last_retry = shared.spool.history.last_retry(name)

    @property
    def is_healthy(self) -> bool:
        return super().is_healthy and all(connection.is_alive() for connection in self._connections)

    @property
    def connection_limit(self) -> int:
        return self._backoff.limit.value

    def stop(self) -> None:
        super().stop()
        for connection in self._connections:
            connection.transcoder.kill()
        self._queues.wake(self.queue)

    def close(self) -> None:
        for connection in self._connections:
            connection.submit(connection.stop)  # after the job that it has
        for connection in self._connections:
            connection.join()

    def step(self) -> None:
        if self.destination.paused:
            self.stopping.wait(POLL_S)
            return
        if self._backoff.is_down and self._last_retry != (retry := self.shared.spool.history.last_retry(self.queue)):
            with self._lock:
                self._last_retry = retry
                self._backoff.try_now()
        wait_s = min(self._backoff.pause_s or POLL_S, self.destination.retry_max_s, POLL_S)
        if item := self._queues.take(self.queue, wait_s, self._capacity, self._note_withheld):
            is_handed_over = False
            try:
                is_handed_over = self._dispatch(item)
            finally:
                if not is_handed_over:
                    self._queues.release(item)
        self._tend_idle_connections()
        if self._is_recording != (is_recording := not self._queues.unrecorded):
            self._is_recording = is_recording
            if not is_recording:
                logs.error("cannot write to the spool; deliveries are noted in memory for now", destination=self.queue)

    def _capacity(self) -> Capacity | None:
        with self._lock:
            capacity = self._backoff.capacity()
            if capacity is None or self.stopping.is_set():
                return None
            in_use = self._in_use()
            # An extra connection may never be answered, so the series take their turns on those that are open.
            if (extras := sum(one.is_extra for one in in_use)) and extras < len(in_use):
                capacity = replace(capacity, slots=min(capacity.slots, len(in_use) - extras))
            may_open = len(in_use) < capacity.slots and not any(one.is_opening for one in in_use)
            return capacity if may_open or not all(one.is_busy for one in in_use) else None

    def _in_use(self) -> list[DeliveryConnection]:
        """Not an extra one that is unanswered though the others have hung up: images must not wait for it."""
        in_use = [one for one in self._connections if one.is_busy or one.channel.is_open]
        if len(in_use) == 1 < self.destination.connections and in_use[0].is_extra:
            is_ignored = time.monotonic() - max(one.used_at for one in self._connections) > HANG_UP_AFTER_S + 1
            return [] if is_ignored else in_use
        return in_use

    def _dispatch(self, item: Item) -> bool:
        """Returns whether a connection has taken the item."""
        stored = item.stored
        others = transcoding_targets(stored.syntax, stored.derived)
        path = self.shared.spool.files.path(stored.file)
        instance = OutgoingInstance(path, 0, stored.sop_class, stored.sop_instance, stored.syntax, others)
        with self._lock:
            connection = self._idle_connection(
                lambda idle: (idle.channel.is_ready_for(instance), idle.series == item.series)
            )
            is_ready = connection.channel.is_ready_for(instance)
            is_alone = all(other is connection for other in self._in_use())
            connection.concurrent = sum(other.is_sending for other in self._connections)
            connection.is_busy, connection.is_opening, connection.is_sending = True, not is_ready, is_ready or is_alone
            if connection.is_sending:
                connection.submit(partial(self._deliver, connection, item, instance))
                return True
            connection.is_extra = True
            connection.submit(partial(self._run, connection, partial(self._open_another, connection, instance)))
        return False

    def _idle_connection(
        self, preference: Callable[[DeliveryConnection], tuple[bool, ...]] = lambda _: ()
    ) -> DeliveryConnection:
        if idle := [one for one in self._connections if not one.is_busy]:
            return max(idle, key=lambda one: (one.channel.is_open, preference(one), one.used_at))
        channel = open_channel(self.destination, self._config)
        connection = DeliveryConnection(f"{self.name}-{len(self._connections) + 1}", self.shared, channel, self.contact)
        connection.start()
        self._connections.append(connection)
        return connection

    def _tend_idle_connections(self) -> None:
        now = time.monotonic()
        with self._lock:
            for connection in self._connections:
                if not connection.is_busy and connection.channel.is_open and now - connection.used_at > HANG_UP_AFTER_S:
                    connection.is_busy = connection.is_opening = True
                    connection.submit(partial(self._run, connection, connection.channel.close))
            if now > self._probe_at and not self._backoff.pause_s and not any(one.is_busy for one in self._connections):
                connection = self._idle_connection()
                connection.is_busy = connection.is_opening = True
                connection.submit(partial(self._run, connection, partial(self._probe, connection)))

    def _run(self, connection: DeliveryConnection, job: Callable[[], None]) -> None:
        """A job with no item."""
        try:
            job()
        finally:
            self._free(connection)
            self._queues.wake(self.queue)

    def _free(self, connection: DeliveryConnection) -> None:
        with self._lock:
            connection.is_busy = connection.is_opening = connection.is_sending = connection.is_extra = False

    def _probe(self, connection: DeliveryConnection) -> None:
        """Keeps `contact` true to life while there is nothing to send. A failure here starts no back-off."""
        self._probe_at = time.monotonic() + self.destination.retry_max_s
        if self._backoff.is_down and self._queues.has_waiting(self.queue):  # an echo says less than a failed store
            return
        try:
            with self.contact.attempt():
                connection.channel.probe()
        except Unavailable as error:
            self._note_down(error)
            self._probe_at = time.monotonic() + self.destination.retry_max_s
        else:
            self._answered()

    def _open_another(self, connection: DeliveryConnection, instance: OutgoingInstance) -> None:
        try:
            connection.channel.prepare(instance)
            connection.used_at = time.monotonic()
        except Unavailable:
            with self._lock:
                self._backoff.limit.lower(sum(other.channel.is_open for other in self._connections))

    def _deliver(self, connection: DeliveryConnection, item: Item, instance: OutgoingInstance) -> None:
        with self._queues.holding(item):
            try:
                if not self.stopping.is_set():  # else a reload has come, and the item is for this stage's successor
                    self._try(connection, item, instance)
            finally:
                connection.series, connection.used_at = item.series, time.monotonic()
                self._free(connection)

    def _try(self, connection: DeliveryConnection, item: Item, instance: OutgoingInstance) -> None:
        shared, offset = self.shared, 0
        with suppress(FileNotFoundError):  # it was proved whole when it came, so its size tells whether it still is
            offset = data_set_offset(instance.path) if instance.path.stat().st_size == item.stored.size else 0
        if not 0 < offset < item.stored.size:
            shared.hold(item, Cause.UNREADABLE, "its file in the spool is missing or damaged")
            return
        try:
            if connection.is_opening:
                with self.contact.attempt():
                    connection.channel.prepare(instance)
                connection.is_opening = False
                self._queues.wake(self.queue)
            if not self._queues.offer(item):
                return
            status = self._send(connection, item, replace(instance, offset=offset))
        except Unavailable as error:
            self._failed(connection, item, error)
        except AlreadyStored as error:
            if self._queues.is_correction(item):
                self._refused(item, f"{error}: {KEEPS_EARLIER_VERSION}", error.remark)
            else:
                self._delivered(item, 0)
        except Refused as error:
            self._refused(item, str(error), error.remark)
        except WorkerLost as error:
            if self.stopping.is_set():
                return
            if item.attempts + 1 >= MAX_TRANSCODE_ATTEMPTS:
                shared.hold(item, Cause.REFUSED, f"it needs another transfer syntax, and in transcoding {error}")
            else:
                self._queues.defer(item, 1, f"in transcoding {error}", attempts=1)
        else:
            self._delivered(item, status)

    def _send(self, connection: DeliveryConnection, item: Item, instance: OutgoingInstance) -> int:
        """A scanner frames all its images alike. Once one flaw has upset the destination, all are mended."""
        framing = item.stored.framing
        mend = framing == Framing.HIDES_ELEMENTS or (framing == Framing.FLAWED and self._mends_flaws)
        try:
            return connection.send(item, instance, mend)
        except (Refused, Unavailable) as error:
            if mend or framing == Framing.SOUND or isinstance(error, Unreachable):
                raise
        self._mends_flaws = True
        return connection.send(item, instance, mend=True)

    def _delivered(self, item: Item, status: int) -> None:
        # A crash before this commit sends the image again. The destination then sees the same UID and bytes twice.
        if asks_commitment(self.destination):
            self._queues.await_commitment(item)
        else:
            self._queues.delivered(item, archived=self.destination.archive)
        self._answered(item, is_stored=True)
        if status:
            logs.info("stored with a warning", destination=self.queue, item=item.id, status=f"{status:04X}")
        self.shared.metrics.note_delivered(self.queue, item.stored)

    def _refused(self, item: Item, reason: str, remark: str) -> None:
        self._answered(item)
        self.shared.hold(item, Cause.REFUSED, reason, remark)

    def _failed(self, connection: DeliveryConnection, item: Item, error: Unavailable) -> None:
        if error.retry_after_s:  # only a later `queue retry` cuts this wait short
            self._last_retry = self.shared.spool.history.last_retry(self.queue)
        with self._lock:
            connection.is_sending = False
            concurrent = connection.concurrent or sum(other.is_sending for other in self._connections)
            retry, is_down = self._backoff.failed(item, error, concurrent), self._backoff.is_down
        connection.channel.close()
        if retry is None:
            reason = f"{error}, again and again while other images were stored"
            self.shared.hold(item, Cause.REFUSED, reason, error.remark)
            return
        if is_down:
            self._note_down(error)
        if retry.is_counted:
            remark = self.shared.redact(error.remark, item)
            self._queues.defer(item, retry.delay_s, str(error), remark, failures=bool(retry.delay_s))
            self.shared.metrics.delivery_failures.labels(self.queue).inc()

    def _note_withheld(self, item: Item, why: Withheld) -> None:
        if why is Withheld.MAY_HAVE_LATER:
            self.shared.note_held(Cause.SUPERSEDED, why.value, item=item.id, queue=self.queue)
            return
        self.shared.metrics.not_needed.labels("took_lately" if why is Withheld.SENT_IT else "has_later").inc()
        logs.info("not sent", destination=self.queue, item=item.id, reason=why.value)

    def _answered(self, item: Item | None = None, is_stored: bool = False) -> None:
        with self._lock:
            was_down = self._backoff.answered(item, is_stored)
        if was_down:
            self._queues.resume(self.queue)
        self._probe_at = time.monotonic() + PROBE_EVERY_S
        if self.contact.succeeded():
            logs.info("destination up", destination=self.queue)

    def _note_down(self, error: Unavailable) -> None:
        is_reachable = not isinstance(error, Unreachable) or bool(error.retry_after_s)
        if self.contact.failed(
            str(error), is_reachable, time.time() + error.retry_after_s if error.retry_after_s else None
        ):
            logs.warning("destination down", destination=self.queue, at=self.destination.location, reason=str(error))
