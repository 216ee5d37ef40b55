"""The angle of each SPECT view, where the header describes a parallel-hole orbit and does not contradict itself."""

import re

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from .values import integer, items, number, numbers, words

_SIGNS = {"CC": 1, "CW": -1}  # PS3.3 C.8.4.12: the angle rises counter-clockwise
_FURTHEST_AXIS_PIXELS = 4
# Cameras whose columns swivel or whose pinholes stand still. Their collimators may still be declared as parallel.
_OTHER_CAMERAS = re.compile(r"D-?SPECT|VERITON|STARGUIDE|530 ?C|570 ?C|MYOSPECT|ALCYONE|CZT")


def view_angles(
    dataset: Dataset, rotation: int, heads: NDArray[np.int64], views: NDArray[np.int64]
) -> NDArray[np.float64] | None:
    """In degrees, for views given by their head and their number in the rotation, both counted from 1."""
    rotations, detectors = items(dataset, "RotationInformationSequence"), items(dataset, "DetectorInformationSequence")
    used = np.unique(heads).tolist()
    if not 1 <= rotation <= len(rotations) or used != list(range(1, len(detectors) + 1)):
        return None
    if integer(dataset, "NumberOfDetectors") not in (0, len(used)) or not _is_parallel(dataset, detectors):
        return None
    step_deg = _step_deg(rotations[rotation - 1], views)
    starts_deg = _starts_deg(rotations, rotation, detectors)
    if step_deg is None or starts_deg is None:
        return None
    angles: NDArray[np.float64] = (starts_deg[heads - 1] + step_deg * (views - 1)) % 360
    return angles


def _is_parallel(dataset: Dataset, detectors: list[Dataset]) -> bool:
    """Whether every head has parallel holes at right angles to the axis, which runs down the image's middle."""
    if _OTHER_CAMERAS.search(words(dataset, "ManufacturerModelName")):
        return False
    downward, pixel_mm = set(), number(dataset, "PixelSpacing") or 1
    for detector in detectors:
        if words(detector, "CollimatorType") != "PARA" or abs(number(detector, "GantryDetectorTilt") or 0) > 1:
            return False
        # A zoom's centre moves the axis too. The filter finds the axis by itself, but only near the middle.
        shifts_mm = [*numbers(detector, "ZoomCenter"), *numbers(detector, "CenterOfRotationOffset")]
        if number(detector, "FocalDistance") or sum(map(abs, shifts_mm)) > _FURTHEST_AXIS_PIXELS * pixel_mm:
            return False
        if any(orientation := numbers(detector, "ImageOrientationPatient")[3:6]):
            downward.add(round(orientation[-1], 2))
    zooms = {tuple(numbers(detector, "ZoomFactor")) for detector in detectors} - {()}
    return downward in (set(), {1}, {-1}) and len(zooms) <= 1


def _step_deg(rotation: Dataset, views: NDArray[np.int64]) -> float | None:
    """The signed step, if it agrees with the arc and the number of views."""
    step, arc = abs(number(rotation, "AngularStep") or 0), abs(number(rotation, "ScanArc") or 0)
    sign, count = _SIGNS.get(words(rotation, "RotationDirection")), int(views.max())
    if not step or sign is None or views.min() < 1 or integer(rotation, "NumberOfFramesInRotation") not in (0, count):
        return None
    if step * (count - 1) > 360.5:
        return None
    # Some cameras measure the arc to the last view, and some to one step beyond it.
    agrees = not arc or min(abs(arc - step * count), abs(arc - step * (count - 1))) <= max(1, 0.01 * arc)
    return sign * step if agrees else None


def _starts_deg(rotations: list[Dataset], rotation: int, detectors: list[Dataset]) -> NDArray[np.float64] | None:
    """Where each head starts. The first rotation's own start angle must be one of the heads'."""
    first, this = (number(rotations[index], "StartAngle") for index in (0, rotation - 1))
    own = [number(detector, "StartAngle") for detector in detectors]
    if len(own) == 1:  # turning a whole orbit turns the reconstruction, and changes nothing else
        return np.array([next((start for start in (this, own[0]) if start is not None), 0.0)])
    if None in own:
        return None
    starts = np.array(own, np.float64)
    if len(set(np.round(starts) % 360)) < len(starts):  # two heads cannot be in one place
        return None
    if this is None or first is None:
        return starts
    agrees = np.abs((starts - first + 180) % 360 - 180).min() <= 1
    return starts + this - first if agrees else None
