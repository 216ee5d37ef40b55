"""Charts for the printable pages: their geometry here, their SVG in `charts.html`, and the style in `page.css`.

Lengths are CSS pixels at the size that a chart is printed, so its text is 9 pt.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

HALF, THIRD = (330, 170), (218, 160)
_LEFT, _RIGHT, _TOP, _BOTTOM = 54, 14, 8, 36
# The default is drawn last and the paper method dashed, so that no curve can hide the default's.
_ORDER = ("input", "paper", "high", "low", "medium", "adaptive")


@dataclass(frozen=True)
class Line:
    name: str
    points: list[tuple[float, float]]
    bars: list[tuple[float, float, float]]  # x, and the two ends of an interval


@dataclass(frozen=True)
class Chart:
    size: tuple[int, int]
    frame: tuple[float, float, float, float]  # left, top, right, bottom
    x_label: str
    y_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[Line]
    dots: dict[str, list[tuple[float, float]]] = field(default_factory=dict)  # by name


def _ticks(top: float, most: int, start: float = 0) -> list[tuple[float, str]]:
    rough = (top - start) / most
    step = next(step for factor in (1, 2, 5, 10) if (step := factor * 10 ** math.floor(math.log10(rough))) >= rough)
    divisor, suffix = (1e6, "M") if top >= 1e6 else (1e3, "k") if top >= 1e4 else (1, "")
    ticks = np.arange(math.ceil(start / step) * step, top * 1.0001, step).tolist()
    return [(tick, f"{tick / divisor:g}{suffix if tick else ''}") for tick in ticks]


def lines(
    x: Sequence[float],
    curves: Mapping[str, Sequence[float]],
    x_label: str,
    y_label: str,
    size: tuple[int, int] = HALF,
    intervals: Mapping[str, Sequence[Sequence[float]]] | None = None,
) -> Chart:
    """Both axes start at zero."""
    intervals = intervals or {}
    highest = [*map(max, curves.values()), *(high for found in intervals.values() for _, high in found)]
    x_top, y_top = max(x) * (1.08 if intervals else 1) or 1, 1.05 * max(highest) or 1
    left, top, right, bottom = frame = _LEFT, _TOP, size[0] - _RIGHT, size[1] - _BOTTOM

    def across(value: float) -> float:
        return round(left + value / x_top * (right - left), 1)

    def down(value: float) -> float:
        return round(bottom - value / y_top * (bottom - top), 1)

    drawn = []
    for name in sorted(curves, key=_ORDER.index):
        aside = (
            3 * (list(curves).index(name) - 1.5) if intervals else 0
        )  # so that the intervals do not cover each other
        points = [(across(a) + aside, down(b)) for a, b in zip(x, curves[name], strict=True)]
        bars = [
            (at, down(low), down(high)) for (at, _), (low, high) in zip(points, intervals.get(name, ()), strict=False)
        ]
        drawn.append(Line(name, points, bars))
    x_ticks = [(across(tick), label) for tick, label in _ticks(x_top, size[0] // 50)]
    return Chart(size, frame, x_label, y_label, x_ticks, [(down(t), label) for t, label in _ticks(y_top, 5)], drawn)


def scatter(
    dots: Mapping[str, Sequence[tuple[float, float]]],
    x_label: str,
    y_label: str,
    size: tuple[int, int] = HALF,
    x_range: tuple[float, float] | None = None,
    x_ticks: Sequence[tuple[float, str]] = (),
) -> Chart:
    """The last name is drawn on top. The y axis starts at zero, and the x axis by default holds the dots."""
    xs, ys = zip(*(dot for named in dots.values() for dot in named), strict=True)
    start, end = x_range or (0.85 * min(xs), 1.1 * max(xs))
    y_top = 1.08 * max(ys) or 1
    left, top, right, bottom = frame = _LEFT, _TOP, size[0] - _RIGHT, size[1] - (_BOTTOM if x_label else 20)

    def place(x: float, y: float) -> tuple[float, float]:
        return round(left + (x - start) / (end - start) * (right - left), 1), round(
            bottom - y / y_top * (bottom - top), 1
        )

    across = [(place(x, 0)[0], label) for x, label in x_ticks or _ticks(end, size[0] // 50, start)]
    down = [(place(start, y)[1], label) for y, label in _ticks(y_top, 5)]
    placed = {name: [place(*dot) for dot in named] for name, named in dots.items()}
    return Chart(size, frame, x_label, y_label, across, down, [], placed)


def environment(package: str) -> Environment:
    """For a page whose templates are in that package. They can also import `charts.html` and include `page.css`."""
    return Environment(
        loader=ChoiceLoader([PackageLoader(package, "."), PackageLoader(__name__, ".")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
