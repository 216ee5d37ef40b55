"""Series of one phantom at several doses, and what saving their d′ supports."""

import math

from quietscan.filters.ct.measures.dose import dose_saving

from .records import CtSeries, Detectability, DoseStudy, DoseTask, Phantom, Saving
from .technique import agree, is_same_scanner
from .versions import INPUT, STRENGTHS

_SAME_PROTOCOL = ("manufacturer", "model", "kernel", "thickness_mm", "kv", "matrix", "pixel_mm")
_LEAST_DOSE_RATIO = 1.15
_LEAST_SAVING_PCT = 5  # less than this is within the accuracy of the scanner's own dose figure

_Scan = tuple[CtSeries, Phantom]


def _is_same_setup(one: _Scan, other: _Scan) -> bool:
    """Whether two phantom series differ in nothing that can be seen but their dose."""
    return (
        agree(one[0].technique, other[0].technique, _SAME_PROTOCOL)
        and is_same_scanner(one[0].technique, other[0].technique) is not False
        and math.isclose(one[1].diameter_mm, other[1].diameter_mm, rel_tol=0.03)
        and abs(one[0].spectrum(INPUT).mean_hu - other[0].spectrum(INPUT).mean_hu) < 10
        and one[1].noise_is_among_inserts == other[1].noise_is_among_inserts
    )


def dose_studies(ct: list[CtSeries]) -> list[DoseStudy]:
    groups: list[list[_Scan]] = []
    for scan in ((series, series.phantom) for series in ct if series.phantom and series.phantom.tasks):
        if group := next((group for group in groups if _is_same_setup(group[0], scan)), None):
            group.append(scan)
        else:
            groups.append([scan])
    return [study for group in groups if (study := _study({series.label: phantom for series, phantom in group}))]


def _study(phantoms: dict[str, Phantom]) -> DoseStudy | None:
    """By CTDIvol, or by mAs if more of the series give that. Each is that of the slices where noise was measured."""
    measure = max(("ctdi_vol_mgy", "mas"), key=lambda name: sum(name in one.dose.means for one in phantoms.values()))
    by_label = {label: one.dose.means[measure] for label, one in phantoms.items() if measure in one.dose.means}
    labels, doses = sorted(by_label, key=by_label.__getitem__), sorted(by_label.values())
    if not doses or doses[-1] < _LEAST_DOSE_RATIO * doses[0]:
        return None
    by_task: dict[tuple[float, float], list[dict[str, Detectability]]] = {}
    for task in (task for label in labels for task in phantoms[label].tasks):
        by_task.setdefault((task.diameter_mm, task.contrast_hu), []).append(task.versions)
    tasks = [
        DoseTask(diameter_mm=mm, contrast_hu=hu, by_dose=found, saving={n: _saving(doses, found, n) for n in STRENGTHS})
        for (mm, hu), found in by_task.items()
        if len(found) == len(labels)
    ]
    return DoseStudy(
        series=labels,
        measure=measure,
        doses=doses,
        covered_pct=100 * (1 - doses[0] / doses[-1]),
        tasks=tasks,
        supported_saving_pct={name: _supported([task.saving[name] for task in tasks]) for name in STRENGTHS},
    )


def _saving(doses: list[float], points: list[dict[str, Detectability]], strength: str) -> Saving | None:
    before = [at[INPUT].d_prime for at in points], [at[INPUT].d_prime_log_error for at in points]
    gains = [at[strength].gain for at in points], [at[strength].gain_log_error for at in points]
    if saving := dose_saving(doses, *before, *gains):
        interval = [100 * end for end in saving.interval]
        return Saving(estimate_pct=100 * saving.estimate, interval_pct=interval, exponent=saving.exponent)
    return None


def _supported(savings: list[Saving | None]) -> int:
    """What holds for every task, at the low end of its interval."""
    least = min((saving.interval_pct[0] if saving else 0 for saving in savings), default=0)
    return math.floor(least) if least >= _LEAST_SAVING_PCT else 0
