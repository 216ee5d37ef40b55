"""The account as one HTML page that needs nothing else, and prints on A4 or Letter."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from quietscan.daemon import VERSION
from quietscan.daemon.denoise.eligibility import SkipReason
from quietscan.daemon.observe import drift
from quietscan.daemon.observe.logs import printable
from quietscan.daemon.spool.history.scans import Column, Scans

from ..charts import Chart, environment, scatter
from . import formats
from .account import LARGE, Account, Period, Row

BUSIEST = 3  # of each scanner's protocols get charts, and so do all that have drifted
MOST_CHARTED = 90
_MOST_DOTS = 150  # for each period
_SIZE = 330, 116
_DAY_S = 86400


@dataclass(frozen=True)
class Scanner:
    name: str
    rows: list[Row]
    charted: list[tuple[Row, list[tuple[str, Chart]]]]  # each chart with its caption

    @property
    def why(self) -> list[tuple[int, str]]:
        counts: Counter[str] = Counter()
        for row in self.rows:
            counts.update(
                {f"passed through, each because {SkipReason(key).explanation}": n for key, n in row.reasons.items()}
            )
            counts.update(row.caveats)
        return [(count, words) for words, count in counts.most_common()]


def as_html(account: Account, notes: list[str]) -> str:
    by_scanner = defaultdict(list)
    for row in account.rows:
        by_scanner[account.scanner(row)].append(row)
    charted = _chosen(list(by_scanner.values()))
    scans = account.scans.where(np.isin(account.scans.protocol, list(charted)))
    scans = scans.where(np.argsort(scans.protocol, kind="stable"))

    def charts(row: Row) -> list[tuple[str, Chart]]:
        own = np.arange(*np.searchsorted(scans.protocol, [row.number, row.number + 1]))
        return _charts(row, scans.where(own), account.period)

    scanners = [
        Scanner(name, rows, [(row, charts(row)) for row in rows if row.number in charted])
        for name, rows in by_scanner.items()
    ]
    pages = environment(__package__)
    pages.filters["printable"] = printable
    values = {"formats": formats, "drift": drift, "version": VERSION, "busiest": BUSIEST, "large": LARGE}
    return pages.get_template("report.html").render(
        account=account, scanners=scanners, notes=notes, made_at=time.time(), **values
    )


def _chosen(scanners: list[list[Row]]) -> set[int]:
    """Those that have drifted first, then each scanner's busiest, then each one's second."""
    ranked = []
    for rows in scanners:
        measured = (row for row in rows if row.noise_before or row.exposure)
        for place, row in enumerate(sorted(measured, key=lambda row: (-row.denoised, -row.series))):
            if row.drifts or place < BUSIEST:
                ranked.append((not row.drifts, place, row.number))
    return {number for *_, number in sorted(ranked)[:MOST_CHARTED]}


def _charts(row: Row, scans: Scans, period: Period) -> list[tuple[str, Chart]]:
    noise, exposure = ("Noise", "HU" if row.is_ct else "%"), ("CTDIvol", "mGy") if row.is_ct else ("Counts", "counts")
    trends = {
        noise: {"now": scans.noise_before, "after": scans.noise_after},
        exposure: {"now": scans.exposure},
    }
    charts = [
        (f"{title} over time", _trend(scans, figures, unit, period))
        for (title, unit), figures in trends.items()
        if figures["now"].any()
    ]
    for (title, unit), figures in trends.items():
        if (chosen := scans.standing_for(figures["now"]) & (scans.diameter_mm > 0)).any():
            points, is_now = np.column_stack((scans.diameter_mm, figures["now"])), scans.at >= period.since
            dots = {"earlier": _some(points[chosen & ~is_now]), "now": _some(points[chosen & is_now])}
            charts.append((f"{title} against size", scatter(dots, "water-equivalent diameter (mm)", unit, _SIZE)))
    return charts


def _some(points: Column) -> list[tuple[float, float]]:
    """Evenly over time."""
    return [(x, y) for x, y in points[:: len(points) // _MOST_DOTS + 1].tolist()]


def _trend(scans: Scans, figures: dict[str, Column], unit: str, period: Period) -> Chart:
    """A dot for each day's median, or for several days' in a long period."""
    start, end = max(period.baseline_since, scans.at.min() - _DAY_S), min(period.before, time.time())
    step = _DAY_S * max(round((end - start) / _DAY_S / 90), 1)
    dots: dict[str, list[tuple[float, float]]] = {"earlier": [], "after": [], "now": []}
    for name, figure in figures.items():
        chosen = scans.standing_for(figure)
        at, values = scans.at[chosen], figure[chosen]
        bins = (at - period.since) // step
        for one in np.unique(bins):
            point = float(at[bins == one].mean()), float(np.median(values[bins == one]))
            dots["earlier" if name == "now" and one < 0 else name].append(point)
    days = -(-(end - start) // (5 * _DAY_S))
    midnight = time.mktime((*time.localtime(start)[:3], 0, 0, 0, 0, 0, -1)) + _DAY_S
    ticks = [(at, time.strftime("%d %b", time.localtime(at + 7200))) for at in np.arange(midnight, end, days * _DAY_S)]
    return scatter(dots, "", unit, _SIZE, (start, end + (end - start) / 50), ticks)
