"""The filters that the node has.

An adapter listed here, with its version in `job.ALGORITHM_VERSIONS`, is enough for the rules, the workers, the metrics
and `denoise`. For a new modality, `fetch` needs it in `listing.MODALITIES`, the report needs its technique, and
`evaluate` needs measures of its own.
"""

from pydicom import Dataset

from ..dicom.values import text
from . import ct, nm

FILTERS = {adapter.name: adapter for adapter in (ct.ADAPTER, nm.ADAPTER)}


def filter_for(attributes: Dataset) -> str | None:
    """The first filter that takes this SOP class."""
    return next((name for name, adapter in FILTERS.items() if text(attributes, "SOPClassUID") in adapter.classes), None)
