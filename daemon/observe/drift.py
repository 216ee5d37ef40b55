"""Whether a protocol's noise or exposure has changed between two periods, beyond chance and the patients' size.

It is an analysis of covariance on logarithms, for all protocols at once. The unit is the study, since one patient's
series are no independent evidence.
"""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from ..spool.history.scans import Column, Scans
from ..spool.history.writer import STUDY_KEYS
from ..spool.records import Rank

BASELINE_S = 30 * 86400  # the period before is at least this long
FEWEST_STUDIES = 3  # in each period
CHANCE = 1e-3
LEAST_CHANGE = 0.10
# Where sizes are unknown, it must be more than other patients would explain: for CT, ones that are 40 mm larger.
LEAST_UNSIZED_CHANGE = {"CT": 0.75, "NM": 0.25}
LATE_S = 7 * 86400
_LEAST_SD = 0.01
# Noise at a fixed dose doubles with some 70 mm of water. This much is assumed until the studies' sizes tell better.
_SLOPE_SD_PER_MM = 0.015


@dataclass(frozen=True)
class Changes:
    """Each column has a value for each protocol, by its number."""

    ratio: Column  # now to before, for patients of one size; NaN if there are too few studies to tell
    low: Column  # the ratio's confidence interval
    high: Column
    is_sized: Column  # if not, the patients' sizes are unknown, and count as chance
    has_drifted: Column
    is_late: Column  # all this is of the period's last week alone


def changes_in_period(scans: Scans, figure: Column, since: float, before: float) -> Changes:
    """Of the period as a whole, or of its last week where that has drifted further: the rest dilutes a late change."""
    whole = changes(scans, figure, since)
    if before - since < 2 * LATE_S:
        return whole
    late = changes(scans, np.where((scans.at < since) | (scans.at >= before - LATE_S), figure, 0), since)
    is_late = late.has_drifted & ~(whole.has_drifted & (late.low < whole.ratio) & (whole.ratio < late.high))
    merged = (np.where(is_late, *columns) for columns in zip(vars(late).values(), vars(whole).values(), strict=True))
    return replace(Changes(*merged), is_late=is_late)


def changes(scans: Scans, figure: Column, since: float, chance: float = CHANCE) -> Changes:
    """Of one of the scans' figures, from before `since` to after. `chance` is that of a false alarm."""
    count = max(scans.protocols, default=0) + 1
    cell, y, x = _studies(scans, figure, since, count)
    unsized = np.zeros(count)
    unsized[list(scans.protocols)] = [LEAST_UNSIZED_CHANGE[one.modality] for one in scans.protocols.values()]

    def total(values: Column | None = None) -> Column:
        """A row for before, and one for now."""
        return np.bincount(cell, values, 2 * count).reshape(count, 2).T

    sized, every = total(x > 0), total()
    is_sized = np.logical_or(*(2 * sized > every))
    is_used = (x > 0) | ~is_sized[cell // 2]
    cell, y, x = cell[is_used], y[is_used], (x * is_sized[cell // 2])[is_used]
    with np.errstate(all="ignore"):
        n = total()
        x_mean, y_mean = total(x) / n, total(y) / n
        x, y = x - x_mean.T.ravel()[cell], y - y_mean.T.ravel()[cell]
        xx, xy, freedom = total(x * x).sum(0), total(x * y).sum(0), n.sum(0) - 2 - is_sized
        scatter = np.maximum((total(y * y).sum(0) - np.nan_to_num(xy**2 / xx)) / freedom, _LEAST_SD**2)
        precision = xx / scatter + _SLOPE_SD_PER_MM**-2
        slope, gap = xy / scatter / precision, x_mean[1] - x_mean[0]
        squares = total((y - slope[cell // 2] * x) ** 2)
        # A few studies may agree by luck, and one outlier among a few must not pass for a change.
        variance = np.maximum(np.maximum(squares / (n - 1), squares.sum(0) / freedom), _LEAST_SD**2)
        margin = t_quantile(chance, freedom) * np.sqrt((variance / n).sum(0) + gap**2 / precision)
        change = np.where(n.min(0) >= FEWEST_STUDIES, y_mean[1] - y_mean[0] - slope * gap, np.nan)
        least = np.log1p(np.where(is_sized, LEAST_CHANGE, unsized))
        interval = np.exp(change - margin), np.exp(change + margin)
        return Changes(
            np.exp(change), *interval, is_sized, abs(change) > np.maximum(margin, least), np.zeros(count, bool)
        )


def _studies(scans: Scans, figure: Column, since: float, count: int) -> tuple[Column, Column, Column]:
    """For each study of each protocol: twice the protocol plus 1 for now, its figure's logarithm, and its size or 0.

    Priors that were fetched or sent again say nothing of the scanner today, and count only where there is no other.
    """
    is_used = (scans.rank >= Rank.SECONDARY) & (figure > 0) & np.isfinite(figure)
    has_recent = np.bincount(scans.protocol[is_used & scans.is_recent], minlength=count) > 0
    is_used = scans.standing_for(is_used & (scans.is_recent | ~has_recent[scans.protocol]))
    cell, size = 2 * scans.protocol[is_used] + (scans.at[is_used] >= since), scans.patient_mm[is_used]
    keys, study = np.unique(cell * STUDY_KEYS + scans.study[is_used], return_inverse=True)
    logarithm = np.bincount(study, np.log(figure[is_used], dtype=float)) / np.bincount(study)
    return keys // STUDY_KEYS, logarithm, np.bincount(study, size) / np.maximum(np.bincount(study, size > 0), 1)


def t_quantile(chance: float, freedom: Column) -> Column:
    """Student's two-sided critical value, within 2% from 5 degrees of freedom. The node's process has no scipy."""
    z = NormalDist().inv_cdf(1 - chance / 2)
    quantile: Column = np.sqrt(freedom * np.expm1(z**2 * (freedom - 1.5) / (freedom - 1) ** 2))
    return quantile
