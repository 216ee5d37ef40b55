"""An object's pixel data as stored values, and back, with the attributes that describe its encoding."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.encaps import encapsulate
from pydicom.tag import BaseTag

from .. import MB
from . import codecs
from .elements import PIXEL_DATA, UNDEFINED
from .errors import Damaged
from .fragments import compressed_frames
from .framing import FILLER
from .header import decoded_bytes
from .syntaxes import is_decoded
from .values import frame_count, integer, text, value_bytes
from .writer import is_encapsulated

MAX_DECODED_BYTES = 1024 * MB

_LOSSY_METHODS = {
    uid.JPEGBaseline8Bit: "ISO_10918_1",
    uid.JPEGExtended12Bit: "ISO_10918_1",
    uid.JPEGLSNearLossless: "ISO_14495_1",
    uid.JPEG2000: "ISO_15444_1",
    uid.HTJ2K: "ISO_15444_15",
}


@dataclass(frozen=True)
class PixelFormat:
    shape: tuple[int, int, int]  # rows, columns, samples
    frames: int
    allocated: int
    stored: int  # counted from bit 0
    signed: bool

    @classmethod
    def of(cls, dataset: Dataset) -> "PixelFormat":
        shape = integer(dataset, "Rows"), integer(dataset, "Columns"), max(integer(dataset, "SamplesPerPixel"), 1)
        allocated, stored = integer(dataset, "BitsAllocated"), integer(dataset, "BitsStored")
        if min(shape) < 1 or allocated not in (1, 8, 16, 32, 64):
            raise Damaged("its rows, columns or bits allocated are missing or not standard")
        if decoded_bytes(dataset) * (8 if allocated == 1 else 1) > MAX_DECODED_BYTES:
            raise Damaged(f"it decodes to more than {MAX_DECODED_BYTES // MB} MB")
        if not 0 < stored <= allocated or integer(dataset, "HighBit") not in (0, stored - 1):
            stored = allocated  # nobody can tell which bits count, so all are kept
        return cls(shape, frame_count(dataset), allocated, stored, bool(integer(dataset, "PixelRepresentation")))

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"<{'i' if self.signed else 'u'}{-(-self.allocated // 8)}")

    @property
    def limits(self) -> tuple[int, int]:
        levels = 1 << self.stored
        return (-levels // 2, levels // 2 - 1) if self.signed else (0, levels - 1)

    def values(self, frame: codecs.Frame, lossy: bool) -> NDArray[Any]:
        """Masked and sign-extended. Unused bits may hold anything, and the JPEG and RLE streams know no sign."""
        samples, (lowest, highest) = frame.samples, self.limits
        if self.allocated == 1:
            return np.asarray(samples != 0, np.uint8)
        if frame.precision > self.allocated and int(np.abs(samples.astype(np.int64)).max()) >> self.allocated:
            raise Damaged("a compressed frame has more bits than its header allocates")
        if lossy and frame.precision > self.stored and self.signed == (samples.dtype.kind == "i"):
            overshoot = max(lowest - int(samples.min()), int(samples.max()) - highest)
            if overshoot <= (highest - lowest) // 16:  # ringing, which a mask would wrap from white to black
                samples = samples.clip(lowest, highest)
        unused = self.allocated - min(self.stored, frame.precision)
        words = samples.astype(self.dtype, copy=False)
        return words << unused >> unused if unused else words


def stored_range(dataset: Dataset) -> tuple[int, int]:
    return PixelFormat.of(dataset).limits


def is_compressed(dataset: Dataset) -> bool:
    element = dataset.get_item(PIXEL_DATA, keep_deferred=True)
    return element is not None and is_encapsulated(element)


def pixel_bytes(dataset: Dataset) -> bytes:
    element = dataset.get_item(PIXEL_DATA, keep_deferred=True)
    return b"" if element is None else value_bytes(element)


def has_uncounted_pixels(dataset: Dataset) -> bool:
    """Whether there is more of an image than its header describes, which a derived image would lose."""
    layout, data = PixelFormat.of(dataset), pixel_bytes(dataset)
    if is_compressed(dataset):
        return len(compressed_frames(data, layout.frames)) > layout.frames
    frame_bytes, surplus = decoded_bytes(dataset) // layout.frames, data[decoded_bytes(dataset) :]
    is_padding = len(surplus) < max(frame_bytes // layout.shape[0], 2) or not surplus.strip(FILLER)
    return len(surplus) >= max(frame_bytes, 2) or not is_padding


def raw_frames(dataset: Dataset, layout: PixelFormat, syntax: str) -> Iterator[codecs.Frame]:
    """With their unused bits. Compressed data may hold more frames than its header says, but never fewer."""
    data = pixel_bytes(dataset)
    if not is_decoded(syntax):
        raise Damaged("its transfer syntax is one that quietscan does not decode")
    if is_compressed(dataset):
        streams = compressed_frames(data, layout.frames)
        if len(streams) < layout.frames:
            raise Damaged(f"its pixel data has {len(streams):,} of {layout.frames:,} compressed frames")
        if len(streams) * decoded_bytes(dataset) > layout.frames * MAX_DECODED_BYTES:
            raise Damaged(f"it decodes to more than {MAX_DECODED_BYTES // MB} MB")
        return (codecs.decode(stream, layout.shape, layout.allocated, syntax == uid.RLELossless) for stream in streams)
    if layout.allocated == 1 or len(data) < decoded_bytes(dataset):
        raise Damaged("its pixel data is not of the size that its header gives")
    words = np.frombuffer(data, layout.dtype, decoded_bytes(dataset) // layout.dtype.itemsize)
    return (codecs.Frame(frame, layout.allocated) for frame in words.reshape(layout.frames, *layout.shape))


def stored_frames(dataset: Dataset) -> NDArray[Any]:
    """A greyscale image's stored values, as (frames, rows, columns) in its own integer type."""
    layout, syntax = PixelFormat.of(dataset), dataset.file_meta.TransferSyntaxUID
    if layout.shape[2] > 1:
        raise Damaged("it is a colour image")
    frames = np.empty((layout.frames, *layout.shape[:2]), layout.dtype)
    for target, frame in zip(frames, raw_frames(dataset, layout, syntax), strict=False):
        target[:] = layout.values(frame, syntax in _LOSSY_METHODS)[..., 0]
    return frames


