"""The PROXY protocol, version 2, by which a load balancer tells us a sender's real address."""

import ipaddress
import struct

from .connection import Connection, DimseError

_SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"
_LOCAL, _PROXY = 0x20, 0x21
_ADDRESS_BYTES = {0x11: 4, 0x21: 16}  # TCP over IPv4, and over IPv6


def plain_address(address: str | bytes) -> str:
    """One spelling for each address: no IPv6 wrapping of IPv4, and no zone."""
    parsed = ipaddress.ip_address(address.partition("%")[0] if isinstance(address, str) else address)
    return str(getattr(parsed, "ipv4_mapped", None) or parsed)


def read_source(connection: Connection) -> str | None:
    """None for the balancer's own connection, such as a health check."""
    signature, command, family, length = struct.unpack(">12sBBH", connection.read(16, ahead=False))
    if signature != _SIGNATURE or command not in (_LOCAL, _PROXY):
        raise DimseError("it is listed in listen.proxies but sent no PROXY v2 header; set send-proxy-v2")
    addresses = connection.read(length, ahead=False)
    if command == _LOCAL:
        return None
    if family not in _ADDRESS_BYTES or length < 2 * _ADDRESS_BYTES[family]:
        raise DimseError("its PROXY header holds no TCP address")
    return plain_address(addresses[: _ADDRESS_BYTES[family]])
