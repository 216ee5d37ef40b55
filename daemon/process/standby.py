"""One more worker, so that large objects cannot keep other scanners' slices waiting."""

import time
from collections.abc import Sequence

from .. import MB
from ..spool.records import FILTER_QUEUE
from ..stage import POLL_S, Shared
from .stage import Processor

_SLICE_BYTES = 2 * MB  # 1024 by 1024
_TIMES_SMALLER = 16
_KEEP_WORKER_S = 30


class Standby(Processor):
    """A job cannot be interrupted. While every other worker has a long one, this takes slices and far smaller objects.

    Its process starts with its first job and ends when idle, so it costs no memory otherwise.
    """

    def __init__(self, others: Sequence[Processor], shared: Shared) -> None:
        super().__init__(len(others) + 1, shared)
        self._others, self._used_at = others, 0.0

    def step(self) -> None:
        smallest = min(other.long_job_bytes for other in self._others)
        if smallest > _SLICE_BYTES:
            max_bytes = max(_SLICE_BYTES, smallest // _TIMES_SMALLER)
            with self.shared.spool.queues.claim(FILTER_QUEUE, POLL_S, max_bytes) as item:
                if item:
                    self._process(item)
                    self._used_at = time.monotonic()
        else:
            self.stopping.wait(POLL_S)
        if time.monotonic() - self._used_at > _KEEP_WORKER_S:
            self._worker.close()
