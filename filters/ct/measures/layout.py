"""A phantom's modules, and where in the middle of each to measure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ..arrays import Mask
from .inserts import LEAST_LENGTH_MM, faintest_hu, find_inserts
from .rods import Insert
from .section import Section, robust_sd, smoothing_pixels
from .spectrum import central_squares
from .types import Image, Square

_LOW_CONTRAST_HU = 16  # a nominal 1% is safely below
_END_SHARE = 0.15  # of a module's length, left out at each end
_SQUARE_MM, _MARGIN_MM, _RINGS_APART_MM = 24, 1.5, 5
_SAME_MATERIAL_HU, _MOST_FEATURES = 6, 0.015  # the second is a share of the area
_PARTS = 5  # of a scan's length. What shows in every one of them runs right through.


@dataclass(frozen=True)
class Layout:
    """Slices are numbered as they were given."""

    inserts: list[Insert]  # each with the slices to measure it in
    modules: list[list[int]]  # the inserts of each, by their places in that list
    uniform: dict[int, Mask]  # for the slices to measure noise in, where there is only their material
    squares: dict[int, list[Square]]  # in those, for the noise power spectrum
    faintest_hu: float  # a narrow insert of less contrast may have been missed
    plain: list[int]  # all the slices with no insert and hardly anything else, whatever their material
    squares_over_faint: dict[int, list[Square]]  # if `uniform` leaves out faint objects, the squares if it did not


def find_layout(
    images: Sequence[Image], sections: Sequence[Section | None], spacing_mm: float, pitch_mm: float
) -> Layout:
    """For all the slices of a series, in order along its axis and `pitch_mm` apart. At least one needs a section."""
    found = find_inserts(images, sections, spacing_mm, pitch_mm)
    present = {index: section for index, section in enumerate(sections) if section}
    modules = [_in_rings(module, present, spacing_mm) for module in _modules(found, len(images))]
    # The faint ones come last, so that one which is missed does not change the others' numbers.
    inserts = sorted(
        (insert for module in modules for insert in module),
        key=lambda one: 0 if abs(one.contrast_hu) >= _LOW_CONTRAST_HU else 1 if one.is_sure else 2,
    )
    masks = {index: _uniform(section, index, found, spacing_mm) for index, section in present.items()}
    runs = _plain_runs(present, masks, found)
    long_runs = [_middle(run, len(images)) for run in runs if len(run) * pitch_mm >= LEAST_LENGTH_MM - 0.1]
    slices = _nearest_water(long_runs or [module[0].slices for module in modules] or runs, present)
    uniform = {index: masks[index][0] for index in slices}
    among_inserts = slices if modules and not long_runs else []
    faint = {
        index: _faint(images[index] - present[index].surface, uniform[index], spacing_mm) for index in among_inserts
    }
    over_faint = _squares(uniform, present, spacing_mm) if any(mask.any() for mask in faint.values()) else {}
    uniform |= {index: uniform[index] & ~mask for index, mask in faint.items()}
    return Layout(
        inserts,
        [[inserts.index(insert) for insert in module] for module in modules],
        uniform,
        _squares(uniform, present, spacing_mm),
        faintest_hu([images[index] for index in slices], [present[index] for index in slices], spacing_mm),
        [index for run in runs for index in run],
        over_faint,
    )


def _middle(run: Sequence[int], count: int) -> Sequence[int]:
    """Without its ends, where partial volume and the next module's artefacts lie. A series' own end is no such end."""
    end = min(int(np.ceil(_END_SHARE * len(run))), max((len(run) - 2) // 2, 0))
    return run[end * (run[0] > 0) : len(run) - end * (run[-1] < count - 1)]


def _modules(inserts: list[Insert], count: int) -> list[list[Insert]]:
    """Inserts that share a slice are a module, and are measured in its middle. Some rods are longer than the rest."""
    modules, left = [], list(inserts)
    while left:
        busiest = np.bincount([index for one in left for index in one.span]).argmax()
        members = [one for one in left if busiest in one.span]
        left = [one for one in left if one not in members]
        first, last = np.median([(one.slices[0], one.slices[-1]) for one in members], axis=0)
        middle = _middle(range(int(np.ceil(first)), int(last) + 1), count)
        modules.append([replace(one, slices=_shared(one.slices, middle, count)) for one in members])
    return sorted(modules, key=lambda module: module[0].slices)


def _shared(own: tuple[int, ...], middle: Sequence[int], count: int) -> tuple[int, ...]:
    shared = tuple(index for index in own if index in middle)
    return shared if len(shared) > 1 else tuple(_middle(own, count))


def _in_rings(module: list[Insert], sections: dict[int, Section], spacing_mm: float) -> list[Insert]:
    """The outer ring first, and each clockwise from just before the top."""
    down, across = np.subtract([insert.centre for insert in module], sections[module[0].slices[0]].centre).T
    depths_mm, bearings = -spacing_mm * np.hypot(down, across), (np.arctan2(across, -down) + 0.2) % (2 * np.pi)
    ordered = np.sort(depths_mm)
    rings = np.searchsorted(ordered[1:][np.diff(ordered) > _RINGS_APART_MM], depths_mm, side="right")
    return [module[index] for index in np.lexsort((bearings, rings))]


def _uniform(section: Section, index: int, inserts: list[Insert], spacing_mm: float) -> tuple[Mask, Mask]:
    """Where a slice has only its material, and its inner part, which may have something else too."""
    busy = section.features.copy()
    for insert in (insert for insert in inserts if index in insert.span):
        busy[insert.box] |= insert.distances(busy.shape) <= insert.radius
    rim = 2 * round(0.04 * section.diameter_mm / spacing_mm) + 1
    inner = ndimage.minimum_filter(section.outline, rim, mode="constant")
    uniform = inner & ~ndimage.maximum_filter(busy, 2 * round(_MARGIN_MM / spacing_mm) + 1)
    return uniform, inner


def _faint(residual: Image, uniform: Mask, spacing_mm: float) -> Mask:
    """Small objects that stand 5 SDs above the noise, as a Catphan's spheres do. They would be measured as noise."""
    width, both = smoothing_pixels(spacing_mm), np.array([residual * uniform, uniform], np.float32)
    (near, near_weight), (far, far_weight) = (ndimage.gaussian_filter(both, (0, w, w)) for w in (width, 4 * width))
    local = near - far * near_weight / np.maximum(far_weight, 1e-6)
    found = uniform & (np.abs(local) > max(5 * robust_sd(local[uniform]), 1)) if uniform.any() else uniform
    return np.asarray(ndimage.maximum_filter(found, 2 * round(_MARGIN_MM / spacing_mm) + 1))


