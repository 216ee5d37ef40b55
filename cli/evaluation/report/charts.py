"""The evaluation's figures as charts."""

import math

import numpy as np

from ...charts import HALF, THIRD, Chart, lines
from ..technique import Figures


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
