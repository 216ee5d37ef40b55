"""Command sets (PS3.7 annex E). Each relayed image needs four, and pydicom would take a fifth of its time over them."""

import struct
from collections.abc import Mapping

from pydicom.datadict import DicomDictionary  # type: ignore[attr-defined]

from .connection import DimseError

_FIELDS = {entry[4]: (tag, entry[0]) for tag, entry in DicomDictionary.items() if tag >> 16 == 0}
_OPENING = struct.Struct("<HHL")


def encode_command(fields: Mapping[str, object]) -> bytes:
    """By keyword: a whole number for US, and text for the rest."""
    elements = []
    for (tag, vr), value in sorted(
        ((_FIELDS[keyword], value) for keyword, value in fields.items()), key=lambda f: f[0]
    ):
        encoded = struct.pack("<H", value) if vr == "US" else str(value).encode("latin-1", "replace")
        encoded += (b"\0" if vr == "UI" else b" ") * (len(encoded) % 2)
        elements.append(_OPENING.pack(0, tag, len(encoded)) + encoded)
    body = b"".join(elements)
    return struct.pack("<HHLL", 0, 0, 4, len(body)) + body


class Command:
    def __init__(self, encoded: bytes) -> None:
        self._values: dict[int, bytes] = {}
        at = 0
        while at + _OPENING.size <= len(encoded):
            group, element, length = _OPENING.unpack_from(encoded, at)
            at += _OPENING.size + length
            self._values[group << 16 | element] = encoded[at - length : at]
        if self.number("CommandDataSetType") is None:
            raise DimseError("the peer sent a malformed command")

    def number(self, keyword: str) -> int | None:
        value = self._values.get(_FIELDS[keyword][0], b"")
        return int.from_bytes(value[:2], "little") if len(value) >= 2 else None

    def text(self, keyword: str) -> str:
        return self._values.get(_FIELDS[keyword][0], b"").decode("latin-1").strip(" \0")
