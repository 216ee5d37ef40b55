"""Comparing a run with an earlier run's JSON, for constancy tests and upgrades."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..terminal import CommandError
from .phantom import LEAST_TOTAL_CNR
from .technique import Figures
from .tolerances import Reading, Tolerances, is_judged, task_name
from .versions import INPUT, STRENGTHS, VERSIONS

FORMAT = 2  # of the JSON. Release 0.1.0 wrote no number, and every key that it wrote is still there.
SAME_IMAGES, SAME_PROTOCOL = "the same images", "the same protocol"

_NOISE, _HU, _F50 = "max_baseline_noise_pct", "max_baseline_hu", "max_baseline_f50_pct"
_D_PRIME, _KEPT = "max_baseline_d_prime_pct", "max_baseline_kept_fall_pct"
_PROTOCOL = ("model", "kernel", "thickness_mm", "kv", "matrix", "pixel_mm", "type", "frames")
_SAME_DOSE, _SAME_PLACE_MM = 0.2, 6
_LEAST_LESION_HU = 50  # what fainter ones keep varies too much from one scan's noise to another's


@dataclass(frozen=True)
class Baseline:
    about: Figures
    series: dict[str, list[Figures]]  # "ct" and "nm"


def load_baseline(path: Path) -> Baseline:
    """Everything that the comparison will read is tried here, before the work starts."""
    try:
        run = json.loads(path.read_bytes(), parse_constant=int)  # which refuses NaN
        if run.get("format", 1) > FORMAT:
            raise CommandError(f"{path}: written by a later release of quietscan; use that release")
        keys = ("date", "quietscan", "ct_method", "ct_database", "ct_algorithm", "nm_algorithm")
        about = {key: str(run[key])[:64] if key in run else None for key in keys}
        series = {
            kind: [{"label": f"{kind.upper()} {n}"} | entry for n, entry in enumerate(run[kind], 1)]
            for kind in ("ct", "nm")
        }
        for entry in series["ct"] + series["nm"]:
            _likeness(entry, entry)
            list(_rows(entry, entry, SAME_IMAGES, Tolerances()))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise CommandError(f"{path}: not the figures of an earlier run; give a file that --json wrote") from None
    return Baseline(about, series)


def _dose(series: Figures) -> float | None:
    found = [value["mean"] for value in series.get("dose", {}).values() if value]
    return float(found[0]) if found else None


def _likeness(now: Figures, then: Figures) -> tuple[float, ...] | None:
    """Smaller is more alike. None for series that should not be compared."""
    if now["pixels_digest"] == then["pixels_digest"] if "pixels_digest" in then else _had_same_images(now, then):
        return (0,)
    ours, theirs = now["technique"], then["technique"]
    if any(ours.get(key) != theirs[key] for key in _PROTOCOL if key in theirs):
        return None
    if then.get("subject", now.get("subject")) != now.get("subject"):
        return None
    if now.get("phantom") and then.get("phantom"):
        layouts = [series["phantom"] for series in (now, then)]
        if not math.isclose(*(layout["diameter_mm"] for layout in layouts), rel_tol=0.05):
            return None
        if bool(layouts[0]["inserts"]) != bool(layouts[1]["inserts"]):
            return None
    doses = _dose(now), _dose(then)
    apart = abs(math.log(doses[0] / doses[1])) if doses[0] and doses[1] else 0
    return 1, apart > _SAME_DOSE, round(apart, 1), ours.get("series") != theirs.get("series")


def _had_same_images(now: Figures, then: Figures) -> bool:
    """For 0.1.0's figures, which hold no digest."""
    same = all(now["technique"].get(key) == value for key, value in then["technique"].items())
    return same and all(now.get(key) == then.get(key) for key in ("counts", "slices"))


def compare(figures: Figures, baseline: Baseline, tolerances: Tolerances) -> Figures:
    """Pairs the likest series first. Gives each series of this run its "baseline", and returns the summary."""
    missing = []
    for kind, earlier in baseline.series.items():
        ranked = sorted(
            (likeness, ours, theirs)
            for ours, now in enumerate(figures[kind])
            for theirs, then in enumerate(earlier)
            if (likeness := _likeness(now, then))
        )
        taken = set()
        for likeness, ours, theirs in ranked:
            now, then = figures[kind][ours], earlier[theirs]
            if not now["baseline"] and theirs not in taken:
                taken.add(theirs)
                match = SAME_PROTOCOL if likeness[0] else SAME_IMAGES
                rows = list(_rows(now, then, match, tolerances))
                doses = {"then": _dose(then), "now": _dose(now)}
                now["baseline"] = {"label": str(then["label"])[:16], "match": match, "dose": doses, "rows": rows}
        missing += [str(then["label"])[:16] for theirs, then in enumerate(earlier) if theirs not in taken]
    compared = {series["label"]: series["baseline"] for series in figures["ct"] + figures["nm"] if series["baseline"]}
    unjudged = [label for label, found in compared.items() if not any(row["tolerance"] for row in found["rows"])]
    return baseline.about | {"compared": list(compared), "not_judged": unjudged, "missing": missing}


