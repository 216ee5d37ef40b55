"""The patient's water-equivalent diameter in one axial slice, by AAPM Report 220. It is for the workers alone."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

_SAMPLES = 80  # at least, along the longer side
_SKIN_HU = -383  # as in the report's own example
_AIR_HU = -920  # below most of any lung
_THINNEST_LIMB_MM = 25  # what is thinner on average, and apart from the body, is the table or a lead
_SMALLEST_MM = 30


class Size(NamedTuple):
    diameter_mm: float
    cut_off: float  # the length along which the body meets the edge of the field, as a share of its girth
    mean_hu: float


def size_in(hu: NDArray[Any], padding: NDArray[np.bool_], pixel_mm: tuple[float, float]) -> Size | None:
    """Of the body with its limbs and lungs, and without the table. None if there is no body."""
    step = max(max(hu.shape) // _SAMPLES, 1)
    grid = np.s_[step // 2 :: step, step // 2 :: step]
    values, is_seen, (height, width) = hu[grid], ~padding[grid], (step * mm for mm in pixel_mm)
    solid = (values > _SKIN_HU) & is_seen
    # Without its outermost samples, the body no longer hangs together with the table's shell or a head rest.
    labels, count = ndimage.label(~_grown(~solid))
    if not count:
        return None
    areas = np.bincount(labels.ravel())[1:]
    is_kept = np.zeros(count + 1, bool)
    for index, (rows, columns) in enumerate(ndimage.find_objects(labels)):
        thickness = areas[index] / max((rows.stop - rows.start) / width, (columns.stop - columns.start) / height)
        is_kept[index + 1] = thickness + 2 * width > _THINNEST_LIMB_MM
    is_kept[1 + areas.argmax()] = True
    outline = _filled(_grown(is_kept[labels]) & solid)
    inside = values[_grown(outline) & is_seen]  # with the skin's partial volume
    diameter = 2 * math.sqrt(max(inside.size + float(inside.sum()) / 1000, 0) * height * width / math.pi)
    if diameter < _SMALLEST_MM:
        return None
    circle, frame = _fields(values.shape)
    unseen = ~is_seen if (solid & circle).any() else ~is_seen | _grown(circle)
    edge, area = (_grown(unseen) | frame) & ~unseen, np.count_nonzero(outline)
    is_in_air = 2 * np.count_nonzero(edge & (values < _AIR_HU)) > np.count_nonzero(edge)  # not so around a heart
    cut_off = min(_cut_samples(edge, outline, values) / (2 * math.sqrt(math.pi * area)), 1) if is_in_air else 1
    mean_hu = 1000 * (math.pi * diameter**2 / 4 / (area * height * width) - 1)
    return Size(diameter, float(cut_off), float(mean_hu))


def _cut_samples(edge: NDArray[np.bool_], outline: NDArray[np.bool_], values: NDArray[Any]) -> int:
    """How much of the edge is body. Lung between two stumps counts thrice, since all the chest wall is lost there."""
    if not (outline & edge).any():
        return 0
    rows, columns = np.nonzero(edge)
    around = np.argsort(np.arctan2(rows - rows.mean(), columns - columns.mean()))
    is_body, is_dense = outline[edge][around], values[edge][around] > _AIR_HU
    stretch = (np.cumsum(is_body) % np.count_nonzero(is_body))[~is_body]
    lengths = np.bincount(stretch)
    is_lung = (2 * np.bincount(stretch, is_dense[~is_body]) > lengths) & (3 * lengths < len(rows))  # a table is longer
    return int(is_body.sum() + 3 * lengths[is_lung].sum())


def _grown(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """By one sample. scipy's dilation takes ten times as long."""
    grown = mask.copy()
    grown[1:] |= mask[:-1]
    grown[:-1] |= mask[1:]
    grown[:, 1:] |= mask[:, :-1]
    grown[:, :-1] |= mask[:, 1:]
    return grown


def _filled(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Whatever has some of the mask on both sides, in its row and in its column."""

    def spans(lines: NDArray[np.bool_]) -> NDArray[np.bool_]:
        at = np.arange(lines.shape[1], dtype=np.int16)
        first, beyond = lines.argmax(1), (len(at) - lines[:, ::-1].argmax(1)) * lines.any(1)
        within: NDArray[np.bool_] = (at >= first.astype(np.int16)[:, None]) & (at < beyond.astype(np.int16)[:, None])
        return within

    return spans(mask) & spans(mask.T).T


@lru_cache(maxsize=8)
def _fields(shape: tuple[int, int]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """What lies outside the inscribed circle, which many scanners leave blank without saying so, and the border."""
    rows, columns = (np.arange(length) - (length - 1) / 2 for length in shape)
    frame = np.ones(shape, bool)
    frame[1:-1, 1:-1] = False
    return np.hypot(rows[:, None], columns) > max(shape) / 2 + 0.7, frame
