"""The angle of each SPECT view, where the header describes a parallel-hole orbit and does not contradict itself."""

import math
import re

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from .values import integer, items, number, numbers, words

_SIGNS = {"CC": 1, "CW": -1}  # PS3.3 C.8.4.12: the angle rises counter-clockwise
_FURTHEST_AXIS_PIXELS = 4
_SAME_ANGLE_DEG = 1
# Cameras whose columns swivel or whose pinholes stand still. Their collimators may still be declared as parallel.
_OTHER_CAMERAS = re.compile(r"D-?SPECT|VERITON|STARGUIDE|530 ?C|570 ?C|MYOSPECT|ALCYONE")


class UnknownOrbitError(ValueError):
    """The message names the attribute at fault, and quotes no value."""


def view_angles(
    dataset: Dataset, rotation: int, heads: NDArray[np.int64], views: NDArray[np.int64]
) -> NDArray[np.float64]:
    """In degrees, for views given by their head and their number in the rotation, both counted from 1.

    Raises UnknownOrbitError unless the header describes a parallel-hole orbit.
    """
    rotations, detectors = items(dataset, "RotationInformationSequence"), items(dataset, "DetectorInformationSequence")
    used = np.unique(heads).tolist()
    if not 1 <= rotation <= len(rotations):
        raise UnknownOrbitError("Rotation Information Sequence does not describe the rotation")
    if used != list(range(1, len(detectors) + 1)):
        raise UnknownOrbitError("Detector Information Sequence does not have one item for each head in Detector Vector")
    if integer(dataset, "NumberOfDetectors") not in (0, len(used)):
        raise UnknownOrbitError("Number of Detectors disagrees with Detector Vector")
    _check_parallel(dataset, detectors)
    step_deg, starts_deg = _step_deg(rotations[rotation - 1], views), _starts_deg(rotations, rotation, detectors)
    angles: NDArray[np.float64] = (starts_deg[heads - 1] + step_deg * (views - 1)) % 360
    return angles


def _check_parallel(dataset: Dataset, detectors: list[Dataset]) -> None:
    """Every head must have parallel holes at right angles to the axis, which must run down the image's middle."""
    if _OTHER_CAMERAS.search(words(dataset, "ManufacturerModelName")):
        raise UnknownOrbitError("Manufacturer's Model Name is that of a camera with pinholes or swivelling columns")
    downward, pixel_mm = set(), number(dataset, "PixelSpacing") or 1
    for detector in detectors:
        if words(detector, "CollimatorType") not in ("PARA", ""):
            raise UnknownOrbitError("Collimator Type is not PARA")
        if number(detector, "FocalDistance"):
            raise UnknownOrbitError("Focal Distance is not 0")
        if abs(number(detector, "GantryDetectorTilt") or 0) > _SAME_ANGLE_DEG:
            raise UnknownOrbitError("Gantry/Detector Tilt is not 0")
        # A zoom's centre moves the axis too. The filter finds the axis by itself, but only near the middle.
        shifts_mm = [*numbers(detector, "ZoomCenter"), *numbers(detector, "CenterOfRotationOffset")]
        if sum(map(abs, shifts_mm)) > _FURTHEST_AXIS_PIXELS * pixel_mm:
            raise UnknownOrbitError("Zoom Center or Center of Rotation Offset puts the axis far from the middle")
        if any(orientation := numbers(detector, "ImageOrientationPatient")[3:6]):
            downward.add(round(orientation[-1], 2))
    if downward not in (set(), {1}, {-1}):
        raise UnknownOrbitError("Image Orientation (Patient) does not put the axis along every head's columns")
    if len({tuple(numbers(detector, "ZoomFactor")) for detector in detectors} - {()}) > 1:
        raise UnknownOrbitError("Zoom Factor differs between the heads")


def _step_deg(rotation: Dataset, views: NDArray[np.int64]) -> float:
    """The signed step, which must agree with the arc and the number of views."""
    step, arc = abs(number(rotation, "AngularStep") or 0), abs(number(rotation, "ScanArc") or 0)
    sign, count = _SIGNS.get(words(rotation, "RotationDirection")), int(views.max())
    if not step:
        raise UnknownOrbitError("Angular Step is missing")
    if sign is None:
        raise UnknownOrbitError("Rotation Direction is neither CW nor CC")
    if views.min() < 1 or integer(rotation, "NumberOfFramesInRotation") not in (0, count):
        raise UnknownOrbitError("Number of Frames in Rotation disagrees with Angular View Vector")
    if step * (count - 1) > 360.5:
        raise UnknownOrbitError("Angular Step makes the views span more than a turn")
    # Some cameras measure the arc to the last view, and some to one step beyond it.
    if arc and min(abs(arc - step * count), abs(arc - step * (count - 1))) > max(1, 0.01 * arc):
        raise UnknownOrbitError("Angular Step disagrees with Scan Arc")
    return sign * step


def _starts_deg(rotations: list[Dataset], rotation: int, detectors: list[Dataset]) -> NDArray[np.float64]:
    """Where each head starts. The first rotation's own start angle must be one of the heads'."""
    first, this = (number(rotations[index], "StartAngle") for index in (0, rotation - 1))
    own, source = [number(detector, "StartAngle") for detector in detectors], "Start Angle"
    if len(own) == 1:  # turning a whole orbit turns the reconstruction, and changes nothing else
        return np.array([next((start for start in (this, own[0]) if start is not None), 0.0)])
    if None in own:  # as PS3.3 C.8.4.11 advises for TOMO
        own, source = [_facing_deg(detector) for detector in detectors], "Image Orientation (Patient)"
    if None in own:
        raise UnknownOrbitError("a head has neither Start Angle nor Image Orientation (Patient)")
    starts = np.array(own, np.float64)
    if len(set(np.round(starts) % 360)) < len(starts):
        raise UnknownOrbitError(f"{source} is the same for two heads")
    if this is None or first is None:
        return starts
    if np.abs((starts - first + 180) % 360 - 180).min() > _SAME_ANGLE_DEG:
        raise UnknownOrbitError(f"no head's {source} agrees with the rotation's Start Angle")
    return starts + this - first


def _facing_deg(detector: Dataset) -> float | None:
    """A head's angle from its first view's orientation: 0° is behind the patient, and 90° at their left.

    Both are in the patient's frame, so this holds however the patient lies. The head is on the side from which the
    image is seen, so an image stored upside down has its rows reversed too.
    """
    cosines = numbers(detector, "ImageOrientationPatient")
    if len(cosines) != 6:
        return None
    left, back, _ = np.cross(cosines[3:], cosines[:3])
    return math.degrees(math.atan2(left, back)) if math.hypot(left, back) > 0.99 else None
