"""Constancy: comparing a run with an earlier run's JSON.

Whatever the baseline leads one to expect is either compared, or named as a gap, which leaves the result incomplete.
"""

import math
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np

from quietscan.filters.ct.measures.intervals import mean_margin

from ..terminal import CommandError
from .checks import MORE_SLICES, Figure, around, checked, verdict
from .pairing import SAME_IMAGES, AnySeries, doses_of, inserts_of, paired_inserts, paired_series, phantom_of
from .records import Baseline, Change, Check, Comparison, Insert, Measured, Phantom, Release, Run
from .technique import listed
from .tolerances import RESULTS, Tolerances
from .tracked import HU, NOISE_ESTIMATE, UNIFORM, Tracked, tracked
from .upgrade import LaterFormat, read_figures
from .versions import INPUT, STRENGTHS, VERSIONS

_OTHER_MATERIAL_HU = 15


def load_baseline(path: Path) -> Measured:
    """Everything that the comparison will read is tried here, before the work starts."""
    try:
        run = read_figures(path.read_bytes())
        for series in run.series:
            paired_inserts(series, series)
            _compare(series.model_copy(), series, SAME_IMAGES, Tolerances())
    except LaterFormat:
        raise CommandError(f"{path}: written by a later release of quietscan; use that release") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError):
        raise CommandError(f"{path}: not the figures of an earlier run; give a file that --json wrote") from None
    return run


def compare(run: Run, baseline: Measured, tolerances: Tolerances) -> dict[str, list[str]]:
    """Gives the run its `baseline`, and each series that and its `constancy`. Returns the run's own gaps."""
    pairs = {kind: list(paired_series(own, baseline.by_modality[kind])) for kind, own in run.by_modality.items()}
    is_rerun = any(match == SAME_IMAGES for found in pairs.values() for *_, match in found)
    missing, gaps = [], {kind: list[str]() for kind in pairs}
    for kind, earlier in baseline.by_modality.items():
        for now, then, match in pairs[kind]:
            _renumber(now, then)
            _compare(now, then, match, tolerances)
        lost = [one for one in earlier if not any(one is then for _, then, _ in pairs[kind])]
        missing += [then.label for then in lost]
        # A phantom is there to be scanned again. A patient is expected only when the same files are measured again.
        if expected := [then.label for then in lost if phantom_of(then) or is_rerun]:
            gaps[kind].append(f"Nothing here is like the baseline's {listed(expected)}")
    for now in (now for now in run.ct if now.phantom and not now.baseline):
        why = "the baseline has no phantom like this with this protocol, so it was not compared"
        now.constancy = verdict([], [why], False)
    for kind, own in run.by_modality.items():
        if own and not any(series.constancy and series.constancy.checks for series in run.series):
            gaps[kind].append("No phantom and no series of the baseline is here again, so nothing was compared")
    run.baseline = Baseline(
        **{key: getattr(baseline, key) for key in Release.model_fields},
        compared=[series.label for series in run.series if series.baseline],
        not_judged=[one.label for one in run.series if one.baseline and not (one.constancy and one.constancy.checks)],
        not_compared=[series.label for series in run.series if not series.baseline],
        missing=missing,
    )
    return gaps


def _renumber(now: AnySeries, then: AnySeries) -> None:
    """Inserts take the numbers that they had in the baseline, and new ones the numbers after those."""
    if phantom := phantom_of(now):
        pairs, fresh = paired_inserts(now, then), count(1 + max((one.insert for one in inserts_of(then)), default=0))
        numbers = {one.insert: pairs.get(one.insert) or next(fresh) for one in phantom.inserts}
        for insert in phantom.inserts:
            insert.insert = numbers[insert.insert]
        phantom.blur_from_insert = numbers.get(phantom.blur_from_insert or 0)


def _compare(now: AnySeries, then: AnySeries, match: str, tolerances: Tolerances) -> None:
    """Two patients differ, so between patients nothing is judged or expected."""
    is_comparable = match == SAME_IMAGES or bool(phantom_of(now))
    ours, theirs = ({figure.what: figure for figure in tracked(series)} for series in (now, then))
    rows = [
        row
        for what, figure in ours.items()
        if what in theirs and (row := _row(figure, theirs[what], match, is_comparable, tolerances))
    ]
    # A figure that was sure then, and is too uncertain to judge now, is as good as absent.
    compared, gaps = {row.what for row in rows if row.tolerance or not theirs[row.what].tolerance}, []
    for why, unlike in _not_alike(rows, ours, match, phantom_of(now), phantom_of(then)):
        gaps.append(why)
        for row in unlike:
            row.tolerance, row.results, row.outside, row.is_within_chance = None, {}, [], False
    absent = [old for old in theirs.values() if is_comparable and old.what not in compared]
    expected = [old for old in absent if old.tolerance and old.is_expected]
    here, there = ({insert.insert for insert in inserts_of(series)} for series in (now, then))
    lost = sorted(there - here) if is_comparable else []
    if sure := sorted({old.insert.insert for old in expected if old.insert and old.insert.insert in lost}):
        gaps.append(f"the baseline's insert{'s' * (len(sure) > 1)} {listed(sure)} could not be found")
    if others := [old.what for old in expected if not (old.insert and old.insert.insert in lost)]:
        gaps.append(f"the baseline has figures that could not be compared: {'; '.join(others)}")
    doses = doses_of(now, then) or (None, None)
    now.baseline = Comparison(
        label=then.label,
        match=match,
        dose={"now": doses[0], "then": doses[0] if match == SAME_IMAGES else doses[1]},
        rows=rows,
        scanner_changed=[row.what for row in rows if INPUT in row.outside],
        filter_changed=[row.what for row in rows if row.outside and row.results.get(INPUT, "pass") == "pass"],
        faint_inserts_not_found=[number for number in lost if number not in sure],
        new_inserts=sorted(here - there) if phantom_of(then) else [],
    )
    checks = [_check(row, row.tolerance, match, tolerances) for row in rows if row.tolerance]
    now.constancy = verdict(checks, gaps, True) if checks or gaps else None


