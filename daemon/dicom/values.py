"""Attribute values, read so that a malformed one cannot raise and the stored bytes stay as they are."""

import logging
import math
import re
import warnings
from functools import lru_cache
from typing import Any

import pydicom.config
from pydicom import Dataset
from pydicom.dataelem import DataElement, RawDataElement, convert_raw_data_element
from pydicom.multival import MultiValue
from pydicom.sequence import Sequence

from .elements import standard_vr, tag_for

IDENTIFIERS = ("PatientName", "PatientID", "OtherPatientIDs", "OtherPatientNames", "AccessionNumber")
_SHORT_TEXT_VRS = frozenset(("AE", "CS", "DS", "IS", "LO", "SH", "UI"))
_MOST_CACHED_BYTES = 256


def silence_pydicom() -> None:
    """Scanners write invalid values every day, and pydicom's complaints quote them, birth dates included."""
    pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE
    pydicom.config.settings.writing_validation_mode = pydicom.config.IGNORE
    for library in ("pydicom", "pynetdicom"):
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
        warnings.filterwarnings("ignore", module=library)


def texts(dataset: Dataset, keyword: str | int) -> list[str]:
    """The attribute's values without their padding; none if it is absent, empty or unreadable."""
    element = _element(dataset, keyword)
    if isinstance(element, RawDataElement):
        if element.length <= _MOST_CACHED_BYTES and (plain := _plain_texts(element)) is not None:
            return list(plain)
        try:
            if element.VR in (None, "UN") and standard_vr(int(element.tag)) == "US or SS":
                element = element._replace(VR="SS" if integer(dataset, "PixelRepresentation") else "US")
            element = convert_raw_data_element(element, encoding=dataset.original_character_set, ds=dataset)
        except Exception:  # pydicom has a different exception for each way that a value can be malformed
            return []
    if element is None or element.is_empty:
        return []
    values = element.value if isinstance(element.value, MultiValue | list) else [element.value]
    return [str(value).strip(" \0") for value in values]


def _element(dataset: Dataset, keyword: str | int) -> DataElement | RawDataElement | None:
    """As it is stored. Each image has some 250 values read, and `Dataset.get_item` would double the time for each."""
    return dataset._dict.get(tag_for(keyword))


@lru_cache(maxsize=1024)
def _plain_texts(element: RawDataElement) -> tuple[str, ...] | None:
    """None if it needs pydicom's conversion, which the usual values do not."""
    vr, data = element.VR or standard_vr(int(element.tag)), value_bytes(element)
    if vr in _SHORT_TEXT_VRS and data.isascii() and b"\x1b" not in data:
        return tuple(value.strip(" \0") for value in data.decode().split("\\")) if data.strip(b" \0") else ()
    is_short = vr == "US" and len(data) == 2 and element.is_little_endian
    return (str(int.from_bytes(data, "little")),) if is_short else None


def text(dataset: Dataset, keyword: str | int) -> str:
    return "\\".join(texts(dataset, keyword))


def as_number(value: str) -> float | None:
    """For what a person types, where a comma may as well separate thousands or values."""
    try:
        parsed = float(value)
    except ValueError:
        return None
    return parsed if math.isfinite(parsed) else None


@lru_cache(maxsize=256)
def header_number(value: str) -> float | None:
    """Software that follows its machine's locale writes a decimal comma, and Fortran writes D for the exponent."""
    return as_number(value.replace(",", ".").upper().replace("D", "E"))


def numbers(dataset: Dataset, keyword: str | int) -> list[float]:
    """All of the attribute's values; none if any of them is no number."""
    parsed = [header_number(value) for value in texts(dataset, keyword)]
    return [] if None in parsed else [value for value in parsed if value is not None]


def number(dataset: Dataset, keyword: str | int) -> float | None:
    """The first value. None if it is absent, empty or no number; `text` tells the last from the others."""
    values = texts(dataset, keyword)
    return header_number(values[0]) if values else None


def private_tags(dataset: Dataset, group: int, creator: str, offset: int) -> list[int]:
    """Where a vendor's private attribute is, in whichever blocks of the group it has reserved."""
    reserved = (tag for tag in dataset.keys() if tag.group == group and tag.is_private_creator)  # noqa: SIM118
    tags = (group << 16 | tag.element << 8 | offset for tag in reserved if text(dataset, tag) == creator)
    return [tag for tag in tags if tag in dataset]


def integer(dataset: Dataset, keyword: str | int) -> int:
    """Zero if it is absent."""
    return int(number(dataset, keyword) or 0)


def items(dataset: Dataset, keyword: str) -> list[Dataset]:
    """A sequence's items; none if it is absent or unreadable."""
    if _element(dataset, keyword) is None:
        return []
    try:
        value = dataset.get(keyword)
    except Exception:  # as in `texts`
        return []
    return list(value) if isinstance(value, Sequence) else []


def value_bytes(element: DataElement | RawDataElement) -> bytes:
    """Of an element that has not been converted, or whose VR is one of bytes."""
    return element.value if isinstance(element.value, bytes) else b""


def new_item(**attributes: Any) -> Dataset:
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item


def ascii_element(keyword: str, value: str) -> RawDataElement:
    """A text attribute, as if it had been read. pydicom would take ten times as long to make it and to write it."""
    tag, data = tag_for(keyword), value.encode("ascii")
    vr = standard_vr(int(tag))
    data += (b"\0" if vr == "UI" else b" ") * (len(data) % 2)
    return RawDataElement(tag, vr, len(data), data, 0, False, True)


def frame_count(dataset: Dataset) -> int:
    return max(integer(dataset, "NumberOfFrames"), 1)


def frame_macros(dataset: Dataset, keyword: str) -> list[Dataset]:
    """For each frame, the item of a functional group macro; the data set itself where there is none."""
    shared = [item for group in items(dataset, "SharedFunctionalGroupsSequence") for item in items(group, keyword)]
    own = [items(group, keyword) for group in items(dataset, "PerFrameFunctionalGroupsSequence")]
    own += [[]] * (frame_count(dataset) - len(own))
    return [[*macro, *shared, dataset][0] for macro in own[: frame_count(dataset)]]


def words(dataset: Dataset, keyword: str) -> str:
    """The text in upper case and with spaces for underscores, for matching what people and vendors write."""
    return text(dataset, keyword).upper().replace("_", " ")


def without_identifiers(message: str, dataset: Dataset) -> str:
    """Words from a peer or a library about this object, made fit for logs and the status page."""
    secrets: set[str] = set()
    for keyword in IDENTIFIERS:
        for value in texts(dataset, keyword):
            secrets |= {value, *re.split(r"[\^=\s,]+", value)} if "Name" in keyword else {value}
    patterns = [
        # An initial or a two-digit ID would otherwise blank parts of ordinary words and status codes.
        re.escape(secret) if len(secret) > 3 else rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"
        for secret in sorted(secrets - {""}, key=len, reverse=True)
    ]
    if born := re.fullmatch(r"(\d{4})\D?(\d\d)\D?(\d\d)", text(dataset, "PatientBirthDate")):
        year, month, day = born.groups()
        patterns += [r"\D?".join(order) for order in ((year, month, day), (day, month, year), (month, day, year))]
    return re.sub("|".join(patterns), "[removed]", message, flags=re.IGNORECASE) if patterns else message