def _plain_runs(
    sections: dict[int, Section], masks: dict[int, tuple[Mask, Mask]], inserts: list[Insert]
) -> list[Sequence[int]]:
    """Neighbouring slices of one material, with no insert and hardly anything else in them.

    What runs the whole length, as a fastener does, is not counted: noise would hide it in some slices and not others.
    """
    busy = np.array([inner & ~uniform for uniform, inner in masks.values()])
    counted = ~np.all([part.any(axis=0) for part in np.array_split(busy, min(len(busy), _PARTS))], axis=0)
    shares = {
        index: np.sum(one & counted) / max(masks[index][1].sum(), 1) for index, one in zip(masks, busy, strict=True)
    }
    most = min(shares.values()) + _MOST_FEATURES
    runs: list[list[int]] = []
    for index, section in sections.items():
        if shares[index] > most or any(index in insert.span for insert in inserts):
            continue
        if runs and runs[-1][-1] == index - 1 and abs(section.level_hu - sections[index - 1].level_hu) < 4:
            runs[-1].append(index)
        else:
            runs.append([index])
    return list(runs)


def _nearest_water(runs: Iterable[Sequence[int]], sections: dict[int, Section]) -> list[int]:
    """The slices of the material nearest water. Unlike the plainest or the longest, that is the same in any scan."""
    levels = {tuple(run): float(np.median([sections[index].level_hu for index in run])) for run in runs}
    best = min(levels.values(), key=abs)
    return sorted({index for run, level in levels.items() if abs(level - best) < _SAME_MATERIAL_HU for index in run})


def _squares(uniform: dict[int, Mask], sections: dict[int, Section], spacing_mm: float) -> dict[int, list[Square]]:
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
