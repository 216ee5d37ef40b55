"""The tolerances that a site may change, and the one rule by which every figure is judged against them."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import Field, ValidationError

from quietscan.daemon.config.fields import Problem, Section
from quietscan.daemon.config.load import TextLoader

from ..terminal import CommandError
from .records import Interval, Result

RESULTS: tuple[Result, ...] = "pass", "incomplete", "fail"  # the worst last
_RISES = "false_spots", "hottest_spot_sd"

Share = Annotated[float, Field(ge=0, le=2, allow_inf_nan=False)]
Size = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Tolerances(Section):
    """A key that starts with `min_` is a share, and the least that passes. The others limit a change."""

    min_ct_finding_kept: Share = Field(default=0.8, title="CT findings: contrast kept")
    min_ct_worst_tenth_kept: Share = Field(default=0.85, title="CT search: worst tenth kept")
    min_ct_found: Share = Field(default=0.95, title="CT search: found, after over before")
    max_ct_false_spots: Size = Field(default=1, title="CT search: false spots gained")
    max_ct_hottest_spot_sd: Size = Field(default=1, title="CT search: rise of the hottest spot")
    min_ct_anatomy_kept: Share = Field(default=0.8, title="CT: fine anatomy kept, median")
    min_ct_anatomy_worst_tenth_kept: Share = Field(default=0.7, title="CT: fine anatomy kept, worst tenth")
    max_ct_shift_hu: Size = Field(default=3, title="CT: shift in CT number")
    min_ct_f50_kept: Share = Field(default=0.8, title="CT phantom: TTF f50 kept")
    min_ct_d_prime_kept: Share = Field(default=0.9, title="CT phantom: d′ kept")
    min_nm_finding_kept: Share = Field(default=0.8, title="NM findings: contrast kept")
    min_nm_worst_tenth_kept: Share = Field(default=0.7, title="NM search: worst tenth kept")
    min_nm_found: Share = Field(default=0.95, title="NM search: found, after over before")
    max_nm_false_spots: Size = Field(default=2, title="NM search: false spots gained")
    max_nm_hottest_spot_sd: Size = Field(default=1, title="NM search: rise of the hottest spot")
    max_spect_hottest_spot_sd: Size = Field(default=1.5, title="SPECT search: rise of the hottest spot")
    max_nm_frame_change_pct: Size = Field(default=0.1, title="NM: change in a frame's counts")
    max_nm_faint_change_pct: Size = Field(default=5, title="NM: change in faint regions")
    max_nm_curve_change_pct: Size = Field(default=3, title="NM: change in a curve")
    max_baseline_noise_pct: Size = Field(default=10, title="Baseline: change in noise")
    max_baseline_hu: Size = Field(default=4, title="Baseline: change in a CT number")
    max_baseline_f50_pct: Size = Field(default=10, title="Baseline: change in a TTF f50")
    max_baseline_d_prime_pct: Size = Field(default=15, title="Baseline: change in a task's d′")
    max_baseline_kept_fall_pct: Size = Field(default=10, title="Baseline: change in contrast kept")

    def limits(self, key: str) -> tuple[float, float]:
        """The least and the most that pass."""
        limit: float = getattr(self, key)
        if key.startswith("min_"):
            return limit, math.inf
        return -math.inf if key.endswith(_RISES) else -limit, math.inf if key.endswith("fall_pct") else limit

    def excess(self, key: str, value: float) -> float:
        """How far a figure is past its tolerance. It is negative within it."""
        least, most = self.limits(key)
        return max(least - value, value - most)

    def overshoot(self, key: str, value: float | None) -> float:
        """The excess over the change that is allowed, so that figures in different units can be ranked."""
        allowed: float = abs(getattr(self, key) - key.startswith("min_"))
        return 0 if value is None else self.excess(key, value) / max(allowed, 0.01)

    def judge(self, key: str, value: float | None, interval: Interval) -> Result:
        """It passes if the measured figure is within tolerance, and fails if its whole interval is outside."""
        if value is not None and self.excess(key, value) <= 0:
            return "pass"
        least, most = self.limits(key)
        return "fail" if interval and (interval[1] < least or interval[0] > most) else "incomplete"


def worst_result(results: Iterable[Result]) -> Result:
    return max(results, key=RESULTS.index, default="incomplete")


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
