"""A CT slice as the main process knows it: where it is stored, where it lies, and a little of what it shows."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from quietscan.daemon.dicom.ct_slices import slices
from quietscan.daemon.dicom.values import frame_macros, numbers, text

from .technique import ct_techniques, exposure

_MACROS = ("PixelMeasuresSequence", "PlanePositionSequence", "PlaneOrientationSequence", "CTExposureSequence")
_THUMBNAIL_SIDE = 64
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Sample:
    """Enough of a slice to tell a scan of the same anatomy from a copy, and from other anatomy."""

    thumbnail: NDArray[np.float16]  # the mean HU of blocks
    grain: NDArray[np.float16]  # in each block, the difference of two pixels: mostly noise


@dataclass(frozen=True, eq=False)
class Frame:
    path: Path
    index: int
    shape: tuple[int, int]
    spacing_mm: float
    position: tuple[float, ...]
    orientation: tuple[float, ...]
    technique: dict[str, str]
    exposure: dict[str, float]
    solid_mm2: float  # the area that is neither air nor lung
    digest: str  # of its HU
    patient: tuple[str, ...]  # ID and birth date
    kinship: tuple[str, ...]  # what tells apart references at one position, most telling first
    sample: Sample | None

    @property
    def depth(self) -> float:
        if len(self.position) != 3 or len(self.orientation) != 6:
            return 0
        return float(np.cross(self.orientation[:3], self.orientation[3:]) @ self.position)


def digest_of(values: NDArray[Any] | str) -> str:
    return hashlib.sha256(values.encode() if isinstance(values, str) else values.tobytes()).hexdigest()[:16]


def frames_of(path: Path, dataset: Dataset, sampled: bool) -> list[Frame]:
    """Decodes every frame. None at all if one lacks its pixel spacing."""
    patient = text(dataset, "PatientID").casefold(), text(dataset, "PatientBirthDate")
    kinship = text(dataset, "FrameOfReferenceUID"), text(dataset, "ConvolutionKernel")
    frames = []
    for index, (source, technique, measures, position, orientation, exposed) in enumerate(
        zip(slices(dataset), ct_techniques(dataset), *(frame_macros(dataset, macro) for macro in _MACROS), strict=True)
    ):
        spacing, hu = numbers(measures, "PixelSpacing"), source.hu
        if not spacing or min(spacing) <= 0:
            return []
        frame = Frame(
            path,
            index,
            (dataset.Rows, dataset.Columns),
            float(np.mean(spacing)),
            tuple(numbers(position, "ImagePositionPatient")),
            tuple(numbers(orientation, "ImageOrientationPatient")),
            technique,
            exposure(exposed),
            16 * np.count_nonzero(hu[::4, ::4] > -300) * float(np.mean(spacing)) ** 2,
            digest_of(hu),
            patient,
            (*kinship, text(measures, "SliceThickness")),
            _sample(hu) if sampled else None,
        )
        frames.append(frame)
    return frames


def _sample(hu: NDArray[Any]) -> Sample:
    side = min(max(min(hu.shape) // _THUMBNAIL_SIDE, 4), *hu.shape)
    rows, columns = (length // side for length in hu.shape)
    blocks = np.clip(hu[: rows * side, : columns * side], -1024, 3071).reshape(rows, side, columns, side)
    grain = blocks[:, 0, :, 0] - blocks[:, min(side - 1, 2), :, min(side - 1, 2)]
    return Sample(blocks.mean(axis=(1, 3)).astype(np.float16), grain.astype(np.float16))


def spread(entries: Sequence[T], most: int) -> list[T]:
    """The middles of `most` equal parts."""
    count = min(most, len(entries))
    return [entries[int((part + 0.5) * len(entries) / count)] for part in range(count)]
