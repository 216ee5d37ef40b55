"""Comparing a run with an earlier run's JSON, for constancy tests and upgrades.

Whatever the baseline leads one to expect is either compared, or named as a gap, which leaves the result incomplete.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from ..terminal import CommandError
from .pairing import SAME_IMAGES, dose_of, inserts_of, paired_inserts, paired_series
from .technique import Figures, listed
from .tolerances import MODALITIES, Reading, Tolerances
from .tracked import HU, KEPT, NOISE_ESTIMATE, UNIFORM, Tracked, tracked
from .versions import INPUT, STRENGTHS, VERSIONS

FORMAT = 3  # of the JSON. Release 0.1.0 wrote no number, and every key of an earlier format is still there.
_OTHER_MATERIAL_HU = 15


@dataclass(frozen=True)
class Baseline:
    about: Figures
    series: dict[str, list[Figures]]  # by modality


def load_baseline(path: Path) -> Baseline:
    """Everything that the comparison will read is tried here, before the work starts."""
    try:
        run = json.loads(path.read_bytes(), parse_constant=int)  # which refuses NaN
        if run.get("format", 1) > FORMAT:
            raise CommandError(f"{path}: written by a later release of quietscan; use that release")
        keys = ("date", "quietscan", "ct_method", "ct_database", "ct_algorithm", "nm_algorithm")
        about = {key: str(run[key])[:64] if key in run else None for key in keys}
        series = {
            kind: [
                entry | {"label": str(entry.get("label", f"{kind.upper()} {n}"))[:16]}
                for n, entry in enumerate(run[kind], 1)
            ]
            for kind in MODALITIES
        }
        for entry in series["ct"] + series["nm"]:
            list(paired_series([entry | {"pixels_digest": None}], [entry]))
            _compared(entry, entry, SAME_IMAGES, Tolerances())
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError):
        raise CommandError(f"{path}: not the figures of an earlier run; give a file that --json wrote") from None
    return Baseline(about, series)


def compare(figures: Figures, baseline: Baseline, tolerances: Tolerances) -> Figures:
    """Gives each series of this run its "baseline", adds to the run's gaps, and returns the summary."""
    pairs = {kind: list(paired_series(figures[kind], baseline.series[kind])) for kind in MODALITIES}
    is_rerun = any(match == SAME_IMAGES for found in pairs.values() for *_, match in found)
    missing = []
    for kind, earlier in baseline.series.items():
        for ours, theirs, match in pairs[kind]:
            now, then = figures[kind][ours], earlier[theirs]
            _renumber(now, then)
            now["baseline"] = _compared(now, then, match, tolerances)
            now["gaps"] += now["baseline"].pop("gaps")
        for now in figures[kind]:
            if now.get("phantom") and not now["baseline"]:
                now["gaps"].append("the baseline has no phantom like this with this protocol, so it was not compared")
        lost = [then for index, then in enumerate(earlier) if index not in {theirs for _, theirs, _ in pairs[kind]}]
        missing += [then["label"] for then in lost]
        # A phantom is there to be scanned again. A patient is expected only when the same files are measured again.
        if expected := [then["label"] for then in lost if then.get("phantom") or is_rerun]:
            figures["gaps"][kind].append(f"Nothing here is like the baseline's {listed(expected)}")
        if figures[kind] and not any(pairs.values()):
            figures["gaps"][kind].append("No series is like one in the baseline, so nothing was compared")
    everything = figures["ct"] + figures["nm"]
    compared = {series["label"]: series["baseline"] for series in everything if series["baseline"]}
    return baseline.about | {
        "compared": list(compared),
        "not_judged": [label for label, found in compared.items() if not any(r["tolerance"] for r in found["rows"])],
        "not_compared": [series["label"] for series in everything if not series["baseline"]],
        "missing": missing,
    }


def _renumber(now: Figures, then: Figures) -> None:
    """Inserts take the numbers that they had in the baseline, and new ones the numbers after those."""
    pairs = paired_inserts(now, then)
    fresh = count(1 + max((int(insert["insert"]) for insert in inserts_of(then)), default=0))
    numbers = {one["insert"]: pairs.get(one["insert"]) or next(fresh) for one in inserts_of(now)}
    for insert in inserts_of(now):
        insert["insert"] = numbers[insert["insert"]]
    if numbers:
        now["phantom"]["blur_from_insert"] = numbers.get(now["phantom"]["blur_from_insert"])


