"""The evaluation's figures as charts."""

import math

import numpy as np

from ...charts import HALF, THIRD, Chart, lines
from ..records import CtSeries, Curve, DoseStudy, DoseTask, Insert


def spectrum(series: CtSeries) -> Chart:
    power = {name: series.spectrum(name).power_hu2_mm2 for name in series.versions}
    return lines(series.spectrum("input").frequency_per_mm, power, "cycles per mm", "HU² mm²")


def transfer(insert: Insert) -> Chart:
    """A little past f10, and no higher than 1.5: beyond those a faint insert's curve is only noise."""
    frequency = insert.frequency_per_mm
    end = int(np.searchsorted(frequency, max(1.4 * (insert.versions["input"].f10_per_mm or math.inf), 1)))
    curves = {name: np.minimum(found.ttf[:end], 1.5).tolist() for name, found in insert.versions.items()}
    return lines(frequency[:end], curves, "cycles per mm", "TTF", THIRD)


def dose(study: DoseStudy, task: DoseTask) -> Chart:
    values = {name: [point[name].d_prime for point in task.by_dose] for name in task.by_dose[0]}
    intervals = {name: [point[name].d_prime_interval for point in task.by_dose] for name in values}
    return lines(study.doses, values, "mAs" if study.measure == "mas" else "CTDIvol (mGy)", "d′", HALF, intervals)


def curve(found: Curve) -> Chart:
    values = {name: found.values[name] for name in ("input", "medium", "paper")}
    return lines(found.x, values, found.axis, "counts a second" if found.axis == "seconds" else "counts")


def profile(along: str, found: dict[str, list[int]]) -> Chart:
    return lines(range(1, len(found["input"]) + 1), found, f"pixel along {along}", "counts", (HALF[0], 140))
