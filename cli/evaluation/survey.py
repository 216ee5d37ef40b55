"""What a CT series shows, and where a phantom's modules lie. Neither depends on how many slices are asked for."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from quietscan.filters.ct.measures import shows_brain
from quietscan.filters.ct.measures.layout import Layout, find_layout
from quietscan.filters.ct.measures.section import LEAST_DIAMETER_MM, Section, phantom_section, section_of
from quietscan.filters.ct.measures.uniformity import steady_levels

from .ct_jobs import source_of
from .frames import Frame, spread

PHANTOM, HEAD, BODY = "phantom", "head", "body"
_PROBES, _LEAST_GEOMETRIC = 12, 0.25  # a patient resembles a phantom only here and there, if at all
_TRUNK_PARTS = ("CHEST", "THORAX", "ABD", "LIVER", "PELVIS")
_WIDEST_BRAIN_WINDOW, _WIDEST_HEAD_FIELD_MM = 120, 280
_MOST_SLABS, _THICKEST_SLAB_MM = 100, 4
_MOST_MODULE_SLICES, _MOST_NOISE_SLICES = 32, 32


def subject_of(frames: list[Frame], body_part: str, window_width: float) -> str:
    """A head is known by its name; failing that by the anatomy; failing that by a brain window on a small field."""
    spacing_mm = frames[0].spacing_mm
    if _is_phantom(frames):
        return PHANTOM
    if source_of(frames[0]).named_head:
        return HEAD
    if body_part.startswith(_TRUNK_PARTS):
        return BODY
    if any(shows_brain(source_of(frame).hu, spacing_mm) for frame in spread(frames, 5)):
        return HEAD
    is_small = max(frames[0].shape) * spacing_mm <= _WIDEST_HEAD_FIELD_MM
    return HEAD if not body_part and is_small and 0 < window_width <= _WIDEST_BRAIN_WINDOW else BODY


def _is_phantom(frames: list[Frame]) -> bool:
    probes = spread([frame for frame in frames if frame.solid_mm2 > 0.6 * LEAST_DIAMETER_MM**2], _PROBES)
    needed, found = max(math.floor(_LEAST_GEOMETRIC * len(probes)) + 1, min(len(probes), 2)), 0
    for tried, frame in enumerate(probes, start=1):
        found += phantom_section(source_of(frame).hu, frame.spacing_mm) is not None
        if found == needed or found + len(probes) - tried < needed:
            break
    return found == needed


@dataclass(frozen=True)
class Survey:
    """Slices are numbered from 0 along the series. The layout holds only those to measure."""

    layout: Layout
    sections: dict[int, Section]  # for the slices that show the phantom at its commonest diameter
    levels_hu: dict[int, float]  # of the main material, in those that do not lie between two modules


def survey(frames: list[Frame]) -> Survey | None:
    """From all the slices, with thin ones averaged into slabs. None if no slice has room to measure noise in."""
    spacing_mm = frames[0].spacing_mm
    pitch_mm = max(float(np.ptp([frame.depth for frame in frames])) / max(len(frames) - 1, 1), 0.25)
    size = max(min(math.ceil(len(frames) / _MOST_SLABS), int(_THICKEST_SLAB_MM / pitch_mm)), 1)
    slabs = [range(start, min(start + size, len(frames))) for start in range(0, len(frames), size)]
    images = [np.mean([source_of(frames[index]).hu for index in slab], axis=0) for slab in slabs]
    sections = _of_commonest_diameter([section_of(hu, spacing_mm) for hu in images])
    if not any(sections):
        return None
    layout = find_layout(images, sections, spacing_mm, size * pitch_mm)

    def slices(numbers: Iterable[int]) -> list[int]:
        return [index for number in numbers for index in slabs[number]]

    noise = spread(slices(number for number, found in layout.squares.items() if found), _MOST_NOISE_SLICES)
    inserts = [replace(one, slices=tuple(spread(slices(one.slices), _MOST_MODULE_SLICES))) for one in layout.inserts]
    uniform = {index: layout.uniform[index // size] for index in noise}
    squares, over_faint = (
        {index: found[index // size] for index in noise if found}
        for found in (layout.squares, layout.squares_over_faint)
    )
    shown = {index: section for slab, section in zip(slabs, sections, strict=True) if section for index in slab}
    layout = replace(layout, inserts=inserts, uniform=uniform, squares=squares, squares_over_faint=over_faint)
    steady = steady_levels({number: section for number, section in enumerate(sections) if section})
    layout = replace(layout, plain=slices(layout.plain))
    return Survey(layout, shown, {i: hu for n, hu in steady.items() for i in slabs[n]}) if noise else None


def _of_commonest_diameter(sections: list[Section | None]) -> list[Section | None]:
    """Noise depends on the diameter, so of a phantom with several only one is measured."""
    diameters = np.array([section.diameter_mm if section else np.nan for section in sections])
    alike = np.abs(diameters[:, None] / diameters - 1) < 0.04
    return [
        section if used else None for section, used in zip(sections, alike[alike.sum(axis=1).argmax()], strict=True)
    ]
