"""Giving a command's files to worker processes, one for each core."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from quietscan.daemon.process.worker import Worker, default_workers

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@contextmanager
def on_all_cores(job: Callable[[_Item, Worker], _Result], items: Iterable[_Item]) -> Iterator[Iterator[_Result]]:
    """Each item's result, in order. `job` runs in a thread, with a worker of its own that starts when it is used."""
    workers: dict[int, Worker] = {}
    pool = ThreadPoolExecutor(default_workers())
    try:
        yield pool.map(lambda item: job(item, workers.setdefault(threading.get_ident(), Worker())), items)
    finally:
        pool.shutdown(cancel_futures=True)
        for worker in workers.values():
            worker.close()
