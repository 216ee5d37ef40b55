"""Proving that a lossless JPEG scan (T.81 annex H) was decoded in step, and reading those of two faulty encoders.

libjpeg returns an image whatever the scan holds. But the image says how many bits it takes to code, and a decoder that
lost its way ends elsewhere than the scan does.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .framing import FILLER

# By selection value, from the samples to the left, above, and above left.
_PREDICTORS: dict[int, Callable[..., NDArray[np.int32]]] = {
    1: lambda a, b, c: a,
    2: lambda a, b, c: b,
    3: lambda a, b, c: c,
    4: lambda a, b, c: a + b - c,
    5: lambda a, b, c: a + (b - c >> 1),
    6: lambda a, b, c: b + (a - c >> 1),
    7: lambda a, b, c: a + b >> 1,
}
_HALF, _LAST_CATEGORY = 1 << 15, 16
_CATEGORIES = np.frexp(np.arange(1 << 16).astype(np.int16).astype(float))[1]  # of each difference, modulo 2 ** 16
_HALVING_PREDICTORS = (5, 6, 7)  # modulo 2 ** 16, the others do not depend on the samples' sign
CLEARLY_SMOOTHER = 0.8
_SPARE_BYTES = 2  # some encoders flush more than they need, or pad to an even length with anything


class _Fit(IntEnum):
    """How a reading's end agrees with the scan's."""

    NONE = 0
    NEAR = 1  # filler, or a byte or two, is left over
    EXACT = 2  # only the ones that complete the last byte are


@dataclass(frozen=True)
class Scan:
    """Of one component."""

    intervals: list[bytes]  # the coded data between restart markers, without the zeros that are stuffed into it
    restart_samples: int  # zero without restarts
    codes: list[tuple[int, int]]  # each Huffman code's length and category, in the order of the codes
    precision: int
    predictor: int
    point_transform: int

    @property
    def first_prediction(self) -> int:
        return 1 << self.precision - self.point_transform - 1


def huffman_codes(tables: bytes, wanted: int) -> list[tuple[int, int]]:
    """One table of a stream's DHT segments. Raises ValueError if it is not there."""
    found = None
    while len(tables) > 17:
        lengths = [length for length, count in enumerate(tables[1:17], start=1) for _ in range(count)]
        if tables[0] & 0x0F == wanted and (found is None or tables[0] == wanted):
            found = list(zip(lengths, tables[17:], strict=False))
        tables = tables[17 + len(lengths) :]
    if found is None:
        raise ValueError
    return found


def verified(samples: NDArray[Any], scan: Scan) -> NDArray[Any]:
    """The image that the scan holds, given what libjpeg made of it. Raises ValueError where that cannot be known."""
    rows_in_interval = scan.restart_samples // samples.shape[1] or len(samples)
    differences = _differences(samples.astype(np.int32) >> scan.point_transform, scan, rows_in_interval)
    costs = np.zeros(256, np.uint8)
    for length, category in scan.codes:
        costs[category] = length + category % _LAST_CATEGORY  # the last has one member, and so no further bits
    row_bits = costs[_CATEGORIES].take(differences).sum(axis=1, dtype=np.int64)
    bits = np.add.reduceat(row_bits, range(0, len(samples), rows_in_interval)).tolist()
    intervals = list(zip(scan.intervals[: len(bits)], bits, strict=True))
    fit = min(_fit(*interval) for interval in intervals)
    halves = np.flatnonzero(differences == _HALF)
    # A first sample of 0 is the usual cause of that difference, and then its own bits tell whose scan this is.
    if len(halves) and (halves[-1] > 0 or _read_as_cornell(scan, 1)[0] == [-_HALF]):
        if len(intervals) > 1:
            fit = fit if fit == _Fit.EXACT else _Fit.NONE
        elif (theirs := _if_cornells(scan, samples.shape, fit)) is not None:
            return theirs
    if fit == _Fit.NONE:
        raise ValueError
    if scan.predictor in _HALVING_PREDICTORS and not scan.point_transform and samples.max() >= _HALF:
        cuts = range(rows_in_interval, len(samples), rows_in_interval)
        parts = zip(np.split(samples, cuts), np.split(differences, cuts), strict=True)
        signed = np.concatenate([_predicted_as_signed(*part, scan.predictor) for part in parts])
        if roughness(signed, scan.precision) < CLEARLY_SMOOTHER * roughness(samples, scan.precision):
            return signed
    return samples


