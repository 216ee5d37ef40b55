"""The filters that the node has. To add one, write its adapter and list it here."""

from pydicom import Dataset

from ..dicom.values import text
from . import ct, nm

FILTERS = {adapter.name: adapter for adapter in (ct.ADAPTER, nm.ADAPTER)}


def filter_for(attributes: Dataset) -> str | None:
    """The first filter that takes this SOP class."""
    return next((name for name, adapter in FILTERS.items() if text(attributes, "SOPClassUID") in adapter.classes), None)
