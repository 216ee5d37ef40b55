"""Whether an object is fit for a filter. What is not passes through unchanged, whatever the rule says."""

import re
from enum import StrEnum
from typing import Literal

from pydicom import Dataset, uid

from quietscan.daemon.image.encoding import MAX_DECODED_BYTES
from quietscan.daemon.image.header import Header, decoded_bytes
from quietscan.daemon.image.values import frame_count, integer, items, number, text, texts

FilterName = Literal["lc-nlm", "aar"]

MAKER = "quietscan"
MARKER = f"Denoised by {MAKER}"
ENHANCED_CT = (uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
CLASSES: dict[FilterName, tuple[uid.UID, ...]] = {
    "lc-nlm": (uid.CTImageStorage, *ENHANCED_CT),
    "aar": (uid.NuclearMedicineImageStorage,),
}
MAX_FRAME_PIXELS = {"lc-nlm": 4096**2, "aar": 2048**2}
MAX_NM_PIXELS = 64 << 20

_ACQUISITIONS = ("STATIC", "WHOLE BODY", "DYNAMIC", "GATED", "TOMO", "GATED TOMO")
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


def filter_for(attributes: Dataset) -> FilterName | None:
    """The filter that takes this SOP class."""
    return next((name for name, classes in CLASSES.items() if text(attributes, "SOPClassUID") in classes), None)


def is_own_output(dataset: Dataset) -> bool:
    """There are two marks, since software along the way may strip or overwrite one."""
    makers = (text(item, "Manufacturer") for item in items(dataset, "ContributingEquipmentSequence"))
    return MARKER in text(dataset, "DerivationDescription") or MAKER in makers


def frame_macros(dataset: Dataset, keyword: str) -> list[Dataset]:
    """For each frame, the item of a functional group macro; the data set itself where there is none."""
    shared = [item for group in items(dataset, "SharedFunctionalGroupsSequence") for item in items(group, keyword)]
    own = [items(group, keyword) for group in items(dataset, "PerFrameFunctionalGroupsSequence")]
    own += [[]] * (frame_count(dataset) - len(own))
    return [[*macro, *shared, dataset][0] for macro in own[: frame_count(dataset)]]


def unfit_header(header: Header, name: FilterName) -> Unfit | None:
    """What the top-level attributes can tell. `unfit_dataset` has the last word."""
    attributes = header.attributes
    if is_own_output(attributes):
        return Unfit.OWN_OUTPUT
    if filter_for(attributes) != name:
        return Unfit.OTHER_CLASS
    if not header.has_pixels:
        return Unfit.NO_PIXELS
    photometric = text(attributes, "PhotometricInterpretation")
    if integer(attributes, "SamplesPerPixel") > 1 or (photometric and not photometric.startswith("MONOCHROME")):
        return Unfit.COLOUR
    if not _is_described(attributes):
        return Unfit.INCOMPLETE_HEADER
    if _words(attributes, "BurnedInAnnotation") == "YES" or "SCREEN SAVE" in _words(attributes, "ImageType"):
        return Unfit.BURNED_IN
    frame_pixels = integer(attributes, "Rows") * integer(attributes, "Columns")
    if frame_pixels > MAX_FRAME_PIXELS[name] or decoded_bytes(attributes) > MAX_DECODED_BYTES:
        return Unfit.TOO_LARGE
    if name == "aar":
        return Unfit.TOO_LARGE if frame_pixels * frame_count(attributes) > MAX_NM_PIXELS else _unfit_nm(attributes)
    return _unfit_ct_type(attributes, "ImageType")


def unfit_dataset(dataset: Dataset, name: FilterName) -> Unfit | None:
    """What only the sequences can tell, for an object that `unfit_header` let by."""
    if is_own_output(dataset):
        return Unfit.OWN_OUTPUT
    if "ModalityLUTSequence" in dataset:
        return Unfit.OTHER_UNITS
    if name == "aar":
        return None
    for frame_type in frame_macros(dataset, "CTImageFrameTypeSequence"):
        if reason := _unfit_ct_type(frame_type, "FrameType"):
            return reason
    original = _words(dataset, "ImageType").startswith("ORIGINAL")
    for rescale in frame_macros(dataset, "PixelValueTransformationSequence"):
        if not number(rescale, "RescaleSlope") or number(rescale, "RescaleIntercept") is None:
            return Unfit.OTHER_UNITS
        unit = _words(rescale, "RescaleType")
        # PS3.3 C.8.2.1: an original image is in HU, though some scanners call its unit unspecified.
        if unit and not _HOUNSFIELD.fullmatch(unit) and not (original and unit == "US"):
            return Unfit.OTHER_UNITS
    for mapping in items(dataset, "RealWorldValueMappingSequence") + frame_macros(
        dataset, "RealWorldValueMappingSequence"
    ):
        if any(
            not _HOUNSFIELD.fullmatch(_words(u, "CodeValue")) for u in items(mapping, "MeasurementUnitsCodeSequence")
        ):
            return Unfit.OTHER_UNITS
    return None


def _words(dataset: Dataset, keyword: str) -> str:
    return text(dataset, keyword).upper().replace("_", " ")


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


def _unfit_ct_type(dataset: Dataset, keyword: str) -> Unfit | None:
    kind = _words(dataset, keyword)
    if _LOCALIZER.search(kind):
        return Unfit.LOCALIZER
    derived = kind.startswith("DERIVED")
    if derived:  # some workstations name a slab's projection or a map's quantity only in words
        kind += f" {_words(dataset, 'SeriesDescription')} {_words(dataset, 'DerivationDescription')}"
    if _RENDERING.search(f"{kind} {_words(dataset, 'VolumeBasedCalculationTechnique')}"):
        return Unfit.RENDERING
    if _MAP.search(kind if derived else kind.replace("PERFUSION", "")):  # a perfusion scan's source images are HU
        return Unfit.OTHER_UNITS
    return Unfit.COLOUR if "COLOR" in _words(dataset, "PixelPresentation") else None


def nm_type(dataset: Dataset) -> str:
    return "".join(texts(dataset, "ImageType")[2:3]).upper()


def _unfit_nm(attributes: Dataset) -> Unfit | None:
    if nm_type(attributes) not in _ACQUISITIONS:
        return Unfit.NOT_AN_ACQUISITION
    scaled = number(attributes, "RescaleSlope") not in (None, 1) or number(attributes, "RescaleIntercept")
    return Unfit.OTHER_UNITS if scaled or number(attributes, "PixelPaddingValue") else None
