"""The stage that empties one destination's queue, over as many connections as the destination allows."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..config.peers import Destination, DicomDestination, asks_commitment
from ..config.schema import Config
from ..dicom.header import Damaged, NotDicom, read_header
from ..dicom.syntaxes import transcoding_targets
from ..observe import logs
from ..observe.contact import Contact
from ..process.worker import WorkerLost
from ..spool.files import data_set_offset
from ..spool.records import Cause, Framing, Item, framing_of
from ..spool.scheduler import Capacity
from ..spool.versions import Withheld
from ..stage import POLL_S, Shared, Stage
from .backoff import Backoff
from .channel import AlreadyStored, Channel, OutgoingInstance, Refused, Unavailable, Unreachable
from .cstore import DimseChannel, peer_of
from .sender import Sender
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
    """This thread claims items and hands them to senders, whose threads do all the waiting on the destination.

    While one connection is open, another is opened with no item in hand. A destination that takes fewer connections may
    refuse it or leave it unanswered, and neither then delays an image.
    """

    def __init__(self, name: str, shared: Shared) -> None:
        super().__init__(f"deliver-{name}", shared)
        self.queue, self.destination, self.contact = name, shared.config.destinations[name], Contact()
        self._config, self._queues = shared.config, shared.spool.queues
        self._backoff = Backoff(self.destination.connections, self.destination.retry_max_s)
        self._senders: list[Sender] = []
        self._lock = threading.Lock()  # for `_backoff` and the senders' flags; never held while using the spool
        self._probe_at, self._is_recording, self._mends_flaws = 0.0, True, False

    @property
    def is_healthy(self) -> bool:
        return super().is_healthy and all(sender.is_alive() for sender in self._senders)

    @property
    def is_full(self) -> bool:
        return self.shared.is_over_its_share(self.queue)

    @property
    def connection_limit(self) -> int:
        with self._lock:
            return self._backoff.limit.now()

    def stop(self) -> None:
        super().stop()
        for sender in self._senders:
            sender.transcoder.kill()
        self._queues.wake(self.queue)

    def close(self) -> None:
        for sender in self._senders:
            sender.submit(sender.stop)  # after the job that it has
        for sender in self._senders:
            sender.join()

    def step(self) -> None:
        if self.destination.paused:
            self.stopping.wait(POLL_S)
            return
        wait_s = min(self._backoff.pause_s or POLL_S, self.destination.retry_max_s, POLL_S)
        if item := self._queues.take(self.queue, wait_s, self._capacity, self._note_withheld):
            self._dispatch(item)
        self._tend_idle_senders()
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
            if (extras := sum(sender.is_extra for sender in in_use)) and extras < len(in_use):
                capacity = replace(capacity, slots=min(capacity.slots, len(in_use) - extras))
            may_open = len(in_use) < capacity.slots and not any(sender.is_opening for sender in in_use)
            return capacity if may_open or not all(sender.is_busy for sender in in_use) else None

    def _in_use(self) -> list[Sender]:
        """Not an extra one that is unanswered though the others have hung up: images must not wait for it."""
        in_use = [sender for sender in self._senders if sender.is_busy or sender.channel.is_open]
        if len(in_use) == 1 < self.destination.connections and in_use[0].is_extra:
            is_ignored = time.monotonic() - max(sender.used_at for sender in self._senders) > HANG_UP_AFTER_S + 1
            return [] if is_ignored else in_use
        return in_use

    def _dispatch(self, item: Item) -> None:
        stored = item.stored
        others = transcoding_targets(stored.syntax, stored.derived)
        path = self.shared.spool.files.path(stored.file)
        instance = OutgoingInstance(path, 0, stored.sop_class, stored.sop_instance, stored.syntax, others)
        with self._lock:
            sender = self._idle_sender(lambda idle: (idle.channel.is_ready_for(instance), idle.batch == item.batch))
            is_ready = sender.channel.is_ready_for(instance)
            is_alone = all(other is sender for other in self._in_use())
            sender.company = sum(other.is_sending for other in self._senders)
            sender.is_busy, sender.is_opening, sender.is_sending = True, not is_ready, is_ready or is_alone
            if sender.is_sending:
                sender.submit(partial(self._deliver, sender, item, instance))
                return
            sender.is_extra = True
            sender.submit(partial(self._run, sender, partial(self._open_another, sender, instance)))
        self._queues.give_back(item)

    def _idle_sender(self, preference: Callable[[Sender], tuple[bool, ...]] = lambda _: ()) -> Sender:
        if idle := [sender for sender in self._senders if not sender.is_busy]:
            return max(idle, key=lambda sender: (sender.channel.is_open, preference(sender), sender.used_at))
        channel = open_channel(self.destination, self._config)
        sender = Sender(f"{self.name}-{len(self._senders) + 1}", self.shared, channel, self.contact)
        sender.start()
        self._senders.append(sender)
        return sender

    def _tend_idle_senders(self) -> None:
        now = time.monotonic()
        with self._lock:
            for sender in self._senders:
                if not sender.is_busy and sender.channel.is_open and now - sender.used_at > HANG_UP_AFTER_S:
                    sender.is_busy = sender.is_opening = True
                    sender.submit(partial(self._run, sender, sender.channel.close))
            if now > self._probe_at and not self._backoff.pause_s and not any(s.is_busy for s in self._senders):
                sender = self._idle_sender()
                sender.is_busy = sender.is_opening = True
                sender.submit(partial(self._run, sender, partial(self._probe, sender)))

    def _run(self, sender: Sender, job: Callable[[], None]) -> None:
        """A job with no item."""
        try:
            job()
        finally:
            self._free(sender)
            self._queues.wake(self.queue)

    def _free(self, sender: Sender) -> None:
        with self._lock:
            sender.is_busy = sender.is_opening = sender.is_sending = sender.is_extra = False

    def _probe(self, sender: Sender) -> None:
        """Keeps `contact` true to life while there is nothing to send. A failure here starts no back-off."""
        self._probe_at = time.monotonic() + self.destination.retry_max_s
        if self._backoff.is_down and self._queues.has_waiting(self.queue):  # an echo says less than a failed store
            return
        try:
            with self.contact.attempt():
                sender.channel.probe()
        except Unavailable as error:
            self._note_down(str(error))
            self._probe_at = time.monotonic() + self.destination.retry_max_s
        else:
            with self._lock:
                self._backoff.answered()
            self._note_up()

    def _open_another(self, sender: Sender, instance: OutgoingInstance) -> None:
        try:
            sender.channel.prepare(instance)
            sender.used_at = time.monotonic()
        except Unavailable:
            with self._lock:
                self._backoff.limit.lower(sum(other.channel.is_open for other in self._senders))

    def _deliver(self, sender: Sender, item: Item, instance: OutgoingInstance) -> None:
        with self._queues.holding(item):
            try:
                if not self.stopping.is_set():  # else a reload has come, and the item is for this stage's successor
                    self._try(sender, item, instance)
            finally:
                sender.batch, sender.used_at = item.batch, time.monotonic()
                self._free(sender)

    def _try(self, sender: Sender, item: Item, instance: OutgoingInstance) -> None:
        shared, began = self.shared, time.monotonic()
        offset, framing = self._inspect(item, instance)
        if not offset:
            shared.hold(item, Cause.UNREADABLE, "its file in the spool is missing or damaged")
            return
        try:
            if sender.is_opening:
                with self.contact.attempt():
                    sender.channel.prepare(instance)
                sender.is_opening = False
                self._queues.wake(self.queue)
            status = self._send(sender, item, replace(instance, offset=offset), framing)
        except Unavailable as error:
            self._failed(sender, item, error)
        except AlreadyStored as error:
            if self._queues.is_correction(item):
                self._refused(item, f"{error}: {KEEPS_EARLIER_VERSION}", error.remark)
            else:
                self._delivered(item, began, 0)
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
            self._delivered(item, began, status)

    def _send(self, sender: Sender, item: Item, instance: OutgoingInstance, framing: int) -> int:
        """A scanner frames all its images alike. Once one flaw has upset the destination, all are mended."""
        mend = framing == Framing.HIDES_ELEMENTS or (framing == Framing.FLAWED and self._mends_flaws)
        try:
            return sender.send(item, instance, mend)
        except (Refused, Unavailable) as error:
            if mend or framing == Framing.SOUND or isinstance(error, Unreachable):
                raise
        self._mends_flaws = True
        return sender.send(item, instance, mend=True)

    @staticmethod
    def _inspect(item: Item, instance: OutgoingInstance) -> tuple[int, int]:
        """Where its data set starts, or zero if the file is damaged, and its framing.

        It was proved whole when it came, so its size tells whether it still is.
        """
        with suppress(Damaged, NotDicom, FileNotFoundError):
            if not item.stored.size:
                header = read_header(instance.path)
                return header.offset, framing_of(header)
            if instance.path.stat().st_size == item.stored.size > (offset := data_set_offset(instance.path)):
                return offset, item.stored.framing
        return 0, Framing.SOUND

    def _delivered(self, item: Item, began: float, status: int) -> None:
        # A crash before this commit sends the image again. The destination then sees the same UID and bytes twice.
        if asks_commitment(self.destination):
            self._queues.await_commitment(item)
        else:
            self._queues.delivered(item, archived=self.destination.archive)
        with self._lock:
            resumption = self._backoff.succeeded(item, began)
        if resumption:
            self._queues.resume(self.queue, resumption.known_bad, resumption.after_outage)
        self._note_up()
        if status:
            logs.info("stored with a warning", destination=self.queue, item=item.id, status=f"{status:04X}")
        self.shared.metrics.note_delivered(self.queue, item.stored)

    def _refused(self, item: Item, reason: str, remark: str) -> None:
        with self._lock:
            self._backoff.refused(item)
        self._note_up()
        self.shared.hold(item, Cause.REFUSED, reason, remark)

    def _failed(self, sender: Sender, item: Item, error: Unavailable) -> None:
        with self._lock:
            sender.is_sending = False
            others = sender.company or sum(other.is_sending for other in self._senders)
            retry, is_down = self._backoff.failed(item, error, others), self._backoff.is_down
        sender.channel.close()
        if retry is None:
            reason = f"{error}, again and again while other images were stored"
            self.shared.hold(item, Cause.REFUSED, reason, error.remark)
            return
        if is_down:
            self._note_down(str(error))
        if retry.is_counted:
            remark = self.shared.redact(error.remark, item)
            self._queues.defer(item, retry.delay_s, str(error), remark, transient_failures=int(retry.blames_image))
            self.shared.metrics.delivery_failures.labels(self.queue).inc()
        self._queues.keep_turn(item, was_tried=not retry.delay_s)

    def _note_withheld(self, item: Item, why: Withheld) -> None:
        if why is Withheld.MAY_HAVE_LATER:
            self.shared.note_held(Cause.SUPERSEDED, why.value, item=item.id, queue=self.queue)
            return
        self.shared.metrics.not_needed.labels(why.name.lower()).inc()
        if why is Withheld.HAS_LATER:
            logs.info("not sent", destination=self.queue, item=item.id, reason=why.value)

    def _note_up(self) -> None:
        self._probe_at = time.monotonic() + PROBE_EVERY_S
        if self.contact.succeeded():
            logs.info("destination up", destination=self.queue)

    def _note_down(self, reason: str) -> None:
        if self.contact.failed(reason):
            logs.warning("destination down", destination=self.queue, at=self.destination.location, reason=reason)
