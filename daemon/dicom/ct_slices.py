"""A CT object's stored values as Hounsfield units with a padding mask, and back."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid

from .pixels import stored_frames, stored_range
from .values import frame_macros, integer, items, number, numbers, words

ENHANCED_CT = (uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
_HEAD = re.compile(r"\b(HEAD|HEADNECK|BRAIN|SKULL|CEREBELLUM|CIRCLEOFWILLIS|ORBIT|SELLA|IAC)\b")


@dataclass(frozen=True)
class Slice:
    stored: NDArray[Any]
    slope: float
    intercept: float
    limits: tuple[int, int]  # the stored values that BitsStored allows
    declared_padding: tuple[int, int] | None
    pixel_mm: tuple[float, float] | None = None  # between rows, and between columns
    named_head: bool = False  # the header says that it is of a head

    @cached_property
    def hu(self) -> NDArray[np.float32]:
        """Shared between its users, so not to be changed."""
        hu: NDArray[np.float32] = np.multiply(self.stored, self.slope, dtype=np.float32)
        hu += np.float32(self.intercept)
        return hu

    @cached_property
    def padding(self) -> NDArray[np.bool_]:
        """Declared or not."""
        from quietscan.filters.ct.padding import undeclared_padding  # brings in numba, which is for the workers

        mask = undeclared_padding(self.hu)
        if self.declared_padding:
            mask |= (self.stored >= self.declared_padding[0]) & (self.stored <= self.declared_padding[1])
        return mask

    def as_stored(self, hu: NDArray[Any]) -> NDArray[Any]:
        """The nearest stored values that its rescale and bit depth allow, for an array of any shape."""
        whole, part = divmod(self.intercept / self.slope, 1)  # before rounding, the whole of it could tip a half
        values = np.divide(hu, self.slope, dtype=np.float32)
        values -= part
        np.rint(values, out=values)
        values -= whole
        return np.asarray(values.clip(*self.limits, out=values), self.stored.dtype)

    def restored(self, hu: NDArray[Any]) -> NDArray[Any]:
        """Stored values for a filtered slice. Padding stays as it was, and no other pixel turns into padding."""
        values = self.as_stored(hu)
        if self.declared_padding:
            first, last = self.declared_padding
            inside = (values >= first) & (values <= last) & ~self.padding
            values[inside] = np.where(self.stored[inside] > last, last + 1, first - 1)
        np.copyto(values, self.stored, where=self.padding)
        return values


def _padding_value(dataset: Dataset, keyword: str) -> int | None:
    """Its sign follows the pixels, whatever its VR says: some scanners write -2000 as an unsigned 63536."""
    if (written := number(dataset, keyword)) is None:
        return None
    value = int(written) & 0xFFFF
    return value - 0x10000 if integer(dataset, "PixelRepresentation") and value >= 0x8000 else value


def _pixel_mm(measures: Dataset) -> tuple[float, float] | None:
    lengths = numbers(measures, "PixelSpacing")
    is_usable = len(lengths) in (1, 2) and all(0.01 <= length <= 100 for length in lengths)
    return (lengths[0], lengths[-1]) if is_usable else None


def pixel_spacings(dataset: Dataset) -> list[tuple[float, float] | None]:
    """Each frame's, in mm; None where it is missing or unusable."""
    return [_pixel_mm(measures) or _pixel_mm(dataset) for measures in frame_macros(dataset, "PixelMeasuresSequence")]


def _names_head(dataset: Dataset) -> bool:
    """By the body part, or else by the series' own name. A protocol's name often covers the trunk too."""
    anatomy = [dataset, *frame_macros(dataset, "FrameAnatomySequence")[:1]]
    regions = [words(code, "CodeMeaning") for each in anatomy for code in items(each, "AnatomicRegionSequence")]
    part = " ".join([words(dataset, "BodyPartExamined"), *regions]).strip()
    return bool(_HEAD.search(part or words(dataset, "SeriesDescription")))


def slices(dataset: Dataset) -> Iterator[Slice]:
    """The frames of an object that is eligible for LC-NLM, each with its own rescale."""
    value, limit = (_padding_value(dataset, keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit"))
    padding = None if value is None else (value, value) if limit is None else (min(value, limit), max(value, limit))
    limits = stored_range(dataset)
    rescales = frame_macros(dataset, "PixelValueTransformationSequence")
    spacings, named_head = pixel_spacings(dataset), _names_head(dataset)
    for stored, rescale, pixel_mm in zip(stored_frames(dataset), rescales, spacings, strict=True):
        slope, intercept = number(rescale, "RescaleSlope") or 1, number(rescale, "RescaleIntercept") or 0
        yield Slice(stored, slope, intercept, limits, padding, pixel_mm, named_head)
