"""The report's pictures: which windows and which details, as lossless PNG inside the page."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from quietscan.filters.ct.measures.tissues import filled

from ...pictures import BONE, BRAIN, LUNG, SOFT_TISSUE, Window, count_window, greyscale
from ..ct import CtSection
from ..nm import DEFAULT, PAPER, NmSection, NmView
from ..phantom import Map
from ..records import CtSeries, NmObject
from ..versions import INPUT

_DETAIL_PIXELS = 160


@dataclass(frozen=True)
class Panel:
    caption: str
    url: str
    width: int
    height: int


@dataclass(frozen=True)
class CtView:
    title: str
    whole: list[Panel]
    details: list[Panel]


@dataclass(frozen=True)
class MapView:
    """In the slice's own pixels."""

    box: str  # an SVG viewBox around the phantom
    type_size: float
    labels: dict[int, tuple[float, float]]  # x and y, for each of the map's inserts


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def panel(caption: str, values: NDArray[Any], window: Window) -> Panel:
    buffer = BytesIO()
    greyscale(values, window).save(buffer, "PNG")
    return Panel(caption, data_url("image/png", buffer.getvalue()), values.shape[1], values.shape[0])


def _phantom_window(hu: NDArray[Any], noise_hu: float) -> Window:
    """About the material of the module shown, and narrow enough to show its noise."""
    solid = hu[hu > -300]
    level, reach = 10 * round(float(np.median(solid)) / 10) if solid.size else 0, 10 * max(round(0.5 * noise_hu), 5)
    return level - reach, level + reach


def map_window(found: Map) -> Window:
    """About the module's own material, and narrow if its inserts are faint."""
    level = float(np.median(found.hu[np.hypot(*(np.indices(found.hu.shape).T - found.centre).T) < found.diameter / 3]))
    reach = np.clip(2 * min((abs(insert.contrast_hu) for insert in found.inserts.values()), default=25), 20, 100)
    return level - reach, level + reach


def map_view(found: Map) -> MapView:
    """Each label is beside its insert, towards the phantom's middle unless something else is there."""
    side = min(1.06 * found.diameter, max(found.hu.shape))
    top, left = (
        min(max(at - side / 2, 0), max(n - side, 0)) for at, n in zip(found.centre, found.hu.shape, strict=True)
    )
    size, middle = side / 22, complex(*found.centre[::-1])
    circles = {n: (complex(*one.centre[::-1]), one.radius + one.reach) for n, one in found.inserts.items()}
    labels: dict[int, complex] = {}
    for number, (centre, radius) in circles.items():
        turns = np.angle(middle - centre) + np.pi * np.array([0, 1, 0.25, -0.25, 0.5, -0.5, 0.75, -0.75])
        places = (centre + np.outer(radius + size * np.array([0.7, 1.6]), np.exp(1j * turns))).ravel()
        others = [circle for n, circle in circles.items() if n != number] + [(at, 0.8 * size) for at in labels.values()]
        room = np.min(
            [np.full(len(places), 0.7 * size)] + [np.abs(places - at) - reach for at, reach in others], axis=0
        )
        labels[number] = places[room.argmax()]
    placed = {number: (round(at.real, 1), round(at.imag, 1)) for number, at in labels.items()}
    return MapView(f"{left - 0.5:.1f} {top - 0.5:.1f} {side:.1f} {side:.1f}", round(size, 1), placed)


def ct_views(series: CtSeries, section: CtSection) -> Iterator[CtView]:
    windows = [("Soft-tissue", SOFT_TISSUE, "middle"), ("Lung", LUNG, "lung")]
    if series.subject == "phantom" and (images := section.views.get("middle")):
        windows = [("Phantom", _phantom_window(images[INPUT], series.spectrum(INPUT).sd_hu), "middle")]
    elif series.subject == "head":
        windows = [("Brain", BRAIN, "middle"), ("Bone", BONE, "middle")]
    for name, window, which in windows:
        if images := section.views.get(which):
            whole = [panel("before", images[INPUT], window), panel("after, medium", images["medium"], window)]
            removed = images[INPUT] - images["medium"]
            reach = max(round(float(np.percentile(np.abs(removed), 99))), 2)
            whole.append(panel(f"removed, ±{reach} HU", removed, (-reach, reach)))
            detail = _detail(images[INPUT], window)
            details = [panel(f"detail: {version}", hu[detail], window) for version, hu in images.items()]
            yield CtView(f"{name} window, {window[0]:g} to {window[1]:g} HU", whole, details)


def _detail(hu: NDArray[Any], window: Window) -> tuple[slice, slice]:
    """The square in which the window shows the most."""
    smooth = ndimage.gaussian_filter(hu, 2)
    inside = (smooth > window[0]) & (smooth < window[1]) & filled(smooth > -500)
    inside &= smooth < -500 if window == LUNG else smooth > 250 if window == BONE else True
    share = ndimage.uniform_filter(inside.astype(np.float32), _DETAIL_PIXELS, mode="constant")
    best = np.argwhere(share >= share.max() - 0.001)
    centre = best[np.abs(best - best.mean(axis=0)).sum(axis=1).argmin()]
    top, left = (
        max(min(int(at) - _DETAIL_PIXELS // 2, length - _DETAIL_PIXELS), 0)
        for at, length in zip(centre, hu.shape, strict=True)
    )
    return slice(top, top + _DETAIL_PIXELS), slice(left, left + _DETAIL_PIXELS)


def ct_examples(series: CtSeries, section: CtSection) -> dict[str, list[Panel]]:
    """In a window narrow enough to show a faint finding."""
    rows = {}
    for finding in (finding for finding in series.findings if finding.is_visible):
        images, contrast = section.examples[finding.finding], finding.contrast_hu
        level = float(np.median(images[INPUT]))
        rows[finding.finding] = [
            panel(name, hu, (level - contrast, level + 1.5 * contrast)) for name, hu in images.items()
        ]
    return rows


def nm_view(view: NmView) -> list[Panel]:
    before, after = (view.images[name].astype(float) for name in (INPUT, DEFAULT))
    if view.is_counts:
        window = count_window(before)
        first = panel(f"before, 0 to {window[1]:.0f} counts", before, window)
        removed = panel("removed, ±3 Poisson SDs", (before - after) / np.sqrt(np.maximum(after, 1)), (-3, 3))
    else:
        window = 0, float(np.percentile(before, 99.9)) or 1
        first = panel("before", before, window)
        removed = panel("removed, ±20% of white", before - after, (-0.2 * window[1], 0.2 * window[1]))
    return [first, panel("after, medium", after, window), removed, panel("paper method", view.images[PAPER], window)]


def nm_examples(series: NmObject, section: NmSection) -> dict[str, list[Panel]]:
    """In the window that just holds the input."""
    rows = {}
    for finding in series.findings:
        images = section.examples[finding.finding]
        lowest, highest = np.percentile(images[INPUT], (1, 99.5))
        rows[finding.finding] = [panel(name, image, (lowest, highest + 1e-6)) for name, image in images.items()]
    return rows
