"""Commissioning: which of a series' figures are judged, each with its interval, and what the results add up to."""

import math
from collections.abc import Iterable, Iterator, Mapping

from .phantom import DOUBTFUL_D_PRIME, LEAST_TOTAL_CNR, UNIFORM_REGIONS
from .records import Check, CtSeries, Finding, Interval, NmObject, Outcome, Phantom, Result, Search, Task, Verdict
from .tolerances import Tolerances, worst_result
from .versions import INPUT, STRENGTHS

FEWEST_FINDINGS = 4  # of one kind; fewer are reported, but are too few to judge by
MORE_SLICES = "scan more slices of the phantom, or thinner ones"
_MORE_OF_IT = "give a scan with more of that tissue"
_OWN_TOLERANCE = "the simulation cannot tell, so choose a lower strength, or a tolerance of your own"

Figure = tuple[float | None, Interval]
Reading = tuple[str, str, Mapping[str, Figure], str]  # a tolerance's key, what, by strength, and what would settle it


def around(value: float, margin: float | None) -> Figure:
    return value, None if margin is None else (value - margin, value + margin)


def checked(reading: Reading, tolerances: Tolerances) -> Check:
    key, what, figures, to_settle = reading
    results = {name: tolerances.judge(key, *figures[name]) for name in STRENGTHS}
    return Check(
        tolerance=key,
        what=what,
        values={name: figures[name][0] for name in STRENGTHS},
        intervals={name: figures[name][1] for name in STRENGTHS},
        results=results,
        passed={name: result == "pass" for name, result in results.items()},
        to_settle=to_settle if "incomplete" in results.values() else None,
    )


def verdict(checks: list[Check], gaps: list[str], is_telling: bool) -> Verdict:
    best: Result = "pass" if is_telling and not gaps else "incomplete"
    result = {name: worst_result([best, *(check.results[name] for check in checks)]) for name in STRENGTHS}
    return Verdict(result=result, gaps=gaps, checks=checks)


def outcome(verdicts: Mapping[str, Mapping[str, Verdict]], gaps: Mapping[str, list[str]]) -> Outcome:
    """Verdicts go by modality and label. One pass is enough, if no check or gap speaks against it."""
    found = Outcome()
    for modality, own in verdicts.items():
        named = [f"{label}: {gap}" for label, one in own.items() for gap in one.gaps]
        found.gaps[modality] = gaps[modality] + named
        if own or found.gaps[modality]:
            checks = [check for one in own.values() for check in one.checks]
            is_telling = any("pass" in one.result.values() for one in own.values())
            found.result_by_modality[modality] = verdict(checks, found.gaps[modality], is_telling).result
    found.result = joined(found.result_by_modality.values())
    return found


def joined(results: Iterable[dict[str, Result]]) -> dict[str, Result]:
    listed = list(results)
    return {name: worst_result(result[name] for result in listed) for name in STRENGTHS}


def commission(series: CtSeries | NmObject, tolerances: Tolerances) -> None:
    """A series with gaps does not pass, nor does one in which nothing could show a lost finding and a false spot."""
    readings = _of_ct(series) if isinstance(series, CtSeries) else _of_nm(series)
    checks = [checked(reading, tolerances) for reading in readings]
    shows_losses = any(check.tolerance.endswith(("finding_kept", "d_prime_kept")) for check in checks)
    series.is_telling = shows_losses and bool(series.search)
    series.commissioning = verdict(checks, series.gaps, series.is_telling)


def is_judged(finding: Finding) -> bool:
    return finding.count >= FEWEST_FINDINGS and finding.is_visible


def is_judged_itself(task: Task) -> bool:
    """A task that is never missed is judged by a fainter disc alone, unless the filter brings it into doubt."""
    return not task.fainter or min(found.d_prime for found in task.versions.values()) < DOUBTFUL_D_PRIME


def _with(values: Mapping[str, float], intervals: Mapping[str, Interval]) -> dict[str, Figure]:
    return {name: (values[name], intervals[name]) for name in STRENGTHS}


