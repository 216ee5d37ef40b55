"""The stage that empties one destination's queue."""

import time
from dataclasses import replace

from pydicom.uid import UID

from ..config.peers import Destination, DicomDestination, asks_commitment
from ..config.schema import Config
from ..dicom.header import Damaged, NotDicom, read_header
from ..observe import logs
from ..process.worker import JobFailed, Worker, WorkerLost, job_timeout_s
from ..spool.records import Cause, Item
from ..stage import POLL_S, Shared, Stage
from .channel import Channel, NeedsSyntax, OutgoingInstance, Refused, Unavailable
from .cstore import DimseChannel, peer_of
from .stow import StowChannel

PROBE_EVERY_S = 60
HANG_UP_AFTER_S = 2  # many a PACS shows a series only once the association closes
MAX_TRANSCODE_ATTEMPTS = 3
_FIRST_RETRY_S = 0.25
_KEEP_TRANSCODER_S = 30


def open_channel(destination: Destination, config: Config) -> Channel:
    if isinstance(destination, DicomDestination):
        return DimseChannel(peer_of(destination, config))
    return StowChannel(destination)


class DeliveryStage(Stage):
    """Three failures are kept apart. An outage slows the queue, a refusal holds one item, and a bug is logged."""

    def __init__(self, name: str, shared: Shared) -> None:
        super().__init__(f"deliver-{name}", shared)
        self.queue, self.destination = name, shared.config.destinations[name]
        self.is_up, self.trouble = False, ""
        self._channel = open_channel(self.destination, shared.config)
        self._transcoder = Worker()  # its own, so that no filter job and no other destination can keep it waiting
        self._failures = 0
        self._resume_at = self._probe_at = self._used_at = 0.0

    def stop(self) -> None:
        super().stop()
        self._transcoder.kill()

    def close(self) -> None:
        self._channel.close()
        self._transcoder.close()

    def step(self) -> None:
        if (pause_s := self._resume_at - time.monotonic()) > 0:
            self.stopping.wait(min(pause_s, POLL_S))
            return
        with self.shared.spool.queues.claim(self.queue, POLL_S) as item:
            if self.stopping.is_set():  # a reload came during the wait, and the item is for this stage's successor
                return
            if item:
                self._deliver(item)
                self._used_at = time.monotonic()
                self._probe_at = self._used_at + PROBE_EVERY_S
                return
        idle_s = time.monotonic() - self._used_at
        if idle_s > HANG_UP_AFTER_S:
            self._channel.close()
        if idle_s > _KEEP_TRANSCODER_S:
            self._transcoder.close()
        if time.monotonic() > self._probe_at:
            self._probe()

    def _probe(self) -> None:
        """Keeps `is_up` true to life while there is nothing to send. A failure here starts no back-off."""
        try:
            with self.waiting_on_another():
                self._channel.probe()
        except Unavailable as error:
            self._note_down(str(error))
        else:
            self._note_up()
        self._probe_at = time.monotonic() + (PROBE_EVERY_S if self.is_up else self.destination.retry_max_s)

    def _deliver(self, item: Item) -> None:
        shared, stored = self.shared, item.stored
        path = shared.spool.files.path(stored.file)
        try:
            instance = OutgoingInstance(
                path, read_header(path).offset, stored.sop_class, stored.sop_instance, stored.syntax
            )
        except (Damaged, NotDicom, FileNotFoundError):
            shared.hold(item, Cause.UNREADABLE, "its file in the spool is missing or damaged")
            return
        try:
            with self.waiting_on_another():
                status = self._send(item, instance)
        except Unavailable as error:
            self._back_off(item, error)
        except Refused as error:
            self._note_up()
            shared.hold(item, Cause.REFUSED, str(error), error.remark)
        except WorkerLost as error:
            if item.attempts + 1 >= MAX_TRANSCODE_ATTEMPTS:
                shared.hold(item, Cause.REFUSED, f"it needs another transfer syntax, and in transcoding {error}")
            elif not self.stopping.is_set():
                shared.spool.queues.defer(item, 1, f"in transcoding {error}", attempts=1)
        else:
            self._delivered(item, status)

    def _send(self, item: Item, instance: OutgoingInstance) -> int:
        try:
            return self._channel.send(instance)
        except NeedsSyntax as needed:
            syntax = needed.syntax
        copy = self.shared.spool.files.new()
        try:
            timeout_s = job_timeout_s(item.stored.decoded_bytes, self.shared.config.limits.filter_timeout_s)
            self._transcoder.transcode(instance.path, copy, syntax, timeout_s)
            return self._channel.send(replace(instance, path=copy, offset=read_header(copy).offset, syntax=syntax))
        except (Damaged, JobFailed) as error:
            cause = self.shared.redact(str(error), item)
            raise Refused(f"it does not accept {UID(instance.syntax).name}, and transcoding failed: {cause}") from None
        except NeedsSyntax:
            raise Unavailable("it changed the syntaxes that it accepts") from None
        finally:
            copy.unlink()

    def _delivered(self, item: Item, status: int) -> None:
        # A crash before this commit sends the image again. The destination then sees the same UID and bytes twice.
        if asks_commitment(self.destination):
            self.shared.spool.queues.await_commitment(item)
        else:
            self.shared.spool.queues.delivered(item, archived=self.destination.archive)
        self._note_up()
        if status:
            logs.info("stored with a warning", destination=self.queue, item=item.id, status=f"{status:04X}")
        self.shared.metrics.note_delivered(self.queue, item.stored)
        self.shared.activity.delivered()

    def _back_off(self, item: Item, error: Unavailable) -> None:
        """Nobody can tell an outage from an image that upsets the destination, so both are allowed for.

        The item goes behind the untried ones, and waits longer each time. The whole queue pauses longer only for
        each untried item that fails too, so a few bad images cannot slow the rest.
        """

        def pause_s(failures: int) -> float:
            return float(min(_FIRST_RETRY_S * 2 ** min(failures, 30), self.destination.retry_max_s))

        remark = self.shared.redact(error.remark, item)
        self.shared.spool.queues.defer(item, pause_s(item.setbacks), str(error), remark, setbacks=1)
        self._resume_at = time.monotonic() + max(pause_s(self._failures), error.retry_after_s)
        self._failures += item.setbacks == 0
        self._channel.close()
        self.shared.metrics.delivery_failures.labels(self.queue).inc()
        self._note_down(str(error))

    def _note_up(self) -> None:
        if not self.is_up:
            logs.info("destination up", destination=self.queue)
        self.is_up, self.trouble, self._failures = True, "", 0

    def _note_down(self, reason: str) -> None:
        if reason != self.trouble:
            logs.warning("destination down", destination=self.queue, at=self.destination.location, reason=reason)
        self.is_up, self.trouble = False, reason
