"""Recognising CT series from which a number or a dose is computed, and whose values must therefore stay as measured.

No attribute marks them on every scanner, so this goes by the vendors' default names and by how they are acquired. One
protocol often holds such a series beside diagnostic ones, so a series' own words outrank its protocol's.
"""

import re

from ..dicom.technique import ANYTHING, Technique, cached_by


def any_word(*patterns: str) -> re.Pattern[str]:
    """Digits may touch a word, as in CaSc3.0. A space in a pattern stands for any separator, or none."""
    either = "|".join(patterns).replace(" ", r"[\s.+/^-]*")
    return re.compile(rf"(?<![A-Z])({either})(?![A-Z])")


_SERIES, _PROTOCOL, _TYPES = "SeriesDescription", "ProtocolName", ("ImageType", "FrameType")
_OWN, _OF_GATING = (_SERIES, *_TYPES), ("ScanOptions", "CardiacSynchronizationTechnique")
_MASS_FACTOR = "CalciumScoringMassFactorPatient"

_CALCIUM = any_word(
    "(DS|FL|FLASH|CARDIAC|COR)?CA SC(ORE|ORING|R)?(SEQ|SPI|SPIRAL|FLASH|STD)?",  # Siemens, Canon, DICOM
    "SMART SCORE?",  # GE
    "HEART BEAT CS",  # Philips
    "(CALCIUM|CALC|CALCIO|KALK|KALZIUM|CAC) SCOR(E|ES|ING)",
    "SCORE (CALCIQUE|DE C[AÁ]LCIO)",
    "(CORONARY|CARDIAC|HEART) (ARTERY )?CALCIUM",
    "CACS?",
    "AGATSTON",
)
_CANCER_SCREENING = any_word("(LUNG|LNG|PULM[A-Z]*|LDCT|LD|LOW DOSE|COLON) (CHEST )?CA SCR?", "CA SCR? (LUNG|LDCT)")
_TRACKING = any_word(
    "(PRE )?MONITORING|CARE BOLUS",  # Siemens
    "SMART PREP",  # GE
    "LOCATOR|TRACKER|BOLUS PRO",  # Philips
    "SURE START|REAL PREP|S & V",  # Canon
    "BOLUS (TRACK(ING)?|TIMING|TEST)|(TEST|TIMING) BOLUS",
)
_ONLY_TRACKING = any_word("PRE MONITORING", "SMART PREP SERIES")  # never part of a diagnostic series' name
_ANGIOGRAM = any_word("(DS)?(COR|C)?CTA[A-Z]*", "[A-Z]*ANGIO[A-Z]*", "CTCA", "CTPA", "PE", "(DS)?COR AD SEQ")
_LUNG = any_word("LUNG[A-Z]*", "LDCT", "NODULES?")
_GATED = any_word(
    "GATED|GATING|ECG|EKG|PROSPECTIVE|RETROSPECTIVE|BEST (DIAST|SYST)",
    r"OSCRATE[A-Z]*|\d+ BPM|TP-?\d+(PC|MS)",  # Siemens' heart rates and trigger point, in Scan Options
)
_UNGATED = any_word("(NON|NOT|NO|UN) (ECG |EKG )?(GATED|GATING|ECG|EKG)")
_OF_A_HEARTBEAT = (
    "HeartRate",
    "CardiacRRIntervalSpecified",
    "NominalPercentageOfCardiacPhase",
    "NominalCardiacTriggerDelayTime",
)
_CALCIUM_KERNEL = re.compile("^SA36")  # Siemens, for Agatston scores at any tube voltage
_SCORING_SLICE_MM = (1.9, 3.1)
_ONLY_CALCIUM = any_word("CALCIUM(?! (SUPP|REMOV|SUB))")  # spectral CT can also take it out of a diagnostic image