def readings(series: Figures) -> Iterator[Reading]:
    """A change in the input is the scanner's, and counts at every strength."""
    for row in series["baseline"]["rows"] if series["baseline"] else ():
        if key := row["tolerance"]:
            changes = {name: min(change, 0) if key == _KEPT else change for name, change in row["change"].items()}
            yield (
                key,
                row["what"],
                {name: max(changes.get(INPUT, 0), changes.get(name, 0), key=abs) for name in STRENGTHS},
            )


def _rows(now: Figures, then: Figures, match: str, tolerances: Tolerances) -> Iterator[Figures]:
    """Two patients differ, so between patients nothing is judged."""
    is_comparable = match == SAME_IMAGES or bool(now.get("phantom"))
    earlier = {what: values for _, what, values in _tracked(then, _insert_names(now, then))}
    for key, what, values in _tracked(now, _insert_names(now, now)):
        pairs = {
            name: (float(old), float(new))
            for name in VERSIONS
            if (old := earlier.get(what, {}).get(name)) is not None
            and (new := values.get(name)) is not None
            and (old or key == _HU)
        }
        if changes := {name: new - old if key == _HU else 100 * (new / old - 1) for name, (old, new) in pairs.items()}:
            judged = {name: min(change, 0) if key == _KEPT else change for name, change in changes.items()}
            yield {
                "what": what,
                "tolerance": key if is_comparable and key else None,
                "unit": "HU" if key == _HU else "%",
                "then": {name: old for name, (old, _) in pairs.items()},
                "now": {name: new for name, (_, new) in pairs.items()},
                "change": changes,
                "outside": [
                    name
                    for name, change in judged.items()
                    if is_comparable and key and not tolerances.allows(key, change)
                ],
            }


def _insert_names(now: Figures, then: Figures) -> dict[int, int]:
    """The earlier inserts' numbers in this run: by place, or by CT number if the phantom was turned."""
    ours, theirs = ((series.get("phantom") or {}).get("inserts", []) for series in (now, then))

    def apart(one: Figures, other: Figures) -> float:
        mm = math.dist(*((insert["x_mm"], insert["y_mm"]) for insert in (one, other)))
        hu = abs(one["contrast_hu"] - other["contrast_hu"]) / (10 + 0.1 * abs(one["contrast_hu"]))
        return float(hu + min(mm / _SAME_PLACE_MM, 1) + abs(one["diameter_mm"] - other["diameter_mm"]) / 4)

    names: dict[int, int] = {}
    for distance, old, new in sorted((apart(a, b), a["insert"], b["insert"]) for a in theirs for b in ours):
        if distance < 4 and old not in names and new not in names.values():
            names[old] = new
    return names


def _tracked(series: Figures, insert_names: dict[int, int]) -> Iterator[Reading]:
    """The figures worth following from run to run. One with no tolerance's key is shown, but not judged."""

    def each(versions: Figures, *path: str) -> dict[str, Any]:
        for key in path:
            versions = {name: found[key] for name, found in versions.items() if found.get(key) is not None}
        return versions

    for row in series.get("findings", ()):
        yield _KEPT if is_judged(row) else "", f"Kept: {row['finding']}", row["contrast_kept"]
    if "methods" in series:
        strengths = series.get("strengths") or {"medium": series["methods"]["adaptive"]}
        yield "", "Error by count splitting", each(strengths, "splitting_error")
        return
    for row in series["lesions"]:
        if row["diameter_mm"] == 3 and row["contrast_hu"] >= _LEAST_LESION_HU:
            yield "", f"Kept: 3 mm, {row['contrast_hu']:+g} HU in {row['tissue']}", row["contrast_kept"]
    versions = series["versions"]
    yield _NOISE, "Node's noise estimate (HU)", each(versions, "noise_hu")
    yield "", "PSNR (dB)", each(versions, "psnr_db")
    if not (phantom := series.get("phantom")):
        return
    yield _NOISE, "SD in squares (HU)", each(versions, "spectrum", "sd_hu")
    yield _NOISE, "Mean frequency (/mm)", each(versions, "spectrum", "mean_frequency_per_mm")
    yield _HU, "Uniform regions (HU)", each(versions, "spectrum", "mean_hu")
    for insert in (insert for insert in phantom["inserts"] if insert["insert"] in insert_names):
        name, before = f"Insert {insert_names[insert['insert']]}", insert["versions"][INPUT]
        yield _HU, f"{name} (HU)", each(insert["versions"], "hu")
        if insert["total_cnr"] >= LEAST_TOTAL_CNR and before["f50_per_mm"]:
            is_sure = (before["f50_margin_per_mm"] or math.inf) < 0.05 * before["f50_per_mm"]
            yield _F50 if is_sure else "", f"{name} f50 (/mm)", each(insert["versions"], "f50_per_mm")
    for task in phantom["tasks"]:
        yield _D_PRIME, f"d′: {task_name(task)}", each(task["versions"], "d_prime")
