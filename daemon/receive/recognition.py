"""Whether a caller is one of our destinations, whose own objects must not be sent back to it."""

import socket
from enum import Enum, auto

from ..config.peers import Destination, has_title

_last_resolved: dict[str, frozenset[str]] = {}


class Match(Enum):
    VERIFIED = auto()  # by AE title and address
    TITLE_ONLY = auto()  # its host name has never resolved


def recognise(destination: Destination, ae_title: str, address: str) -> Match | None:
    """It may ask DNS."""
    if any(identity.admits(ae_title, address) for identity in destination.sends_from):
        return Match.VERIFIED
    if not has_title(destination, ae_title):
        return None
    addresses = _addresses(destination.host)
    if addresses is None:
        return Match.TITLE_ONLY
    return Match.VERIFIED if address in addresses else None


def _addresses(host: str) -> frozenset[str] | None:
    """While the name does not resolve, its last answer stands."""
    try:
        _last_resolved[host] = frozenset(str(entry[4][0]) for entry in socket.getaddrinfo(host, None))
    except OSError:
        return _last_resolved.get(host)
    return _last_resolved[host]
