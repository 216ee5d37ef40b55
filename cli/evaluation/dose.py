"""Series of one phantom at several doses, and what saving their d′ supports."""

import math

from quietscan.filters.ct.measures.dose import dose_saving

from .technique import Figures, agree
from .versions import INPUT, STRENGTHS

_SAME_PROTOCOL = ("manufacturer", "model", "kernel", "thickness_mm", "kv", "matrix", "pixel_mm")
_LEAST_DOSE_RATIO = 1.15
_LEAST_SAVING_PCT = 5  # less than this is within the accuracy of the scanner's own dose figure


def is_same_setup(one: Figures, other: Figures) -> bool:
    """Whether two phantom series differ in nothing that can be seen but their dose."""
    levels = [series["versions"][INPUT]["spectrum"]["mean_hu"] for series in (one, other)]
    return (
        agree(one["technique"], other["technique"], _SAME_PROTOCOL)
        and math.isclose(one["phantom"]["diameter_mm"], other["phantom"]["diameter_mm"], rel_tol=0.03)
        and abs(levels[0] - levels[1]) < 10
    )


def dose_studies(ct: list[Figures]) -> list[Figures]:
    groups: list[list[Figures]] = []
    for series in (series for series in ct if series["phantom"] and series["phantom"]["tasks"]):
        if group := next((group for group in groups if is_same_setup(group[0], series)), None):
            group.append(series)
        else:
            groups.append([series])
    return [study for group in groups if (study := _study(group))]


def _study(group: list[Figures]) -> Figures | None:
    """By CTDIvol, or by mAs if more of the series give that. Each is that of the slices where noise was measured."""

    def dose(series: Figures, measure: str) -> float:
        return float((series["phantom"]["dose"][measure] or {"mean": 0})["mean"])

    measure = max(("ctdi_vol_mgy", "mas"), key=lambda name: sum(bool(dose(series, name)) for series in group))
    group = sorted((series for series in group if dose(series, measure)), key=lambda series: dose(series, measure))
    doses = [dose(series, measure) for series in group]
    if not doses or doses[-1] < _LEAST_DOSE_RATIO * doses[0]:
        return None
    by_task: dict[tuple[float, float], list[Figures]] = {}
    for series in group:
        for task in series["phantom"]["tasks"]:
            by_task.setdefault((task["diameter_mm"], task["contrast_hu"]), []).append(task["versions"])
    tasks: list[Figures] = [
        {"diameter_mm": diameter_mm, "contrast_hu": contrast_hu, "by_dose": points}
        | {"saving": {name: _saving(doses, points, name) for name in STRENGTHS}}
        for (diameter_mm, contrast_hu), points in by_task.items()
        if len(points) == len(group)
    ]
    return {
        "series": [series["label"] for series in group],
        "measure": measure,
        "doses": doses,
        "covered_pct": 100 * (1 - doses[0] / doses[-1]),
        "tasks": tasks,
        "supported_saving_pct": {name: _supported([task["saving"][name] for task in tasks]) for name in STRENGTHS},
    }


def _saving(doses: list[float], points: list[Figures], strength: str) -> Figures | None:
    before = ([point[INPUT][key] for point in points] for key in ("d_prime", "d_prime_log_error"))
    gains = ([point[strength][key] for point in points] for key in ("gain", "gain_log_error"))
    if saving := dose_saving(doses, *before, *gains):
        interval = [100 * end for end in saving.interval]
        return {"estimate_pct": 100 * saving.estimate, "interval_pct": interval, "exponent": saving.exponent}
    return None


def _supported(savings: list[Figures | None]) -> int:
    """What holds for every task, at the low end of its interval."""
    least = min((saving["interval_pct"][0] if saving else 0 for saving in savings), default=0)
    return math.floor(least) if least >= _LEAST_SAVING_PCT else 0
