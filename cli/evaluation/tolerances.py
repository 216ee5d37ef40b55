"""The tolerances that a site may change, and each series' result against them."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import Field, ValidationError

from quietscan.daemon.config.fields import Problem, Section
from quietscan.daemon.config.load import TextLoader
from quietscan.daemon.denoise.job import Strength

from ..terminal import CommandError
from .phantom import DOUBTFUL_D_PRIME, LEAST_TOTAL_CNR
from .technique import Figures
from .versions import INPUT, STRENGTHS

PASS, FAIL, INCOMPLETE = "pass", "fail", "incomplete"
MODALITIES = ("ct", "nm")
FEWEST_FINDINGS = 4  # of one kind; fewer are reported, but are too few to judge by
MOST_F50_MARGIN = 0.1  # of an f50 that is judged: half of its 95% interval, over itself

Share = Annotated[float, Field(ge=0, le=2, allow_inf_nan=False)]
Size = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Reading = tuple[str, str, dict[Strength, Any]]  # a tolerance's key, what was measured, and its value at each strength


class Tolerances(Section):
    """A key that starts with `min_` is a share, and the least that passes. For the others, either sign counts."""

    min_ct_finding_kept: Share = Field(default=0.8, title="CT: contrast kept by fine findings")
    min_ct_worst_tenth_kept: Share = Field(default=0.85, title="CT search: contrast kept by all but the worst tenth")
    min_ct_found: Share = Field(default=1, title="CT search: findings found, after over before, within chance")
    max_ct_false_spots: Size = Field(default=1, title="CT search: false spots gained beyond chance")
    max_ct_shift_hu: Size = Field(default=3, title="CT: change in a tissue's or an insert's CT number")
    min_ct_f50_kept: Share = Field(default=0.8, title="CT phantom: an insert's TTF f50, after over before")
    min_ct_d_prime_kept: Share = Field(default=0.9, title="CT phantom: a task's d′, after over before, within chance")
    min_nm_finding_kept: Share = Field(default=0.8, title="NM: contrast kept by findings")
    min_nm_worst_tenth_kept: Share = Field(default=0.7, title="NM search: contrast kept by all but the worst tenth")
    min_nm_found: Share = Field(default=1, title="NM search: findings found, after over before, within chance")
    max_nm_false_spots: Size = Field(default=2, title="NM search: false spots gained beyond chance")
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
        return Tolerances.model_validate(yaml.load(path.read_bytes(), TextLoader))
    except (yaml.YAMLError, RecursionError) as error:
        if isinstance(error, yaml.MarkedYAMLError) and "twice" in str(error.problem) and error.problem_mark:
            raise CommandError(f"{path}: line {error.problem_mark.line + 1}: {error.problem}; keep one") from None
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


def _findings(modality: str, series: Figures) -> Iterator[Reading]:
    for row in filter(is_judged, series["findings"]):
        yield f"min_{modality}_finding_kept", row["finding"], row["contrast_kept"]
    if search := series["search"]:
        before, after = search["versions"][INPUT], {name: search["versions"][name] for name in STRENGTHS}
        kept = "plain_kept" if modality == "ct" else "worst_tenth_kept"
        yield f"min_{modality}_worst_tenth_kept", "search", {n: a[kept] for n, a in after.items()}
        found = {n: _found_ratio(before["found"], a["found"], search["findings"]) for n, a in after.items()}
        yield f"min_{modality}_found", "search", found
        spots = {n: _beyond_chance(before["false_spots"], a["false_spots"], search["pixels"]) for n, a in after.items()}
        yield f"max_{modality}_false_spots", "search", spots


def _found_ratio(before: float, after: float, findings: int) -> float:
    """Less any loss that chance explains. About one finding in eight lies near enough to the threshold to cross it."""
    return max(after, min(after + 2 * math.sqrt(1 / 8 / findings), before)) / before if before else 1


def _beyond_chance(before: float, after: float, pixels: int) -> float:
    """The least gain, at 95% confidence, in a rate for 100,000 pixels. Spots are few, and their count is Poisson."""
    return max(after - before - 1.645 * math.sqrt((before + after) * 1e5 / pixels), 0)


def has_sure_f50(insert: Figures) -> bool:
    before = insert["versions"][INPUT]
    is_sure = (before["f50_margin_per_mm"] or math.inf) <= MOST_F50_MARGIN * (before["f50_per_mm"] or 0)
    return bool(is_sure and insert["total_cnr"] >= LEAST_TOTAL_CNR)


def ct_readings(series: Figures) -> Iterator[Reading]:
    yield from _findings("ct", series)
    versions = series["versions"]
    if not (phantom := series["phantom"]):
        for tissue in versions[STRENGTHS[0]]["shift_hu"]:
            yield "max_ct_shift_hu", tissue, {name: versions[name]["shift_hu"][tissue] for name in STRENGTHS}
        return
    levels = {name: found["spectrum"]["mean_hu"] for name, found in versions.items()}
    yield "max_ct_shift_hu", "uniform regions", {name: levels[name] - levels[INPUT] for name in STRENGTHS}
    for insert in (insert for insert in phantom["inserts"] if insert["total_cnr"] >= LEAST_TOTAL_CNR):
        what, before, after = f"insert {insert['insert']}", insert["versions"][INPUT], insert["versions"]
        yield "max_ct_shift_hu", what, {name: after[name]["hu"] - before["hu"] for name in STRENGTHS}
        if has_sure_f50(insert) and all(found["f50_per_mm"] for found in after.values()):
            yield (
                "min_ct_f50_kept",
                what,
                {name: after[name]["f50_per_mm"] / before["f50_per_mm"] for name in STRENGTHS},
            )
    for task in phantom["tasks"]:
        if is_judged_itself(task):
            yield "min_ct_d_prime_kept", task_name(task), {name: task["versions"][name]["gain"] for name in STRENGTHS}
        if disc := task["fainter"]:  # it is chosen anew for each scan, so it fails only beyond chance
            highest = {name: disc["versions"][name]["gain_interval"][1] for name in STRENGTHS}
            yield "min_ct_d_prime_kept", task_name(disc), highest


def is_judged_itself(task: Figures) -> bool:
    """A task that is never missed is judged by a fainter disc alone, unless the filter brings it into doubt."""
    return not task["fainter"] or min(found["d_prime"] for found in task["versions"].values()) < DOUBTFUL_D_PRIME


def task_name(task: Figures) -> str:
    return f"{task['diameter_mm']:g} mm disc of {task['contrast_hu']:+g} HU"


def nm_readings(entry: Figures) -> Iterator[Reading]:
    yield from _findings("nm", entry)
    for key, what, figure in (
        ("max_nm_frame_change_pct", "worst frame", "worst_frame_change_pct"),
        ("max_nm_faint_change_pct", "faint regions", "faint_change_pct"),
    ):
        yield key, what, {name: found[figure] for name, found in entry["strengths"].items()}
    for curve in entry["curves"]:
        yield "max_nm_curve_change_pct", f"{curve['region']}, {curve['source']}", curve["worst_change_pct"]


def judge(series: Figures, readings: Iterable[Reading], tolerances: Tolerances) -> Figures:
    """A series with gaps does not pass, nor does one in which nothing could show a lost finding and a false spot."""
    checks: list[Figures] = [
        {"tolerance": key, "what": what, "values": {name: values[name] for name in STRENGTHS}}
        | {"passed": {name: tolerances.allows(key, values[name]) for name in STRENGTHS}}
        for key, what, values in readings
    ]
    shows_losses = any(check["tolerance"].endswith(("finding_kept", "d_prime_kept")) for check in checks)
    is_telling = shows_losses and bool(series["search"])
    failed = {name for check in checks for name, passed in check["passed"].items() if not passed}
    otherwise = PASS if is_telling and not series["gaps"] else INCOMPLETE
    return {
        "checks": checks,
        "is_telling": is_telling,
        "result": {name: FAIL if name in failed else otherwise for name in STRENGTHS},
    }


def worst(checks: list[Figures], key: str, strength: str) -> float | None:
    values = [check["values"][strength] for check in checks if check["tolerance"] == key]
    return min(values, key=lambda value: value if key.startswith("min_") else -abs(value), default=None)


def overall(results: list[dict[str, str]], has_gaps: bool) -> dict[str, str]:
    """One pass is enough if nothing failed and nothing that was expected is missing: an empty image shows nothing."""

    def result(found: set[str]) -> str:
        return FAIL if FAIL in found else INCOMPLETE if has_gaps or PASS not in found else PASS

    return {name: result({entry[name] for entry in results}) for name in STRENGTHS}
