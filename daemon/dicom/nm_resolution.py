"""What an NM header says of the finest detail in its images."""

import re

from pydicom import Dataset

from .values import items, number, numbers, text, words

# The FWHM in mm of a small lesion close to each kind of collimator. A pinhole's is as its magnified image shows it.
_COLLIMATORS_MM = {r"UHR|ULTRA ?HI|PINH": 5.0, r"HR|HI(GH)? ?RES": 7.0}
_NEAR_MM = 6.0
_NEAR_ORGANS = re.compile(r"THYRO|TIROID|SCHILDDR|NECK|HAND|WRIST|FINGER|FOOT|FEET(?!.?FIRST)|ANKLE|BREAST")
# Many cameras leave Body Part Examined empty, or fill it with a default.
_NAMING_THE_ORGAN = ("BodyPartExamined", "StudyDescription", "SeriesDescription", "ProtocolName")
_CHILD_YEARS = 12
_CLOSE_ZOOM = 1.5


def pixel_spacing_mm(dataset: Dataset) -> float | None:
    """The longer side of a pixel. None if Pixel Spacing is absent or impossible."""
    sides = numbers(dataset, "PixelSpacing")
    return max(sides) if sides and min(sides) > 0 else None


def planar_resolution_mm(dataset: Dataset) -> float | None:
    """The FWHM of the sharpest lesion to expect, where the header suggests a sharper one than in an adult's trunk.

    Resolution is best near the collimator, where a child or a small organ lies. Operators zoom in on both.
    """
    detectors = items(dataset, "DetectorInformationSequence")
    names = " ".join(words(head, keyword) for head in detectors for keyword in ("CollimatorGridName", "CollimatorType"))
    widths_mm = [width_mm for pattern, width_mm in _COLLIMATORS_MM.items() if re.search(pattern, names)]
    if (
        any(_NEAR_ORGANS.search(words(dataset, keyword)) for keyword in _NAMING_THE_ORGAN)
        or _is_child(dataset)
        or any((number(head, "ZoomFactor") or 1) >= _CLOSE_ZOOM for head in detectors)
    ):
        widths_mm.append(_NEAR_MM)
    return min(widths_mm, default=None)


def _is_child(dataset: Dataset) -> bool:
    """By Patient's Age, which is optional, or else by the years of the birth and the study."""
    if age := re.fullmatch(r"(\d+)([DWMY])", words(dataset, "PatientAge")):
        return age[2] != "Y" or int(age[1]) < _CHILD_YEARS
    born, studied = (re.match(r"\d{4}", text(dataset, keyword)) for keyword in ("PatientBirthDate", "StudyDate"))
    return bool(born and studied and int(studied[0]) - int(born[0]) <= _CHILD_YEARS)
