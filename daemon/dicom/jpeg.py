"""Decoding a JPEG, JPEG-LS or JPEG 2000 frame with imagecodecs, and refusing what its decoders would make up."""

import re
import struct
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from . import lossless_jpeg
from .errors import Damaged
from .fragments import END_OF_IMAGE

JPEG_LS_FRAME = 0xF7
_LOSSLESS_FRAME, _HUFFMAN_TABLES, _START_OF_SCAN, _RESTART_INTERVAL, _JFIF = 0xC3, 0xC4, 0xDA, 0xDD, 0xE0
_IMAGE_SIZE, _CODING_STYLE, _START_OF_TILE = 0x51, 0x52, 0x90
_FRAME_MARKERS = (*range(0xC0, 0xC4), *range(0xC9, 0xCC), JPEG_LS_FRAME)
_PROGRESSIVE_FRAMES, _OTHER_BITS = (0xC2, 0xCA), b"\x5a" * 256
_RESTART = re.compile(rb"\xff\xff*([\xd0-\xd7])")
_END_OF_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_SPARE_BYTES = 8  # that an encoder may leave between a scan and the end marker

Shape = tuple[int, int, int]  # rows, columns, samples per pixel


@dataclass(frozen=True)
class Frame:
    samples: NDArray[Any]  # (rows, columns, samples per pixel), as the decoder gave them: not masked or sign-extended
    precision: int  # the bits that the stream says each has
    colour_space: str | None = None  # a Photometric Interpretation, where the stream knows better than the header


def _require_shape(found: Shape, described: Shape) -> None:
    """Before decoding, since a small stream can claim any size. Rows and columns may be swapped; see `codecs`."""
    if found not in (described, (described[1], described[0], described[2])):
        raise Damaged("a compressed frame is not of the size that its header gives")


def _segments(stream: bytes, until: int) -> tuple[dict[int, bytes], int]:
    """The marker segments that open a stream, by marker, and where the one that ends them starts."""
    segments: dict[int, bytes] = {}
    position = 2
    while (marker := stream[position + 1]) != until or stream[position] != 0xFF:
        if stream[position] == 0 or stream[position] == marker == 0xFF:  # filler between segments
            position += 1
            continue
        if stream[position] != 0xFF:
            raise ValueError
        length = int.from_bytes(stream[position + 2 : position + 4], "big")
        earlier = segments.get(marker, b"") if marker == _HUFFMAN_TABLES else b""
        segments[marker] = earlier + stream[position + 4 : position + 2 + length]
        position += 2 + length
    return segments, position


