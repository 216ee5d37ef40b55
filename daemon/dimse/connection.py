"""PDUs over one TCP or TLS connection (PS3.8 section 9)."""

import select
import socket
import ssl
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum

from .. import MB

MAX_PDU_BYTES = MB
_READ_BYTES = MB // 4
_QUICKACK = getattr(socket, "TCP_QUICKACK", None)


class Pdu(IntEnum):
    ASSOCIATE_RQ = 1
    ASSOCIATE_AC = 2
    ASSOCIATE_RJ = 3
    DATA = 4
    RELEASE_RQ = 5
    RELEASE_RP = 6
    ABORT = 7


class DimseError(Exception):
    """The connection is of no further use. Kept apart from OSError, which in this program means the disk."""


class Closed(DimseError):
    """The peer closed the connection between PDUs."""


class Oversized(DimseError):
    """The peer sent more than a stated limit."""


class NetworkError(DimseError):
    """The failure lies beneath DICOM."""


class TlsError(NetworkError):
    """TLS failed, or only one end speaks it."""


def described(error: OSError) -> DimseError:
    if isinstance(error, ssl.SSLCertVerificationError):
        return TlsError(f"TLS: {error.verify_message}")
    if isinstance(error, ssl.SSLError):
        return TlsError(f"TLS: {(error.reason or 'the connection ended').replace('_', ' ').lower()}")
    return NetworkError(
        "no answer in time" if isinstance(error, TimeoutError) else (error.strerror or str(error)).lower()
    )


def is_readable(connected: socket.socket, wait_s: float = 0) -> bool:
    poll = select.poll()  # `select` fails on descriptors above 1023
    poll.register(connected, select.POLLIN)
    return bool(poll.poll(wait_s * 1000))


class Connection:
    def __init__(self, connected: socket.socket, timeout_s: float) -> None:
        self._socket = connected
        self._buffer = memoryview(b"")  # received and not yet read
        self._waiting_since: float | None = None
        self.set_timeout(timeout_s)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @property
    def silent_s(self) -> float:
        """How long we have waited for the peer to send or to take the current PDU. Safe from any thread."""
        since = self._waiting_since
        return 0.0 if since is None else time.monotonic() - since

    def set_timeout(self, timeout_s: float) -> None:
        self._socket.settimeout(timeout_s)

    def start_tls(self, make_context: Callable[[], ssl.SSLContext], server_name: str | None = None) -> None:
        """As the client if `server_name` is given, else as the server."""
        try:
            context = make_context()
        except ValueError as error:  # a certificate or key has become unreadable since the configuration was loaded
            raise TlsError(f"TLS: {error}") from None
        try:
            self._socket = secured = context.wrap_socket(
                self._socket, server_name is None, do_handshake_on_connect=False, server_hostname=server_name
            )
            secured.do_handshake()
        except OSError as error:
            raise described(error) from None

    def has_input(self, wait_s: float = 0) -> bool:
        if self._buffer or (isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()):
            return True
        return is_readable(self._socket, wait_s)

    def expect_input(self) -> None:
        """Wait for a first byte without taking it. Raises Closed for a probe that connects and leaves."""
        try:
            if not self._socket.recv(1, socket.MSG_PEEK):
                raise Closed("the peer closed the connection")
        except OSError as error:
            raise Closed(*described(error).args) from None

    def read(self, size: int, ahead: bool = True) -> bytes:
        """With `ahead` false it takes no byte more than `size` from the socket, as needed before TLS starts."""
        return bytes(self._view(size, ahead))

    def _view(self, size: int, ahead: bool = True) -> memoryview:
        """Pixel data mostly goes from the socket's own result to the file, with no copy in between."""
        pieces: list[bytes | memoryview] = [self._buffer] if self._buffer else []
        missing = size - len(self._buffer)
        try:
            while missing > 0:
                if _QUICKACK:  # or a peer without TCP_NODELAY stalls 40 ms per image; the kernel keeps clearing it
                    self._socket.setsockopt(socket.IPPROTO_TCP, _QUICKACK, 1)
                more = memoryview(self._socket.recv(_READ_BYTES if ahead else missing))
                if not more:
                    raise (DimseError if pieces else Closed)("the peer closed the connection")
                pieces.append(more[:missing])
                self._buffer, missing = more[missing:], missing - len(more)
                if missing <= 0:
                    return memoryview(pieces[0] if len(pieces) == 1 else b"".join(pieces))
        except OSError as error:
            raise described(error) from None
        data, self._buffer = self._buffer[:size], self._buffer[size:]
        return data

    def read_pdu(self) -> tuple[Pdu, bytes]:
        kind, body = self.view_pdu()
        return kind, bytes(body)

    def view_pdu(self) -> tuple[Pdu, memoryview]:
        self._waiting_since = time.monotonic()
        kind, length = struct.unpack(">BxL", self._view(6))
        if not Pdu.ASSOCIATE_RQ <= kind <= Pdu.ABORT:
            if kind in (0x15, 0x16):
                raise TlsError("the peer speaks TLS here")
            raise DimseError("the peer does not speak DICOM")
        if length > MAX_PDU_BYTES:
            raise Oversized(f"a PDU of {length:,} bytes is past the limit of {MAX_PDU_BYTES:,}")
        body = self._view(length)
        self._waiting_since = None
        if kind == Pdu.ABORT:
            raise DimseError("the peer aborted the association")
        return Pdu(kind), body

    def write(self, data: bytes | bytearray) -> None:
        self._waiting_since = time.monotonic()
        try:
            self._socket.sendall(data)
        except OSError as error:
            raise described(error) from None
        self._waiting_since = None

    def write_pdu(self, kind: Pdu, body: bytes = bytes(4)) -> None:
        self.write(framed(kind, body))

    def await_close(self) -> None:
        """PS3.8 has the requestor close first. Closing sooner can reset the connection and lose our last PDU."""
        self.set_timeout(1)
        with suppress(DimseError):
            self.read_pdu()

    def abort(self) -> None:
        with suppress(OSError, DimseError):
            self.set_timeout(0.2)
            self.write_pdu(Pdu.ABORT)
        self.close()

    def cut(self) -> None:
        """Make the owning thread's read or write fail now. Safe from any thread."""
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # beneath TLS, whose state is the owner's

    def close(self) -> None:
        self._socket.close()


def framed(kind: Pdu, body: bytes) -> bytes:
    return struct.pack(">BxL", kind, len(body)) + body
