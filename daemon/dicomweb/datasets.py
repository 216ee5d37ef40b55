"""Data sets in a response, in the DICOM JSON model (PS3.18 annex F) or the native XML model (PS3.19 annex A)."""

import json
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

from pydicom import DataElement, Dataset


def read_datasets(body: bytes) -> list[Dataset] | None:
    """None if the body is in neither model. The body decides, since servers mislabel it."""
    try:
        if body.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
            root = ElementTree.fromstring(body.strip())
            return [_dataset(_as_json(root))] if root.tag.endswith("NativeDicomModel") else None
        parsed = json.loads(body)
        return [_dataset(entry) for entry in (parsed if isinstance(parsed, list) else [parsed])]
    except (ValueError, LookupError, AttributeError, RecursionError, ElementTree.ParseError):
        return None


def _as_json(parent: ElementTree.Element) -> dict[str, Any]:
    return {
        attribute.get("tag", ""): {
            "vr": attribute.get("vr"),
            "Value": [_as_json(item) for item in attribute.findall("{*}Item")]
            + [value.text for value in attribute.findall("{*}Value")],
        }
        for attribute in parent.findall("{*}DicomAttribute")
    }


def _dataset(attributes: dict[str, Any]) -> Dataset:
    """A malformed attribute is left out, and costs no other."""
    dataset = Dataset()
    for tag, attribute in attributes.items():
        with suppress(Exception):  # pydicom has a different exception for each way that a value can be malformed
            if attribute["vr"] == "SQ":
                dataset.add_new(tag, "SQ", [_dataset(item) for item in attribute["Value"]])
            else:
                dataset.add(DataElement.from_json(Dataset, tag, attribute["vr"], attribute["Value"], "Value"))
    return dataset
