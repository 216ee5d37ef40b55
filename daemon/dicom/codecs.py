"""One frame to and from each compression. The stream says which it is, since transfer syntaxes are mislabelled."""

import struct
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom import uid

from .errors import Damaged
from .fragments import END_OF_IMAGE, START_OF_JPEG, START_OF_JPEG_2000, starts_frame

_LOSSLESS_FRAME, _JPEG_LS_FRAME, _HUFFMAN_TABLES, _START_OF_SCAN, _JFIF = 0xC3, 0xF7, 0xC4, 0xDA, 0xE0
_IMAGE_SIZE, _CODING_STYLE, _START_OF_TILE = 0x51, 0x52, 0x90
_FRAME_MARKERS = (*range(0xC0, 0xC4), *range(0xC9, 0xCC), _JPEG_LS_FRAME)
_PROGRESSIVE_FRAMES, _OTHER_BITS = (0xC2, 0xCA), b"\x5a" * 256
_RLE_HEADER, _NO_RUN = struct.Struct("<16L"), b"\x80"


@dataclass(frozen=True)
class Frame:
    samples: NDArray[Any]  # (rows, columns, samples per pixel), as the decoder gave them: not masked or sign-extended
    precision: int  # the bits that the stream says each has
    colour_space: str | None = None  # a Photometric Interpretation, where the stream knows better than the header


def decode(stream: bytes, shape: tuple[int, int, int], bits_allocated: int, is_rle: bool) -> Frame:
    """Raises Damaged. A library's own message may quote the stream, so it is dropped."""
    try:
        if is_rle and not starts_frame(stream):
            return _from_rle(stream, shape, bits_allocated)
        if START_OF_JPEG in stream[:16]:
            return _from_jpeg(stream[stream.index(START_OF_JPEG) :], shape)
        return _from_jpeg_2000(stream[stream.index(START_OF_JPEG_2000) :], shape)
    except (RuntimeError, ValueError, LookupError, struct.error):  # imagecodecs raises kinds of the first two
        raise Damaged("a compressed frame is corrupt or cut short") from None


