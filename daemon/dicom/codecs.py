"""One frame to and from each compression. The stream says which it is, since transfer syntaxes are mislabelled.

imagecodecs is called directly, and not as a plugin of pydicom's. That would choose the codec by the syntax, misread a
signed JPEG-LS stream with unused bits, and accept an RLE segment that is too long. A plugin would also need all the
checks in `jpeg`, since libjpeg turns half a frame into a whole one, and the Cornell encoder's into rubbish.
"""

import struct
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom import uid

from .errors import Damaged
from .fragments import START_OF_JPEG, START_OF_JPEG_2000, starts_frame
from .jpeg import JPEG_LS_FRAME, Frame, Shape, from_jpeg, from_jpeg_2000, with_size_swapped
from .lossless_jpeg import CLEARLY_SMOOTHER, roughness

__all__ = ["Frame", "decode", "encode"]

_DECODERS_ERRORS = (RuntimeError, ValueError, LookupError, struct.error)  # imagecodecs raises kinds of the first two
_RLE_HEADER = struct.Struct("<16L")


def decode(stream: bytes, shape: Shape, bits_allocated: int, is_rle: bool) -> Frame:
    """Raises Damaged. A library's own message may quote the stream, so it is dropped."""
    try:
        if is_rle and not starts_frame(stream):
            return _from_rle(stream, shape, bits_allocated)
        if START_OF_JPEG in stream[:16]:
            stream = stream[stream.index(START_OF_JPEG) :]
            frame = from_jpeg(stream, shape)
        else:
            frame = from_jpeg_2000(stream[stream.index(START_OF_JPEG_2000) :], shape)
        return frame if frame.samples.shape == shape else _from_swapped(frame, stream, shape)
    except _DECODERS_ERRORS:
        raise Damaged("a compressed frame is corrupt or cut short") from None


def encode(frame: NDArray[Any], bits_stored: int, syntax: str) -> bytes:
    """A greyscale frame of 8 or 16 bits, without loss."""
    # JPEG and JPEG-LS know no sign. With every allocated bit in the stream, a reader need not extend it.
    words, room = frame.view(f"<u{frame.itemsize}"), 4 * frame.nbytes + 4096
    if syntax == uid.RLELossless:
        return _to_rle(words)
    if syntax == uid.JPEGLSLossless:
        stream = bytes(imagecodecs.jpegls_encode(words, out=room))
        return stream[stream.index(START_OF_JPEG + bytes([JPEG_LS_FRAME])) :]  # DICOM has no SPIFF header
    if syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1):
        return bytes(imagecodecs.jpeg8_encode(words, lossless=True, predictor=1, bitspersample=8 * frame.itemsize))
    if syntax == uid.JPEG2000Lossless:
        precision = max(bits_stored, 8 * frame.itemsize - 7)
        return bytes(imagecodecs.jpeg2k_encode(frame, codecformat="j2k", reversible=True, bitspersample=precision))
    # PS3.5 8.2.14 asks RPCL for tile lengths, and for a lowest resolution of at most 64 pixels.
    decompositions = max(5, (max(frame.shape) // 64).bit_length())
    return bytes(imagecodecs.htj2k_encode(frame, reversible=True, tlm=True, resolutions=decompositions))


def _from_swapped(frame: Frame, stream: bytes, shape: Shape) -> Frame:
    """The stream has the header's rows as its columns. Only the right reading makes each row resemble the one above.

    Usually the encoder was given the two in the wrong order, and the samples are in the header's layout all the same.
    It may also have merely written them in the wrong order. If the header is wrong, no reading fits it.
    """
    readings = [frame, replace(frame, samples=frame.samples.reshape(shape))]
    if stream.startswith(START_OF_JPEG):
        with suppress(Damaged, *_DECODERS_ERRORS):
            readings.append(from_jpeg(with_size_swapped(stream), shape))
    steps = [roughness(reading.samples, reading.precision) for reading in readings]
    best, runner_up = np.argsort(steps).tolist()[:2]
    if best == 0 or steps[best] > CLEARLY_SMOOTHER * steps[runner_up]:
        raise Damaged("a compressed frame is not of the size that its header gives")
    return readings[int(best)]


def _from_rle(stream: bytes, shape: Shape, bits_allocated: int) -> Frame:
    """PS3.5 annex G: a PackBits segment for each byte of each sample, the most significant first."""
    pixels, width = shape[0] * shape[1], -(-bits_allocated // 8)
    count, *offsets = _RLE_HEADER.unpack_from(stream)
    if count != shape[2] * width or count > len(offsets):
        raise Damaged("a compressed frame is not of the size that its header gives")
    planes = np.empty((pixels, shape[2], width), np.uint8)
    for index, (start, stop) in enumerate(zip(offsets[:count], [*offsets[1:count], len(stream)], strict=True)):
        try:
            plane = _unpacked(stream[start:stop], pixels)
        except ValueError:
            if bits_allocated != 1:
                raise
            plane = np.unpackbits(_unpacked(stream[start:stop], -(-pixels // 8)), bitorder="little")
        planes[:, index // width, width - 1 - index % width] = plane[:pixels]
    return Frame(planes.view(f"<u{width}").reshape(shape), bits_allocated)


def _unpacked(segment: bytes, pixels: int) -> NDArray[np.uint8]:
    """Filler may follow the segment, but a run must end where the pixels do, or the decoder has lost its way."""
    for unpadded in (segment, segment[:-1]):
        with suppress(RuntimeError):
            if len(plane := imagecodecs.packbits_decode(unpadded)) == pixels:
                return np.frombuffer(plane, np.uint8)
    at = size = 0
    while size < pixels and at < len(segment):
        code = segment[at]
        at += code + 2 if code < 128 else 1 if code == 128 else 2
        size += code + 1 if code < 128 else 0 if code == 128 else 257 - code
    if size - pixels not in (0, 1) or at > len(segment):  # some encoders pad the pixels to an even number
        raise ValueError
    return np.frombuffer(imagecodecs.packbits_decode(segment[:at]), np.uint8)[:pixels]


def _to_rle(words: NDArray[Any]) -> bytes:
    planes = words.view(np.uint8).reshape(*words.shape, words.itemsize)
    packed = (
        bytes(imagecodecs.packbits_encode(np.ascontiguousarray(planes[..., byte]), axis=-1))
        for byte in reversed(range(words.itemsize))
    )
    segments = [segment + bytes(len(segment) % 2) for segment in packed]
    offsets = accumulate(map(len, segments[:-1]), initial=_RLE_HEADER.size)
    return _RLE_HEADER.pack(len(segments), *offsets, *[0] * (15 - len(segments))) + b"".join(segments)
