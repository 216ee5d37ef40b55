"""The report's figures: a row for each scanner and protocol, with kernels, thicknesses and CTDI phantoms apart."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from quietscan.daemon.observe.drift import BASELINE_S, Changes, changes_in_period
from quietscan.daemon.spool.history.scans import Column, Scans
from quietscan.daemon.spool.records import Protocol, Rank

LARGE = 1.5  # times


@dataclass(frozen=True)
class Period:
    since: float
    before: float

    @property
    def baseline_since(self) -> float:
        """The start of the period before, which ends at `since`."""
        return self.since - max(self.before - self.since, BASELINE_S)


@dataclass(frozen=True)
class Change:
    """Against the period before, as `drift.Changes` explains."""

    figure: str
    ratio: float
    low: float
    high: float
    allows_for_size: bool
    has_drifted: bool
    in_last_week: bool


@dataclass(frozen=True)
class Row:
    """Counts are of source series, and figures are medians over them."""

    number: int  # of its protocol
    protocol: Protocol
    series: int
    denoised: int
    caveats: dict[str, int]  # of the denoised ones, those that were filtered gently
    reasons: dict[str, int]  # those that were passed through
    skipped: int  # of those, the ones that catch-up did not fetch
    noise_before: float | None
    noise_after: float | None
    exposure: float | None
    diameter_mm: float | None
    ssde_mgy: float | None
    changes: list[Change]  # those for which there are enough studies

    @property
    def gentle(self) -> int:
        return sum(self.caveats.values())

    @property
    def passed_through(self) -> int:
        return sum(self.reasons.values())

    @property
    def unfinished(self) -> int:
        """They wait for the filter, are held there, or were dropped."""
        return self.series - self.denoised - self.passed_through

    @property
    def is_ct(self) -> bool:
        return self.protocol.modality == "CT"

    @property
    def drifts(self) -> list[Change]:
        return [change for change in self.changes if change.has_drifted]

    @property
    def has_drifted(self) -> bool | None:
        """None unless the studies show a drift, or rule out a large one."""
        is_steady = all(change.low > 1 / LARGE and change.high < LARGE for change in self.changes)
        return True if self.drifts else False if self.changes and is_steady else None


@dataclass(frozen=True)
class Account:
    period: Period
    scans: Scans  # with those of the period before
    rows: list[Row]

    @cached_property
    def _serials(self) -> dict[str, set[str]]:
        serials: dict[str, set[str]] = defaultdict(set)
        for row in self.rows:
            serials[row.protocol.station] |= {row.protocol.serial} - {""}
        return serials

    def scanner(self, row: Row) -> str:
        """Its station, with the serial number if that is needed to tell it from another."""
        station, serial = row.protocol.station, row.protocol.serial
        return f"{station} ({serial})" if serial and len(self._serials[station]) > 1 else station

    @property
    def absent(self) -> list[str]:
        """The stations that sent series in the period before, and none in this one."""
        known = np.flatnonzero(np.bincount(self.scans.protocol[self.scans.rank > Rank.UNKNOWN])).tolist()
        return sorted({self.scans.protocols[number].station for number in known} - self._serials.keys())


def account_of(scans: Scans, period: Period) -> Account:
    now, count = scans.where(scans.at >= period.since), max(scans.protocols, default=0) + 1
    series, denoised, skipped = (
        np.bincount(now.protocol[chosen], minlength=count).tolist()
        for chosen in (slice(None), now.denoised > 0, now.entry == 0)
    )
    caveats, reasons = _tallies(now, now.denoised > 0), _tallies(now, now.denoised == 0)
    figures = now.noise_before, now.noise_after, now.exposure, now.diameter_mm, now.ssde_mgy
    medians = [_medians(now, figure, count) for figure in figures]
    noise, exposure = (
        changes_in_period(scans, figure, period.since, period.before) for figure in (scans.noise_before, scans.exposure)
    )
    rows = []
    for number in filter(series.__getitem__, scans.protocols):
        protocol = scans.protocols[number]
        compared = {"noise": noise, "CTDIvol" if protocol.modality == "CT" else "counts": exposure}
        changed = [_change(name, one, number) for name, one in compared.items() if not math.isnan(one.ratio[number])]
        counts = series[number], denoised[number], dict(caveats[number]), dict(reasons[number]), skipped[number]
        rows.append(Row(number, protocol, *counts, *(column[number] for column in medians), changed))  # type: ignore[call-arg, arg-type]
    rows.sort(key=lambda row: (row.protocol.station.casefold(), row.protocol.serial, row.protocol))
    return Account(period, scans, rows)


def _change(figure: str, found: Changes, number: int) -> Change:
    ratio, low, high = (float(column[number]) for column in (found.ratio, found.low, found.high))
    is_sized, has_drifted, is_late = (bool(one[number]) for one in (found.is_sized, found.has_drifted, found.is_late))
    return Change(figure, ratio, low, high, is_sized, has_drifted, is_late)


def _tallies(scans: Scans, chosen: Column) -> dict[int, Counter[str]]:
    """By protocol, how many of the chosen series have each caveat or reason."""
    chosen = chosen & (scans.why > 0)
    keys, counts = np.unique(scans.protocol[chosen] * len(scans.words) + scans.why[chosen], return_counts=True)
    tallies: dict[int, Counter[str]] = defaultdict(Counter)
    for key, count in sorted(zip(keys.tolist(), counts.tolist(), strict=True), key=lambda pair: -pair[1]):
        protocol, word = divmod(key, len(scans.words))
        tallies[protocol][scans.words[word]] = count
    return tallies


def _medians(scans: Scans, figure: Column, count: int) -> list[float | None]:
    """By protocol. Positive floats sort as their bits do, so one sort of integers serves all the protocols."""
    chosen = scans.standing_for(figure)
    protocol = scans.protocol[chosen]
    ordered = np.sort(protocol << 32 | figure[chosen].view(np.int32)).astype(np.int32).view(np.float32)
    ordered, lengths = np.append(ordered, 0), np.bincount(protocol, minlength=count)
    starts = np.cumsum(lengths) - lengths
    middle = (ordered[starts + (lengths - 1) // 2] + ordered[starts + lengths // 2]) / 2
    return [value if length else None for value, length in zip(middle.tolist(), lengths.tolist(), strict=True)]