def _of_findings(modality: str, series: CtSeries | NmObject) -> Iterator[Reading]:
    for row in series.findings:
        if is_judged(row):
            figures = _with(row.contrast_kept, row.contrast_kept_interval)
            yield f"min_{modality}_finding_kept", row.finding, figures, _MORE_OF_IT
    if series.search:
        for key, figures in _of_search(modality, series.search).items():
            yield key, "search", figures, _OWN_TOLERANCE


def _of_search(modality: str, search: Search) -> dict[str, dict[str, Figure]]:
    before, after = search.versions[INPUT], search.versions.items()
    is_spect = modality == "nm" and not search.frames_summed
    per_spot = 1e5 / search.empty_pixels  # their count is Poisson
    chance = {n: 1.96 * math.sqrt((a.false_spots + before.false_spots) * per_spot) for n, a in after}
    return {
        f"min_{modality}_worst_tenth_kept": {
            n: (a.plain_kept, a.plain_kept_interval)
            if modality == "ct"
            else (a.worst_tenth_kept, a.worst_tenth_kept_interval)
            for n, a in after
        },
        f"min_{modality}_found": {
            n: (a.found / before.found if before.found else None, a.found_ratio_interval) for n, a in after
        },
        f"max_{modality}_false_spots": {n: around(a.false_spots - before.false_spots, chance[n]) for n, a in after},
        f"max_{'spect' if is_spect else modality}_hottest_spot_sd": {
            n: around(a.hottest - before.hottest, math.hypot(a.hottest_margin, before.hottest_margin))
            if a.hottest is not None and before.hottest is not None
            else (None, None)
            for n, a in after
        },
    }


def _of_ct(series: CtSeries) -> Iterator[Reading]:
    yield from _of_findings("ct", series)
    for one in series.structure:
        advice = "give a series with more thin slices through that tissue, and raise --slices"
        yield "min_ct_anatomy_kept", one.tissue, _with(one.median_kept, one.median_kept_interval), advice
        figures = _with(one.worst_tenth_kept, one.worst_tenth_kept_interval)
        yield "min_ct_anatomy_worst_tenth_kept", one.tissue, figures, advice
    after = {name: series.versions[name] for name in STRENGTHS}
    for tissue in [UNIFORM_REGIONS] if series.phantom else after[STRENGTHS[0]].shift_hu:
        shifts = {name: around(a.shift_hu[tissue], a.shift_margin_hu[tissue]) for name, a in after.items()}
        yield "max_ct_shift_hu", tissue, shifts, MORE_SLICES if series.phantom else _MORE_OF_IT
    if series.phantom:
        yield from _of_phantom(series.phantom)


def _of_phantom(phantom: Phantom) -> Iterator[Reading]:
    for insert in (insert for insert in phantom.inserts if insert.total_cnr >= LEAST_TOTAL_CNR):
        what, before, after = f"insert {insert.insert}", insert.versions[INPUT], insert.versions.items()
        yield "max_ct_shift_hu", what, {n: around(a.hu - before.hu, a.shift_margin_hu) for n, a in after}, MORE_SLICES
        if insert.has_sure_f50 and (f50 := before.f50_per_mm):
            ratios = {n: (a.f50_per_mm and a.f50_per_mm / f50, a.f50_ratio_interval) for n, a in after}
            yield "min_ct_f50_kept", what, ratios, MORE_SLICES
    for task in phantom.tasks:
        for disc in filter(None, (task if is_judged_itself(task) else None, task.fainter)):
            gains = {name: (found.gain, found.gain_interval) for name, found in disc.versions.items()}
            yield "min_ct_d_prime_kept", disc.name, gains, MORE_SLICES


def _of_nm(entry: NmObject) -> Iterator[Reading]:
    """Changes in counts are summed over the whole object, so they are exact."""
    yield from _of_findings("nm", entry)
    after = entry.strengths.items()
    yield "max_nm_frame_change_pct", "worst frame", {n: around(a.worst_frame_change_pct, 0) for n, a in after}, ""
    yield "max_nm_faint_change_pct", "faint regions", {n: around(a.faint_change_pct, 0) for n, a in after}, ""
    for curve in entry.curves:
        changes = {name: around(change, 0) for name, change in curve.worst_change_pct.items()}
        yield "max_nm_curve_change_pct", f"{curve.region}, {curve.source}", changes, ""
