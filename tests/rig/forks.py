"""The program as a real process, without the seconds that it spends on imports and on loading the kernels.

A server does those once, and forks each command. A node that was forked forks its workers too. `spawned` commands and
nodes start as a user's do, and the tests of start-up, crashes and memory use those.
"""

import gc
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from importlib import import_module
from multiprocessing.connection import Pipe

_lock = threading.Lock()


class _Process:
    """As much of `subprocess.Popen` as the tests and `Worker` use."""

    returncode = None

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class Forked(_Process):
    """`streams` are three open files. `prelude` is code to run first."""

    def __init__(self, arguments, streams, env=None, cwd=None, prelude=""):
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        request = json.dumps([list(map(str, arguments)), dict(env or os.environ), str(cwd or os.getcwd()), prelude])  # noqa: PTH109
        with theirs, _lock:
            socket.send_fds(_server(), [request.encode()], [file.fileno() for file in (theirs, *streams)])
        self.arguments, self.pid = arguments, int(self._socket.recv(32))

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self._socket], [], [], timeout)[0]:
            with self._socket:
                self.returncode = int(self._socket.recv(32))
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.arguments, timeout)
        return self.returncode


@cache
def _server():
    """It ends when this process does."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        _server.process = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs, stdout=subprocess.DEVNULL)
    return ours


class _ForkedWorker(_Process):
    def __init__(self, connection, serve):
        self._lock, self.pid = threading.Lock(), os.fork()
        if not self.pid:
            try:
                gc.freeze()  # or the node's files and sockets would be closed a second time
                os.setpgid(0, 0)
                for number in (signal.SIGTERM, signal.SIGHUP):
                    signal.signal(number, signal.SIG_DFL)
                for stream in (0, 1, 2):
                    os.dup2(os.open(os.devnull, os.O_RDWR), stream)
                os.closerange(3, connection.fileno())
                os.closerange(connection.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
                serve(connection)
            finally:
                os._exit(0)

    def poll(self, flags=os.WNOHANG):
        with self._lock:
            if self.returncode is None and (ended := os.waitpid(self.pid, flags))[0]:
                self.returncode = os.waitstatus_to_exitcode(ended[1])
        return self.returncode

    def wait(self):
        return self.poll(0)


def _load():
    from quietscan.daemon.process import worker

    def start(self, spawn=worker.Worker._start):
        if threading.current_thread().name.startswith("catch-up"):  # it opens the spool, and SQLite cannot be forked
            return spawn(self)
        ours, theirs = Pipe()
        with theirs:
            return _ForkedWorker(theirs, worker._serve), ours

    worker.Worker._start = start
    import_module("quietscan.cli.main").program()
    import_module("quietscan.daemon.denoise.pipeline").warm_up()
    gc.freeze()


def _serve():
    """Returns a request, in the process that is to carry it out. That one's parent reports its number and its end."""
    requests = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while (message := socket.recv_fds(requests, 1 << 17, 4))[0]:
        request, descriptors, *_ = message
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            requests.detach()
            for number, descriptor in enumerate(descriptors[1:]):
                os.dup2(descriptor, number)
            if not (pid := os.fork()):
                for descriptor in descriptors:
                    os.close(descriptor)
                return json.loads(request)
            with suppress(OSError):
                os.write(descriptors[0], b"%d" % pid)
                os.write(descriptors[0], b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["NUMBA_NUM_THREADS"] = "1"  # a pool's threads would not be forked
    _load()
    arguments, environment, folder, prelude = _serve()
    os.environ.clear()
    os.environ.update(environment, NUMBA_NUM_THREADS="1")
    os.chdir(folder)
    sys.argv = ["quietscan", *arguments]
    exec(prelude, {})
    import_module("quietscan.cli.main").main()
