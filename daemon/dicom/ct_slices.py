"""A CT object's stored values as Hounsfield units with a padding mask, and back."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid

from .encoding import stored_frames, stored_range
from .values import frame_macros, number

ENHANCED_CT = (uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)

# Some scanners fill the corners without declaring it. Nothing real is this far below air and this uniform.
_UNDECLARED_PADDING_HU, _UNDECLARED_PADDING_PIXELS = -1500, 16


@dataclass(frozen=True)
class Slice:
    stored: NDArray[Any]
    slope: float
    intercept: float
    limits: tuple[int, int]  # the stored values that BitsStored allows
    declared_padding: tuple[int, int] | None

    @property
    def hu(self) -> NDArray[np.float32]:
        return self.stored.astype(np.float32) * np.float32(self.slope) + np.float32(self.intercept)

    @property
    def padding(self) -> NDArray[np.bool_]:
        mask = np.zeros(self.stored.shape, bool)
        if self.declared_padding:
            mask |= (self.stored >= self.declared_padding[0]) & (self.stored <= self.declared_padding[1])
        lowest = int(self.stored.min())
        if lowest * self.slope + self.intercept <= _UNDECLARED_PADDING_HU:
            filled = self.stored == lowest
            if np.count_nonzero(filled) >= _UNDECLARED_PADDING_PIXELS:
                mask |= filled
        return mask

    def restored(self, hu: NDArray[Any]) -> NDArray[Any]:
        """Stored values for a filtered slice. Padding stays as it was, and no other pixel turns into padding."""
        exact = (hu - self.intercept) / self.slope
        values = np.clip(np.rint(exact), *self.limits)
        if self.declared_padding:
            first, last = self.declared_padding
            inside = (values >= first) & (values <= last)
            values[inside] = np.where(self.stored[inside] > last, last + 1, first - 1)
        return np.where(self.padding, self.stored, values.astype(self.stored.dtype))


def _padding_value(dataset: Dataset, keyword: str) -> int | None:
    """Its sign follows the pixels, whatever its VR says: some scanners write -2000 as an unsigned 63536."""
    value = dataset.get(keyword)
    if isinstance(value, bytes) and len(value) == 2:
        value = int.from_bytes(value, "little")
    if not isinstance(value, int):
        return None
    value &= 0xFFFF
    return value - 0x10000 if dataset.PixelRepresentation and value >= 0x8000 else value


def slices(dataset: Dataset) -> Iterator[Slice]:
    """The frames of an object that is eligible for LC-NLM, each with its own rescale."""
    value, limit = (_padding_value(dataset, keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit"))
    padding = None if value is None else (value, value) if limit is None else (min(value, limit), max(value, limit))
    rescales = frame_macros(dataset, "PixelValueTransformationSequence")
    for stored, rescale in zip(stored_frames(dataset), rescales, strict=True):
        slope, intercept = number(rescale, "RescaleSlope") or 1, number(rescale, "RescaleIntercept") or 0
        yield Slice(stored, slope, intercept, stored_range(dataset), padding)
