"""How a command asks something of the node that runs with its configuration file.

The socket is named after the file's path, so the node is found even when the file is invalid or names other ports. It
is in Linux's abstract namespace, so it needs no writable disk and goes with the process.
"""

import hashlib
import json
import os
import socket
import socketserver
import struct
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from . import logs

_ANSWER_S = 120  # a reload loads the patch databases


class NoAnswer(Exception):
    """The message says why."""


def ask(config_path: Path, request: str) -> Any:
    """The node's answer to "reload" or "problems". Raises NoAnswer."""
    with socket.socket(socket.AF_UNIX) as channel:
        channel.settimeout(_ANSWER_S)
        try:
            channel.connect(_address(config_path))
        except OSError:
            raise NoAnswer("no node is running with this file; name it as `quietscan run` did") from None
        try:
            channel.sendall(f"{request}\n".encode())
            with channel.makefile("rb") as answer:
                return json.load(answer)
        except (OSError, ValueError):
            raise NoAnswer("the node gave no answer; see its log") from None


def answer_commands(config_path: Path, reload: Callable[[], Future[object]], problems: Callable[[], object]) -> None:
    """From now until the process ends. Any local user may see the problems, as on the status page."""

    class Handler(socketserver.StreamRequestHandler):
        timeout = 2

        def handle(self) -> None:
            _, user, _ = struct.unpack("iII", self.connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            if self.rfile.readline(16) != b"reload\n":
                answer = problems()
            elif user in (0, os.getuid()):
                answer = reload().result()
            else:
                answer = {"is_applied": False, "detail": "only root or the node's own user may reload it"}
            self.wfile.write(json.dumps(answer).encode())

    class Server(socketserver.UnixStreamServer):
        def handle_error(self, request: Any, client_address: Any) -> None:
            logs.unless_peer_left("control")

    try:
        server = Server(_address(config_path), Handler)
    except OSError as error:
        logs.warning("commands cannot reach this node; reload it with SIGHUP", reason=error.strerror)
    else:
        threading.Thread(target=server.serve_forever, name="control", daemon=True).start()


def _address(config_path: Path) -> str:
    return "\0quietscan-" + hashlib.sha256(os.fsencode(os.path.normpath(config_path.absolute()))).hexdigest()[:32]
