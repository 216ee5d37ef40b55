"""All of a worker's job for one object that comes before the filter, for `quietscan check`."""

from pathlib import Path

from ..dicom.pixels import stored_frames
from .eligibility import SkipReason
from .job import Settings
from .pipeline import load_if_eligible


def decode_if_eligible(path: Path, settings: Settings) -> SkipReason | None:
    """Why these settings must leave it, if it must. Raises Damaged if its pixels cannot be decoded."""
    dataset = load_if_eligible(path, settings.filter, settings.despite)
    if isinstance(dataset, SkipReason):
        return dataset
    stored_frames(dataset)
    return None
