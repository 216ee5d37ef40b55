"""The derived series' description and number. By default, other sources or other settings give other names."""

import base64
import hashlib
import re

from pydicom import Dataset
from pydicom.charset import convert_encodings, decode_bytes, encode_string
from pydicom.dataelem import RawDataElement
from pydicom.valuerep import TEXT_VR_DELIMS

from ..dicom.values import integer, text, texts, value_bytes
from .identity import Identity
from .job import Settings

SERIES_NUMBER_OFFSET = 9000
MAX_IS = 2**31 - 1
DEFAULT_DESCRIPTION = "{description} {label}"
_MAX_LO = 64
_SOURCE = "{description}"
_LONGEST = {"label": "denoised paper high db0000", "strength": "medium"}
_MIN_ROOM = 16  # for the source's description
_VARIANT_STEP = 100_000  # above the numbers that scanners give, so that no two variants of a study overlap
_ESCAPE = re.compile(rb"\x1b[\x20-\x2f]+[\x30-\x7e]")


def name_series(dataset: Dataset, identity: Identity, settings: Settings) -> None:
    site_database = identity.database_digest if settings.database else None
    number = settings.series_number
    if number is None:
        offset = settings.series_number_offset or SERIES_NUMBER_OFFSET + _VARIANT_STEP * _variant(
            identity, site_database
        )
        number = (integer(dataset, "SeriesNumber") + offset) % MAX_IS
    dataset.add_new("SeriesNumber", "IS", number)
    if settings.renamed is not None:
        dataset.add_new("SeriesDescription", "LO", encode_string(settings.renamed, _encodings(dataset)))
        return
    values = {"label": _label(identity, site_database), "strength": identity.strength or ""}
    before, source, after = (settings.series_description or DEFAULT_DESCRIPTION).partition(_SOURCE)
    before, after = before.format(**values), after.format(**values)
    kept = _fitted(dataset, "SeriesDescription", _MAX_LO - len(before + after)) if source else b""
    dataset.add_new("SeriesDescription", "LO", (before.encode() + kept + after.encode()).strip(b" "))


def series_description(dataset: Dataset) -> str:
    """Of a data set that was just read, or named by `name_series`."""
    element = dataset.get_item("SeriesDescription")
    return decode_bytes(value_bytes(element), _encodings(dataset), TEXT_VR_DELIMS).strip(" \0") if element else ""


def _encodings(dataset: Dataset) -> list[str]:
    return convert_encodings(texts(dataset, "SpecificCharacterSet"))


def check_description(template: str) -> str:
    """Raises ValueError unless every image can be given this description."""
    template = template.replace("\N{NO-BREAK SPACE}", " ")
    if not re.fullmatch(r"[ -\[\]-~]+", template):
        raise ValueError("use ASCII characters and no backslash, since an image's character set may have no others")
    own = re.sub(r"\{(label|strength)\}", lambda found: _LONGEST[found[1]], template.replace(_SOURCE, "\0", 1))
    if set(own) & set("{}"):
        raise ValueError("braces may hold only {description}, once, {label} and {strength}")
    if (excess := len(own.replace("\0", " " * _MIN_ROOM)) - _MAX_LO) > 0:
        raise ValueError(f"might not fit in DICOM's {_MAX_LO} characters; shorten it by {excess}")
    return template


def append_text(dataset: Dataset, keyword: str, vr: str, separator: str, addition: str, limit: int) -> None:
    """Add ASCII to text in any character set."""
    old = _fitted(dataset, keyword, limit - len(separator + addition))
    dataset.add_new(keyword, vr, old + (separator + addition if old else addition).encode("ascii"))


def _label(identity: Identity, site_database: str | None) -> str:
    words = [word for word in (identity.method, identity.strength) if word and word not in ("adaptive", "medium")]
    if site_database:
        words.append(f"db{site_database[:4]}")
    return " ".join(["denoised", *words])


def _variant(identity: Identity, site_database: str | None) -> int:
    """Zero for the default settings. The last digit tells method and strength, and those before it the database."""
    strength = ("medium", "low", "high").index(identity.strength or "medium")
    method = ("adaptive", "paper").index(identity.method)
    database = 1 + int(site_database, 16) % 2000 if site_database else 0
    return 10 * database + 3 * method + strength


def _fitted(dataset: Dataset, keyword: str, room: int) -> bytes:
    """The attribute's own bytes, which ASCII may follow, as at most `room` characters (PS3.5 6.2).

    Text that is too long keeps both its ends, since protocols differ mostly at the end. A code for the whole takes
    the place of its middle, so texts that differ only there stay apart too. Cutting bytes, where encoding them
    afresh might fail, also serves text that is not in the character set which it claims.
    """
    encodings, element = _encodings(dataset), dataset.get_item(keyword)
    if isinstance(element, RawDataElement):
        whole = (element.value or b"").strip(b" \0")
    else:
        whole = encode_string(value, encodings) if (value := text(dataset, keyword)) else b""

    def decoded(part: bytes) -> str:
        return decode_bytes(part, encodings, TEXT_VR_DELIMS)

    def closed(part: bytes) -> bytes:
        """Out of any two-byte Japanese set, which would swallow the ASCII that follows."""
        in_g0 = [escape for escape in _ESCAPE.findall(part) if escape[1:2] == b"(" or escape in (b"\x1b$B", b"\x1b$(D")]
        if not in_g0 or in_g0[-1][1:2] == b"(":
            return part
        return part + (b"\x1b(J" if encodings[0] == "shift_jis" else b"\x1b(B")

    def length(part: bytes) -> int:
        """Text that is not in the character set which it claims has no characters to count, so its bytes count."""
        return len(closed(part)) if is_garbled else len(decoded(part))

    words = decoded(whole)
    is_garbled = "\N{REPLACEMENT CHARACTER}" in words
    if length(whole) <= room:
        return closed(whole)
    middle = b".." + base64.b32encode(hashlib.sha256(whole).digest())[:4] + b".."
    room -= len(middle)
    in_escapes = {at for escape in _ESCAPE.finditer(whole) for at in range(escape.start() + 1, escape.end())}
    cuts = [at for at in range(len(whole) + 1) if at not in in_escapes]
    reach = 4 * room  # a character has at most four bytes
    heads = (closed(whole[:at]) for at in reversed(cuts) if at <= reach)
    head = next(part for part in heads if length(part) <= room // 2 and words.startswith(decoded(part)))
    room -= length(head)
    tails = (closed(b"".join(_ESCAPE.findall(whole[:at])[-1:]) + whole[at:]) for at in cuts if len(whole) - at <= reach)
    fitting = (part for part in tails if length(part) <= room and words.endswith(decoded(part)))
    return head + middle + next(fitting, b"")