# PERF alone is as often a perforation, and CTP404 is a module of a phantom.
_PERFUSION = any_word(
    "[A-Z]*PERFUSION[A-Z]*", "(BRAIN|HEAD|NEURO|BODY|MYO|CT) PERF", r"CTP(?!\s?\d{3})", "VPCT", "DYN MULTI( 4D)?"
)
_REPEATED_IN_PLACE = any_word("STATIONARY", "CINE", "SHUTTLE", "DYNAMIC", "JOG")
_DENSITOMETRY = any_word("QCT", "BMD", "[A-Z]*DENSITOMETR[A-Z]*", "BONE (MINERAL|DENSITY)", "OSTEO CT|^OSTEO")
# AC is also a joint of the shoulder, the brain's AC-PC line, and at the end of a French name "avec contraste".
_NO_JOINT = "(?! (JOINT|JN?T|GELENK|SEP|SHOULDER|PC))"
_ATTENUATION = any_word(
    f"(CT|WB|PET|SPECT|(CT )?FOR) AC{_NO_JOINT}",
    f"AC (CT|(FOR )?(PET|SPECT))|^AC{_NO_JOINT}",
    "CT ATTEN",
    "(ATTENUATION|ATTEN|ATTN|ATT) COR[A-Z]*",
    "(MU|ATTENUATION) MAP",
)
_SPECTRAL_BASE = any_word("SBI", "SPP")  # Philips and Siemens: what a workstation computes spectral results from
# RT also means right, so it counts only before a part of the body that has no side.
_PLANNING = any_word(
    "RADIO THERAP[A-Z]* (PLAN[A-Z]*|SIM[A-Z]*|CT)|^RADIO THERAPY|RTP|RAD ONC|BESTRAHLUNGS PLAN[A-Z]*",
    "(RT|XRT|RADIATION|THERAPY|TREATMENT|TX|SBRT|SRS|IMRT|BRACHY) (PLAN(NING)?|SIM(ULATION)?)",
    "(RT|XRT|RADIATION|THERAPY) (FIELDS?|FLDS?)",  # the billing name of a planning scan
    "CT SIM(ULATION)?|SIM(ULATION)? CT|^PLANNING CT",
    r"(^|(?<=\^))RT (RT|HEAD( NECK)?|BRAIN|THORAX|ABDOMEN|PELVIS|PROSTATE|RESP[A-Z]*)",
    r"^RT(?=\^.*\((ADULT|CHILD)\))",  # Siemens names a study after its protocol's folder
    "RAD THER(APY)?|^SBRT|NEW SIM CT|RESP CT|AVE IP",
    "4D CT (LUNG|THORAX|CHEST|RESP[A-Z]*)|(LUNG|THORAX|CHEST|RESP[A-Z]*) 4D CT",  # a tumour's motion with breathing
)
_SIMULATOR = any_word("RT", "GO SIM", "BIG BORE", "CONFIDENCE")  # models that are built for planning
_PLANNING_SYSTEM = any_word("PINNACLE", "XIO", "MONACO", "RAYSTATION")  # what they export is planned on
_DENSITY_KERNEL = re.compile(r"^S[DM]\d\d")  # Siemens DirectDensity, which gives densities on a scale like HU
_CONE_BEAM = any_word("(KV|MV)?CBCT", "MVCT", "CONE BEAM", "DYNA CT", "XPER CT", "VASO CT")
_CONE_BEAM_MAKER = any_word(
    "VARIAN|ELEKTA|ACCURAY|TOMOTHERAPY",  # treatment machines
    "MEDTRONIC",  # operating theatres
    "PLANMECA|PLANMED|SIRONA|VATECH|MORITA|NEWTOM|IMAGING SCIENCES|SOREDEX|XORAN|CURVEBEAM",  # teeth and limbs
)


@cached_by(
    *(*_OWN, _PROTOCOL, "StudyDescription", "Manufacturer", "ManufacturerModelName", "ConvolutionKernel"),
    *(*_OF_GATING, *_OF_A_HEARTBEAT, "SliceThickness", "AcquisitionType", _MASS_FACTOR),
)
def measurement_sign(technique: Technique) -> str:
    """The attribute and the word that mark it as a measurement; empty if nothing does."""
    return (
        technique.sign(_ATTENUATION, *_OWN)
        or technique.sign(_SPECTRAL_BASE, "ImageType")
        or _of_calcium_scoring(technique)
        or _of_bolus_tracking(technique)
        or _of_perfusion(technique)
        or _of_a_measuring_protocol(technique)
    )


