"""Which CT objects are slices in Hounsfield units that may be filtered."""

import re

from pydicom import Dataset

from ..dicom.ct_slices import ENHANCED_CT
from ..dicom.technique import ANYTHING, Technique, cached_by
from ..dicom.values import frame_macros, items, number, text, words
from .ct_measurements import any_word, measurement_sign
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
# These are unmistakable, and so count in an ORIGINAL image too. GE names a density map "material(its partner)".
_MATERIAL = "(IODINE|WATER|CALCIUM|HAP|HYDROXYAPATITE|FAT|URIC ACID|IRON|BLOOD|GADOLINIUM|CORTICAL BONE)"
_MATERIAL_MAP = any_word(
    rf"{_MATERIAL} \( {_MATERIAL}(?= \))",
    "GSI (MD|EFF Z|Z EFF)",
    "(IODINE|WATER|CALCIUM|URIC ACID|MATERIAL) (MAP|DENSITY|OVERLAY)|IODINE NO WATER",
    "Z EFF(ECTIVE)?|EFF(ECTIVE)? Z|ELECTRON DENSITY|RHO Z",
)
_PAGE_TYPE = any_word("PROT(OCOL)?", "(DOSE|PATIENT|EXAM) (INFO|REPORT|SUMMARY)", "SCREEN (SHOT|CAPTURE)", "SNAPSHOT")
_PAGE_NAME = any_word(
    "^PATIENT(EN)? PROTO[CK]OLL?",
    "DOSE (REPORT|RECORD|INFO(RMATION)?|SUMMARY)",
    "(EXAM|STUDY) SUMMARY|(ECG|EKG) REPORT|SCREEN (SAVE|SHOT|CAPTURE)",
)
_SLICE_TYPE = any_word("AXIAL", "MPR", "REFORMAT(TED)?", "VOLUME")
_COLOUR = re.compile("COLOR")
_TYPES, _DESCRIPTIONS = ("ImageType", "FrameType"), ("SeriesDescription", "DerivationDescription")
_HOUNSFIELD = re.compile(r"HU|HU MOD|HOUND?SFIELD.*|\[?HNSF'U\]?")


def skip_by_header(attributes: Dataset) -> SkipReason | None:
    """An enhanced object is left to `skip_by_dataset`, since most of its technique is in sequences."""
    return None if text(attributes, "SOPClassUID") in ENHANCED_CT else _skip_by_technique(attributes)


def skip_by_dataset(dataset: Dataset) -> SkipReason | None:
    reason = _skip_by_technique(dataset) if text(dataset, "SOPClassUID") in ENHANCED_CT else None
    if reason in (None, SkipReason.MEASUREMENT) and not _is_in_hounsfield_units(dataset):
        return SkipReason.OTHER_UNITS
    return reason


def _skip_by_technique(dataset: Dataset) -> SkipReason | None:
    return found[0] if (found := skip_by_technique(Technique(dataset))) else None


def skip_by_technique(technique: Technique) -> tuple[SkipReason, str] | None:
    """The reason, with the attribute and the word that give it."""
    return _skip_by_type(technique) or (
        (SkipReason.MEASUREMENT, sign) if (sign := measurement_sign(technique)) else None
    )


def _is_in_hounsfield_units(dataset: Dataset) -> bool:
    if items(dataset, "ModalityLUTSequence"):
        return False
    original = words(dataset, "ImageType").startswith("ORIGINAL")
    for rescale in frame_macros(dataset, "PixelValueTransformationSequence"):
        if not number(rescale, "RescaleSlope") or number(rescale, "RescaleIntercept") is None:
            return False
        unit = words(rescale, "RescaleType")
        # PS3.3 C.8.2.1: an original image is in HU, though some scanners call its unit unspecified.
        if unit and not _HOUNSFIELD.fullmatch(unit) and not (original and unit == "US"):
            return False
    mappings = items(dataset, "RealWorldValueMappingSequence") + frame_macros(dataset, "RealWorldValueMappingSequence")
    units = (unit for mapping in mappings for unit in items(mapping, "MeasurementUnitsCodeSequence"))
    return all(_HOUNSFIELD.fullmatch(words(unit, "CodeValue")) for unit in units)


@cached_by(
    *(*_TYPES, *_DESCRIPTIONS, "VolumeBasedCalculationTechnique", "PixelPresentation"),
    *("ConversionType", "PixelSpacing", "ImageOrientationPatient"),
)
def _skip_by_type(technique: Technique) -> tuple[SkipReason, str] | None:
    is_derived = "DERIVED" in technique.words(*_TYPES)
    # Some workstations name a slab's projection or a map's quantity only in words.
    naming = (*_TYPES, *_DESCRIPTIONS) if is_derived else _TYPES
    is_map = _MAP.search(technique.words(*naming).replace("PERFUSION", "PERFUSION" * is_derived))  # its sources are HU
    signs = {
        SkipReason.LOCALIZER: technique.sign(_LOCALIZER, *_TYPES),
        SkipReason.BURNED_IN: _of_a_page(technique),
        SkipReason.RENDERING: technique.sign(_RENDERING, *naming, "VolumeBasedCalculationTechnique"),
        SkipReason.OTHER_UNITS: (technique.sign(_MAP, *naming) if is_map else "")
        or technique.sign(_MATERIAL_MAP, *naming, "SeriesDescription"),
        SkipReason.COLOUR: technique.sign(_COLOUR, "PixelPresentation"),
    }
    return next(((reason, sign) for reason, sign in signs.items() if sign), None)


def _of_a_page(technique: Technique) -> str:
    """Text, a graph or a screenshot in the CT class.

    The pixels are not asked: the last slices of a real series can be as blank as a page, and would leave a gap.
    """
    kind = technique.words(*_TYPES)
    sign = technique.sign(_PAGE_TYPE, *_TYPES) or technique.sign(_PAGE_NAME, "SeriesDescription")
    if sign or kind.startswith("ORIGINAL") or _SLICE_TYPE.search(kind):
        return sign
    has_geometry = technique.text("PixelSpacing") or technique.text("ImageOrientationPatient")
    is_flat = "SECONDARY" in kind and not has_geometry
    return technique.sign(ANYTHING, "ConversionType", *(_TYPES if is_flat else ()))
