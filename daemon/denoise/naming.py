"""The derived series' description and number."""

from pydicom import Dataset
from pydicom.charset import convert_encodings, encode_string
from pydicom.dataelem import RawDataElement

from ..dicom.values import integer, text, texts
from .identity import Identity
from .job import Settings

SERIES_NUMBER_OFFSET = 9000
MAX_IS = 2**31 - 1


def name_series(dataset: Dataset, identity: Identity, settings: Settings) -> None:
    series = abs(integer(dataset, "SeriesNumber"))
    dataset.add_new("SeriesNumber", "IS", (series + SERIES_NUMBER_OFFSET) % MAX_IS)
    append_text(dataset, "SeriesDescription", "LO", " ", identity.label, limit=64)


def append_text(dataset: Dataset, keyword: str, vr: str, separator: str, addition: str, limit: int) -> None:
    """Add ASCII to text in any character set. The old bytes stay as they are unless they must be shortened."""
    element = dataset.get_item(keyword)
    room = limit - len(separator + addition)
    old = (element.value or b"").rstrip(b" \0") if isinstance(element, RawDataElement) else b""
    if not 0 < len(old) <= room:
        encodings = convert_encodings(texts(dataset, "SpecificCharacterSet"))
        kept = text(dataset, keyword)[:room]
        while len(old := encode_string(kept, encodings) if kept else b"") > room:
            kept = kept[:-1]
    dataset.add_new(keyword, vr, old + (separator + addition if old else addition).encode("ascii"))
