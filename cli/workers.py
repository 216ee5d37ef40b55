"""Giving a command's work to worker processes, one for each core. A job that fails or crashes costs only its result."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeVar

from quietscan.daemon.process.worker import JobFailed, Worker, WorkerLost, default_workers

from .terminal import progress_bar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_LONGEST_JOB_S = 86400

Job = Callable[[], Any]  # which can be pickled


@dataclass(frozen=True)
class Failure:
    cause: str  # for the terminal only: a library's message can quote a patient's data


def attempt(job: Job) -> Any:
    try:
        return job()
    except Exception as error:  # whatever a decoder or a measure raises, the other files are still reported
        return Failure(f"{type(error).__name__}: {error}")


class Workers:
    """A thread for each core. Each has a worker process of its own, which starts when it is first used."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(default_workers())
        self._workers: dict[int, Worker] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers.values():
            worker.close()

    def _own(self) -> Worker:
        return self._workers.setdefault(threading.get_ident(), Worker())

    def map(self, step: Callable[[_Item, Worker], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        """Each item's result, in order. `step` runs in a thread, and is given that thread's worker."""
        return self._threads.map(lambda item: step(item, self._own()), items)

    def run(self, description: str, *groups: Sequence[Job]) -> list[list[Any]]:
        """Each job's result or Failure, grouped as the jobs were. Jobs start in order, so put the long ones first."""
        futures = [[self._threads.submit(self._in_worker, job) for job in group] for group in groups]
        try:
            if everything := [future for group in futures for future in group]:
                with progress_bar() as progress:
                    list(progress.track(as_completed(everything), len(everything), description=description))
        except KeyboardInterrupt:  # a job can take minutes
            self._threads.shutdown(wait=False, cancel_futures=True)
            for worker in list(self._workers.values()):
                worker.kill()
            raise
        return [[future.result() for future in group] for group in futures]

    def _in_worker(self, job: Job) -> Any:
        try:
            return self._own().run(partial(attempt, job), _LONGEST_JOB_S)
        except (JobFailed, WorkerLost) as error:
            return Failure(str(error))
