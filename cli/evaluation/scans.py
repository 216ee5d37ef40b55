"""Sorting a folder into CT series and NM objects, and finding each slice's reference."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pydicom import Dataset

from quietscan.daemon.denoise.eligibility import SkipReason
from quietscan.daemon.denoise.nm import ADAPTER as NM
from quietscan.daemon.denoise.pipeline import load_if_eligible
from quietscan.daemon.denoise.table import filter_for
from quietscan.daemon.dicom.values import as_number, frame_macros, number, text, texts, without_identifiers

from ..folders import objects_in
from ..terminal import CommandError, warn

_SAME_PLACE_MM = 0.1


@dataclass(frozen=True)
class Frame:
    """Where a CT slice is stored, and where it lies in the patient."""

    path: Path
    index: int
    shape: tuple[int, int]
    spacing_mm: float
    position: tuple[float, ...]
    orientation: tuple[float, ...]
    kinship: tuple[str, ...]  # what tells apart references at one position, most telling first

    @property
    def depth(self) -> float:
        if len(self.position) != 3 or len(self.orientation) != 6:
            return 0
        return float(np.cross(self.orientation[:3], self.orientation[3:]) @ self.position)

    def overlays(self, other: "Frame") -> bool:
        pairs = ((self.position, other.position, _SAME_PLACE_MM), (self.orientation, other.orientation, 0.01))
        return (
            self.shape == other.shape
            and abs(self.spacing_mm - other.spacing_mm) * max(self.shape) <= _SAME_PLACE_MM
            and len(self.position) == 3
            and all(
                len(a) == len(b) and all(abs(x - y) <= near for x, y in zip(a, b, strict=True)) for a, b, near in pairs
            )
        )


@dataclass
class CtSeries:
    technique: dict[str, str]
    is_head: bool
    frames: list[Frame] = field(default_factory=list)


@dataclass
class Scans:
    ct: list[CtSeries] = field(default_factory=list)
    nm: list[Path] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)


def technique(dataset: Dataset, **keywords: str) -> dict[str, str]:
    """Chosen attributes by their labels. Never descriptions: people type names into those."""
    values = {label: without_identifiers(text(dataset, keyword), dataset) for label, keyword in keywords.items()}
    short = {label: f"{n:.10g}" if (n := as_number(value)) is not None else value for label, value in values.items()}
    return {label: value[:64] for label, value in short.items() if value}


def _numbers(dataset: Dataset, keyword: str) -> tuple[float, ...]:
    return tuple(value for value in map(as_number, texts(dataset, keyword)) if value is not None)


def _frames(path: Path, dataset: Dataset) -> list[Frame]:
    macros = ("PixelMeasuresSequence", "PlanePositionSequence", "PlaneOrientationSequence")
    frames = []
    for index, (measures, position, orientation) in enumerate(
        zip(*(frame_macros(dataset, m) for m in macros), strict=True)
    ):
        if (spacing := _numbers(measures, "PixelSpacing")) and min(spacing) > 0:
            kinship = [text(dataset, keyword) for keyword in ("FrameOfReferenceUID", "PatientID", "ConvolutionKernel")]
            place = _numbers(position, "ImagePositionPatient"), _numbers(orientation, "ImageOrientationPatient")
            shape, thickness = (dataset.Rows, dataset.Columns), text(measures, "SliceThickness")
            frames.append(Frame(path, index, shape, float(np.mean(spacing)), *place, (*kinship, thickness)))
    return frames


def _series(dataset: Dataset) -> CtSeries:
    labels = {"series": "SeriesNumber", "model": "ManufacturerModelName", "kernel": "ConvolutionKernel"}
    narrow_window = 0 < (number(dataset, "WindowWidth") or 0) <= 150
    is_head = text(dataset, "BodyPartExamined").upper() in ("HEAD", "BRAIN", "SKULL") or narrow_window
    return CtSeries(technique(dataset, **labels, thickness_mm="SliceThickness", kv="KVP"), is_head)


def gather(source: Path) -> Scans:
    scans = Scans()
    series: dict[tuple[object, ...], CtSeries] = {}
    for path, header in objects_in(source):
        name = filter_for(header.attributes)
        try:
            dataset = load_if_eligible(path, name) if name else SkipReason.OTHER_CLASS
            if isinstance(dataset, SkipReason):
                scans.left_out[dataset.explanation] += 1
            elif name == NM.name:
                scans.nm.append(path)
            elif frames := _frames(path, dataset):
                for frame in frames:
                    key = text(dataset, "SeriesInstanceUID"), frame.shape, round(frame.spacing_mm, 4)
                    series.setdefault(key, _series(dataset)).frames.append(frame)
            else:
                scans.left_out["it has no pixel spacing"] += 1
        except Exception as error:  # pydicom has a different exception for each way that a sequence can be malformed
            warn(f"{path}: left out: it cannot be read ({type(error).__name__})")
            scans.left_out["it cannot be read"] += 1
    scans.ct = list(series.values())
    for entry in scans.ct:
        entry.frames.sort(key=lambda frame: frame.depth)
    return scans


def reference_for(frame: Frame, references: list[Frame]) -> Frame | None:
    """The reference at the same place on the same grid. Of several, the one that the headers tie to this slice."""
    found = [other for other in references if frame.overlays(other) and not other.path.samefile(frame.path)]
    for index, value in enumerate(frame.kinship):
        found = [other for other in found if other.kinship[index] == value] or found
    if len(found) > 1:
        both = f"{found[0].path} and {found[1].path}"
        raise CommandError(f"{both} are both at the position of {frame.path}; keep one series in --reference")
    return found[0] if found else None
