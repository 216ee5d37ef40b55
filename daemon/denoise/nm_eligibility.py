"""Whether an NM object holds raw counts. The filter knows how much noise to expect only of those."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from ..dicom.encoding import stored_range
from ..dicom.nm_layout import ACQUISITIONS, nm_type, read_layout
from ..dicom.values import frame_count, integer, items, number, private_tags, text, texts
from .eligibility import SkipReason

MAX_PIXELS = 64 << 20
_SHORTEST_SIDE = 4  # the filter fits its model to blocks of 4×4 pixels, and a smaller frame may come back as it was
# Uniformity, energy, linearity and centre-of-rotation corrections are made by every camera, and keep the noise.
_CORRECTIONS = {"ATTN", "SCAT"}
_GE_GROUP, _GE_CREATOR, _GE_PIXEL_SCALE, _GE_PIXEL_OFFSET = 0x0011, "GEMS_GENIE_1", 0x3B, 0x3C


def skip_by_header(attributes: Dataset) -> SkipReason | None:
    rows, columns = integer(attributes, "Rows"), integer(attributes, "Columns")
    if rows * columns * frame_count(attributes) > MAX_PIXELS:
        return SkipReason.TOO_LARGE
    if nm_type(attributes) not in ACQUISITIONS:
        return SkipReason.NOT_AN_ACQUISITION
    if _scales(attributes, "RescaleSlope") or _shifts(attributes, "RescaleIntercept"):
        return SkipReason.OTHER_UNITS
    if number(attributes, "PixelPaddingValue"):
        return SkipReason.OTHER_UNITS
    corrections = {value.upper() for value in texts(attributes, "CorrectedImage")}
    if corrections & _CORRECTIONS:
        return SkipReason.CORRECTED_COUNTS
    return SkipReason.TOO_COARSE if 0 < min(rows, columns) < _SHORTEST_SIDE else None  # an archive may tell neither


def skip_by_dataset(dataset: Dataset) -> SkipReason | None:
    mapped = any(
        _scales(item, "RealWorldValueSlope")
        or _shifts(item, "RealWorldValueIntercept")
        or "RealWorldValueLUTData" in item
        for item in items(dataset, "RealWorldValueMappingSequence")
    )
    scaled = any(_scales(dataset, tag) for tag in private_tags(dataset, _GE_GROUP, _GE_CREATOR, _GE_PIXEL_SCALE))
    shifted = any(_shifts(dataset, tag) for tag in private_tags(dataset, _GE_GROUP, _GE_CREATOR, _GE_PIXEL_OFFSET))
    return SkipReason.OTHER_UNITS if mapped or scaled or shifted or items(dataset, "ModalityLUTSequence") else None


def counts_skip_reason(dataset: Dataset, counts: NDArray[Any]) -> SkipReason | None:
    """What the pixels reveal. Each window, head and phase is judged alone, as one may have been corrected or scaled."""
    from quietscan.filters.nm.poisson import is_poisson

    if counts.min() < 0:
        return SkipReason.OTHER_UNITS
    parts: dict[tuple[object, ...], list[int]] = {}
    for stack in read_layout(dataset):
        phases = np.ones(len(stack.frames), int) if stack.phases is None else stack.phases
        for phase, frames in zip(phases, stack.frames, strict=True):
            parts.setdefault((stack.window, stack.heads, phase), []).extend(frames)
    maximum = stored_range(dataset)[1]
    return (
        None
        if all(is_poisson(counts[frames], maximum=maximum) for frames in parts.values())
        else SkipReason.NOT_POISSON
    )


def _scales(dataset: Dataset, slope: str | int) -> bool:
    """A slope of 0 is a field that was never filled in. One that cannot be read may mean anything."""
    return bool(text(dataset, slope)) and number(dataset, slope) not in (0, 1)


def _shifts(dataset: Dataset, intercept: str | int) -> bool:
    return bool(text(dataset, intercept)) and number(dataset, intercept) != 0
