"""Running jobs on every core, so that one which fails or crashes its process costs nothing but its own result."""

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import Any, Self

from threadpoolctl import threadpool_limits

from quietscan.daemon.dicom.values import silence_pydicom
from quietscan.daemon.process.worker import default_workers

from ..terminal import progress_bar

Job = Callable[[], Any]


@dataclass(frozen=True)
class Failure:
    cause: str  # for the terminal only: a library's message can quote a patient's data


def _attempt(job: Job) -> Any:
    silence_pydicom()
    try:
        return job()
    except Exception as error:  # whatever a decoder or a measure raises, the other files are still reported
        return Failure(f"{type(error).__name__}: {error}")


def _start() -> None:
    import scipy.linalg  # noqa: F401 (it has a BLAS of its own, and only what is loaded can be limited)

    threadpool_limits(1)


class Workers:
    def __init__(self) -> None:
        self._count = default_workers()
        self._pool = self._new_pool()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def _new_pool(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(self._count, multiprocessing.get_context("spawn"), _start)

    def run(self, description: str, *groups: Sequence[Job]) -> list[list[Any]]:
        """Each job's result or Failure, grouped as the jobs were. Jobs start in order, so put the long ones first."""
        jobs = [job for group in groups for job in group]
        results: dict[int, Any] = {}
        if not jobs:
            return [[] for _ in groups]
        with progress_bar() as progress:
            task = progress.add_task(description, total=len(jobs))

            def finish(indices: list[int]) -> bool:
                try:
                    futures = {self._pool.submit(_attempt, jobs[index]): index for index in indices}
                    for future in as_completed(futures):
                        results[futures[future]] = future.result()
                        progress.update(task, completed=len(results))
                except BrokenProcessPool:
                    self._pool.shutdown()
                    self._pool = self._new_pool()
                    return False
                return True

            while not finish([index for index in range(len(jobs)) if index not in results]):
                # The job that ended a process had been started, so it is among the first that are left.
                for index in [index for index in range(len(jobs)) if index not in results][: 2 * self._count + 1]:
                    if not finish([index]):
                        results[index] = Failure("it crashed the process that was working on it")
        in_order = (results[index] for index in range(len(jobs)))
        return [[next(in_order) for _ in group] for group in groups]
