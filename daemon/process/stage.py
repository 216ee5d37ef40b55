"""The filter queue: each stage feeds one worker process, and replaces it when it dies or hangs."""

import time
from dataclasses import replace

from ..denoise.eligibility import SkipReason
from ..observe import logs
from ..spool.records import FILTER_QUEUE, Cause, Item
from ..stage import POLL_S, Shared, Stage
from .worker import JobFailed, Worker, WorkerLost, default_workers, job_timeout_s

MAX_ATTEMPTS = 3
_SHARE_OF_RESERVE = 0.25  # derived images may use the rest; this much stays free for the database


class Processor(Stage):
    def __init__(self, number: int, shared: Shared) -> None:
        super().__init__(f"filter-{number}", shared)
        self.has_been_warm = False
        self._worker = Worker()
        self._workers = shared.config.workers or default_workers()
        self._warm = False

    @property
    def is_warm(self) -> bool:
        return self._warm and self._worker.is_running

    def stop(self) -> None:
        super().stop()
        self._worker.kill()

    def close(self) -> None:
        self._worker.close()

    def step(self) -> None:
        if not self.is_warm:
            self._warm_up()
            return
        with self.shared.spool.queues.claim(FILTER_QUEUE, POLL_S, self._workers) as item:
            if item and self.is_warm:
                self._process(item)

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
                self.stopping.wait(5 if isinstance(error, JobFailed) else 0.5)
        else:
            self._warm = self.has_been_warm = True

    def _process(self, item: Item) -> None:
        assert item.filtering
        shared, settings, spool = self.shared, item.filtering.settings, self.shared.spool
        if shared.spare_bytes(_SHARE_OF_RESERVE) < item.stored.decoded_bytes:
            spool.queues.defer(item, 2, "there is no room in the spool for its derived image")
            self.stopping.wait(POLL_S)
            return
        timeout_s = job_timeout_s(item.stored.decoded_bytes, shared.config.limits.filter_timeout_s)
        started, target, kept = time.monotonic(), spool.files.new(), False
        try:
            with self.waiting_on_another():
                result = self._worker.denoise(spool.files.path(item.stored.file), target, settings, timeout_s)
            if isinstance(result, SkipReason):
                spool.queues.filtered(item, None, result)
                shared.note_passed(item.stored, result)
                return
            derived = replace(
                item.stored, file=target.name, sop_instance=result.sop_instance, syntax=result.syntax, derived=True
            )
            spool.queues.filtered(item, derived, result)
            kept = True
            shared.metrics.note_denoised(settings.filter, time.monotonic() - started, result)
        except JobFailed as error:
            shared.hold(item, Cause.FILTER_FAILED, shared.redact(str(error), item))
        except WorkerLost as error:
            self._lost(item, error)
        finally:
            if not kept:
                target.unlink(missing_ok=True)

    def _lost(self, item: Item, error: WorkerLost) -> None:
        if self.stopping.is_set():
            return
        logs.warning("worker lost", stage=self.name, item=item.id, reason=error)
        if item.attempts + 1 >= MAX_ATTEMPTS:
            self.shared.hold(item, Cause.FILTER_FAILED, f"{error}, on each of {MAX_ATTEMPTS} tries")
        else:
            self.shared.spool.queues.defer(item, 4**item.attempts / 2, str(error), attempts=1)
