"""The listening ports, and the slots that connections take. It never reads from a peer, so none can block it."""

import selectors
import socket
import threading
import time

from ..dimse.connection import Connection
from ..dimse.proxy import plain_address
from ..stage import POLL_S, Shared, Stage
from .session import Session

MAX_GREETING = 256  # connections that have not yet asked for an association; they hold no slot
GREETING_S = 10
YIELD_AFTER_S = 2  # an association silent for this long gives way when the node is full or stopping


class CannotListen(Exception):
    """The message names the key to change."""


def listen_on(host: str, port: int, key: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=512, dualstack_ipv6=host == "::")
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise CannotListen(f"{key}: cannot listen on {host}:{port}: {cause}; change the host or the port") from None


class Listener(Stage):
    def __init__(self, shared: Shared) -> None:
        super().__init__("receive", shared)
        self._selector = selectors.DefaultSelector()
        self._sessions: list[Session] = []
        self._lock = threading.Lock()
        for port, tls in shared.config.listen.ports.items():
            server = listen_on(shared.config.listen.host, port, "listen")
            server.setblocking(False)
            self._selector.register(server, selectors.EVENT_READ, (server, tls))

    @property
    def open_associations(self) -> int:
        return len(self._live(has_slot=True))

    def step(self) -> None:
        for key, _ in self._selector.select(POLL_S):
            self._accept(*key.data)
        greeting = self._live(has_slot=False)
        for place, session in enumerate(reversed(greeting)):
            if place >= MAX_GREETING or time.monotonic() - session.opened_at > GREETING_S:
                session.cut("it did not ask for an association in time")

    def close(self) -> None:
        for key in list(self._selector.get_map().values()):
            key.data[0].close()
        self._selector.close()

    def drain(self, deadline: float) -> None:
        """After `stop`: let transfers in progress finish, until the deadline."""
        while sessions := self._live(has_slot=True) + self._live(has_slot=False):
            for session in sessions:
                if not session.has_slot or session.connection.silent_s > YIELD_AFTER_S or time.monotonic() > deadline:
                    session.cut("the node is stopping")
            time.sleep(0.02)
        for session in self._sessions:
            session.join(0.2)

    def _accept(self, server: socket.socket, tls: bool) -> None:
        try:
            connected, peer = server.accept()
            connection = Connection(connected, GREETING_S)
        except (BlockingIOError, ConnectionError):  # gone again already
            return
        session = Session(self.shared, connection, plain_address(peer[0]), tls, self._take_slot)
        with self._lock:
            session.start()
            self._sessions = [*filter(Session.is_alive, self._sessions), session]

    def _live(self, has_slot: bool) -> list[Session]:
        return [
            entry for entry in self._sessions if entry.has_slot == has_slot and not entry.is_cut and entry.is_alive()
        ]

    def _take_slot(self, newcomer: Session) -> bool:
        with self._lock:
            holders = self._live(has_slot=True)
            if len(holders) >= self.shared.config.limits.associations:
                quietest = max(holders, key=lambda session: session.connection.silent_s)
                if quietest.connection.silent_s < YIELD_AFTER_S:
                    return False
                quietest.cut("it was silent while another sender needed its slot")
            newcomer.has_slot = True
            return True