def roughness(samples: NDArray[Any], precision: int) -> float:
    """The mean step from one row to the next, modulo the range, since the samples may be signed."""
    wide, levels = samples.astype(np.int64), 1 << precision
    steps = (np.roll(wide, 1, axis=0) - wide) % levels
    return float(np.minimum(steps, levels - steps).mean())


def _predicted_as_signed(samples: NDArray[Any], differences: NDArray[np.uint16], predictor: int) -> NDArray[np.uint16]:
    """The image as an encoder meant it that predicted from signed samples; DCMTK calls that the predictor 6 overflow.

    Both readings stay in step, but the wrong one jumps by half the range wherever the samples change sign.
    """
    (rows, columns), steps = samples.shape, differences.ravel()
    values = samples.astype(np.int16).astype(np.int32).ravel()  # the first row and column are the same either way
    for diagonal in range(2, rows + columns - 1):  # each needs only the two before it
        at = np.arange(max(1, diagonal - columns + 1), min(rows, diagonal)) * (columns - 1) + diagonal
        predicted = _PREDICTORS[predictor](values[at - 1], values[at - columns], values[at - columns - 1])
        values[at] = (predicted + steps[at]).astype(np.int16)
    return values.astype(np.uint16).reshape(samples.shape)


def _if_cornells(scan: Scan, shape: tuple[int, ...], standard_fit: _Fit) -> NDArray[np.uint16] | None:
    """None if the scan is not Cornell's. Huffman codes fall back into step, so both readings can end rightly."""
    read, bits = _read_as_cornell(scan, shape[0] * shape[1])
    if (fit := _fit(scan.intervals[0], bits)) < max(standard_fit, _Fit.NEAR):
        return None
    differences = np.reshape(read, shape)
    large = np.abs(differences[np.abs(differences) >= _HALF])
    is_certain = bool((large == _HALF).all())  # by chance, one time in 2 ** 15
    # Undo the first predictor: down the first column, then along each row.
    differences[:, 0] = scan.first_prediction + differences[:, 0].cumsum()
    values = differences.cumsum(axis=1)
    if scan.predictor == 1 and not is_certain and (values >> 16).any():
        return None  # the encoder that writes such differences does not wrap around
    if scan.predictor != 1 or not (is_certain or fit > standard_fit):
        raise ValueError
    return np.asarray(values << scan.point_transform, np.uint16)


def _differences(values: NDArray[np.int32], scan: Scan, rows_in_interval: int) -> NDArray[np.uint16]:
    predicted = np.empty_like(values)
    predicted[1:, 1:] = _PREDICTORS[scan.predictor](values[1:, :-1], values[:-1, 1:], values[:-1, :-1])
    predicted[1:, 0] = values[:-1, 0]
    predicted[::rows_in_interval, 1:] = values[::rows_in_interval, :-1]
    predicted[::rows_in_interval, 0] = scan.first_prediction
    return (values - predicted).astype(np.uint16)


def _fit(data: bytes, bits: int) -> _Fit:
    end, padding = -(-bits // 8), (1 << -bits % 8) - 1
    if not 0 < end <= len(data):
        return _Fit.NONE
    if end == len(data) and data[-1] & padding == padding:
        return _Fit.EXACT
    # A scan that ends within filler may have been cut short, with the filler taken for the rest of it.
    is_filled = not data[end:].strip(FILLER) and any(data[max(end - 2, 0) : end])
    return _Fit.NEAR if len(data) - end <= _SPARE_BYTES or is_filled else _Fit.NONE


def _read_as_cornell(scan: Scan, count: int) -> tuple[list[int], int]:
    """The differences, and the bits that they take; more than there are if the scan cannot be read this way.

    Cornell's encoder follows the last category with 16 bits, as it does the others with theirs. The standard has none.
    """
    by_next_bits = list(chain.from_iterable([code] * (1 << 16 - code[0]) for code in scan.codes))
    data, differences, at = scan.intervals[0] + bytes(5), [], 0
    for _ in range(count):
        ahead = int.from_bytes(data[at >> 3 : (at >> 3) + 5]) >> 8 - (at & 7) & 0xFFFFFFFF
        if ahead >> 16 >= len(by_next_bits) or at > 8 * len(scan.intervals[0]):
            return [], 8 * len(data)
        length, category = by_next_bits[ahead >> 16]
        value = ahead >> 32 - length - category & (1 << category) - 1
        differences.append(value if 2 * value >> category else value + 1 - (1 << category))
        at += length + category
    return differences, at
