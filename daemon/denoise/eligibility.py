"""Why an object may be ineligible for a filter. It then passes through unchanged, whatever the rule says."""

from collections.abc import Collection
from enum import StrEnum

from pydicom import Dataset

from ..dicom.ct_slices import ENHANCED_CT
from ..dicom.header import Header, decoded_bytes
from ..dicom.pixels import MAX_DECODED_BYTES
from ..dicom.syntaxes import is_decoded
from ..dicom.values import integer, items, text, words

MAKER = "quietscan"
MARKER = f"Denoised by {MAKER}"


class SkipReason(StrEnum):
    """Why an object was passed through. The values are metric labels."""

    NO_RULE = "no_rule"
    NO_FILTER = "no_filter"
    OWN_OUTPUT = "own_output"
    OTHER_CLASS = "other_class"
    NO_PIXELS = "no_pixels"
    OTHER_SYNTAX = "other_syntax"
    INCOMPLETE_HEADER = "incomplete_header"
    COLOUR = "colour"
    BURNED_IN = "burned_in"
    LOCALIZER = "localizer"
    RENDERING = "rendering"
    MEASUREMENT = "measurement"
    OTHER_UNITS = "other_units"
    NOT_AN_ACQUISITION = "not_an_acquisition"
    CORRECTED_COUNTS = "corrected_counts"
    NOT_POISSON = "not_poisson"
    TOO_LARGE = "too_large"
    TOO_COARSE = "too_coarse"

    @property
    def explanation(self) -> str:
        return _EXPLANATIONS[self]


_EXPLANATIONS = {
    SkipReason.NO_RULE: "no rule matches it",
    SkipReason.NO_FILTER: "its rule has no filter",
    SkipReason.OWN_OUTPUT: "quietscan has already denoised it",
    SkipReason.OTHER_CLASS: "the filter does not take its SOP class",
    SkipReason.NO_PIXELS: "it has no pixel data",
    SkipReason.OTHER_SYNTAX: "its transfer syntax is one that quietscan does not decode",
    SkipReason.INCOMPLETE_HEADER: "its UIDs or its pixel description are missing, not standard or wrong",
    SkipReason.COLOUR: "it is a colour image",
    SkipReason.BURNED_IN: "it is a page of text or has burned-in annotation",
    SkipReason.LOCALIZER: "it is a localizer",
    SkipReason.RENDERING: "it is an intensity projection or a rendering",
    SkipReason.MEASUREMENT: "a number or a dose is computed from it, so its values must stay as measured",
    SkipReason.OTHER_UNITS: "its values are not Hounsfield units or raw counts",
    SkipReason.NOT_AN_ACQUISITION: "it is a reconstruction or another NM type whose noise is not Poisson",
    SkipReason.CORRECTED_COUNTS: "its header says that the counts were corrected for attenuation or scatter",
    SkipReason.NOT_POISSON: "its noise is not that of raw counts: they were scaled, smoothed or corrected",
    SkipReason.TOO_LARGE: "it is past the size that the filter takes",
    SkipReason.TOO_COARSE: "its pixels are too large, or too few, for the filter to remove any noise safely",
}


def is_own_output(dataset: Dataset) -> bool:
    """There are two marks, since software along the way may strip or overwrite one."""
    makers = (text(item, "Manufacturer") for item in items(dataset, "ContributingEquipmentSequence"))
    is_enhanced = text(dataset, "SOPClassUID") in ENHANCED_CT  # which has no Derivation Description at its top level
    marked = text(dataset, "DerivationDescription") + (text(dataset, "ImageComments") if is_enhanced else "")
    return MARKER in marked or MAKER in makers


def skip_any_image(header: Header, classes: Collection[str], max_frame_pixels: int) -> SkipReason | None:
    """What rules an object out for any filter, as far as its top-level attributes can tell."""
    attributes = header.attributes
    if is_own_output(attributes):
        return SkipReason.OWN_OUTPUT
    if text(attributes, "SOPClassUID") not in classes:
        return SkipReason.OTHER_CLASS
    if not header.has_pixels:
        return SkipReason.NO_PIXELS
    if not is_decoded(header.syntax):
        return SkipReason.OTHER_SYNTAX
    photometric = text(attributes, "PhotometricInterpretation")
    if integer(attributes, "SamplesPerPixel") > 1 or (photometric and not photometric.startswith("MONOCHROME")):
        return SkipReason.COLOUR
    if not _is_described(attributes):
        return SkipReason.INCOMPLETE_HEADER
    if words(attributes, "BurnedInAnnotation") == "YES" or "SCREEN SAVE" in words(attributes, "ImageType"):
        return SkipReason.BURNED_IN
    frame_pixels = integer(attributes, "Rows") * integer(attributes, "Columns")
    if frame_pixels > max_frame_pixels or decoded_bytes(attributes) > MAX_DECODED_BYTES:
        return SkipReason.TOO_LARGE
    return None


def _is_described(attributes: Dataset) -> bool:
    needed = ("SOPInstanceUID", "SeriesInstanceUID", "PhotometricInterpretation", "PixelRepresentation")
    allocated, stored = integer(attributes, "BitsAllocated"), integer(attributes, "BitsStored")
    return (
        all(text(attributes, keyword) for keyword in needed)
        and decoded_bytes(attributes) > 0
        and allocated in (8, 16)
        and 0 < stored <= allocated
        and integer(attributes, "HighBit") in (0, stored - 1)
    )
