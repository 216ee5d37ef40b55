"""One connection to a destination: a stage that claims an item, sends it, and records what became of it."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..dicom.header import data_set_offset
from ..dicom.syntaxes import transcoding_targets
from ..process.worker import WorkerLost
from ..spool.records import Cause, Framing, Item
from ..stage import POLL_S, Shared, Stage
from .channel import AlreadyStored, OutgoingInstance, Refused, Unavailable, Unreachable
from .delivery import HANG_UP_AFTER_S, Delivery, Doing, Slot
from .transcoding import Transcoder

MAX_TRANSCODE_ATTEMPTS = 3
KEEPS_EARLIER_VERSION = "it is a correction, and the destination keeps the earlier version; delete that one, and retry"
_STAND_BY_S = 0.05  # between the looks of a connection that would open beside others, or take over from them

Job = Callable[[], None]


class Connection(Stage):
    """The stage for one connection. If another is in use, it opens before it claims an item.

    A destination that takes fewer connections may refuse it or leave it unanswered, and neither then delays an image.
    """

    def __init__(self, delivery: Delivery, slot: Slot, shared: Shared) -> None:
        super().__init__(f"deliver-{delivery.queue}-{delivery.slots.index(slot) + 1}", shared)
        self._delivery, self._slot, self._channel = delivery, slot, slot.channel
        self._queues, self._transcoder = shared.spool.queues, Transcoder(shared, slot.channel, delivery.contact)

    def stop(self) -> None:
        super().stop()
        self._transcoder.worker.kill()
        self._queues.wake(self._delivery.queue)

    def close(self) -> None:
        self._channel.close()
        self._transcoder.worker.close()

    def step(self) -> None:
        delivery, slot = self._delivery, self._slot
        seen = self._queues.changes(delivery.queue)
        if job := self.next_job():
            with self.waiting_on_another():
                job()
            return
        self._transcoder.close_if_idle()
        is_alone = not delivery.others_in_use(slot)
        if delivery.is_next(slot) and (is_alone or self._channel.is_open):
            self._queues.wait(delivery.queue, seen, min(delivery.backoff.pause_s or POLL_S, POLL_S))
        else:  # so that it is not woken for every image
            self.stopping.wait(_STAND_BY_S if delivery.is_next(slot) or self._channel.is_open else POLL_S)

    def next_job(self) -> Job | None:
        """Choose a delivery, an opening, a hang-up or a probe, without waiting for the peer. The caller must run it."""
        delivery, slot, now = self._delivery, self._slot, time.monotonic()
        if delivery.destination.paused:
            return None
        delivery.look_round()
        if item := self._queues.take(delivery.queue, partial(delivery.capacity, slot), delivery.withheld):
            doing = None
            try:
                doing, job = self._job_for(item)
                return self._begin(doing, job)
            finally:
                if doing in (None, Doing.OPENING):
                    self._queues.release(item, is_untouched=True)
        if self._channel.is_open and now - slot.used_at > HANG_UP_AFTER_S:
            return self._begin(Doing.TENDING, self._channel.close)
        is_quiet = now > delivery.probe_at and all(one.doing is Doing.NOTHING for one in delivery.slots)
        if is_quiet and delivery.is_next(slot) and not delivery.backoff.pause_s:
            delivery.probe_at = now + delivery.destination.retry_max_s
            return self._begin(Doing.TENDING, self._probe)
        return None

    def _job_for(self, item: Item) -> tuple[Doing, Job]:
        stored, path = item.stored, self.shared.spool.files.path(item.stored.file)
        others = transcoding_targets(stored.syntax, stored.derived)
        instance = OutgoingInstance(path, 0, stored.sop_class, stored.sop_instance, stored.syntax, others)
        if self._channel.is_ready_for(instance):
            return Doing.SENDING, partial(self._deliver, item, instance)
        if self._delivery.others_in_use(self._slot):
            return Doing.OPENING, partial(self._open_another, instance)
        return Doing.CONNECTING, partial(self._deliver, item, instance)

    def _begin(self, doing: Doing, job: Job) -> Job:
        def run() -> None:
            try:
                job()
            finally:
                self._slot.doing = Doing.NOTHING

        self._slot.doing = doing
        return run

    def _probe(self) -> None:
        """Echo an idle destination, and note the result in `contact`. A failure starts no back-off."""
        delivery = self._delivery
        if delivery.backoff.is_down and self._queues.has_waiting(delivery.queue):  # an echo says less than a store
            return
        try:
            with delivery.contact.attempt():
                self._channel.probe()
        except Unavailable as error:
            delivery.note_down(error)
            delivery.probe_at = time.monotonic() + delivery.destination.retry_max_s
        else:
            delivery.answered()

    def _open_another(self, instance: OutgoingInstance) -> None:
        try:
            self._channel.prepare(instance)
            self._slot.used_at = time.monotonic()
        except Unavailable:
            self._delivery.cannot_open_another()

    def _deliver(self, item: Item, instance: OutgoingInstance) -> None:
        delivery, offset, concurrent = self._delivery, 0, self._delivery.sending_beside(self._slot)
        with self._queues.holding(item):
            with suppress(FileNotFoundError):  # it was proved whole when it came, so its size tells whether it still is
                offset = data_set_offset(instance.path) if instance.path.stat().st_size == item.stored.size else 0
            if not 0 < offset < item.stored.size:
                self.shared.hold(item, Cause.UNREADABLE, "its file in the spool is missing or damaged")
                return
            try:
                if self._slot.doing is Doing.CONNECTING:
                    with delivery.contact.attempt():
                        self._channel.prepare(instance)
                    self._slot.doing = Doing.SENDING
                if not self.stopping.is_set() and self._queues.offer(item):  # after a reload it is another's
                    delivery.delivered(item, self._send(item, replace(instance, offset=offset)))
            except Unavailable as error:
                self._slot.doing = Doing.TENDING
                delivery.failed(item, error, concurrent or delivery.sending_beside(self._slot))
                self._channel.close()
            except AlreadyStored as error:
                if self._queues.is_correction(item):
                    delivery.refused(item, f"{error}: {KEEPS_EARLIER_VERSION}", error.remark)
                else:
                    delivery.delivered(item, 0)
            except Refused as error:
                delivery.refused(item, str(error), error.remark)
            except WorkerLost as error:
                self._transcoder_lost(item, error)
            finally:
                self._slot.used_at = time.monotonic()

    def _send(self, item: Item, instance: OutgoingInstance) -> int:
        """Send the object, and return its status. If flawed framing fails, send it again mended.

        A scanner frames all its images alike, so every later flawed object is then mended at once.
        """
        framing = item.stored.framing
        mend = framing == Framing.HIDES_ELEMENTS or (framing == Framing.FLAWED and self._delivery.mends_flaws)
        try:
            return self._transcoder.send(item, instance, mend)
        except (Refused, Unavailable) as error:
            if mend or framing == Framing.SOUND or isinstance(error, Unreachable):
                raise
        self._delivery.mends_flaws = True
        return self._transcoder.send(item, instance, mend=True)

    def _transcoder_lost(self, item: Item, error: WorkerLost) -> None:
        if self.stopping.is_set():
            return
        if item.attempts + 1 >= MAX_TRANSCODE_ATTEMPTS:
            self.shared.hold(item, Cause.REFUSED, f"it needs another transfer syntax, and in transcoding {error}")
        else:
            self._queues.defer(item, 1, f"in transcoding {error}", attempts=1)
