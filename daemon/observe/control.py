"""The one socket through which commands reach a running node. A connection opens with the request's name on a line.

The socket is named after the configuration file's path, so that `reload` finds the node even when the file is invalid
or names another spool. The spool records that name, for a fetch that runs with another file. It is in Linux's abstract
namespace, so it goes with the process. Such a socket has no permissions, so each end checks the other's user.
"""

import hashlib
import json
import os
import socket
import socketserver
import struct
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import logs

_ANSWER_S = 120  # a reload loads the patch databases
_NAME_FILE = "control-socket"


class NoAnswer(Exception):
    """The message says why."""


def ask(config_path: Path, request: str) -> Any:
    """The node's answer to "reload" or "problems". Raises NoAnswer."""
    try:
        channel = _call(_name_for(config_path), request)
    except OSError:
        raise NoAnswer("no node is running with this file; name it as `quietscan run` did") from None
    try:
        channel.settimeout(_ANSWER_S)
        with channel, channel.makefile("rb") as answer:
            return json.load(answer)
    except (OSError, ValueError):
        raise NoAnswer("the node gave no answer; see its log") from None


def call_spool(spool: Path, request: str) -> socket.socket:
    """A connection to the node that runs on this spool. Raises NoAnswer, or PermissionError."""
    try:
        channel = _call((spool / _NAME_FILE).read_text(), request)
    except (FileNotFoundError, ConnectionError):
        raise NoAnswer("no node is running on this spool") from None
    if not is_trusted(channel, spool):
        channel.close()
        raise NoAnswer("another user has the node's socket")
    return channel


def is_trusted(connected: socket.socket, spool: Path | None = None) -> bool:
    """Whether the other end is root, our own user, or the owner of that spool."""
    credentials = struct.Struct("iII")
    _, user, _ = credentials.unpack(connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, credentials.size))
    return user in (0, os.getuid()) or bool(spool and user == spool.stat().st_uid)


def reply(connected: socket.socket, answer: object) -> None:
    connected.sendall(json.dumps(answer).encode())


class Control(socketserver.ThreadingUnixStreamServer):
    """Each connection gets a thread, in which the entry of `handlers` for its request is called."""

    daemon_threads = True

    def __init__(self, spool: Path, config_path: Path | None = None) -> None:
        self.handlers: dict[str, Callable[[socket.socket], None]] = {}
        super().__init__("", _Request, bind_and_activate=False)
        name = _name_for(config_path or spool)
        try:
            self.socket.bind(f"\0{name}")
        except OSError as error:
            logs.warning("`quietscan reload` cannot reach this node; reload it with SIGHUP", reason=error.strerror)
            name = f"quietscan-{os.urandom(16).hex()}"
            self.socket.bind(f"\0{name}")
        try:  # over the old name, which needs no room on a full disk
            with os.fdopen(os.open(spool / _NAME_FILE, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
                file.write(name)
        except OSError as error:
            logs.warning("fetches cannot reach this node until it is restarted", reason=error.strerror)
        self.socket.listen()

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, name="control", daemon=True).start()

    def stop(self) -> None:
        self.socket.shutdown(socket.SHUT_RDWR)  # which wakes the loop
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        logs.unless_peer_left("control")


class _Request(socketserver.StreamRequestHandler):
    server: Control
    timeout, rbufsize = 2, 0  # with no buffer, what follows the line is left for the handler

    def handle(self) -> None:
        if handler := self.server.handlers.get(self.rfile.readline(16).decode("latin-1").strip()):
            self.connection.settimeout(None)
            handler(self.connection)


def _call(name: str, request: str) -> socket.socket:
    channel = socket.socket(socket.AF_UNIX)
    try:
        channel.connect(f"\0{name}")
        channel.sendall(f"{request}\n".encode())
    except OSError:
        channel.close()
        raise
    return channel


def _name_for(path: Path) -> str:
    return "quietscan-" + hashlib.sha256(os.fsencode(os.path.normpath(path.absolute()))).hexdigest()[:32]
