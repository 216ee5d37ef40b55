"""What a derived image inherits and must not keep as it is: descriptions of the old pixels, and malformed values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.datadict import dictionary_VM
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from ..dicom.elements import standard_vr
from ..dicom.pixels import PixelFormat, overlay_bits, raw_frames
from ..dicom.technique import macros_in
from ..dicom.values import integer, items, number, numbers, private_tags, text, value_bytes
from .naming import MAX_IS

_EXTREMES = {Tag("SmallestImagePixelValue"): np.min, Tag("LargestImagePixelValue"): np.max}
_STALE_KEYWORDS = (
    "SmallestPixelValueInSeries",
    "LargestPixelValueInSeries",
    "SmallestImagePixelValueInPlane",
    "LargestImagePixelValueInPlane",
    "IconImageSequence",
    "HistogramSequence",
    "DigitalSignaturesSequence",
    "MACParametersSequence",
    "DataSetTrailingPadding",
    "InstanceCreationDate",
    "InstanceCreationTime",
    "InstanceCreatorUID",
)
_OF_THE_OLD_PIXELS = frozenset(map(Tag, _STALE_KEYWORDS))
# Each frame's minimum, maximum and total counts, in group 7FE3.
_SIEMENS_NM = "SIEMENS MED NM"
_MINIMA, _MAXIMA, _TOTALS = 0x14, 0x15, 0x16


def lift_overlays(dataset: Dataset) -> None:
    """Move each overlay out of the pixels' unused bits, which filtering clears, into Overlay Data (PS3.3 C.9.2)."""
    layout = PixelFormat.of(dataset)
    for group, bit in overlay_bits(dataset).items():
        first = group << 16
        if not layout.stored <= bit < layout.allocated:  # it is declared, but is nowhere
            del dataset[first : first + 0x10000]
            continue
        frames = list(raw_frames(dataset, layout, dataset.file_meta.TransferSyntaxUID))[: layout.frames]
        plane = np.packbits([frame.samples.astype(np.int32) >> bit & 1 for frame in frames], bitorder="little")
        described = {0x0010: layout.shape[0], 0x0011: layout.shape[1], 0x0100: 1, 0x0102: 0}
        for element, value in described.items():
            dataset.add_new(first | element, "US", value)
        dataset.add_new(first | 0x0050, "SS", [1, 1])
        dataset.add_new(first | 0x3000, "OW", plane.tobytes() + bytes(len(plane) % 2))
        if layout.frames > 1:
            dataset.add_new(first | 0x0015, "IS", layout.frames)
            dataset.add_new(first | 0x0051, "US", 1)


def describe_pixels(dataset: Dataset, frames: NDArray[Any]) -> None:
    _describe_extremes(dataset, frames)
    for group in items(dataset, "SharedFunctionalGroupsSequence"):
        for macro in macros_in(group):
            _describe_extremes(macro, frames)
    for group, frame in zip(items(dataset, "PerFrameFunctionalGroupsSequence"), frames, strict=False):
        for macro in macros_in(group):
            _describe_extremes(macro, frame)
    dataset.add_new("SamplesPerPixel", "US", 1)
    dataset.add_new("HighBit", "US", integer(dataset, "BitsStored") - 1)
    if text(dataset, "CountsAccumulated"):
        total = int(frames.sum(dtype="int64"))
        dataset.add_new("CountsAccumulated", "IS", total if total <= MAX_IS else None)
    _describe_frames_for_siemens(dataset, frames)


def _describe_extremes(holder: Dataset, pixels: NDArray[Any]) -> None:
    """`holder` is the data set, or a macro, where a legacy converted image keeps its sources' values."""
    for tag in _OF_THE_OLD_PIXELS.intersection(holder.keys()):
        del holder[tag]
    for tag, extreme in _EXTREMES.items():
        if tag in holder:
            holder.add_new(tag, "SS" if pixels.dtype.kind == "i" else "US", int(extreme(pixels)))


def _describe_frames_for_siemens(dataset: Dataset, frames: NDArray[Any]) -> None:
    """Siemens writes 32 bits for each frame, the high word first. Values in any other layout are removed."""
    tags = {offset: private_tags(dataset, 0x7FE3, _SIEMENS_NM, offset) for offset in (_MINIMA, _MAXIMA, _TOTALS)}
    old = {tag: value_bytes(dataset.get_item(tag, keep_deferred=True)) for found in tags.values() for tag in found}
    is_known = bool(tags[_MAXIMA]) and all(len(value) == 4 * len(frames) for value in old.values())
    is_known = is_known and not any(np.frombuffer(old[tag], "<u2")[::2].any() for tag in tags[_MAXIMA])
    for offset, statistic in ((_MINIMA, np.min), (_MAXIMA, np.max), (_TOTALS, np.sum)):
        for tag in tags[offset]:
            del dataset[tag]
            if is_known:
                values = statistic(frames.astype(np.int64), axis=(1, 2)).clip(0, 0xFFFFFFFF)
                dataset.add_new(tag, "OW", values.astype(">u4").view(">u2").astype("<u2").tobytes())


def mend_values(dataset: Dataset) -> None:
    """We read these as they were meant. A viewer might not, so the derived image says it in the standard's way."""
    if number(dataset, "RescaleSlope") == 0:
        for keyword in ("RescaleSlope", "RescaleIntercept", "RescaleType"):
            dataset.pop(keyword, None)
    if not items(dataset, "ModalityLUTSequence"):
        dataset.pop("ModalityLUTSequence", None)
    _mend_decimal_commas(dataset)


def _mend_decimal_commas(dataset: Dataset) -> None:
    for tag, element in list(dataset.items()):
        if not isinstance(element, RawDataElement):
            for item in element.value if element.VR == "SQ" else ():
                _mend_decimal_commas(item)
        elif standard_vr(int(tag)) == "DS" and b"," in (value := value_bytes(element)):
            # Where a value is missing, the comma may have been meant to separate two.
            count, least = len(numbers(dataset, tag)), int(dictionary_VM(tag).partition("-")[0])
            if count >= least:
                dataset[tag] = element._replace(value=value.replace(b",", b"."))