def _not_alike(
    rows: list[Change], ours: dict[str, Tracked], match: str, now: Phantom | None, then: Phantom | None
) -> Iterator[tuple[str, list[Change]]]:
    """Rows that hold two different measurements, and why. Their change is neither the scanner's nor the filter's."""
    moved = [row for row in rows if row.results.get(INPUT, "pass") != "pass"]
    if match == SAME_IMAGES and moved:
        named = "; ".join(row.what for row in moved)
        yield f"the baseline's release measured these differently, in the same unfiltered images: {named}", moved
    if match == SAME_IMAGES or not now or not then:
        return
    level = next((row.change[INPUT] for row in rows if row.what == UNIFORM), 0)
    inserts = [row for row in rows if row.tolerance == HU and row.what != UNIFORM]
    among = [{one.insert for one in p.inserts if {*one.slices} & {*p.noise_slices}} for p in (now, then)]
    places = ["among the inserts" if found else "in a plain module" for found in among]
    if places[0] != places[1]:
        why = f"it was measured {places[0]}, and the baseline's {places[1]}"
    elif among[0] and among[0].isdisjoint(among[1]):
        why = "it was measured among other inserts than the baseline's"
    elif abs(level) > _OTHER_MATERIAL_HU and 2 * sum(row in moved for row in inserts) < len(inserts):
        why = f"the uniform regions are of another material ({level:+.0f} HU)"
    else:
        return
    unlike = [row for row in rows if not ours[row.what].insert]
    yield f"noise, and all that depends on it, was not compared, as {why}; scan the same modules", unlike


def _row(now: Tracked, then: Tracked, match: str, is_comparable: bool, tolerances: Tolerances) -> Change | None:
    pairs = {
        name: (old, new)
        for name in VERSIONS
        if (old := then.values.get(name)) is not None and (new := now.values.get(name)) is not None
        if old or now.is_hu
    }
    if not pairs:
        return None
    # One sure reading of a CT number is enough to tell a change. Release 0.1.0 knew no other measure of noise.
    either = now.is_hu or now.what == NOISE_ESTIMATE
    key = ((now.tolerance or then.tolerance) if either else (now.tolerance and then.tolerance)) if is_comparable else ""
    figures = {}
    for name, (old, new) in pairs.items():
        scale, margin = 1 if now.is_hu else 100 / old, _margin(now, then, name, 1 if now.is_hu else new / old, match)
        figures[name] = around(scale * (new - old), margin and abs(scale) * margin)
    results = {name: tolerances.judge(key, *figure) for name, figure in figures.items() if key}
    return Change(
        what=now.what,
        tolerance=key or None,
        unit="HU" if now.is_hu else "%",
        then={name: old for name, (old, _) in pairs.items()},
        now={name: new for name, (_, new) in pairs.items()},
        change={name: change or 0 for name, (change, _) in figures.items()},
        intervals={name: interval for name, (_, interval) in figures.items()},
        results=results,
        outside=[name for name, result in results.items() if result == "fail"],
        is_within_chance="incomplete" in results.values(),
    )


def _margin(now: Tracked, then: Tracked, version: str, ratio: float, match: str) -> float | None:
    """Of the change, in the figure's own unit. None if it is unknown: one slice cannot show how slices vary."""
    if match == SAME_IMAGES and (now.slices or now.what == NOISE_ESTIMATE):
        return 0
    if (ours := now.margins.get(version)) is None or 1 in (now.slices, then.slices):
        return None
    unpaired = math.hypot(ours, ratio * (then.margins.get(version) or ours / (ratio or 1)))
    return (_paired_margin(now.insert, then.insert) if now.is_hu and now.insert and then.insert else None) or unpaired


def _paired_margin(now: Insert, then: Insert) -> float | None:
    """Slices at the same places share what changes along a rod, so their differences vary less than they do."""
    if len(now.depths_mm) != len(then.depths_mm) or not np.allclose(now.depths_mm, then.depths_mm, rtol=0, atol=0.1):
        return None
    least = math.hypot(now.hu_sector_margin, then.hu_sector_margin)
    return mean_margin(np.subtract(now.hu_by_slice, then.hu_by_slice), least)


def _check(row: Change, key: str, match: str, tolerances: Tolerances) -> Check:
    """A change in the input is the scanner's, and counts at every strength where it is the worse."""

    def figure(strength: str) -> Figure:
        names = [name for name in (strength, INPUT) if name in row.change]
        name = max(names, key=lambda one: (RESULTS.index(row.results[one]), abs(row.change[one])), default="")
        return row.change.get(name), row.intervals.get(name)

    advice = (
        "review the filter's change, and sign a new baseline"
        if match == SAME_IMAGES
        else f"{MORE_SLICES}, in the baseline too"
    )
    return checked((key, row.what, {name: figure(name) for name in STRENGTHS}, advice), tolerances)
