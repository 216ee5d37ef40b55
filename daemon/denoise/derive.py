"""The one place that builds a derived image. It reads no clock, so a source always gives the same bytes."""

from functools import cache, lru_cache
from typing import Any

from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.uid import NuclearMedicineImageStorage

from .. import VERSION
from ..dicom.ct_slices import ENHANCED_CT
from ..dicom.pixels import decompress_icons, set_frames
from ..dicom.syntaxes import DERIVED_SYNTAXES
from ..dicom.values import ascii_element, frame_macros, items, new_item, text, texts
from .eligibility import MAKER, MARKER
from .identity import Identity
from .inherited import describe_pixels, lift_overlays, mend_values
from .job import Settings
from .naming import append_text, name_series


def derive(dataset: Dataset, frames: NDArray[Any], identity: Identity, settings: Settings, caveat: str = "") -> None:
    """Turn the source data set into its derived image, whose stored values are `frames`."""
    sop_class, syntax = text(dataset, "SOPClassUID"), dataset.file_meta.TransferSyntaxUID
    lift_overlays(dataset)
    describe_pixels(dataset, frames)
    decompress_icons(dataset, syntax)
    set_frames(dataset, frames, DERIVED_SYNTAXES[syntax])
    mend_values(dataset)
    _declare_filter(dataset, identity)
    declare_source = _declare_source_frames if sop_class in ENHANCED_CT else _declare_source
    declare_source(dataset, f"{identity.description}; {caveat}" if caveat else identity.description)
    second = "PRIMARY" if sop_class in (NuclearMedicineImageStorage, *ENHANCED_CT) else "SECONDARY"
    dataset.add_new("ImageType", "CS", ["DERIVED", second, *(texts(dataset, "ImageType")[2:] or ["AXIAL"])])
    for keyword in ("SOPInstanceUID", "SeriesInstanceUID", "ConcatenationUID", "SOPInstanceUIDOfConcatenationSource"):
        if source_uid := text(dataset, keyword):
            dataset[keyword] = ascii_element(keyword, identity.uid_for(source_uid))
    name_series(dataset, identity, settings)


@cache
def _code(value: str, meaning: str) -> Dataset:
    return new_item(CodeValue=value, CodingSchemeDesignator="DCM", CodeMeaning=meaning)


def _reference(dataset: Dataset, **more: object) -> Dataset:
    sop_class, sop_instance = text(dataset, "SOPClassUID"), text(dataset, "SOPInstanceUID")
    return new_item(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=sop_instance, **more)


def _source_image(dataset: Dataset, **more: object) -> Dataset:
    purpose = _code("121322", "Source image for image processing operation")
    return _reference(dataset, PurposeOfReferenceCodeSequence=[purpose], SpatialLocationsPreserved="YES", **more)


def _smoothing() -> Dataset:
    return _code("113087", "Smoothing")


def _append_item(dataset: Dataset, keyword: str, item: Dataset) -> None:
    dataset.add_new(keyword, "SQ", [*items(dataset, keyword), item])


def _declare_filter(dataset: Dataset, identity: Identity) -> None:
    """Viewers show Image Comments on the image, so a reader is told even where a rule has renamed the series."""
    strength = f", strength {identity.strength}" if identity.strength else ""
    comment = f"{MARKER}: {identity.name}, {identity.method} method{strength}"
    append_text(dataset, "ImageComments", "LT", "; ", comment, limit=10240)
    _append_item(dataset, "ContributingEquipmentSequence", _equipment(identity))


@lru_cache(maxsize=16)
def _equipment(identity: Identity) -> Dataset:
    return new_item(
        Manufacturer=MAKER,
        ManufacturerModelName=MAKER,
        SoftwareVersions=VERSION,
        ContributionDescription=identity.description,
        PurposeOfReferenceCodeSequence=[_code("109102", "Processing Equipment")],
    )


def _declare_source(dataset: Dataset, description: str) -> None:
    dataset.add_new("SourceImageSequence", "SQ", [_source_image(dataset)])
    append_text(dataset, "DerivationDescription", "ST", "; ", description, limit=1024)
    _append_item(dataset, "DerivationCodeSequence", _smoothing())


def _declare_source_frames(dataset: Dataset, description: str) -> None:
    """An enhanced image says frame by frame what the others say once."""
    for macro in frame_macros(dataset, "CTImageFrameTypeSequence"):
        if frame_type := texts(macro, "FrameType"):
            macro.add_new("FrameType", "CS", ["DERIVED", *frame_type[1:]])
    for shared in items(dataset, "SharedFunctionalGroupsSequence"):
        shared.pop("DerivationImageSequence", None)
    for frame, group in enumerate(items(dataset, "PerFrameFunctionalGroupsSequence"), start=1):
        derivation = new_item(
            DerivationDescription=description,
            DerivationCodeSequence=[_smoothing()],
            SourceImageSequence=[_source_image(dataset, ReferencedFrameNumber=frame)],
        )
        group.add_new("DerivationImageSequence", "SQ", [derivation])
    series = new_item(SeriesInstanceUID=text(dataset, "SeriesInstanceUID"), ReferencedSOPSequence=[_reference(dataset)])
    study = new_item(StudyInstanceUID=text(dataset, "StudyInstanceUID"), ReferencedSeriesSequence=[series])
    dataset.add_new("SourceImageEvidenceSequence", "SQ", [study])
