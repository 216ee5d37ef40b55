"""Finding a phantom's round inserts and its uniform regions in a series of slices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, optimize, special

from ..arrays import Floats, Mask
from .section import Section, robust_sd, smoothing_pixels
from .spectrum import central_squares
from .types import Curve, Image, Square

DIAMETERS_MM = (9.0, 60.0)
_SLABS_MM = (8, 30, np.inf)  # a faint insert shows only in a thick slab, and a short one only in a thin slab
_EDGE_REACH_MM, _SQUARE_MM, _MARGIN_MM = 8, 24, 1.5
_LEAST_SD_HU = 0.25  # so that a simulation without noise has a threshold too


@dataclass(frozen=True)
class Insert:
    """Lengths are in pixels."""

    centre: tuple[float, float]
    radius: float
    reach: float  # how far to either side of its edge there is nothing else
    slices: tuple[int, ...]  # those that it passes right through

    @property
    def box(self) -> Square:
        down, across = (slice(max(int(at - 2 * self.radius), 0), int(at + 2 * self.radius) + 2) for at in self.centre)
        return down, across

    def distances(self, shape: tuple[int, ...]) -> Image:
        """From the centre, for the pixels of `box`."""
        down, across = (np.arange(n)[part] - at for n, part, at in zip(shape, self.box, self.centre, strict=True))
        return np.asarray(np.hypot(down[:, None], across))

    def core(self, shape: tuple[int, ...]) -> Mask:
        """Where in `box` its CT number is read: the middle 60% of its diameter."""
        return self.distances(shape) <= 0.6 * self.radius

    def surround(self, shape: tuple[int, ...]) -> Mask:
        outside = self.distances(shape) - self.radius
        return np.asarray((outside >= 0.5 * self.reach) & (outside <= self.reach))


@dataclass(frozen=True)
class Layout:
    """Slices are numbered as they were given."""

    inserts: list[Insert]
    uniform: dict[int, Mask]  # for the slices of the plainest module, where there is only its material
    squares: dict[int, list[Square]]  # in those, for the noise power spectrum


def find_layout(images: Sequence[Image], sections: Sequence[Section], spacing_mm: float, pitch_mm: float) -> Layout:
    """For slices of one phantom, in order along its axis and `pitch_mm` apart."""
    busy = [_features(section.residual, section.outline) for section in sections]
    inserts: list[Insert] = []
    for slab in _slabs(len(images), pitch_mm):
        residual = np.mean([sections[index].residual for index in slab], axis=0)
        outline = np.logical_and.reduce([sections[index].outline for index in slab])
        if not outline.any():
            continue
        faint = _features(residual, outline)
        for index in slab if len(slab) * pitch_mm <= 1.5 * _SLABS_MM[1] else ():
            busy[index] |= faint
        for centre, radius in _round_parts(residual, outline, spacing_mm):
            guess = Insert(centre, radius, radius, tuple(slab))
            if not any(_is_same(guess, other) for other in inserts):
                insert = _fitted(guess, images, sections, spacing_mm)
                if insert and not any(_is_same(insert, other) for other in inserts):
                    inserts.append(insert)
    for insert in inserts:
        for index in range(max(min(insert.slices) - 1, 0), min(max(insert.slices) + 2, len(images))):
            busy[index][insert.box] |= insert.distances(busy[index].shape) <= insert.radius
    uniform = _plainest(sections, busy, spacing_mm)
    return Layout(_clockwise(inserts, sections[0].centre), uniform, _squares(uniform, sections, spacing_mm))


def _slabs(count: int, pitch_mm: float) -> Iterator[range]:
    for parts in sorted({int(np.clip(round(count * pitch_mm / thickness), 1, count)) for thickness in _SLABS_MM})[::-1]:
        yield from (range(part * count // parts, (part + 1) * count // parts) for part in range(parts))


def _noise(residual: Floats, outline: Mask) -> float:
    return max(robust_sd(residual[outline][::7]), _LEAST_SD_HU)


def _features(residual: Floats, outline: Mask) -> Mask:
    """At 5 SDs noise alone is all but never taken, so the regions that are left hold a fair sample of it."""
    return np.asarray(np.abs(residual) > 5 * _noise(residual, outline) + 0.5)


def _round_parts(residual: Floats, outline: Mask, spacing_mm: float) -> Iterator[tuple[tuple[float, float], float]]:
    """Centres and radii of what is round when cut at about half its own height."""
    lowest = 2.5 * _noise(residual, outline)
    least, most = (np.pi / 4 * (diameter / spacing_mm) ** 2 for diameter in DIAMETERS_MM)
    for signed in (residual * outline, -residual * outline):
        for level in lowest * 2.0 ** np.arange(np.log2(max(signed.max() / lowest, 1))):
            labels = ndimage.label(signed > level)[0]
            areas, boxes = np.bincount(labels.ravel())[1:], ndimage.find_objects(labels)
            for label in np.flatnonzero((areas > 0.6 * least) & (areas < 1.3 * most)):
                box = boxes[label]
                part = labels[box] == label + 1
                points = np.argwhere(part)
                longest = 2 * np.sqrt(np.linalg.eigvalsh(np.cov(points.T))[-1]) if len(points) > 4 else np.inf
                if len(points) > 0.7 * np.pi * longest**2 and signed[box][part].max() < 3.5 * level:
                    row, column = points.mean(axis=0) + np.array([box[0].start, box[1].start])
                    yield (row, column), float(np.sqrt(len(points) / np.pi))


def _is_same(one: Insert, other: Insert) -> bool:
    overlap = np.hypot(*np.subtract(one.centre, other.centre)) < max(one.radius, other.radius)
    return bool(overlap and set(one.slices) & set(other.slices))


def _fitted(guess: Insert, images: Sequence[Image], sections: Sequence[Section], spacing_mm: float) -> Insert | None:
    """The insert that best explains the pixels around a guess, or None if no disc does."""
    shape, box = images[0].shape, guess.box
    core, distances = guess.core(shape), guess.distances(shape)
    # The SD of a mean over the core, in one slice, taking the noise as white. CT noise averages out faster.
    first = sections[guess.slices[0]]
    smoothed_over = 4 * np.pi * smoothing_pixels(spacing_mm) ** 2
    sd_hu = _noise(first.residual, first.outline) * np.sqrt(min(smoothed_over / core.sum(), 1))
    profile = np.array([(hu[box] - s.surface[box])[core].mean() for hu, s in zip(images, sections, strict=True)])
    through = _run_through(profile, guess.slices, sd_hu)
    mean = np.mean([images[index][box] - sections[index].surface[box] for index in through], axis=0)
    inside = np.logical_and.reduce([sections[index].outline[box] for index in through])
    near = inside & (distances < guess.radius + max(0.4 * guess.radius, 2.5))
    down, across = np.nonzero(near) + np.array([[box[0].start], [box[1].start]])

    def misfit(model: Curve) -> Curve:
        row, column, radius, blur, contrast, offset = model
        edge = special.ndtr((radius - np.hypot(down - row, across - column)) / blur)
        return np.asarray(offset + contrast * edge - mean[near])

    start = [*guess.centre, guess.radius, max(0.5 / spacing_mm, 0.5), mean[core].mean(), 0]
    fit = optimize.least_squares(
        misfit, start, bounds=([-np.inf] * 3 + [0.2] + [-np.inf] * 2, np.inf), max_nfev=30, x_scale="jac"
    )
    row, column, radius, blur, contrast, offset = map(float, fit.x)
    left = np.zeros(mean.shape)
    left[near] = fit.fun
    unexplained = np.sqrt(np.mean(ndimage.gaussian_filter(left, smoothing_pixels(spacing_mm))[near] ** 2))
    noise = _noise(np.mean([sections[index].residual for index in through], axis=0), first.outline)
    if not (
        DIAMETERS_MM[0] <= 2 * radius * spacing_mm <= DIAMETERS_MM[1]
        and radius >= 3
        and blur < 0.2 * radius  # a sphere has a softer edge than a rod
        and abs(contrast) > max(7 * noise * np.sqrt(min(smoothed_over / (np.pi * radius**2), 1)), 2.5 * noise, 2)
        and abs(offset) < 0.3 * abs(contrast) + noise
        and unexplained < 0.025 * abs(contrast) + 1.5 * noise
    ):
        return None
    found = Insert((row, column), radius, radius, through)
    return Insert(found.centre, radius, _clear_reach(found, sections, noise, contrast, spacing_mm), through)


def _run_through(profile: Curve, slab: tuple[int, ...], sd_hu: float) -> tuple[int, ...]:
    """The slices in which an insert has its full contrast, given that contrast in every slice."""
    signed = profile * np.sign(profile[list(slab)].mean())
    totals, places = np.r_[0, np.cumsum(signed)], np.arange(len(profile) + 1)
    starts, stops = places[:, None], places[None]
    allowed = (stops > starts) & (starts <= slab[-1]) & (stops > slab[0])
    strength = np.where(allowed, (totals[stops] - totals[starts]) / np.sqrt(np.maximum(stops - starts, 1)), -np.inf)
    start, stop = np.unravel_index(strength.argmax(), strength.shape)
    level = np.sort(signed[start:stop])[(stop - start) // 2]
    return tuple(index for index in range(start, stop) if abs(signed[index] - level) <= 3.5 * sd_hu + 0.05 * level)


def _clear_reach(
    insert: Insert, sections: Sequence[Section], noise: float, contrast: float, spacing_mm: float
) -> float:
    residual = np.mean([sections[index].residual[insert.box] for index in insert.slices], axis=0)
    outside = insert.distances(sections[0].outline.shape) - insert.radius
    skirt = 2.5 * smoothing_pixels(spacing_mm)
    others = (np.abs(residual) > 5 * noise + 0.1 * abs(contrast)) & (outside > skirt)
    reach = min(0.85 * insert.radius, max(_EDGE_REACH_MM / spacing_mm, 6), outside[others].min(initial=np.inf), 60)
    return float(reach)


def _clockwise(inserts: list[Insert], centre: tuple[float, float]) -> list[Insert]:
    def bearing(insert: Insert) -> float:
        return float((np.arctan2(insert.centre[1] - centre[1], centre[0] - insert.centre[0]) + 0.2) % (2 * np.pi))

    def module(insert: Insert) -> int:
        return min(min(other.slices) for other in inserts if set(other.slices) & set(insert.slices))

    return sorted(inserts, key=lambda insert: (module(insert), bearing(insert)))


def _plainest(sections: Sequence[Section], busy: list[Mask], spacing_mm: float) -> dict[int, Mask]:
    """The uniform parts of the slices that have the most, all of one material."""
    masks = []
    for section, features in zip(sections, busy, strict=True):
        rim = 2 * round(0.04 * section.diameter_mm / spacing_mm) + 1
        inner = ndimage.minimum_filter(section.outline, rim, mode="constant")
        masks.append(inner & ~ndimage.maximum_filter(features, 2 * round(_MARGIN_MM / spacing_mm) + 1))
    areas, levels = np.array([mask.sum() for mask in masks]), np.array([section.level_hu for section in sections])
    plain = areas >= 0.8 * areas.max()
    alike = plain & (np.abs(levels[:, None] - levels) < 5)
    best = int(np.where(plain, alike.sum(axis=1), 0).argmax())
    return {int(index): masks[index] for index in np.flatnonzero(alike[best])}


def _squares(uniform: dict[int, Mask], sections: Sequence[Section], spacing_mm: float) -> dict[int, list[Square]]:
    """Up to nine in each slice, placed by geometry alone, and smaller where the inserts leave no room."""
    squares: dict[int, list[Square]] = {}
    for side in range(max(8 * round(_SQUARE_MM / spacing_mm / 8), 32), 15, -8):
        squares = {
            index: central_squares(ndimage.minimum_filter(mask, side, mode="constant"), sections[index].centre, side, 9)
            for index, mask in uniform.items()
        }
        if sum(map(len, squares.values())) >= min(3 * len(uniform), 16):
            break
    return squares
