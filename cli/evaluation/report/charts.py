"""The geometry of line charts, in CSS pixels at the size that they are printed, so their text is 9 pt."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..technique import Figures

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


def _ticks(top: float, most: int) -> list[tuple[float, str]]:
    rough = top / most
    step = next(step for factor in (1, 2, 5, 10) if (step := factor * 10 ** math.floor(math.log10(rough))) >= rough)
    divisor, suffix = (1e6, "M") if top >= 1e7 else (1e3, "k") if top >= 1e4 else (1, "")
    return [(tick, f"{tick / divisor:g}{suffix if tick else ''}") for tick in np.arange(0, top * 1.0001, step).tolist()]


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


def spectrum(versions: Figures) -> Chart:
    power = {name: found["spectrum"]["power_hu2_mm2"] for name, found in versions.items()}
    return lines(versions["input"]["spectrum"]["frequency_per_mm"], power, "cycles per mm", "HU² mm²")


def transfer(insert: Figures) -> Chart:
    """A little past f10, and no higher than 1.5: beyond those a faint insert's curve is only noise."""
    frequency = insert["frequency_per_mm"]
    end = int(np.searchsorted(frequency, max(1.4 * (insert["versions"]["input"]["f10_per_mm"] or math.inf), 1)))
    curves = {name: np.minimum(found["ttf"][:end], 1.5).tolist() for name, found in insert["versions"].items()}
    return lines(frequency[:end], curves, "cycles per mm", "TTF", THIRD)


def dose(study: Figures, task: Figures) -> Chart:
    values, intervals = (
        {name: [point[name][key] for point in task["by_dose"]] for name in task["by_dose"][0]}
        for key in ("d_prime", "d_prime_interval")
    )
    return lines(study["doses"], values, "mAs" if study["measure"] == "mas" else "CTDIvol (mGy)", "d′", HALF, intervals)


def curve(found: Figures) -> Chart:
    values = {name: found["values"][name] for name in ("input", "medium", "paper")}
    return lines(found["x"], values, found["axis"], "counts a second" if found["axis"] == "seconds" else "counts")


def profile(along: str, found: Figures) -> Chart:
    return lines(range(1, len(found["input"]) + 1), found, f"pixel along {along}", "counts", (HALF[0], 140))
