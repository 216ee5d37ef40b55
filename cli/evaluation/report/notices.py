"""What whoever signs the first page must know besides the result."""

import math
from collections.abc import Iterator

from ...terminal import counted
from ..inventory import NOT_POISSON
from ..records import Check, Comparison, Run
from ..technique import listed
from ..tolerances import RESULTS, Tolerances
from ..versions import STRENGTHS
from .formats import change, figure

_MOST_NAMED = 6

Notice = tuple[str, str]  # a few words to put in bold, and the rest


def notices(run: Run) -> list[Notice]:
    compared = {series.label: series.baseline for series in run.series if series.baseline}
    found = list(_changes(compared))
    for part, outcome in run.outcomes.items():
        lead = f"{part.capitalize()} is incomplete."
        for modality, gaps in outcome.gaps.items():
            found += [(lead, f"{gap}.") for gap in gaps]
            unsettled = doubts(run, part, modality).items()
            found += [(lead, f"{'; '.join(figures)}. To settle it, {advice}.") for advice, figures in unsettled]
        if weak := _weak_passes(run, part):
            why = "have no interval, or one that reaches past twice the tolerance"
            found.append(("Weak evidence.", f"These {part} figures pass, but {why}: {'; '.join(weak)}."))
    return [*found, *_conditions(run), *_limits(run)]


def doubts(run: Run, part: str, modality: str) -> dict[str, list[str]]:
    """By what would settle them, the figures that are past tolerance but not beyond doubt.

    Each is given at one strength, the default if possible. A strength that fails anyway has nothing to settle.
    """
    results, found = run.outcomes[part].result_by_modality.get(modality, {}), dict[str, list[tuple[float, str]]]()
    tolerances = Tolerances.model_validate(run.tolerances)
    strengths = sorted((name for name in STRENGTHS if results.get(name) != "fail"), key=lambda name: name != "medium")
    for series in (series for series in run.by_modality[modality] if part in series.verdicts):
        for check in series.verdicts[part].checks:
            if name := next((name for name in strengths if check.results[name] == "incomplete"), None):
                past = tolerances.overshoot(check.tolerance, check.values[name])
                found.setdefault(check.to_settle or "", []).append((past, _named(series.label, part, check, name)))
    ranked = sorted(found, key=lambda advice: max(found[advice]), reverse=True)
    return {advice: _furthest(found[advice], 3) for advice in ranked}


def _weak_passes(run: Run, part: str) -> list[str]:
    """The figures that a pass rests on, whose intervals say little; at the default strength, if that passes."""
    tolerances, found = Tolerances.model_validate(run.tolerances), []
    for label, own in ((series.label, series.verdicts[part]) for series in run.series if part in series.verdicts):
        if name := next((name for name in ("medium", *STRENGTHS) if own.result[name] == "pass"), None):
            for check in own.checks:
                past = max(
                    (tolerances.overshoot(check.tolerance, end) for end in check.intervals[name] or ()), default=2
                )
                found += [(past, _named(label, part, check, name))] * (past > 1)
    return _furthest(found, 2)


def _named(label: str, part: str, check: Check, strength: str) -> str:
    return f"{label}, {check.what if part == 'constancy' else title(check)}, at {strength}: {figure(check, strength)}"


def _furthest(figures: list[tuple[float, str]], most: int) -> list[str]:
    return _few([words for _, words in sorted(figures, key=lambda one: -one[0])], most)


def title(check: Check) -> str:
    words = str(Tolerances.model_fields[check.tolerance].title).partition(": ")[2]
    return words if check.what == "search" else f"{check.what}: {words}"


def worst(run: Run, checks: list[Check], key: str, strength: str) -> list[Check]:
    """Of those with this tolerance, the one with the worst figure; and the one with the worst result, if another."""
    tolerances, own = Tolerances.model_validate(run.tolerances), [check for check in checks if check.tolerance == key]
    own.sort(key=lambda one: -math.inf if (value := one.values[strength]) is None else -tolerances.excess(key, value))
    surest = max(own, key=lambda check: RESULTS.index(check.results[strength]), default=None)
    return [check for check in own if check is own[0] or check is surest]


def _few(names: list[str], most: int) -> list[str]:
    return names[:most] + [f"and {len(names) - most} more"] * (len(names) > most)


def _some(names: list[str]) -> str:
    return "; ".join(_few(names, _MOST_NAMED))


def _changes(compared: dict[str, Comparison]) -> Iterator[Notice]:
    for label, found in compared.items():
        if moved := found.scanner_changed:
            words = f"In {label} the unfiltered images differ from the baseline, which no filter can cause"
            yield "The scanner is what changed.", f"{words}: {_some(moved)}."
    if labels := [label for label, found in compared.items() if found.filter_changed and not found.scanner_changed]:
        yield (
            "The filter's effect changed.",
            f"In {listed(labels)} only filtered figures are outside the baseline's tolerances.",
        )
    for label, found in compared.items():
        if lost := found.faint_inserts_not_found:
            yield (
                "Not compared.",
                f"{label} does not show these of the baseline's barely visible inserts: {listed(lost)}.",
            )


def _conditions(run: Run) -> Iterator[Notice]:
    """How a series that was judged for constancy differs from its baseline, and what that baseline cannot tell."""
    for label, found in ((one.label, one.baseline) for one in run.series if one.baseline and one.constancy):
        then, now = found.dose["then"], found.dose["now"]
        if then and now and abs(now / then - 1) > 0.05:
            yield "Another dose.", f"In {label} the dose differs by {change(now, then)} from the baseline's."
        if lacking := found.not_in_baseline:
            yield "Not judged.", f"For {label} the older baseline lacks {', and '.join(lacking)}. Sign a new one."
        if not found.is_same_scanner:
            yield "Check the scanner.", f"{label} and its baseline do not both give a serial number or a station name."


def _limits(run: Run) -> Iterator[Notice]:
    everything = run.series
    if labels := [series.label for series in everything if not series.is_telling]:
        yield "No evidence.", f"There is too little room, noise or counts in {listed(labels)} to test the filter."
    if labels := [series.label for series in run.ct if series.is_passed_through]:
        why = "as it does cone-beam CT and any other that a number or a dose is computed from"
        yield "Not filtered in use.", f"The node would pass {listed(labels)} through, {why}."
    if run.ct and not any(series.structure for series in run.ct):
        why = "as no patient's series shows enough spongy bone or lung in thin, adjacent slices"
        yield "Fine anatomy was not judged,", f"{why}."
    for caveat in dict.fromkeys(series.caveat for series in everything if series.caveat):
        yield f"{listed(series.label for series in everything if series.caveat == caveat)}:", f"{caveat}."
    unmatched = [
        f"{counted(series.reference.slices_unmatched, 'slice')} of {series.slices} in {series.label}"
        for series in run.ct
        if run.reference_files and series.reference.slices_unmatched
    ]
    if unmatched:
        yield "No reference", f"for {_some(unmatched)}."
    if labels := [entry.label for entry in run.nm if entry.poisson and not entry.poisson.is_poisson]:
        yield "Not raw counts.", f"The counts of {listed(labels)} are not Poisson, which the NM filter assumes."
    if count := run.left_out.get(NOT_POISSON):
        why = "because their counts are not Poisson"
        yield "Not filtered in use.", f"The node would pass {count} of the NM objects through unfiltered, {why}."
