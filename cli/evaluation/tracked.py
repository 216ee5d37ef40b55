"""The figures of a series that are followed from run to run, read from JSON of any format."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .phantom import LEAST_TOTAL_CNR
from .technique import Figures
from .tolerances import MOST_F50_MARGIN, has_sure_f50, is_judged, task_name
from .versions import INPUT

NOISE, HU, F50 = "max_baseline_noise_pct", "max_baseline_hu", "max_baseline_f50_pct"
D_PRIME, KEPT = "max_baseline_d_prime_pct", "max_baseline_kept_fall_pct"
NOISE_ESTIMATE, UNIFORM = "Node's noise estimate (HU)", "Uniform regions (HU)"
_LEAST_LESION_HU = 50  # what fainter ones keep varies too much from one scan's noise to another's
_SURE_TOTAL_CNR = 2 * LEAST_TOTAL_CNR


@dataclass(frozen=True)
class Tracked:
    what: str
    values: dict[str, Any]  # by version
    tolerance: str = ""  # its key. A figure with none is shown, but not judged.
    margin: float = 0  # half of its 95% interval, over its value unless it is a CT number
    is_expected: bool = True  # whether a scan like this one is sure to give it again
    insert: int | None = None
    is_of_noise: bool = False  # whether it depends on where a phantom's noise is measured


def _each(versions: Figures, *path: str) -> dict[str, Any]:
    for key in path:
        versions = {name: found[key] for name, found in versions.items() if found.get(key) is not None}
    return versions


def tracked(series: Figures) -> Iterator[Tracked]:
    for row in (row for row in series.get("findings", ()) if row.get("is_visible", True)):
        # Whichever is just visible stands for its kind, and that can change with a scan's noise.
        what = f"Kept: {row['finding'].removeprefix('denser ')}"
        yield Tracked(what, row["contrast_kept"], KEPT if is_judged(row) else "")
    if search := series.get("search"):
        yield Tracked("Kept: worst tenth in the search", _each(search["versions"], "worst_tenth_kept"), KEPT)
    if "methods" in series:
        strengths = series.get("strengths") or {"medium": series["methods"]["adaptive"]}
        yield Tracked("Error by count splitting", _each(strengths, "splitting_error"))
        return
    for row in series["lesions"]:
        if row["diameter_mm"] == 3 and row["contrast_hu"] >= _LEAST_LESION_HU:
            yield Tracked(f"Kept: 3 mm, {row['contrast_hu']:+g} HU in {row['tissue']}", row["contrast_kept"])
    versions, phantom = series["versions"], series.get("phantom")
    yield Tracked(NOISE_ESTIMATE, _each(versions, "noise_hu"), "" if phantom else NOISE)
    yield Tracked("PSNR (dB)", _each(versions, "psnr_db"))
    if phantom:
        yield from _of_noise(versions, phantom["tasks"])
        for insert in sorted(phantom["inserts"], key=lambda one: int(one["insert"])):
            yield from _of_insert(insert)


def _of_noise(versions: Figures, tasks: list[Figures]) -> Iterator[Tracked]:
    before = versions[INPUT]["spectrum"]
    for what, key, figure, margin in (
        ("SD in squares (HU)", NOISE, "sd_hu", before.get("sd_margin_hu", 0) / (before["sd_hu"] or 1)),
        ("Mean frequency (/mm)", NOISE, "mean_frequency_per_mm", 0),
        (UNIFORM, HU, "mean_hu", before.get("mean_margin_hu", 0)),
    ):
        yield Tracked(what, _each(versions, "spectrum", figure), key, margin, is_of_noise=True)
    for task in tasks:
        low, high = task["versions"][INPUT]["d_prime_interval"]
        values, margin = _each(task["versions"], "d_prime"), (high - low) / (high + low or 1)
        yield Tracked(f"d′: {task_name(task)}", values, D_PRIME, margin, is_of_noise=True)


def _of_insert(insert: Figures) -> Iterator[Tracked]:
    number, versions, cnr = int(insert["insert"]), insert["versions"], insert["total_cnr"]
    key = HU if insert.get("is_sure", cnr >= LEAST_TOTAL_CNR) else ""
    yield Tracked(f"Insert {number} (HU)", _each(versions, "hu"), key, insert.get("hu_margin", 0), insert=number)
    if cnr >= LEAST_TOTAL_CNR and (f50 := versions[INPUT]["f50_per_mm"]):
        key, margin = F50 if has_sure_f50(insert) else "", (versions[INPUT]["f50_margin_per_mm"] or f50) / f50
        is_expected = cnr >= _SURE_TOTAL_CNR and margin < MOST_F50_MARGIN / 2
        yield Tracked(f"Insert {number} f50 (/mm)", _each(versions, "f50_per_mm"), key, margin, is_expected, number)
