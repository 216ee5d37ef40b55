"""Findings to add to real counts, and how much of them is left in the view that a reader forms.

Each is as faint as a reader could still rely on: its size is set by z, the number of standard deviations by which an
ideal observer sees it above the scan's own noise.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage

from quietscan.daemon.dicom.nm_layout import Stack
from quietscan.filters.nm.measures import osem, project
from quietscan.filters.nm.measures.search import at_z
from quietscan.filters.search import Array, blob, scattered

from .frames import spread

View = Callable[[Array], Array]  # from all of an object's frames to what a reader looks at

SPOT, STEADY, LATE = "spot", "steady focus in all frames summed", "late focus in the last third summed"
RADII = ("lesion near the axis", "lesion midway", "lesion far out")
_MOST_SPOTS, _MOST_LEVELS, _MOST_VIEWS = 20, 6, 6
_FEWEST_COUNTS = 1.0  # in a pixel of the reader's view, where a finding may go


@dataclass(frozen=True)
class Group:
    """Findings of one kind in one view."""

    name: str
    count: int
    width_mm: float
    z: float
    view: View
    core: Array  # their pixels above half height, in that view
    radius_mm: float | None = None


def summed(frames: Array, counts: Array) -> Array:
    return np.asarray(counts[frames].sum(axis=0, dtype=np.float64))


def reconstructed(stack: Stack, counts: Array) -> Array:
    assert stack.angles_deg is not None
    return osem(summed(stack.frames, counts), stack.angles_deg)


def add_findings(stack: Stack, counts: Array, marked: Array, pixel_mm: float, rng: np.random.Generator) -> list[Group]:
    """Adds Poisson counts to the stack's frames in `marked`."""
    if stack.angles_deg is not None:
        return _add_lesions(stack, counts, marked, pixel_mm, rng)
    views = spread(list(stack.frames.T), _MOST_VIEWS)
    return [group for frames in views for group in _add_spots(stack, frames, counts, marked, pixel_mm, rng)]


def width_pixels(width_mm: float, pixel_mm: float, side: int, least: float = 2.5) -> float:
    """No camera shows anything narrower than about 2.5 pixels, and a small-animal camera's field is small."""
    return max(min(width_mm / pixel_mm, side / 16), least)


def _add_spots(
    stack: Stack, frames: Array, counts: Array, marked: Array, pixel_mm: float, rng: np.random.Generator
) -> Iterator[Group]:
    durations = np.ones(len(frames)) if stack.durations_s is None else stack.durations_s
    late = np.cumsum(durations) > 2 / 3 * durations.sum() + 1e-6
    whole = np.ones(len(frames), bool)
    kinds = [(STEADY, whole), (LATE, late)] if stack.kind == "dynamic" and len(frames) > 2 else [(SPOT, whole)]
    width, z = width_pixels(10, pixel_mm, min(counts.shape[1:])), 7 if len(frames) == 1 else 8
    backgrounds = [ndimage.gaussian_filter(summed(frames[times], counts), 2) for _, times in kinds]
    body = backgrounds[-1] > max(_FEWEST_COUNTS, 0.01 * np.percentile(backgrounds[-1], 99))
    allowed = ndimage.minimum_filter(body, 2 * round(width) + 1, mode="constant")
    places = [place for place, _ in zip(scattered(allowed, 5 * width, rng), range(_MOST_SPOTS), strict=False)]
    for turn, ((name, times), background) in enumerate(zip(kinds, backgrounds, strict=True)):
        if blobs := [blob(body.shape, place, width) for place in places[turn :: len(kinds)]]:
            added = sum(at_z(z, one, np.maximum(background, _FEWEST_COUNTS)) for one in blobs)
            for frame, duration in zip(frames[times], durations[times], strict=True):
                marked[frame] += rng.poisson(added * duration / durations[times].sum())
            yield Group(
                name, len(blobs), width * pixel_mm, z, partial(summed, frames[times]), np.sum(blobs, axis=0) > 0.5
            )


def _add_lesions(stack: Stack, counts: Array, marked: Array, pixel_mm: float, rng: np.random.Generator) -> list[Group]:
    """In each of a few slices, one lesion in each third of the body's radius. Their counts are not attenuated."""
    assert stack.angles_deg is not None
    view = partial(reconstructed, stack)
    volume = ndimage.gaussian_filter(view(counts), 2)
    views = ndimage.gaussian_filter(summed(stack.frames, counts), 1.5, axes=(1, 2))
    width, z = width_pixels(12, pixel_mm, volume.shape[2]), 15
    radius = np.hypot(*(np.indices(volume.shape[1:]) - (volume.shape[2] - 1) / 2))
    body = (volume > 0.05 * np.percentile(volume, 99.5)) & (radius < volume.shape[2] / 2 - 1 - width)
    body = ndimage.minimum_filter(body, 3, mode="constant")
    if not body.any():
        return []
    background = np.maximum(views, max(np.median(views[:, body.any(axis=(1, 2))]), _FEWEST_COUNTS))
    third = (3 * radius / max(np.percentile(np.broadcast_to(radius, body.shape)[body], 98), 1)).astype(int)
    areas, reach = body.sum(axis=(1, 2)), int(np.ceil(1.5 * width))
    levels = [level for level in np.flatnonzero(areas > 0.3 * areas.max()) if reach <= level < len(volume) - reach]
    added, cores = np.zeros(views.shape), np.zeros((len(RADII), *volume.shape), bool)
    radii: list[list[float]] = [[] for _ in RADII]
    for level in spread(levels[:: 2 * reach + 1], _MOST_LEVELS):
        free, rows = body[level].copy(), slice(level - reach, level + reach + 1)
        for band in range(len(RADII)):
            if (place := next(scattered(free & (third == band), 0, rng), None)) is not None:
                lesion = blob((2 * reach + 1, *free.shape), np.r_[reach, place], width)
                free &= np.hypot(*(np.indices(free.shape) - place[:, None, None])) > 3 * width
                added[:, rows] += at_z(z, project(lesion * (lesion > 1e-3), stack.angles_deg), background[:, rows])
                cores[band, rows] |= lesion > 0.5
                radii[band].append(radius[tuple(place)] * pixel_mm)
    for frames in stack.frames:
        marked[frames] += rng.poisson(np.maximum(added, 0) / len(stack.frames))
    return [
        Group(name, len(found), width * pixel_mm, z, view, core, float(np.mean(found)))
        for name, found, core in zip(RADII, radii, cores, strict=True)
        if found
    ]