def _names_calcium(technique: Technique, *keywords: str) -> str:
    does = _CALCIUM.search(_CANCER_SCREENING.sub("", technique.words(*keywords)))
    return technique.sign(_CALCIUM, *keywords) if does else ""


def _of_calcium_scoring(technique: Technique) -> str:
    series, protocol = technique.words(_SERIES), technique.words(_PROTOCOL)
    if sign := technique.sign(_CALCIUM_KERNEL, "ConvolutionKernel") or _names_calcium(technique, *_TYPES):
        return sign
    if sign := _names_calcium(technique, _SERIES):
        return "" if technique.has_contrast and _ANGIOGRAM.search(series) else sign
    if technique.has_contrast or _ANGIOGRAM.search(series) or _LUNG.search(series):
        return ""

    # The series' name says nothing. The mass factor for the device is no sign: Siemens writes it into every image.
    named = "" if _LUNG.search(protocol) else _names_calcium(technique, _PROTOCOL)
    if named and not _ANGIOGRAM.search(protocol):
        return named
    if not _SCORING_SLICE_MM[0] <= (technique.number("SliceThickness") or 0) <= _SCORING_SLICE_MM[1]:
        return ""
    calibrated = "" if _LUNG.search(protocol) else _with_a_number(technique, _MASS_FACTOR)
    sign = named or calibrated or technique.sign(_ONLY_CALCIUM, _SERIES) or _of_gating(technique)
    return sign and f"{sign}, with slices of 2 to 3 mm and no contrast"


def _of_gating(technique: Technique) -> str:
    said = (key for key in (*_OF_GATING, _SERIES, _PROTOCOL) if _GATED.search(_UNGATED.sub("", technique.words(key))))
    return technique.sign(_GATED, *said) or _with_a_number(technique, *_OF_A_HEARTBEAT)


def _with_a_number(technique: Technique, *keywords: str) -> str:
    return technique.sign(ANYTHING, *filter(technique.number, keywords))


def _of_bolus_tracking(technique: Technique) -> str:
    series = technique.words(_SERIES)
    if sign := technique.sign(_ONLY_TRACKING, _SERIES) or technique.sign(_TRACKING, "ScanOptions"):
        return sign
    if not series:
        return technique.sign(_TRACKING, _PROTOCOL) if _TRACKING.fullmatch(technique.words(_PROTOCOL)) else ""
    # Sites also name the diagnostic series after how it was timed, as in "PE Smart Prep".
    diagnostic = (_ANGIOGRAM.search(series) or _LUNG.search(series)) and technique.words(
        "AcquisitionType"
    ) != "STATIONARY"
    return "" if diagnostic else technique.sign(_TRACKING, _SERIES)


def _of_perfusion(technique: Technique) -> str:
    """A stroke protocol also holds a plain head and an angiogram, which pass over the head once."""
    is_repeated = _REPEATED_IN_PLACE.search(technique.words("AcquisitionType", "ScanOptions"))
    return technique.sign(_PERFUSION, *_OWN, *([_PROTOCOL] if is_repeated or not technique.words(_SERIES) else []))


def _of_a_measuring_protocol(technique: Technique) -> str:
    """Radiotherapy planning, bone densitometry and cone-beam CT, where every series of the protocol is measured."""
    names = _SERIES, _PROTOCOL, "ImageType"
    return (
        technique.sign(_PLANNING, *names, "StudyDescription")
        or technique.sign(_CONE_BEAM, *names)
        or technique.sign(_DENSITOMETRY, *names)
        or technique.sign(_SIMULATOR, "ManufacturerModelName")
        or technique.sign(_PLANNING_SYSTEM, "ManufacturerModelName")
        or technique.sign(_DENSITY_KERNEL, "ConvolutionKernel")
        or technique.sign(_CONE_BEAM_MAKER, "Manufacturer")
    )
