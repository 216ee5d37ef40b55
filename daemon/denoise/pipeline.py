"""Decode, filter, derive: a worker's whole job for one object, for the node and the commands alike."""

from collections.abc import Container
from pathlib import Path

from pydicom import Dataset

from ..dicom.encoding import require_written, save
from ..dicom.fingerprint import fingerprint
from ..dicom.header import Header, data_set_offset, read_whole
from ..dicom.pixels import has_uncounted_pixels
from ..dicom.rejection import subject_of
from .derive import derive
from .eligibility import SkipReason
from .job import Derived, Settings
from .naming import series_description
from .table import FILTERS


def load_if_eligible(path: Path, name: str, despite: Container[SkipReason] = ()) -> Dataset | SkipReason:
    """The whole object, or why the filter of that name must leave it. Reasons in `despite` are overlooked."""
    return _if_eligible(read_whole(path), name, despite)


def _if_eligible(whole: Header, name: str, despite: Container[SkipReason] = ()) -> Dataset | SkipReason:
    adapter, dataset = FILTERS[name], whole.attributes
    if (reason := adapter.skip_reason(whole)) and reason not in despite:
        return reason
    if (reason := adapter.skip_by_dataset(dataset)) and reason not in despite:
        return reason
    return SkipReason.INCOMPLETE_HEADER if has_uncounted_pixels(dataset) else dataset


def denoise_file(source: Path, target: Path, settings: Settings, for_spool: bool = False) -> Derived | SkipReason:
    """Write the derived image to `target`, or say why there is none. Only the spool needs its fingerprint."""
    whole = read_whole(source)
    dataset = _if_eligible(whole, settings.filter, settings.despite)
    if isinstance(dataset, SkipReason):
        return dataset
    filtered = FILTERS[settings.filter].run(dataset, settings)
    if isinstance(filtered, SkipReason):
        return filtered
    derive(dataset, filtered.frames, filtered.identity, settings, filtered.caveat)
    save(dataset, target)
    if whole.flawed:  # what was read from broken framing might not write as sound
        require_written(dataset, target)
    syntax = dataset.file_meta.TransferSyntaxUID
    return Derived(
        sop_instance=str(dataset.SOPInstanceUID),
        syntax=str(syntax),
        size=target.stat().st_size,
        fingerprint=fingerprint(target, Header(dataset, syntax, data_set_offset(target), True)) if for_spool else None,
        noise_before=filtered.noise_before,
        noise_after=filtered.noise_after,
        series=str(dataset.SeriesInstanceUID),
        identity=filtered.identity.description,
        caveat=filtered.caveat,
        name=series_description(dataset),
        subject=subject_of(dataset),
        dose=filtered.dose,
    )


def warm_up() -> None:
    """Compile or load the default kernels, so that the first image is as quick as the rest."""
    for adapter in FILTERS.values():
        adapter.warm_up()