def overlay_bits(dataset: Dataset) -> dict[int, int]:
    """For each overlay group that has no Overlay Data, the bit of the pixels that it says it is in."""
    groups = (group for group in range(0x6000, 0x6020, 2) if (group << 16 | 0x0102) in dataset)
    return {group: integer(dataset, group << 16 | 0x0102) for group in groups if (group << 16 | 0x3000) not in dataset}


def decompress(dataset: Dataset, syntax: str) -> None:
    """Any image, colour included. `syntax` is the one that it was compressed in."""
    layout, colour_space, frames = PixelFormat.of(dataset), None, []
    overlays = sum({1 << bit for bit in overlay_bits(dataset).values() if layout.stored <= bit < layout.allocated})
    unsigned = f"<u{layout.dtype.itemsize}"
    for frame in raw_frames(dataset, layout, syntax):
        values = layout.values(frame, syntax in _LOSSY_METHODS).view(unsigned)
        frames.append(values ^ (values ^ frame.samples.astype(unsigned)) & overlays if overlays else values)
        colour_space = frame.colour_space
    if layout.shape[2] > 1:
        # Decoders return every sample of every pixel, interleaved, whatever the stream's subsampling was.
        declared = text(dataset, "PhotometricInterpretation").removesuffix("_422")
        colour_space = colour_space or ("RGB" if declared in ("YBR_ICT", "YBR_RCT") else declared)
        dataset.add_new("PhotometricInterpretation", "CS", colour_space)
        dataset.add_new("PlanarConfiguration", "US", 0)
    stacked = np.stack(frames)
    data = np.packbits(stacked, bitorder="little") if layout.allocated == 1 else stacked
    _replace(dataset, data.tobytes(), "OW" if layout.allocated > 8 else "OB", syntax, compressed=False)


def set_frames(dataset: Dataset, frames: NDArray[Any], syntax: uid.UID) -> None:
    """Give a greyscale image these stored values, in a lossless syntax. Raises Damaged unless they would come back."""
    layout, old_syntax = PixelFormat.of(dataset), dataset.file_meta.TransferSyntaxUID
    lowest, highest = layout.limits
    fits = frames.shape == (layout.frames, *layout.shape[:2]) and frames.dtype == layout.dtype
    if not fits or layout.shape[2] > 1 or frames.min() < lowest or frames.max() > highest:
        raise Damaged("the pixels to be written do not fit its header")
    if not syntax.is_compressed:
        _replace(dataset, frames.tobytes(), "OW" if layout.allocated > 8 else "OB", old_syntax, compressed=False)
    else:
        streams = (codecs.encode(np.ascontiguousarray(frame), layout.stored, syntax) for frame in frames)
        _replace(dataset, encapsulate(list(streams)), "OB", old_syntax, compressed=True)
    dataset.file_meta.TransferSyntaxUID = syntax
    if syntax.is_compressed and not np.array_equal(stored_frames(dataset), frames):
        raise Damaged("its pixels changed on being compressed")


def _replace(dataset: Dataset, data: bytes, vr: str, old_syntax: str, compressed: bool) -> None:
    """Put new pixel data in, and bring into line whatever described the old encoding."""
    always_lossy = old_syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
    undeclared = old_syntax in _LOSSY_METHODS and not text(dataset, "LossyImageCompression")
    if is_compressed(dataset) and (always_lossy or undeclared):
        dataset.add_new("LossyImageCompression", "CS", "01")
        if "LossyImageCompressionMethod" not in dataset:
            dataset.add_new("LossyImageCompressionMethod", "CS", _LOSSY_METHODS[uid.UID(old_syntax)])
    for keyword in ("ExtendedOffsetTable", "ExtendedOffsetTableLengths", "EncapsulatedPixelDataValueTotalLength"):
        dataset.pop(keyword, None)
    tag = BaseTag(PIXEL_DATA)
    dataset[tag] = RawDataElement(tag, vr, UNDEFINED if compressed else len(data), data, 0, False, True)


def decompress_icons(dataset: Dataset, syntax: str) -> None:
    """Pixel data within a sequence may be compressed only as the object is. A preview that cannot be decoded goes."""
    for element in list(dataset.values()):
        if isinstance(element, DataElement) and element.VR == "SQ":
            for item in list(element.value):
                decompress_icons(item, syntax)
                try:
                    if is_compressed(item):
                        decompress(item, syntax)
                except Damaged:
                    dataset.pop(element.tag, None)
