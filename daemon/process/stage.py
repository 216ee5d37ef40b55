"""The filter queue: each stage feeds one worker process, and replaces it when it dies or hangs."""

import errno
import time

from .. import MB
from ..denoise.eligibility import SkipReason
from ..observe import logs
from ..observe.contact import Contact
from ..spool.records import FILTER_QUEUE, Cause, Item
from ..spool.store.files import sync
from ..stage import POLL_S, Shared, Stage
from .worker import JobFailed, Worker, WorkerLost, job_timeout_s

MAX_ATTEMPTS = 3
_SHARE_OF_RESERVE = 0.25  # derived images may use the rest; this much stays free for the database
_NO_ROOM = "there is no room in the spool for a derived image"
_AWAIT_ROOM_S = 5
_LONG_JOB_S = 1


class Processor(Stage):
    """Its worker starts once a rule or a waiting item needs a filter, and then stays."""

    def __init__(self, number: int, shared: Shared) -> None:
        super().__init__(f"filter-{number}", shared)
        self.needed_since: float | None = None
        self.has_been_warm = False
        self.has_started = False  # it has been warm, or has found that no worker is needed
        self.contact = Contact()
        self._worker = Worker()
        self._release_at, self._should_pause = 0.0, False
        self._warm = False
        self._job_bytes = 0

    @property
    def is_warm(self) -> bool:
        return self._warm and self._worker.is_running

    @property
    def worker_pid(self) -> int | None:
        return self._worker.pid

    @property
    def long_job_bytes(self) -> int:
        """The decoded size of the object in hand, once the worker has been a while on it. Else zero."""
        began = self.contact.state.busy_since
        return self._job_bytes if began and time.time() - began > _LONG_JOB_S else 0

    def stop(self) -> None:
        super().stop()
        self._worker.kill()

    def close(self) -> None:
        self._worker.close()

    def step(self) -> None:
        queues = self.shared.spool.queues
        if time.monotonic() > self._release_at:
            self._release_at = time.monotonic() + _AWAIT_ROOM_S
            queues.release_held(FILTER_QUEUE, Cause.NO_ROOM, self._room_bytes())
        if not (self.needed_since or self._is_needed()):
            self.has_started = True
            self.stopping.wait(POLL_S)
            return
        if not self.is_warm:
            self.needed_since = self.needed_since or time.time()
            self._warm_up()
            return
        with queues.claim(FILTER_QUEUE, POLL_S) as item:
            if item and self.is_warm:
                self._process(item)
        if self._should_pause:  # outside the claim, whose time is charged to the item's sender
            self._should_pause = False
            self.stopping.wait(POLL_S)
        elif not item and self.contact.state.cause and not queues.has_waiting(FILTER_QUEUE):
            self.contact.succeeded()  # the item that failed has been held, dropped or done by another worker

    def _is_needed(self) -> bool:
        has_filter = any(rule.settings for rule in self.shared.config.rules)
        return has_filter or self.shared.spool.queues.has_work(FILTER_QUEUE)

    def _room_bytes(self) -> float:
        return self.shared.spare_bytes(_SHARE_OF_RESERVE)

    def _warm_up(self) -> None:
        if self._warm:
            self.shared.metrics.worker_restarts.inc()
        self._warm = False
        try:
            with self.waiting_on_another():
                self._worker.warm_up()
        except (JobFailed, WorkerLost) as error:
            if not self.stopping.is_set():
                logs.error("worker cannot start", stage=self.name, reason=error)
                self.contact.failed(f"a worker cannot start: {error}")
                self.stopping.wait(5 if isinstance(error, JobFailed) else 0.5)
        else:
            self._warm = self.has_been_warm = self.has_started = True
            self.contact.succeeded()

    def _process(self, item: Item) -> None:
        if self._room_bytes() < item.stored.decoded_bytes:
            self._no_room(item)
            return
        try:
            self._filter(item)
        except JobFailed as error:
            self.contact.succeeded()
            self.shared.hold(item, Cause.FILTER_FAILED, self.shared.redact(str(error), item))
        except WorkerLost as error:
            self._lost(item, error)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            self._no_room(item)
        else:
            self.contact.succeeded()

    def _filter(self, item: Item) -> None:
        assert item.filtering
        shared, spool = self.shared, self.shared.spool
        settings = spool.databases.for_worker(item.filtering.settings)
        timeout_s = job_timeout_s(item.stored.decoded_bytes, shared.config.limits.filter_timeout_s)
        started, target = time.monotonic(), spool.files.new()
        self._job_bytes = item.stored.decoded_bytes
        try:
            with self.waiting_on_another(), self.contact.attempt():
                result = self._worker.denoise(
                    spool.files.path(item.stored.file), target, settings, timeout_s, for_spool=True
                )
            if not isinstance(result, SkipReason):
                sync(target)
                spool.files.sync_names()
            spool.queues.filtered(item, result, target.name)
        except BaseException:
            target.unlink(missing_ok=True)
            raise
        if isinstance(result, SkipReason):
            shared.note_passed(item.stored, result)
        else:
            shared.metrics.note_denoised(item.stored, settings.filter, time.monotonic() - started, result)

    def _no_room(self, item: Item) -> None:
        """After one wait the original goes ahead. The item is held only if no delivery is left to free any space."""
        queues, has_waited = self.shared.spool.queues, item.reason == _NO_ROOM
        if self.contact.failed(_NO_ROOM):
            logs.warning("no room", item=item.id, needs_mb=round(item.stored.decoded_bytes / MB, 1))
        if has_waited:
            queues.release_original(item)
        if has_waited and not queues.has_deliveries():
            self.shared.hold(item, Cause.NO_ROOM, f"{_NO_ROOM}; it goes on by itself once there is")
        else:
            queues.defer(item, _AWAIT_ROOM_S, _NO_ROOM, failures=1)
            self._should_pause = item.failures > 1  # or a long queue would keep the disk busy with these

    def _lost(self, item: Item, error: WorkerLost) -> None:
        if self.stopping.is_set():
            return
        logs.warning("worker lost", stage=self.name, item=item.id, reason=error)
        self.contact.failed(str(error))
        if item.attempts + 1 >= MAX_ATTEMPTS:
            self.shared.hold(item, Cause.FILTER_FAILED, f"{error}, on each of {MAX_ATTEMPTS} tries")
        else:
            self.shared.spool.queues.defer(item, 4**item.attempts / 2, str(error), attempts=1)
