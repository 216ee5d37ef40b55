"""A spawned process that runs decoders and filters, so that a crash or a hang in them costs only that process."""

import ctypes
import errno
import math
import os
import resource
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import cast

from .. import MB
from ..denoise.eligibility import SkipReason
from ..denoise.job import JOB_TIMEOUT_S, Derived, Settings
from ..dicom.values import silence_pydicom

MAX_WORKER_BYTES = 6144 * MB
MAX_DEFAULT_WORKERS = 16
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")
# By default glibc gives a slice's arrays back to the kernel and faults them in again for the next: a sixth of the time.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(16 * MB), "MALLOC_TRIM_THRESHOLD_": str(64 * MB)}
_WARM_UP_TIMEOUT_S = 600
_PR_SET_PDEATHSIG = 1


class WorkerLost(Exception):
    """The process died or hung. The image may or may not be to blame."""


class JobFailed(Exception):
    """The job raised, and would again."""


def usable_cpus(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """The CPUs that this process may use, by its affinity and by the quota of each cgroup that it is in."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    cpus = len(os.sched_getaffinity(0))
    group = Path(Path("/proc/self/cgroup").read_text().strip().rpartition(":")[2].lstrip("/"))
    for folder in (group, *group.parents):
        with suppress(OSError, ValueError):  # no such file, or a quota of "max"
            quota, period = (cgroups / folder / "cpu.max").read_text().split()
            cpus = min(cpus, math.ceil(int(quota) / int(period)))
    return cpus


def default_workers() -> int:
    return min(usable_cpus(), MAX_DEFAULT_WORKERS)


def job_timeout_s(decoded_bytes: int, base_s: float = JOB_TIMEOUT_S) -> float:
    """The base covers 1 MB of pixels, even by the paper methods. A larger object gets it in proportion, up to a day."""
    return min(base_s * max(1.0, decoded_bytes / MB), 86400)


class Worker:
    """Starts at its first job, and again after it is lost. Use it from one thread: it dies with that thread."""

    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    @property
    def is_running(self) -> bool:
        running = self._running
        return running is not None and running[0].poll() is None

    @property
    def pid(self) -> int | None:
        running = self._running
        return running[0].pid if running else None

    def warm_up(self) -> None:
        self.call("denoise.pipeline", "warm_up", (), _WARM_UP_TIMEOUT_S)

    def denoise(
        self, source: Path, target: Path, settings: Settings, timeout_s: float, for_spool: bool = False
    ) -> Derived | SkipReason:
        arguments = source, target, settings, for_spool
        return cast(Derived | SkipReason, self.call("denoise.pipeline", "denoise_file", arguments, timeout_s))

    def transcode(self, source: Path, target: Path, syntax: str, timeout_s: float) -> None:
        self.call("dicom.encoding", "transcode", (source, target, syntax), timeout_s)

    def run(self, job: Callable[[], object], timeout_s: float) -> object:
        """For a command's own job, which must be picklable."""
        return self.call("process.worker", "_run", (job,), timeout_s)

    def kill(self) -> None:
        """Safe from any thread. A job in progress raises WorkerLost."""
        if running := self._running:
            running[0].kill()

    def close(self) -> None:
        if self._running:
            (process, connection), self._running = self._running, None
            process.kill()
            process.wait()
            connection.close()

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        ours, theirs = Pipe()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=os.environ | _ONE_THREAD | _KEEP_MEMORY,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # decoders print there, and may quote the image
                process_group=0,  # Ctrl-C is for the parent, which decides when workers end
            )
        return process, ours

    def call(self, module: str, function: str, arguments: tuple[object, ...], timeout_s: float) -> object:
        """Jobs go by name so that the parent never imports numba."""
        if self._running is None or not self.is_running:
            self.close()
            self._running = self._start()
        process, connection = self._running
        try:
            connection.send((module, function, arguments))
            if not connection.poll(timeout_s):
                self.close()
                raise WorkerLost(f"the worker gave no answer in {timeout_s:.0f} s")
            answer = connection.recv()
        except (EOFError, OSError):
            self.close()
            cause = signal.strsignal(-process.returncode) if process.returncode < 0 else f"exit {process.returncode}"
            raise WorkerLost(f"the worker died ({cause})") from None
        if isinstance(answer, OSError):
            raise answer
        if isinstance(answer, RuntimeError):
            raise JobFailed(*answer.args)
        return answer


def _run(job: Callable[[], object]) -> object:
    return job()


def _serve(connection: Connection) -> None:
    if sys.platform == "linux":
        # Idle, a worker learns of its parent's death from the closed pipe. Busy or hung, it needs the kernel's help.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(ValueError):  # the limit is already lower
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_WORKER_BYTES, MAX_WORKER_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a dump would leave the image outside the spool
    os.nice(5)  # so that receiving and delivering originals never wait for a CPU behind filtering
    silence_pydicom()
    with suppress(EOFError):
        while True:
            module, function, arguments = connection.recv()
            try:
                answer = getattr(import_module(f"quietscan.daemon.{module}"), function)(*arguments)
            except Exception as error:
                answer = _portable(error)
            connection.send(answer)


def _portable(error: BaseException) -> Exception:
    """A full disk is the machine's trouble and stays an OSError, however it was wrapped. The rest is the image's."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
            return OSError(cause.errno, cause.strerror)
        cause = cause.__cause__
    return RuntimeError(_in_our_words(error))


def _in_our_words(error: BaseException) -> str:
    """Any message but that of our own exceptions may quote the object, so the rest are named by type and place."""
    if type(error).__module__.startswith("quietscan."):
        return str(error)
    if isinstance(error, MemoryError):
        return "it needs more memory than a worker may use"
    if isinstance(error, OSError) and error.errno:
        return f"a file cannot be read or written: {os.strerror(error.errno)}"
    places = [(frame.f_globals.get("__name__", ""), line) for frame, line in traceback.walk_tb(error.__traceback__)]
    ours = [f" in {module}, line {line}" for module, line in places if module.startswith("quietscan.")]
    missing = f" for {error.name}" if isinstance(error, ImportError) and error.name else ""
    return f"{type(error).__name__}{missing}{''.join(ours[-1:])}"


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
