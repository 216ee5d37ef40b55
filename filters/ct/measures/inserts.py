"""Finding a phantom's round inserts: solid rods along its axis, with one contrast and a sharp edge all round."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ..arrays import Mask
from .rods import LEAST_HU, LEAST_SDS, Insert, Slab, fitted, guesses, is_solid, stands_out
from .section import Section
from .types import Image

DIAMETERS_MM = (8.5, 60.5)  # a nominal 9 mm and 60 mm are inside
LEAST_LENGTH_MM = 8  # a fastener's end and a cone-beam artefact are shorter
_SLABS_MM = (8, 24)  # a faint insert shows only in a thick slab, and a short one only in a thin slab
_GRAZING_MM = 4
_RING_ARTEFACT_HU, _OFF_AXIS_MM = 30, 6


def faintest_hu(images: Sequence[Image], sections: Sequence[Section], spacing_mm: float) -> float:
    """About the least contrast at which the narrowest insert would be found, if it ran through these slices."""
    sd_hu = Slab.of(images, sections, spacing_mm).edge_sd_hu(DIAMETERS_MM[0] / 2, spacing_mm)
    return max(1.5 * LEAST_SDS * float(sd_hu), LEAST_HU)  # blur takes a third of the step between the bands


def find_inserts(
    images: Sequence[Image], sections: Sequence[Section | None], spacing_mm: float, pitch_mm: float
) -> list[Insert]:
    """For slices in order along the axis and `pitch_mm` apart. Those with no section are passed over."""
    present = {index: section for index, section in enumerate(sections) if section}

    @lru_cache(maxsize=8)
    def slab_of(slices: tuple[int, ...]) -> Slab:
        return Slab.of([images[index] for index in slices], [present[index] for index in slices], spacing_mm)

    fewest = min(LEAST_LENGTH_MM / pitch_mm, len(present)) - 0.1
    rods: list[Insert] = []
    slabs = list(dict.fromkeys(_slabs(list(present), pitch_mm)))
    for slices in slabs:
        slab, section = slab_of(slices), present[slices[0]]
        for guess in guesses(slab, slices, spacing_mm):
            if _is_ring(guess, section, spacing_mm) or any(_explains(other, guess, spacing_mm) for other in rods):
                continue
            # It is fitted where it was seen, followed along the axis, and fitted again in all its slices.
            if not stands_out(guess, slab, spacing_mm) or not (seen := fitted(guess, slab, spacing_mm, least_sds=2.5)):
                continue
            taken = {index for other in rods if _is_in_line(seen, other) for index in other.span}
            run = _run_through(seen, images, np.isin(range(len(images)), list(present.keys() - taken)), slab.noise_hu)
            if len(run) < fewest or not (rod := fitted(replace(seen, slices=run), slab_of(run), spacing_mm, LEAST_SDS)):
                continue
            is_same = math.dist(rod.centre, seen.centre) + abs(rod.radius - seen.radius) < 0.25 * rod.radius
            if is_same and is_solid(rod, slab_of(run), spacing_mm):
                rods += [] if _is_ring(rod, section, spacing_mm) else [rod]
                if run not in slabs:  # its fainter neighbours show best in just these slices
                    slabs.append(run)
    rods = [rod for rod in rods if not any(_is_end_of(other, rod) for other in rods)]
    # Where one module gives way to the next, shading can pass for a short, faint rod.
    rods = [rod for rod in rods if rod.is_sure or len(rod.slices) >= min(2 * fewest, 0.7 * len(present))]
    narrowest, widest = (diameter_mm / 2 / spacing_mm for diameter_mm in DIAMETERS_MM)
    return [rod for rod in rods if max(narrowest, 3) <= rod.radius <= widest]


def _slabs(indices: list[int], pitch_mm: float) -> Iterator[tuple[int, ...]]:
    """They overlap by half, so that where the series starts does not matter."""
    for thickness_mm in _SLABS_MM:
        count = int(np.clip(round(thickness_mm / pitch_mm), 1, len(indices)))
        last = len(indices) - count
        yield from (tuple(indices[start : start + count]) for start in (*range(0, last, -(-count // 2)), last))


def _is_in_line(one: Insert, other: Insert) -> bool:
    return math.dist(one.centre, other.centre) < 0.9 * (one.radius + other.radius)


def _explains(rod: Insert, guess: Insert, spacing_mm: float) -> bool:
    """A guess is of a known rod if the two overlap. Any circle that grazes a rod has a little of its contrast too."""
    gap_mm = spacing_mm * (math.dist(rod.centre, guess.centre) - rod.radius - guess.radius)
    is_grazing = gap_mm < _GRAZING_MM and abs(guess.contrast_hu) < 0.2 * abs(rod.contrast_hu)
    return (is_grazing or _is_in_line(guess, rod)) and any(index in rod.span for index in guess.slices)


def _is_end_of(rod: Insert, part: Insert) -> bool:
    """One thick slice is long enough for an insert, but may hold only the end of a rod, or its shadow."""
    is_beside = len(part.slices) == 1 and rod.slices[0] - 2 <= part.slices[0] <= rod.slices[-1] + 2
    is_same_disc = math.dist(rod.centre, part.centre) + abs(rod.radius - part.radius) < 0.3 * rod.radius
    return is_beside and is_same_disc and 0 < part.contrast_hu / rod.contrast_hu < 1


def _is_ring(rod: Insert, section: Section, spacing_mm: float) -> bool:
    """A detector's error leaves a faint rod on the axis of rotation: near the middle of the image or of the phantom."""
    axes, reach = (section.centre, np.divide(section.outline.shape, 2)), rod.radius + _OFF_AXIS_MM / spacing_mm
    return abs(rod.contrast_hu) < _RING_ARTEFACT_HU and any(math.dist(at, rod.centre) < reach for at in axes)


def _run_through(seen: Insert, images: Sequence[Image], free: Mask, slab_noise_hu: float) -> tuple[int, ...]:
    """The free slices, in one stretch that touches those it was seen in, where a rod has its full contrast."""
    distances, box = seen.distances(images[0].shape) / seen.radius, seen.box
    core, ring = distances < 0.8, (distances > 1.15) & (distances < 1.45)
    boxes = np.array([hu[box] for hu in images])
    signed = np.sign(seen.contrast_hu) * (boxes[:, core].mean(axis=1) - np.median(boxes[:, ring], axis=1))
    sd_hu = slab_noise_hu * np.sqrt(len(seen.slices) * (1 / core.sum() + 1.6 / ring.sum()))
    own = signed[list(seen.slices)]
    own = own[own > 0.8 * np.percentile(own, 70, method="higher") - 3 * sd_hu]  # without the slices past its end
    starts, stops = np.ogrid[: len(signed) + 1, : len(signed) + 1]
    touching = (stops > starts) & (starts <= seen.slices[-1]) & (stops > seen.slices[0])
    for _ in range(2):
        if not len(own):
            return ()
        level = float(np.median(own))
        # A slice speaks for the rod if it is nearer its level than zero, unless it holds something far denser.
        evidence = np.where(signed < 1.5 * level + 3.5 * sd_hu, signed - level / 2, -level)
        totals = np.r_[0, np.cumsum(np.where(free, evidence, -1e6))]
        sums = np.where(touching, totals[stops] - totals[starts], -np.inf)
        start, stop = map(int, np.unravel_index(sums.argmax(), sums.shape))
        own = signed[start:stop]
    is_full = free & (np.abs(signed - np.median(own)) <= 3.5 * sd_hu + 0.05 * level)
    return tuple(index for index in range(start, stop) if is_full[index])
