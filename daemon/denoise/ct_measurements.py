"""Recognising CT series that are measured rather than read: calcium scoring and bolus tracking.

No attribute marks them on every scanner, so this goes by the vendors' default names and by how they are acquired. One
protocol often holds a calcium score, a tracking series and an angiogram, so a series' own words outrank its protocol's.
"""

import re

from pydicom import Dataset

from ..dicom.values import number, words


def _any_word(*patterns: str) -> re.Pattern[str]:
    """Digits may touch a word, as in CaSc3.0. A space in a pattern stands for any separator, or none."""
    either = "|".join(patterns).replace(" ", r"[\s.+-]*")
    return re.compile(rf"(?<![A-Z])({either})(?![A-Z])")


_CALCIUM = _any_word(
    "(DS|FL|FLASH|CARDIAC|COR)?CA SC(ORE|ORING|R)?(SEQ|SPI|SPIRAL|FLASH|STD)?",  # Siemens, Canon, DICOM
    "SMART SCORE?",  # GE
    "HEART BEAT CS",  # Philips
    "(CALCIUM|CALC|CALCIO|KALK|KALZIUM|CAC) SCOR(E|ES|ING)",
    "SCORE (CALCIQUE|DE C[AÁ]LCIO)",
    "(CORONARY|CARDIAC|HEART) (ARTERY )?CALCIUM",
    "CACS?",
    "AGATSTON",
)
_TRACKING = _any_word(
    "(PRE )?MONITORING|CARE BOLUS",  # Siemens
    "SMART PREP",  # GE
    "LOCATOR|TRACKER|BOLUS PRO",  # Philips
    "SURE START|REAL PREP|S & V",  # Canon
    "BOLUS (TRACK(ING)?|TIMING|TEST)|(TEST|TIMING) BOLUS",
)
_ONLY_TRACKING = _any_word("PRE MONITORING", "SMART PREP SERIES")  # never part of a diagnostic series' name
_ANGIOGRAM = _any_word("(DS)?(COR|C)?CTA[A-Z]*", "[A-Z]*ANGIO[A-Z]*", "CTCA", "CTPA", "PE", "(DS)?COR AD SEQ")
_LUNG = _any_word("LUNG[A-Z]*", "LDCT", "NODULES?")
_GATED = _any_word("GATED", "ECG", "PROSPECTIVE", "RETROSPECTIVE")
_NO_CONTRAST = re.compile(r"|NONE?|NO|NO CONTRAST|N/?A")
_CALCIUM_KERNEL = "SA36"  # Siemens, for Agatston scores at any tube voltage
_SCORING_SLICE_MM = (2.4, 3.1)


def is_measurement(attributes: Dataset) -> bool:
    return _is_calcium_scoring(attributes) or _is_bolus_tracking(attributes)


def names_calcium_scoring(image_type: str) -> bool:
    return bool(_CALCIUM.search(image_type))


def _is_calcium_scoring(attributes: Dataset) -> bool:
    series, protocol = words(attributes, "SeriesDescription"), words(attributes, "ProtocolName")
    enhanced = not _NO_CONTRAST.fullmatch(words(attributes, "ContrastBolusAgent"))
    if words(attributes, "ConvolutionKernel").startswith(_CALCIUM_KERNEL):
        return True
    if _CALCIUM.search(series):
        return not (enhanced and _ANGIOGRAM.search(series))
    if enhanced or _ANGIOGRAM.search(series) or _LUNG.search(series):
        return False

    # The series' name says nothing. The mass factor for the device is no sign: Siemens writes it into every image.
    named = _CALCIUM.search(protocol) and not _LUNG.search(protocol)
    if named and not _ANGIOGRAM.search(protocol):
        return True
    gated = _GATED.search(f"{words(attributes, 'ScanOptions')} {words(attributes, 'CardiacSynchronizationTechnique')}")
    calibrated = number(attributes, "CalciumScoringMassFactorPatient") and not _LUNG.search(protocol)
    thickness_mm = number(attributes, "SliceThickness") or 0
    return bool(named or gated or calibrated) and _SCORING_SLICE_MM[0] <= thickness_mm <= _SCORING_SLICE_MM[1]


def _is_bolus_tracking(attributes: Dataset) -> bool:
    series = words(attributes, "SeriesDescription")
    if _ONLY_TRACKING.search(series) or _TRACKING.search(words(attributes, "ScanOptions")):
        return True
    if not series:
        return bool(_TRACKING.fullmatch(words(attributes, "ProtocolName")))
    # Sites also name the diagnostic series after how it was timed, as in "PE Smart Prep".
    diagnostic = _ANGIOGRAM.search(series) or _LUNG.search(series)
    return bool(_TRACKING.search(series)) and (not diagnostic or words(attributes, "AcquisitionType") == "STATIONARY")
