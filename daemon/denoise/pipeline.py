"""Decode, filter, derive: a worker's whole job for one object, for the node and the commands alike."""

from pathlib import Path

from pydicom import Dataset

from ..dicom.encoding import load, save
from ..dicom.header import read_header
from .derive import derive
from .eligibility import SkipReason, is_own_output
from .job import Derived, Settings
from .table import FILTERS


def load_if_eligible(path: Path, name: str) -> Dataset | SkipReason:
    header, adapter = read_header(path), FILTERS[name]
    if reason := adapter.skip_reason(header):
        return reason
    dataset = load(path)
    if is_own_output(dataset):  # one of its marks is in a sequence
        return SkipReason.OWN_OUTPUT
    return adapter.skip_by_dataset(dataset) or dataset


def denoise_file(source: Path, target: Path, settings: Settings) -> Derived | SkipReason:
    """Write the derived image to `target`, or say why there is none."""
    dataset = load_if_eligible(source, settings.filter)
    if isinstance(dataset, SkipReason):
        return dataset
    filtered = FILTERS[settings.filter].run(dataset, settings)
    if isinstance(filtered, SkipReason):
        return filtered
    derive(dataset, filtered.frames, filtered.identity, settings, filtered.caveat)
    save(dataset, target)
    return Derived(
        sop_instance=str(dataset.SOPInstanceUID),
        syntax=str(dataset.file_meta.TransferSyntaxUID),
        noise_before=filtered.noise_before,
        noise_after=filtered.noise_after,
        series=str(dataset.SeriesInstanceUID),
        identity=filtered.identity.description,
        caveat=filtered.caveat,
    )


def warm_up() -> None:
    """Compile or load the default kernels, so that the first image is as quick as the rest."""
    for adapter in FILTERS.values():
        adapter.warm_up()
