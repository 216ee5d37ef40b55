"""What in a header makes an object pass through: the attribute, and the word in it."""

import re

from pydicom import Dataset

from ..dicom.header import Header
from ..dicom.technique import ANYTHING, Technique, names_patient, with_first_items
from . import ct
from .ct_eligibility import skip_by_technique
from .eligibility import SkipReason
from .table import filter_for

# Where the cause is no word in a CT image's names.
_CAUSES: dict[SkipReason, tuple[re.Pattern[str], *tuple[str, ...]]] = {
    SkipReason.COLOUR: (re.compile("^(?!MONOCHROME).+"), "PhotometricInterpretation"),
    SkipReason.BURNED_IN: (re.compile("YES|SCREEN SAVE"), "BurnedInAnnotation", "ImageType"),
    SkipReason.OTHER_UNITS: (re.compile("^(?!HU$).+"), "RescaleType"),
    SkipReason.NOT_AN_ACQUISITION: (ANYTHING, "ImageType"),
    SkipReason.CORRECTED_COUNTS: (re.compile("ATTN|SCAT"), "CorrectedImage"),
}


def sign_of(dataset: Dataset, reason: SkipReason | None) -> tuple[SkipReason, str] | None:
    """What to cite for that reason, unless that might name the patient.

    With no reason, it is what the worker will find in an enhanced image, whose header alone is not judged.
    """
    technique = Technique(dataset)
    found = skip_by_technique(technique) if filter_for(dataset) == ct.ADAPTER.name else None
    if reason and not (found and found[0] is reason):
        found = (reason, technique.sign(*_CAUSES[reason])) if reason in _CAUSES else None
    return found if found and found[1] and not names_patient(found[1], dataset) else None


def explained(reason: SkipReason, header: Header) -> str:
    """Completes "it passes through because …"."""
    found = sign_of(with_first_items(header), reason)
    return f"{reason.explanation} ({found[1]})" if found else reason.explanation
