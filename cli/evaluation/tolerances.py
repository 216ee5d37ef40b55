"""The tolerances that a site may change, and each series' result against them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import Field, ValidationError

from quietscan.daemon.config.fields import Problem, Section

from ..terminal import CommandError
from .phantom import LEAST_TOTAL_CNR
from .technique import Figures
from .versions import INPUT, STRENGTHS

PASS, FAIL, INCOMPLETE = "pass", "fail", "incomplete"
FEWEST_FINDINGS = 4  # of one kind; fewer are reported, but are too few to judge by

Share = Annotated[float, Field(ge=0, le=2, allow_inf_nan=False)]
Size = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Reading = tuple[str, str, dict[str, Any]]  # a tolerance's key, what was measured, and its value at each strength


class Tolerances(Section):
    """A key that starts with `min_` is a share, and the least that passes. For the others, either sign counts."""

    min_ct_finding_kept: Share = Field(default=0.8, title="CT: contrast kept by fine findings")
    max_ct_shift_hu: Size = Field(default=3, title="CT: change in a tissue's or an insert's CT number")
    min_ct_f50_kept: Share = Field(default=0.8, title="CT phantom: an insert's TTF f50, after over before")
    min_ct_d_prime_kept: Share = Field(default=0.9, title="CT phantom: a task's d′, after over before")
    min_nm_finding_kept: Share = Field(default=0.8, title="NM: contrast kept by findings")
    max_nm_frame_change_pct: Size = Field(default=0.1, title="NM: change in a frame's total counts")
    max_nm_faint_change_pct: Size = Field(default=5, title="NM: change in the counts of faint regions")
    max_nm_curve_change_pct: Size = Field(default=3, title="NM: change in a time-activity curve")
    max_baseline_noise_pct: Size = Field(default=10, title="Baseline: change in noise or its mean frequency")
    max_baseline_hu: Size = Field(default=4, title="Baseline: change in a CT number")
    max_baseline_f50_pct: Size = Field(default=10, title="Baseline: change in an insert's TTF f50")
    max_baseline_d_prime_pct: Size = Field(default=15, title="Baseline: change in a task's d′")
    max_baseline_kept_fall_pct: Size = Field(default=10, title="Baseline: fall in the contrast kept by findings")

    def allows(self, key: str, value: float) -> bool:
        limit: float = getattr(self, key)
        return value >= limit if key.startswith("min_") else abs(value) <= limit


def load_tolerances(path: Path | None) -> Tolerances:
    if path is None:
        return Tolerances()
    try:
        return Tolerances.model_validate(yaml.load(path.read_bytes(), yaml.BaseLoader))  # values stay as typed
    except (yaml.YAMLError, RecursionError):
        raise CommandError(f"{path}: not YAML; write one tolerance a line, as in `max_ct_shift_hu: 2`") from None
    except ValidationError as error:
        raise CommandError("\n".join(f"{path}: {_explain(entry)}" for entry in error.errors())) from None


def _explain(error: Any) -> str:
    if isinstance(cause := error.get("ctx", {}).get("error"), Problem):
        return f"{cause.key[0]}: {cause}"
    if not error["loc"]:
        return "write one tolerance a line, as in `max_ct_shift_hu: 2`"
    key = error["loc"][0]
    wanted = "a share, such as 0.8 for 80%" if key.startswith("min_") else "a number of 0 or more, with no unit"
    return f"{key}: write {wanted}"


def is_judged(finding: Figures) -> bool:
    return bool(finding["count"] >= FEWEST_FINDINGS and finding.get("is_visible", True))


def _findings(key: str, series: Figures) -> Iterator[Reading]:
    return ((key, row["finding"], row["contrast_kept"]) for row in series["findings"] if is_judged(row))


def ct_readings(series: Figures) -> Iterator[Reading]:
    yield from _findings("min_ct_finding_kept", series)
    versions = series["versions"]
    if not (phantom := series["phantom"]):
        for tissue in versions[STRENGTHS[0]]["shift_hu"]:
            yield "max_ct_shift_hu", tissue, {name: versions[name]["shift_hu"][tissue] for name in STRENGTHS}
        return
    levels = {name: found["spectrum"]["mean_hu"] for name, found in versions.items()}
    yield "max_ct_shift_hu", "uniform regions", {name: levels[name] - levels[INPUT] for name in STRENGTHS}
    for insert in phantom["inserts"]:
        what, before, after = f"insert {insert['insert']}", insert["versions"][INPUT], insert["versions"]
        yield "max_ct_shift_hu", what, {name: after[name]["hu"] - before["hu"] for name in STRENGTHS}
        if insert["total_cnr"] >= LEAST_TOTAL_CNR and all(found["f50_per_mm"] for found in after.values()):
            yield (
                "min_ct_f50_kept",
                what,
                {name: after[name]["f50_per_mm"] / before["f50_per_mm"] for name in STRENGTHS},
            )
    for task in phantom["tasks"]:
        yield "min_ct_d_prime_kept", task_name(task), {name: task["versions"][name]["gain"] for name in STRENGTHS}


def task_name(task: Figures) -> str:
    return f"{task['diameter_mm']:g} mm disc of {task['contrast_hu']:+g} HU"


def nm_readings(entry: Figures) -> Iterator[Reading]:
    yield from _findings("min_nm_finding_kept", entry)
    for key, what, figure in (
        ("max_nm_frame_change_pct", "worst frame", "worst_frame_change_pct"),
        ("max_nm_faint_change_pct", "faint regions", "faint_change_pct"),
    ):
        yield key, what, {name: found[figure] for name, found in entry["strengths"].items()}
    for curve in entry["curves"]:
        yield "max_nm_curve_change_pct", f"{curve['region']}, {curve['source']}", curve["worst_change_pct"]


def judge(readings: Iterable[Reading], tolerances: Tolerances) -> Figures:
    """A series in which nothing could show the loss of a finding does not pass: it is incomplete."""
    checks: list[Figures] = [
        {"tolerance": key, "what": what, "values": {name: values[name] for name in STRENGTHS}}
        | {"passed": {name: tolerances.allows(key, values[name]) for name in STRENGTHS}}
        for key, what, values in readings
    ]
    is_telling = any(check["tolerance"].endswith(("finding_kept", "d_prime_kept")) for check in checks)
    failed = {name for check in checks for name, passed in check["passed"].items() if not passed}
    return {
        "checks": checks,
        "result": {name: FAIL if name in failed else PASS if is_telling else INCOMPLETE for name in STRENGTHS},
    }


def worst(checks: list[Figures], key: str, strength: str) -> float | None:
    values = [check["values"][strength] for check in checks if check["tolerance"] == key]
    return min(values, key=lambda value: value if key.startswith("min_") else -abs(value), default=None)


def overall(series: list[Figures], has_gaps: bool) -> dict[str, str]:
    def result(found: set[str]) -> str:
        return FAIL if FAIL in found else INCOMPLETE if has_gaps or PASS not in found else PASS

    return {name: result({entry["result"][name] for entry in series}) for name in STRENGTHS}
