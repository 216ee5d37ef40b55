"""Recognising CT series from which a number or a dose is computed, and whose values must therefore stay as measured.

No attribute marks them on every scanner, so this goes by the vendors' default names and by how they are acquired. One
protocol often holds such a series beside diagnostic ones, so a series' own words outrank its protocol's.
"""

import re

from ..dicom.technique import Technique


def any_word(*patterns: str) -> re.Pattern[str]:
    """Digits may touch a word, as in CaSc3.0. A space in a pattern stands for any separator, or none."""
    either = "|".join(patterns).replace(" ", r"[\s.+/-]*")
    return re.compile(rf"(?<![A-Z])({either})(?![A-Z])")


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
_CALCIUM_KERNEL = "SA36"  # Siemens, for Agatston scores at any tube voltage
_SCORING_SLICE_MM = (1.9, 3.1)
_ONLY_CALCIUM = any_word("CALCIUM(?! (SUPP|REMOV|SUB))")  # spectral CT can also take it out of a diagnostic image

# PERF alone is as often a perforation, and CTP404 is a module of a phantom.
_PERFUSION = any_word(
    "[A-Z]*PERFUSION[A-Z]*", "(BRAIN|HEAD|NEURO|BODY|MYO|CT) PERF", r"CTP(?!\s?\d{3})", "VPCT", "DYN MULTI( 4D)?"
)
_REPEATED_IN_PLACE = any_word("STATIONARY", "CINE", "SHUTTLE", "DYNAMIC", "JOG")
_DENSITOMETRY = any_word("QCT", "BMD", "[A-Z]*DENSITOMETR[A-Z]*", "BONE (MINERAL|DENSITY)", "OSTEO CT|^OSTEO")
_ATTENUATION = any_word(
    "CT AC(?! (JOINT|JT))",
    "AC CT",
    "CT FOR AC(?! (JOINT|JT))",
    "(ATTENUATION|ATTEN|ATTN|ATT) COR[A-Z]*",
    "(MU|ATTENUATION) MAP",
)
_SPECTRAL_BASE = any_word("SBI", "SPP")  # Philips and Siemens: what a workstation computes spectral results from
# RT also means right, so it counts only before a part of the body that has no side.
_PLANNING = any_word(
    "RADIO THERAP[A-Z]* (PLAN[A-Z]*|SIM[A-Z]*|CT)|^RADIO THERAPY|RTP|RAD ONC|BESTRAHLUNGS PLAN[A-Z]*",
    "(RT|XRT|RADIATION|THERAPY|TREATMENT|TX|SBRT|SRS|IMRT|BRACHY) (PLAN(NING)?|SIM(ULATION)?)",
    "CT SIM(ULATION)?|SIM(ULATION)? CT|^PLANNING CT",
    "^RT (HEAD( NECK)?|BRAIN|THORAX|ABDOMEN|PELVIS|PROSTATE|RESP)",
    "4D CT (LUNG|THORAX|CHEST|RESP[A-Z]*)|(LUNG|THORAX|CHEST|RESP[A-Z]*) 4D CT",  # a tumour's motion with breathing
)
_SIMULATOR = any_word("RT", "GO SIM", "BIG BORE", "CONFIDENCE")  # models that are built for planning
_DENSITY_KERNEL = re.compile(r"S[DM]\d\d")  # Siemens DirectDensity, which gives densities on a scale like HU
_CONE_BEAM = any_word("(KV|MV)?CBCT", "MVCT", "CONE BEAM", "DYNA CT", "XPER CT", "VASO CT")
_CONE_BEAM_MAKER = any_word(
    "VARIAN|ELEKTA|ACCURAY|TOMOTHERAPY",  # treatment machines
    "MEDTRONIC",  # operating theatres
    "PLANMECA|PLANMED|SIRONA|VATECH|MORITA|NEWTOM|IMAGING SCIENCES|SOREDEX|XORAN|CURVEBEAM",  # teeth and limbs
)


