"""What whoever signs the first page must know besides the result."""

from collections.abc import Iterator

from ...terminal import counted
from ..inventory import NOT_POISSON
from ..technique import Figures, listed
from .formats import change

_MOST_NAMED = 6

Notice = tuple[str, str]  # a few words to put in bold, and the rest


def notices(run: Figures) -> list[Notice]:
    compared = {series["label"]: series["baseline"] for series in run["ct"] + run["nm"] if series["baseline"]}
    gaps = [("Incomplete.", f"{gap}.") for found in run["gaps"].values() for gap in found]
    return [*_changes(compared), *gaps, *_doubts(compared), *_limits(run)]


def _some(names: list[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return "; ".join(names[:_MOST_NAMED]) + (f"; and {rest} more" if rest > 0 else "")


def _changes(compared: dict[str, Figures]) -> Iterator[Notice]:
    for label, found in compared.items():
        if moved := found["scanner_changed"]:
            then, now = found["dose"]["then"], found["dose"]["now"]
            dose = f" Its dose differs by {change(now, then)}." if then and now and abs(now / then - 1) > 0.05 else ""
            words = f"In {label} the unfiltered images differ from the baseline, which no filter can cause"
            yield "The scanner is what changed.", f"{words}: {_some(moved)}.{dose}"
    if labels := [
        label for label, found in compared.items() if found["filter_changed"] and not found["scanner_changed"]
    ]:
        yield (
            "The filter's effect changed.",
            f"In {listed(labels)} only filtered figures are outside the baseline's tolerances.",
        )


def _doubts(compared: dict[str, Figures]) -> Iterator[Notice]:
    for label, found in compared.items():
        if lost := found["faint_inserts_not_found"]:
            yield (
                "Not compared.",
                f"{label} does not show these of the baseline's barely visible inserts: {listed(lost)}.",
            )
        if unsure := [row["what"] for row in found["rows"] if row["is_within_chance"]]:
            yield "Too uncertain to judge.", f"In {label} these are past tolerance, but within chance: {_some(unsure)}."


def _limits(run: Figures) -> Iterator[Notice]:
    everything = run["ct"] + run["nm"]
    if labels := [series["label"] for series in everything if not series["is_telling"]]:
        yield "No evidence.", f"There is too little room, noise or counts in {listed(labels)} to test the filter."
    if labels := [series["label"] for series in run["ct"] if series["is_passed_through"]]:
        why = "as it does cone-beam CT and any other that a number or a dose is computed from"
        yield "Not filtered in use.", f"The node would pass {listed(labels)} through, {why}."
    for caveat in dict.fromkeys(series["caveat"] for series in everything if series["caveat"]):
        yield f"{listed(series['label'] for series in everything if series['caveat'] == caveat)}:", f"{caveat}."
    unmatched = [
        f"{counted(series['reference']['slices_unmatched'], 'slice')} of {series['slices']} in {series['label']}"
        for series in run["ct"]
        if run["reference_files"] and series["reference"]["slices_unmatched"]
    ]
    if unmatched:
        yield "No reference", f"for {_some(unmatched)}."
    if labels := [entry["label"] for entry in run["nm"] if not entry["poisson"]["is_poisson"]]:
        yield "Not raw counts.", f"The counts of {listed(labels)} are not Poisson, which the NM filter assumes."
    if count := run["left_out"].get(NOT_POISSON):
        why = "because their counts are not Poisson"
        yield "Not filtered in use.", f"The node would pass {count} of the NM objects through unfiltered, {why}."
