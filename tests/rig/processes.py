"""Ports, waiting, and child processes that are always ended."""

import itertools
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from rig.forks import Forked

HOST = "127.0.0.1"
QUIETSCAN = str(Path(sys.executable).with_name("quietscan"))
# Below the kernel's own range, and in a block for each process, so that a port stays free while its server is down.
_WORKER = os.environ.get("PYTEST_XDIST_WORKER", "").removeprefix("gw")
_BLOCK = (4 * os.getppid() + int(_WORKER) if _WORKER else os.getpid()) % 40
_PORTS = itertools.cycle(range(12000 + 500 * _BLOCK, 12500 + 500 * _BLOCK))


def free_port():
    for port in itertools.islice(_PORTS, 500):
        try:
            socket.create_server((HOST, port)).close()
            return port
        except OSError:
            continue
    raise RuntimeError("no free port")


def until(condition, timeout_s=60, every_s=0.03):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not true after {timeout_s} s: {condition}"
        time.sleep(every_s)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def quietscan(*arguments, spawned=False, input="", **options):
    """Run a command, which is forked unless `spawned`. The options are `cwd` and `env`."""
    command = [QUIETSCAN, *map(str, arguments)]
    if spawned:
        return subprocess.run(command, input=input, capture_output=True, text=True, timeout=300, **options)
    with ExitStack() as stack:
        streams = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(3)]
        os.pwrite(streams[0].fileno(), input.encode(), 0)
        process = Forked(arguments, streams, **options)
        stack.callback(process.kill)
        process.wait(300)
        for stream in streams:
            stream.seek(0)
        return subprocess.CompletedProcess(command, process.returncode, streams[1].read(), streams[2].read())


class Server:
    """A program that listens on `port` and logs to a file in its folder."""

    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.environment = {}
        folder.mkdir(parents=True)

    def command(self):
        raise NotImplementedError

    def is_up(self):
        return is_listening(self.port)

    def launch(self):
        with (self.folder / "log").open("ab") as log:
            self.process = self.begin(list(map(str, self.command())), os.environ | self.environment, log)

    def begin(self, command, environment, log):
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)

    def start(self):
        self.launch()
        until(lambda: self.process.poll() is not None or self.is_up())
        assert self.process.poll() is None, self.log
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")
