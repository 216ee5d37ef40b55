"""The HTTP endpoints on the metrics port."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from . import logs
from .status import SCRIPT_HASH

Answer = tuple[int, str, bytes]  # status, content type, body
_POLICY = (
    f"default-src 'none'; script-src '{SCRIPT_HASH}'; connect-src 'self'; style-src 'unsafe-inline'; img-src data:; "
    "frame-ancestors 'none'"
)
_MAX_CLIENTS = 64


def plain(problem: str) -> Answer:
    return 503 if problem else 200, "text/plain; charset=utf-8", f"{problem or 'ok'}\n".encode()


class _Handler(BaseHTTPRequestHandler):
    server: "WebServer"
    timeout = 5

    def do_GET(self) -> None:
        status, kind, body = self._answer(self.server.pages.get(self.path.partition("?")[0]))
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def _answer(self, page: Callable[[], Answer] | None) -> Answer:
        if page is None:
            return 404, "text/plain", " ".join(["Try", *self.server.pages]).encode()
        try:
            return page()
        except Exception as error:
            logs.unexpected("web", error)
            return 500, "text/plain", b"an unexpected error; see the log\n"

    def version_string(self) -> str:
        return "quietscan"

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes and probes are not events."""


class WebServer(ThreadingHTTPServer):
    def __init__(self, listening: socket.socket, pages: dict[str, Callable[[], Answer]]) -> None:
        super().__init__(listening.getsockname()[:2], _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.pages = listening, pages
        self._clients: dict[socket.socket, None] = {}  # oldest first

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, args=(0.1,), name="web", daemon=True).start()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Silent clients give way to new ones, so they can neither use up our descriptors nor fail a health check."""
        self._clients = {client: None for client in self._clients if client.fileno() >= 0} | {request: None}
        if len(self._clients) > _MAX_CLIENTS:
            oldest = next(iter(self._clients))
            del self._clients[oldest]
            with suppress(OSError):
                oldest.shutdown(socket.SHUT_RDWR)
        return True

    def handle_error(self, request: Any, client_address: Any) -> None:
        logs.unless_peer_left("web")
