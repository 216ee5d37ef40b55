"""Which CT objects are slices in Hounsfield units that may be filtered."""

import re

from pydicom import Dataset

from ..dicom.values import frame_macros, items, number, words
from .ct_measurements import is_measurement, names_calcium_scoring
from .eligibility import SkipReason

_LOCALIZER = re.compile(r"\b(LOCALI[SZ]ER|SCOUT|SURVIEW|TOPOGRAM|SCANOGRAM)\b")
# Matched in upper case, and not as whole words: people write AxMIP, MIPs and 10mmMIP.
_RENDERING = re.compile(
    r"M(IN ?|AX ?)?IP(?=S?(\b|\d|AX|COR|SAG|THIN|THICK))|\b(VRT?|VOLREN|SSD)\b|(VOLUME|SURFACE) RENDER"
    r"|(MAX|MIN)\w* INTENSITY|\\(MAXIMUM|MINIMUM|PROJECTION IMAGE)\b"
)
_MAP = re.compile(
    r"(?<!POST )(?<!PRE )(?<!WITH )IODINE|PERFUSION|\b(R?CB[FV]|R?MTT|TTP|TMAX)\b|\bZ ?EFF|EFFECTIVE Z\b"
    r"|EFF ATOMIC NUM|ELECTRON DENSITY|MAT (SPECIFIC|FRACTIONAL)|VALUE BASED"
)
_HOUNSFIELD = re.compile(r"HU|HU MOD|HOUND?SFIELD.*|\[?HNSF'U\]?")


def skip_by_header(attributes: Dataset) -> SkipReason | None:
    return _skip_by_type(attributes, "ImageType") or (SkipReason.MEASUREMENT if is_measurement(attributes) else None)


def skip_by_dataset(dataset: Dataset) -> SkipReason | None:
    if items(dataset, "ModalityLUTSequence"):
        return SkipReason.OTHER_UNITS
    for frame_type in frame_macros(dataset, "CTImageFrameTypeSequence"):
        if reason := _skip_by_type(frame_type, "FrameType"):
            return reason
    original = words(dataset, "ImageType").startswith("ORIGINAL")
    for rescale in frame_macros(dataset, "PixelValueTransformationSequence"):
        if not number(rescale, "RescaleSlope") or number(rescale, "RescaleIntercept") is None:
            return SkipReason.OTHER_UNITS
        unit = words(rescale, "RescaleType")
        # PS3.3 C.8.2.1: an original image is in HU, though some scanners call its unit unspecified.
        if unit and not _HOUNSFIELD.fullmatch(unit) and not (original and unit == "US"):
            return SkipReason.OTHER_UNITS
    for mapping in items(dataset, "RealWorldValueMappingSequence") + frame_macros(
        dataset, "RealWorldValueMappingSequence"
    ):
        if any(
            not _HOUNSFIELD.fullmatch(words(u, "CodeValue")) for u in items(mapping, "MeasurementUnitsCodeSequence")
        ):
            return SkipReason.OTHER_UNITS
    return None


def _skip_by_type(dataset: Dataset, keyword: str) -> SkipReason | None:
    kind = words(dataset, keyword)
    if _LOCALIZER.search(kind):
        return SkipReason.LOCALIZER
    if names_calcium_scoring(kind):
        return SkipReason.MEASUREMENT
    derived = kind.startswith("DERIVED")
    if derived:  # some workstations name a slab's projection or a map's quantity only in words
        kind += f" {words(dataset, 'SeriesDescription')} {words(dataset, 'DerivationDescription')}"
    if _RENDERING.search(f"{kind} {words(dataset, 'VolumeBasedCalculationTechnique')}"):
        return SkipReason.RENDERING
    if _MAP.search(kind if derived else kind.replace("PERFUSION", "")):  # a perfusion scan's source images are HU
        return SkipReason.OTHER_UNITS
    return SkipReason.COLOUR if "COLOR" in words(dataset, "PixelPresentation") else None