def from_jpeg(stream: bytes, described: Shape) -> Frame:
    """In the stream's own shape."""
    segments, scan = _segments(stream, until=_START_OF_SCAN)
    (kind,) = (marker for marker in _FRAME_MARKERS if marker in segments)
    precision, rows, columns, samples = struct.unpack_from(">BHHB", segments[kind])
    _require_shape(shape := (rows, columns, samples), described)
    data = scan + 2 + int.from_bytes(stream[scan + 2 : scan + 4], "big")
    is_one_scan = kind != JPEG_LS_FRAME and kind not in _PROGRESSIVE_FRAMES and stream[scan + 4] == samples
    # libjpeg takes any marker for the end of a scan, and fills in the rest.
    end = (_END_OF_SCAN if is_one_scan else re.compile(END_OF_IMAGE)).search(stream, data)
    body = stream[: end.start()] if end else stream[: len(stream.rstrip(b"\0")) + 1]
    body = body.rstrip(b"\xff")  # any marker may have these before it
    if kind == JPEG_LS_FRAME:
        decoded = _from_jpeg_ls(body)
        planar = samples > 1 and decoded.shape != shape
        return Frame(np.moveaxis(decoded, 0, -1) if planar else decoded.reshape(shape), precision)
    if kind == _LOSSLESS_FRAME and _HUFFMAN_TABLES not in segments:  # libjpeg would use those of a photograph
        raise ValueError
    parts = _RESTART.split(body[data:])
    if is_one_scan and any(marker[0] % 8 != index % 8 for index, marker in enumerate(parts[1::2])):
        raise ValueError  # libjpeg would fill the missing intervals with grey
    decoded = _by_libjpeg(body, samples)
    if kind == _LOSSLESS_FRAME and samples == 1 and precision > 8:
        described_scan = lossless_jpeg.Scan(
            intervals=[part.replace(b"\xff\0", b"\xff") for part in parts[::2]],
            restart_samples=int.from_bytes(segments.get(_RESTART_INTERVAL, b"")),
            codes=lossless_jpeg.huffman_codes(segments[_HUFFMAN_TABLES], stream[scan + 6] >> 4),
            precision=precision,
            predictor=stream[data - 3],
            point_transform=stream[data - 1] & 0x0F,
        )
        decoded = lossless_jpeg.verified(decoded, described_scan)
    elif not (end or is_one_scan):
        raise Damaged("a compressed frame is cut short")
    else:
        # With no end marker, filler may have been taken for the rest of the scan, so its very last bytes must count.
        needed = len(body.rstrip(b"\0")) - _SPARE_BYTES if end else len(body) - 3
        _require_in_step(decoded, body, samples, needed if is_one_scan and needed > data else None)
    colour_space = None
    if segments[kind][6::3].upper() == b"RGB":
        colour_space = "RGB"
    elif samples == 3 and kind != _LOSSLESS_FRAME and segments.get(_JFIF, b"").startswith(b"JFIF"):
        colour_space = "YBR_FULL"
    return Frame(decoded.reshape(shape), precision, colour_space)


def with_size_swapped(stream: bytes) -> bytes:
    """The JPEG stream with its own number of rows and of columns exchanged."""
    segments, _ = _segments(stream, until=_START_OF_SCAN)
    (old,) = (segments[marker] for marker in _FRAME_MARKERS if marker in segments)
    return stream.replace(old, old[:1] + old[3:5] + old[1:3] + old[5:], 1)


def _by_libjpeg(body: bytes, samples: int) -> NDArray[Any]:
    space = {1: "GRAYSCALE", 3: "RGB"}.get(samples)  # the same in and out keeps the samples as they were compressed
    return imagecodecs.jpeg8_decode(body + END_OF_IMAGE, colorspace=space, outcolorspace=space)


def _require_in_step(decoded: NDArray[Any], body: bytes, samples: int, needed: int | None) -> None:
    """libjpeg must have ended where the scan does: more bytes change nothing, and others from `needed` on do."""
    if not np.array_equal(decoded, _by_libjpeg(body + _OTHER_BITS, samples)):
        raise Damaged("a compressed frame is cut short")
    is_blank = decoded.min() == decoded.max()  # which libjpeg may make of any bytes
    if needed and not is_blank and np.array_equal(decoded, _by_libjpeg(body[:needed] + _OTHER_BITS, samples)):
        raise ValueError


def _from_jpeg_ls(body: bytes) -> NDArray[Any]:
    """Some encoders pad with zeros before the end marker. CharLS takes only those that are part of the scan."""
    scan = len(body.rstrip(b"\0"))
    for length in (len(body), *range(scan + 1, min(scan + 8, len(body)))):
        with suppress(RuntimeError):
            return imagecodecs.jpegls_decode(body[:length] + END_OF_IMAGE)
    return imagecodecs.jpegls_decode(body[:scan] + END_OF_IMAGE)


def from_jpeg_2000(stream: bytes, described: Shape) -> Frame:
    """In the stream's own shape."""
    segments, end = _segments(stream, until=_START_OF_TILE)
    right, bottom, left, top, *tile, samples, depth = struct.unpack_from(">2x6L8xHB", segments[_IMAGE_SIZE])
    _require_shape(shape := (bottom - top, right - left, samples), described)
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
