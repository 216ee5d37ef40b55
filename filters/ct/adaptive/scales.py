"""Small pixels. Patches and blocks are made for pixels of about 0.7 mm, so a finer slice is resampled to that."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...cache import kernel
from ..arrays import Floats, Indices, Spacing
from ..matching.intrinsics import U
from ..vectors import LANES, load, store, zeros

WORKING_MM = 0.7
ASSUMED_MM = WORKING_MM, WORKING_MM  # where the spacing is not given
FINEST_MM = 0.6  # pixels from this size up are worked on as they are
LOBES = 4  # of the Lanczos kernel


@dataclass(frozen=True)
class WorkingGrid:
    """A coarser grid over the same field."""

    shape: tuple[int, ...]
    pixel_mm: Spacing

    @classmethod
    def of(cls, shape: tuple[int, ...], pixel_mm: Spacing) -> "WorkingGrid | None":
        """None if the slice's own pixels will do."""
        rows, columns = (
            length if mm >= FINEST_MM else round(length * mm / WORKING_MM) or 1
            for length, mm in zip(shape, pixel_mm, strict=True)
        )
        if (rows, columns) == shape:
            return None
        return cls((rows, columns), (pixel_mm[0] * shape[0] / rows, pixel_mm[1] * shape[1] / columns))

    def reduced(self, hu: Floats) -> Floats:
        return _resampled(hu, self.shape)

    def combined(self, coarse: Floats, fine: Floats) -> Floats:
        """`coarse`, made from a `reduced` slice, with the frequencies that it lacks from `fine`."""
        return fine + _resampled(coarse - self.reduced(fine), fine.shape)


def _resampled(image: Floats, shape: tuple[int, ...]) -> Floats:
    for length in shape:
        image = _down_and_turned(image, *_taps(len(image), length))
    return image


@lru_cache(maxsize=16)
def _taps(old: int, new: int) -> tuple[Indices, Floats]:
    """For each new row, the old rows that make it, mirrored at the border, and their weights."""
    scale, centres = max(old / new, 1), np.c_[(np.arange(new) + 0.5) * old / new - 0.5]
    rows = np.ceil(centres - LOBES * scale).astype(np.intp) + np.arange(int(np.ceil(2 * LOBES * scale)))
    distance = np.minimum(abs(rows - centres) / scale, LOBES)
    weights = np.sinc(distance) * np.sinc(distance / LOBES)
    weights /= weights.sum(axis=1, keepdims=True)
    return np.minimum(rows % (2 * old), (-1 - rows) % (2 * old)), weights.astype(np.float32)


@kernel(fastmath=True)
def _down_and_turned(image: Floats, rows: Indices, weights: Floats) -> Floats:
    """Resample each column, and return it as a row. That way both axes are resampled by vectors."""
    width = image.shape[1]
    result, band = np.empty((width, len(rows)), np.float32), np.empty((LANES, width + LANES), np.float32)
    for top in range(0, len(rows), LANES):
        count = min(LANES, len(rows) - top)
        for row in range(top, top + count):
            for column in range(0, width - LANES + 1, LANES):
                total = zeros()
                for tap in range(rows.shape[1]):
                    total = total + load(image, rows[U(row), tap] * width + column) * weights[U(row), tap]
                store(band, (row - top) * band.shape[1] + column, total)
            for column in range(width - width % LANES, width):
                value = np.float32(0)
                for tap in range(rows.shape[1]):
                    value += image[U(rows[row, tap]), column] * weights[row, tap]
                band[row - top, column] = value
        for column in range(width):
            for row in range(count):
                result[column, U(top + row)] = band[row, column]
    return result


def resized(values: NDArray[Any], shape: tuple[int, ...], steps: Any = None) -> NDArray[Any]:
    """The nearest value at each point of another grid, whose `steps` are by default such that it has the same field."""
    for axis, step in enumerate(np.divide(values.shape, shape) if steps is None else steps):
        values = values.take(((np.arange(shape[axis]) + 0.5) * step).astype(np.intp), axis, mode="clip")
    return values
