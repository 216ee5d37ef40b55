"""Why an object may be ineligible for a filter. It then passes through unchanged, whatever the rule says."""

from collections.abc import Collection
from enum import StrEnum

from pydicom import Dataset

from quietscan.daemon.dicom.encoding import MAX_DECODED_BYTES
from quietscan.daemon.dicom.header import Header, decoded_bytes
from quietscan.daemon.dicom.values import integer, items, text, words

MAKER = "quietscan"
MARKER = f"Denoised by {MAKER}"


class Unfit(StrEnum):
    """Why an object was passed through. The values are metric labels."""

    NO_RULE = "no_rule"
    NO_FILTER = "no_filter"
    OWN_OUTPUT = "own_output"
    OTHER_CLASS = "other_class"
    NO_PIXELS = "no_pixels"
    INCOMPLETE_HEADER = "incomplete_header"
    COLOUR = "colour"
    BURNED_IN = "burned_in"
    LOCALIZER = "localizer"
    RENDERING = "rendering"
    OTHER_UNITS = "other_units"
    NOT_AN_ACQUISITION = "not_an_acquisition"
    TOO_LARGE = "too_large"

    @property
    def explanation(self) -> str:
        return _EXPLANATIONS[self]


_EXPLANATIONS = {
    Unfit.NO_RULE: "no rule matches it",
    Unfit.NO_FILTER: "its rule has no filter",
    Unfit.OWN_OUTPUT: "quietscan has already denoised it",
    Unfit.OTHER_CLASS: "the filter does not take its SOP class",
    Unfit.NO_PIXELS: "it has no pixel data",
    Unfit.INCOMPLETE_HEADER: "its UIDs or its pixel description are missing or not standard",
    Unfit.COLOUR: "it is a colour image",
    Unfit.BURNED_IN: "it has burned-in annotation",
    Unfit.LOCALIZER: "it is a localizer",
    Unfit.RENDERING: "it is an intensity projection or a rendering",
    Unfit.OTHER_UNITS: "its values are not Hounsfield units or raw counts",
    Unfit.NOT_AN_ACQUISITION: "it is a reconstruction or another NM type whose noise is not Poisson",
    Unfit.TOO_LARGE: "it is past the size that the filter takes",
}


def is_own_output(dataset: Dataset) -> bool:
    """There are two marks, since software along the way may strip or overwrite one."""
    makers = (text(item, "Manufacturer") for item in items(dataset, "ContributingEquipmentSequence"))
    return MARKER in text(dataset, "DerivationDescription") or MAKER in makers


def skip_any_image(header: Header, classes: Collection[str], max_frame_pixels: int) -> Unfit | None:
    """What rules an object out for any filter, as far as its top-level attributes can tell."""
    attributes = header.attributes
    if is_own_output(attributes):
        return Unfit.OWN_OUTPUT
    if text(attributes, "SOPClassUID") not in classes:
        return Unfit.OTHER_CLASS
    if not header.has_pixels:
        return Unfit.NO_PIXELS
    photometric = text(attributes, "PhotometricInterpretation")
    if integer(attributes, "SamplesPerPixel") > 1 or (photometric and not photometric.startswith("MONOCHROME")):
        return Unfit.COLOUR
    if not _is_described(attributes):
        return Unfit.INCOMPLETE_HEADER
    if words(attributes, "BurnedInAnnotation") == "YES" or "SCREEN SAVE" in words(attributes, "ImageType"):
        return Unfit.BURNED_IN
    frame_pixels = integer(attributes, "Rows") * integer(attributes, "Columns")
    if frame_pixels > max_frame_pixels or decoded_bytes(attributes) > MAX_DECODED_BYTES:
        return Unfit.TOO_LARGE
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
