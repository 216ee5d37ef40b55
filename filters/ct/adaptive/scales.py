"""Small pixels. Patches and blocks are made for pixels of about 0.7 mm, so a finer slice is resampled to that."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ..arrays import Floats, Spacing

WORKING_MM = 0.7
ASSUMED_MM = WORKING_MM, WORKING_MM  # where the spacing is not given
FINEST_MM = 0.6  # pixels from this size up are worked on as they are
TAPER = 0.2  # the top share of the working grid's frequencies, over which it hands over to the slice's own


@dataclass(frozen=True)
class WorkingGrid:
    """A coarser grid over the same field. Images pass between the two by their cosine transforms."""

    shape: tuple[int, ...]
    pixel_mm: Spacing
    response: Floats  # of the coarser grid, to each frequency that it has

    @classmethod
    def of(cls, shape: tuple[int, ...], pixel_mm: Spacing) -> "WorkingGrid | None":
        """None if the slice's own pixels will do."""
        rows, columns = (
            length if mm >= FINEST_MM else min(fft.next_fast_len(int(length * mm / WORKING_MM) or 1, True), length)
            for length, mm in zip(shape, pixel_mm, strict=True)
        )
        if (rows, columns) == shape:
            return None
        down, across = (
            np.sin(np.pi / 2 * np.clip((1 - np.arange(fewer) / fewer) / TAPER, fewer == length, 1)) ** 2
            for fewer, length in zip((rows, columns), shape, strict=True)
        )
        spacing = pixel_mm[0] * shape[0] / rows, pixel_mm[1] * shape[1] / columns
        return cls((rows, columns), spacing, np.outer(down, across).astype(np.float32))

    def reduced(self, hu: Floats) -> Floats:
        by_column = fft.dct(hu, norm="forward")[:, : self.shape[1]]
        spectrum = fft.dct(by_column, axis=0, norm="forward")[: self.shape[0]] * self.response
        return np.asarray(fft.idctn(spectrum, norm="forward", overwrite_x=True))

    def combined(self, coarse: Floats, fine: Floats) -> Floats:
        """`coarse`, made from a `reduced` slice, with the frequencies that it lacks from `fine`, which is used up."""
        spectrum = fft.dctn(fine, norm="forward", overwrite_x=True)
        corner = spectrum[: self.shape[0], : self.shape[1]]
        corner *= 1 - self.response
        corner += fft.dctn(coarse, norm="forward")
        return np.asarray(fft.idctn(spectrum, norm="forward", overwrite_x=True))


def resized(values: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """The nearest value at each point of another grid over the same field."""
    rows, columns = (np.arange(1, 2 * new, 2) * old // (2 * new) for new, old in zip(shape, values.shape, strict=True))
    return np.asarray(values.take(rows, axis=0).take(columns, axis=1))