def _compared(now: Figures, then: Figures, match: str, tolerances: Tolerances) -> Figures:
    """Two patients differ, so between patients nothing is judged or expected."""
    is_comparable = match == SAME_IMAGES or bool(now.get("phantom"))
    ours, theirs = ({figure.what: figure for figure in tracked(series)} for series in (now, then))
    rows = [
        row
        for what, figure in ours.items()
        if what in theirs and (row := _row(figure, theirs[what], is_comparable, tolerances))
    ]
    # A figure that was sure then, and is too uncertain to judge now, is as good as absent.
    compared = {r["what"] for r in rows if r["tolerance"] or r["is_within_chance"] or not theirs[r["what"]].tolerance}
    gaps = []
    for why, doubtful in _not_alike(rows, ours, match):
        gaps.append(why)
        for row in doubtful:
            row |= {"tolerance": None, "outside": []}
    absent = [old for old in theirs.values() if is_comparable and old.what not in compared]
    expected = [old for old in absent if old.tolerance and old.is_expected]
    here = {insert["insert"] for insert in inserts_of(now)}
    lost = sorted({old.insert for old in absent if old.insert and old.insert not in here})
    if sure := [number for number in lost if any(old.insert == number for old in expected)]:
        gaps.append(f"the baseline's insert{'s' * (len(sure) > 1)} {listed(sure)} could not be found")
    if others := [old.what for old in expected if old.insert not in lost]:
        gaps.append(f"the baseline has figures that could not be compared: {'; '.join(others)}")
    return {
        "label": then["label"],
        "match": match,
        "dose": {"then": dose_of(then), "now": dose_of(now)},
        "rows": rows,
        "scanner_changed": [row["what"] for row in rows if INPUT in row["outside"]],
        "filter_changed": [row["what"] for row in rows if row["outside"] and INPUT not in row["outside"]],
        "faint_inserts_not_found": [number for number in lost if number not in sure],
        "new_inserts": sorted(here - {insert["insert"] for insert in inserts_of(then)}) if then.get("phantom") else [],
        "gaps": gaps,
    }


def _not_alike(rows: list[Figures], ours: dict[str, Tracked], match: str) -> Iterator[tuple[str, list[Figures]]]:
    """Rows that hold two different measurements, and why. Their change is neither the scanner's nor the filter's."""
    moved = [row for row in rows if INPUT in row["outside"]]
    if match == SAME_IMAGES and moved:
        named = "; ".join(row["what"] for row in moved)
        yield f"the baseline's release measured these differently, in the same unfiltered images: {named}", moved
    level = next((row["change"][INPUT] for row in moved if row["what"] == UNIFORM), 0)
    inserts = [row for row in rows if row["tolerance"] == HU and row["what"] != UNIFORM]
    if (
        match != SAME_IMAGES
        and abs(level) > _OTHER_MATERIAL_HU
        and 2 * sum(row in moved for row in inserts) < len(inserts)
    ):
        why = f"noise and d′ were not compared, as the uniform regions are of another material ({level:+.0f} HU)"
        yield f"{why}; scan the same modules", [row for row in rows if ours[row["what"]].is_of_noise]


def _row(now: Tracked, then: Tracked, is_comparable: bool, tolerances: Tolerances) -> Figures | None:
    """A change past the tolerance is not judged if the two figures' 95% intervals overlap."""
    is_hu = now.what == UNIFORM or (bool(now.insert) and now.what.endswith("(HU)"))
    pairs = {
        name: (float(old), float(new))
        for name in VERSIONS
        if (old := then.values.get(name)) is not None and (new := now.values.get(name)) is not None and (old or is_hu)
    }
    if not pairs:
        return None
    # One sure reading of a CT number is enough to tell a change. Release 0.1.0 knew no other measure of noise.
    either = is_hu or now.what == NOISE_ESTIMATE
    key = ((now.tolerance or then.tolerance) if either else (now.tolerance and then.tolerance)) if is_comparable else ""
    changes = {name: new - old if is_hu else 100 * (new / old - 1) for name, (old, new) in pairs.items()}
    outside = [name for name, change in changes.items() if key and not tolerances.allows(key, _counted(key, change))]
    chance = (now.margin + then.margin) * (1 if is_hu else 100)
    if is_chance := bool(outside) and all(abs(changes[name]) <= chance for name in outside):
        key, outside = "", []
    return {
        "what": now.what,
        "tolerance": key or None,
        "unit": "HU" if is_hu else "%",
        "then": {name: old for name, (old, _) in pairs.items()},
        "now": {name: new for name, (_, new) in pairs.items()},
        "change": changes,
        "outside": outside,
        "is_within_chance": is_chance,
    }


def _counted(key: str, change: float) -> float:
    return min(change, 0) if key == KEPT else change


def readings(series: Figures) -> Iterator[Reading]:
    """A change in the input is the scanner's, and counts at every strength."""
    for row in series["baseline"]["rows"] if series["baseline"] else ():
        if key := row["tolerance"]:
            changes = {name: _counted(key, change) for name, change in row["change"].items()}
            yield key, row["what"], {n: max(changes.get(INPUT, 0), changes.get(n, 0), key=abs) for n in STRENGTHS}