def encode(frame: NDArray[Any], bits_stored: int, syntax: str) -> bytes:
    """A greyscale frame of 8 or 16 bits, without loss."""
    # JPEG and JPEG-LS know no sign. With every allocated bit in the stream, a reader need not extend it.
    words, room = frame.view(f"<u{frame.itemsize}"), 4 * frame.nbytes + 4096
    if syntax == uid.RLELossless:
        return _to_rle(words)
    if syntax == uid.JPEGLSLossless:
        stream = bytes(imagecodecs.jpegls_encode(words, out=room))
        return stream[stream.index(START_OF_JPEG + bytes([_JPEG_LS_FRAME])) :]  # DICOM has no SPIFF header
    if syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1):
        return bytes(imagecodecs.jpeg8_encode(words, lossless=True, predictor=1, bitspersample=8 * frame.itemsize))
    if syntax == uid.JPEG2000Lossless:
        precision = max(bits_stored, 8 * frame.itemsize - 7)
        return bytes(imagecodecs.jpeg2k_encode(frame, codecformat="j2k", reversible=True, bitspersample=precision))
    # PS3.5 8.2.14 asks RPCL for tile lengths, and for a lowest resolution of at most 64 pixels.
    decompositions = max(5, (max(frame.shape) // 64).bit_length())
    return bytes(imagecodecs.htj2k_encode(frame, reversible=True, tlm=True, resolutions=decompositions))


def _require_shape(found: tuple[int, int, int], described: tuple[int, int, int]) -> None:
    """Before decoding, since a small stream can claim any size."""
    if found != described:
        raise Damaged("a compressed frame is not of the size that its header gives")


def _segments(stream: bytes, until: int) -> tuple[dict[int, bytes], int]:
    """The marker segments that open a stream, by marker, and where the one that ends them starts."""
    segments, position = {}, 2
    while (marker := stream[position + 1]) != until or stream[position] != 0xFF:
        if stream[position] == 0 or stream[position] == marker == 0xFF:  # filler between segments
            position += 1
            continue
        if stream[position] != 0xFF:
            raise ValueError
        length = int.from_bytes(stream[position + 2 : position + 4], "big")
        segments[marker] = stream[position + 4 : position + 2 + length]
        position += 2 + length
    return segments, position


def _from_jpeg(stream: bytes, shape: tuple[int, int, int]) -> Frame:
    segments, scan = _segments(stream, until=_START_OF_SCAN)
    (kind,) = (marker for marker in _FRAME_MARKERS if marker in segments)
    precision, rows, columns, samples = struct.unpack_from(">BHHB", segments[kind])
    _require_shape((rows, columns, samples), shape)
    end = stream.find(END_OF_IMAGE, scan)
    body = stream[:end] if end >= 0 else stream[: len(stream.rstrip(b"\0")) + 1]
    body = body.rstrip(b"\xff")  # any marker may have these before it
    if kind == _JPEG_LS_FRAME:
        decoded = _from_jpeg_ls(body)
        planar = samples > 1 and decoded.shape != shape
        return Frame(np.moveaxis(decoded, 0, -1) if planar else decoded.reshape(shape), precision)
    if kind == _LOSSLESS_FRAME and _HUFFMAN_TABLES not in segments:  # libjpeg would use those of a photograph
        raise ValueError
    # The same colour space in and out keeps the samples as they were compressed.
    space = {1: "GRAYSCALE", 3: "RGB"}.get(samples)

    def decoded_from(scans: bytes) -> NDArray[Any]:
        return imagecodecs.jpeg8_decode(scans + END_OF_IMAGE, colorspace=space, outcolorspace=space)

    # libjpeg makes up what is missing. A scan is whole if more bytes would change nothing. With no end marker, it must
    # also be the only scan and use its last bytes, or filler may have been taken for the rest of it.
    decoded = decoded_from(body)
    is_whole = np.array_equal(decoded, decoded_from(body + _OTHER_BITS))
    if end < 0:
        used = not np.array_equal(decoded, decoded_from(body[:-3] + _OTHER_BITS))
        is_whole &= used and samples == 1 and kind not in _PROGRESSIVE_FRAMES
    if not is_whole:
        raise Damaged("a compressed frame is cut short")
    colour_space = None
    if segments[kind][6::3].upper() == b"RGB":
        colour_space = "RGB"
    elif samples == 3 and kind != _LOSSLESS_FRAME and segments.get(_JFIF, b"").startswith(b"JFIF"):
        colour_space = "YBR_FULL"
    return Frame(decoded.reshape(shape), precision, colour_space)


def _from_jpeg_ls(body: bytes) -> NDArray[Any]:
    """Some encoders pad with zeros before the end marker. CharLS takes only those that are part of the scan."""
    scan = len(body.rstrip(b"\0"))
    for length in (len(body), *range(scan + 1, min(scan + 8, len(body)))):
        with suppress(RuntimeError):
            return imagecodecs.jpegls_decode(body[:length] + END_OF_IMAGE)
    return imagecodecs.jpegls_decode(body[:scan] + END_OF_IMAGE)


def _from_jpeg_2000(stream: bytes, shape: tuple[int, int, int]) -> Frame:
    segments, end = _segments(stream, until=_START_OF_TILE)
    right, bottom, left, top, *tile, samples, depth = struct.unpack_from(">2x6L8xHB", segments[_IMAGE_SIZE])
    _require_shape((bottom - top, right - left, samples), shape)
    is_one_part = tile[0] >= right and tile[1] >= bottom and stream[end + 11] == 1
    while stream[end : end + 2] == bytes([0xFF, _START_OF_TILE]):
        length = int.from_bytes(stream[end + 6 : end + 10], "big")
        end = end + length if length else stream.index(END_OF_IMAGE, end)
    if not stream.startswith(END_OF_IMAGE, end) and not (is_one_part and 0 <= len(stream) - end <= 1):
        raise Damaged("a compressed frame is cut short")
    decoded = imagecodecs.jpeg2k_decode(stream[:end] + END_OF_IMAGE, planar=False)
    # The decoder undoes the stream's own colour transform, and converts subsampled YBR.
    is_rgb = samples == 3 and (segments[_CODING_STYLE][4] == 1 or segments[_IMAGE_SIZE][40] > 1)
    return Frame(decoded.reshape(shape), (depth & 0x7F) + 1, "RGB" if is_rgb else None)


def _from_rle(stream: bytes, shape: tuple[int, int, int], bits_allocated: int) -> Frame:
    """PS3.5 annex G: a PackBits segment for each byte of each sample, the most significant first."""
    pixels, width = shape[0] * shape[1], -(-bits_allocated // 8)
    count, *offsets = _RLE_HEADER.unpack_from(stream)
    if count != shape[2] * width or count > len(offsets):
        raise Damaged("a compressed frame is not of the size that its header gives")
    planes = np.empty((pixels, shape[2], width), np.uint8)
    for index, (start, stop) in enumerate(zip(offsets[:count], [*offsets[1:count], len(stream)], strict=True)):
        plane = _unpacked(stream[start:stop])
        if bits_allocated == 1 and len(plane) < pixels:
            plane = np.unpackbits(plane, bitorder="little")
        if len(plane) < pixels:
            raise Damaged("a compressed frame is cut short")
        planes[:, index // width, width - 1 - index % width] = plane[:pixels]
    return Frame(planes.view(f"<u{width}").reshape(shape), bits_allocated)


def _unpacked(segment: bytes) -> NDArray[np.uint8]:
    try:
        return np.frombuffer(imagecodecs.packbits_decode(segment), np.uint8)
    except RuntimeError:
        # Filler can look like an unfinished run. Finish it in two ways, and keep what does not depend on the way.
        first, second = (
            np.frombuffer(imagecodecs.packbits_decode(segment + more + _NO_RUN * 130), np.uint8)
            for more in (b"", b"\0")
        )
        size = min(len(first), len(second))
        return first[: np.append(np.flatnonzero(first[:size] != second[:size]), size)[0]]


def _to_rle(words: NDArray[Any]) -> bytes:
    planes = words.view(np.uint8).reshape(*words.shape, words.itemsize)
    packed = (
        bytes(imagecodecs.packbits_encode(np.ascontiguousarray(planes[..., byte]), axis=-1))
        for byte in reversed(range(words.itemsize))
    )
    segments = [segment + bytes(len(segment) % 2) for segment in packed]
    offsets = accumulate(map(len, segments[:-1]), initial=_RLE_HEADER.size)
    return _RLE_HEADER.pack(len(segments), *offsets, *[0] * (15 - len(segments))) + b"".join(segments)
