"""Constancy: comparing a run with an earlier run's JSON.

Whatever the baseline leads one to expect is either compared, or named as a gap, which leaves the result incomplete.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from quietscan.filters.ct.measures.intervals import mean_margin

from ..terminal import CommandError
from .checks import MORE_SLICES, Figure, around, checked, verdict
from .pairing import (
    SAME_IMAGES,
    AnySeries,
    differences,
    doses_of,
    inserts_of,
    paired_inserts,
    paired_series,
    phantom_of,
)
from .records import Baseline, Change, Check, Comparison, CtSeries, Insert, Measured, Phantom, Release, Run
from .technique import is_same_scanner, listed, runs
from .tolerances import RESULTS, Tolerances
from .tracked import D_PRIME, FREQUENCY, HU, NOISE_ESTIMATE, SD, UNIFORM, Tracked, tracked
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
        for now in (now for now in run.by_modality[kind] if not now.baseline):
            akin = [one for one in earlier if phantom_of(now) or one.pixels_digest == now.pixels_digest]
            if akin or phantom_of(now):
                now.constancy = verdict([], [_why_unpaired(now, akin)], False)
    for kind, own in run.by_modality.items():
        if own and not any(series.constancy and series.constancy.checks for series in run.series):
            done = "judged" if pairs[kind] else "compared"
            why = "Constancy of a new scan is for CT phantoms, and none was paired"
            gaps[kind].append(f"{why}, so nothing was {done}")
    run.baseline = Baseline(
        **{key: getattr(baseline, key) for key in Release.model_fields},
        compared=[series.label for series in run.series if series.baseline],
        not_judged=[one.label for one in run.series if one.baseline and not (one.constancy and one.constancy.checks)],
        not_compared=[series.label for series in run.series if not series.baseline],
        missing=missing,
    )
    return gaps


def _why_unpaired(now: AnySeries, earlier: list[AnySeries]) -> str:
    why = f"the baseline has no {'phantom' if phantom_of(now) else 'series'} like this, so it was not compared"
    nearest = min(earlier, key=lambda then: (not phantom_of(then), len(differences(now, then))), default=None)
    found = differences(now, nearest) if nearest else []
    return f"{why}. Against the baseline's {nearest.label}, {'; '.join(found)}" if nearest and found else why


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
    new, old_phantom = phantom_of(now), phantom_of(then)
    lacking = ["uniformity"] if new and old_phantom and not old_phantom.levels else []
    if earlier_sd := lacking and new and new.sd_over_faint_objects_hu:
        ours[SD] = replace(ours[SD], values=earlier_sd)
    rows = [
        row
        for what, figure in ours.items()
        if what in theirs and (row := _row(figure, theirs[what], match, is_comparable, tolerances))
    ]
    # A figure that was sure then, and is too uncertain to judge now, is as good as absent.
    compared, gaps = {row.what for row in rows if row.tolerance or not theirs[row.what].tolerance}, []
    if earlier_sd:
        lacking.append("a mean frequency and d′ measured clear of the phantom's faint objects")
        _set_aside([row for row in rows if row.what == FREQUENCY or row.tolerance == D_PRIME])
    for why, unlike in _not_alike(rows, ours, match, new, old_phantom):
        gaps.append(why)
        _set_aside(unlike)
    absent = [old for old in theirs.values() if is_comparable and old.what not in compared]
    expected = [old for old in absent if old.tolerance and old.is_expected]
    here, there = ({insert.insert for insert in inserts_of(series)} for series in (now, then))
    lost = sorted(there - here) if is_comparable else []
    if sure := sorted({old.insert.insert for old in expected if old.insert and old.insert.insert in lost}):
        gaps.append(f"the baseline's insert{'s' * (len(sure) > 1)} {listed(sure)} could not be found")
    if others := [old.what for old in expected if not (old.insert and old.insert.insert in lost)]:
        gaps.append(f"the baseline has figures that could not be compared: {'; '.join(others)}")
    doses = doses_of(now, then) or (None, None)
    moved = [row for row in rows if INPUT in row.outside]
    moved.sort(key=lambda row: -tolerances.overshoot(row.tolerance or "", row.change[INPUT]))
    now.baseline = Comparison(
        label=then.label,
        match=match,
        dose={"now": doses[0], "then": doses[0] if match == SAME_IMAGES else doses[1]},
        rows=rows,
        scanner_changed=[row.what for row in moved],
        filter_changed=[row.what for row in rows if row.outside and row.results.get(INPUT, "pass") == "pass"],
        faint_inserts_not_found=[number for number in lost if number not in sure],
        new_inserts=sorted(here - there) if old_phantom else [],
        not_in_baseline=lacking,
        is_same_scanner=match == SAME_IMAGES or is_same_scanner(now.technique, then.technique),
    )
    checks = [_check(row, row.tolerance, match, tolerances) for row in rows if row.tolerance]
    if match != SAME_IMAGES and any(row.what == UNIFORM and row.results.get(INPUT) == "pass" for row in rows):
        checks += _of_plain_slices(now, then, tolerances)
    now.constancy = verdict(checks, gaps, True) if checks or gaps else None


def _set_aside(rows: list[Change]) -> None:
    for row in rows:
        row.tolerance, row.results, row.outside, row.is_within_chance = None, {}, [], False


def _of_plain_slices(now: AnySeries, then: AnySeries, tolerances: Tolerances) -> Iterator[Check]:
    """Each plain slice must have a CT number that the baseline has. It cannot fail, as it may be another module."""
    if not (isinstance(then, CtSeries) and (old := then.phantom) and (new := phantom_of(now))):
        return
    known = [level.hu for level in old.levels] or [then.spectrum(INPUT).mean_hu]
    reach = _OTHER_MATERIAL_HU if old.inserts and not old.levels else math.inf  # its other modules are unknown
    changes = {one.slice: min((one.hu - hu for hu in known), key=abs) for one in new.levels if one.is_plain}
    if off := {number: hu for number, hu in changes.items() if tolerances.max_baseline_hu < abs(hu) < reach}:
        what = f"Plain material in {runs(list(off))} (HU)"
        advice = "scan the baseline's modules only: unless this is another module, its CT number is wrong"
        yield checked((HU, what, dict.fromkeys(STRENGTHS, (max(off.values(), key=abs), None)), advice), tolerances)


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
    level, was = next(((row.change[INPUT], row.then[INPUT]) for row in moved if row.what == UNIFORM), (0, math.inf))
    # The baseline's material is still here, beside one that is nearer to water.
    has_both = any(one.is_plain and abs(one.hu - was) < 2 and one.slice not in now.noise_slices for one in now.levels)
    inserts = [row for row in rows if row.tolerance == HU and ours[row.what].insert]
    among = [{one.insert for one in p.inserts if {*one.slices} & {*p.noise_slices}} for p in (now, then)]
    places = ["among the inserts" if found else "in a plain module" for found in among]
    if places[0] != places[1]:
        why = f"it was measured {places[0]}, and the baseline's {places[1]}"
    elif among[0] and among[0].isdisjoint(among[1]):
        why = "it was measured among other inserts than the baseline's"
    elif has_both or (abs(level) > _OTHER_MATERIAL_HU and 2 * sum(row in moved for row in inserts) < len(inserts)):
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
    figures = {name: _change(now, then, name, old, new, match) for name, (old, new) in pairs.items()}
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


def _change(now: Tracked, then: Tracked, version: str, old: float, new: float, match: str) -> Figure:
    """In HU, or in percent with its interval on the log scale. One slice gives none: it cannot show how slices vary."""
    change = new - old if now.is_hu else 100 * (new / old - 1)
    if match == SAME_IMAGES and (now.slices or now.what == NOISE_ESTIMATE):
        return around(change, 0)
    if (ours := now.margins.get(version)) is None or 1 in (now.slices, then.slices):
        return change, None
    theirs = then.margins.get(version)
    if now.is_hu:
        paired = _paired_margin(now.insert, then.insert) if now.insert and then.insert else None
        return around(change, paired or math.hypot(ours, theirs or ours))
    if new / old <= 0:  # nothing is left, so there is no logarithm
        return around(change, 100 * ours / abs(old))
    # An interval from value / k to value × k has a margin of value × sinh(log k).
    factor = math.exp(math.hypot(math.asinh(ours / new), math.asinh(theirs / old if theirs else ours / new)))
    return change, (100 * (new / old / factor - 1), 100 * (new / old * factor - 1))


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