def is_measurement(technique: Technique) -> bool:
    own = technique.words("SeriesDescription", "ImageType", "FrameType")
    return (
        bool(_ATTENUATION.search(own))
        or bool(_SPECTRAL_BASE.search(technique.words("ImageType")))
        or _is_calcium_scoring(technique)
        or _is_bolus_tracking(technique)
        or _is_perfusion(technique, own)
        or _is_of_a_measuring_protocol(technique)
    )


def _names_calcium(name: str) -> bool:
    return bool(_CALCIUM.search(_CANCER_SCREENING.sub("", name)))


def _is_calcium_scoring(technique: Technique) -> bool:
    series, protocol = technique.words("SeriesDescription"), technique.words("ProtocolName")
    if technique.words("ConvolutionKernel").startswith(_CALCIUM_KERNEL):
        return True
    if _names_calcium(technique.words("ImageType", "FrameType")):
        return True
    if _names_calcium(series):
        return not (technique.has_contrast and _ANGIOGRAM.search(series))
    if technique.has_contrast or _ANGIOGRAM.search(series) or _LUNG.search(series):
        return False

    # The series' name says nothing. The mass factor for the device is no sign: Siemens writes it into every image.
    named = _names_calcium(protocol) and not _LUNG.search(protocol)
    if named and not _ANGIOGRAM.search(protocol):
        return True
    if not _SCORING_SLICE_MM[0] <= (technique.number("SliceThickness") or 0) <= _SCORING_SLICE_MM[1]:
        return False
    calibrated = technique.number("CalciumScoringMassFactorPatient") and not _LUNG.search(protocol)
    return bool(named or calibrated or _ONLY_CALCIUM.search(series)) or _is_gated(technique)


def _is_gated(technique: Technique) -> bool:
    said = technique.words("ScanOptions", "CardiacSynchronizationTechnique", "SeriesDescription", "ProtocolName")
    return bool(_GATED.search(_UNGATED.sub("", said))) or any(map(technique.number, _OF_A_HEARTBEAT))


def _is_bolus_tracking(technique: Technique) -> bool:
    series = technique.words("SeriesDescription")
    if _ONLY_TRACKING.search(series) or _TRACKING.search(technique.words("ScanOptions")):
        return True
    if not series:
        return bool(_TRACKING.fullmatch(technique.words("ProtocolName")))
    # Sites also name the diagnostic series after how it was timed, as in "PE Smart Prep".
    diagnostic = _ANGIOGRAM.search(series) or _LUNG.search(series)
    return bool(_TRACKING.search(series)) and (not diagnostic or technique.words("AcquisitionType") == "STATIONARY")


def _is_perfusion(technique: Technique, own: str) -> bool:
    """A stroke protocol also holds a plain head and an angiogram, which pass over the head once."""
    if _PERFUSION.search(own):
        return True
    is_unnamed = not technique.words("SeriesDescription")
    is_repeated = _REPEATED_IN_PLACE.search(technique.words("AcquisitionType", "ScanOptions"))
    return bool((is_unnamed or is_repeated) and _PERFUSION.search(technique.words("ProtocolName")))


def _is_of_a_measuring_protocol(technique: Technique) -> bool:
    """Radiotherapy planning, bone densitometry and cone-beam CT, where every series of the protocol is measured."""
    names = [technique.words(keyword) for keyword in ("SeriesDescription", "ProtocolName", "ImageType")]
    return bool(
        any(kind.search(name) for kind in (_PLANNING, _CONE_BEAM, _DENSITOMETRY) for name in names)
        or _PLANNING.search(technique.words("StudyDescription"))
        or _SIMULATOR.search(technique.words("ManufacturerModelName"))
        or _DENSITY_KERNEL.match(technique.words("ConvolutionKernel"))
        or _CONE_BEAM_MAKER.search(technique.words("Manufacturer"))
    )
