"""An account's rows in words, as JSON records and as CSV."""

import csv
import io
import re
import time

from quietscan.daemon.observe.logs import printable

from .account import Account, Change, Row

DISCLAIMER = "This report shows compliance with no regulation, and SSDE is not a patient's own dose."
FIELDS = (
    *("modality", "station", "serial", "protocol", "kind", "kernel", "thickness_mm"),
    *("series", "denoised", "gentle", "passed_through", "skipped", "unfinished", "caveats", "reasons"),
    *("noise_before", "noise_after", "noise_unit", "ctdi_vol_mgy", "ctdi_phantom_cm", "diameter_mm", "ssde_mgy"),
    *("counts", "drifted", "changes"),
)
_COMPARED = ("noise", "CTDIvol", "counts")
# A spreadsheet would run the first kind as a formula, and turn the second into a number or a date.
_NOT_TEXT = re.compile(r"\s*[=+\-@＝＋－＠].*|[\d\s.,:/%()$+-]+(E[+-]?\d+)?|TRUE|FALSE", re.IGNORECASE | re.DOTALL)


def _rounded(value: float | None, digits: int = 2) -> float | None:
    return None if value is None else round(value, digits) if digits else round(value)


def record(row: Row) -> dict[str, object]:
    protocol, is_ct = row.protocol, row.is_ct
    names = protocol.station, protocol.serial, protocol.name, protocol.kind, protocol.kernel, protocol.thickness_mm
    changes = [
        vars(change) | {key: _rounded(min(getattr(change, key), 1e6), 3) for key in ("ratio", "low", "high")}
        for change in row.changes
    ]
    values = (
        *(protocol.modality, *(name or None for name in names)),
        *(row.series, row.denoised, row.gentle, row.passed_through, row.skipped, row.unfinished),
        *(row.caveats, row.reasons, _rounded(row.noise_before), _rounded(row.noise_after), "HU" if is_ct else "%"),
        *(_rounded(row.exposure, 3) if is_ct else None, protocol.phantom_cm or None),
        *(_rounded(row.diameter_mm, 1), _rounded(row.ssde_mgy, 3), None if is_ct else _rounded(row.exposure, 0)),
        *(row.has_drifted, changes),
    )
    return dict(zip(FIELDS, values, strict=True))


def as_csv(account: Account) -> str:
    """The fields of the JSON, but with a column for each change's ratio."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([*FIELDS[:-1], *(f"{figure.lower()}_ratio" for figure in _COMPARED)])
    for row in account.rows:
        ratios = {change.figure: round(change.ratio, 3) for change in row.changes}
        *values, _ = record(row).values()
        writer.writerow(map(_cell, (*values, *map(ratios.get, _COMPARED))))
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, dict):
        return tally(value)
    if isinstance(value, str):
        return "'" * bool(_NOT_TEXT.fullmatch(value)) + printable(value)
    return value


def tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {words}" for words, count in counts.items())


def day(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at)).removesuffix(" 00:00")


def shown(value: float | None, form: str = ".1f") -> str:
    return "" if value is None else format(value, form)


def name(row: Row) -> str:
    return " ".join(filter(None, (row.protocol.name, row.protocol.kind and f"({row.protocol.kind})")))


def slices(row: Row) -> str:
    kernel, thickness = row.protocol.kernel, row.protocol.thickness_mm
    return " ".join(filter(None, (kernel, thickness and f"{thickness:g} mm"))) if row.is_ct else "NM"  # type: ignore[arg-type]


def noise(row: Row) -> str:
    unit = " HU" if row.is_ct else "%"
    return f"{row.noise_before:.1f} to {row.noise_after or 0:.1f}{unit}" if row.noise_before else ""


def ctdi(row: Row) -> str:
    phantom = f" ({row.protocol.phantom_cm})" if row.protocol.phantom_cm else ""
    return f"{row.exposure:.{1 if row.exposure >= 1 else 2}f}{phantom}" if row.is_ct and row.exposure else ""


def counts(row: Row) -> str:
    return "" if row.is_ct else shown(row.exposure, ",.0f")


def change(one: Change) -> str:
    return f"{one.figure} {one.ratio - 1:+.0%}" + " in the last week" * one.in_last_week


def drift(row: Row) -> str:
    """Empty if there is nothing to compare."""
    if row.has_drifted is None:
        return "unclear" * bool(row.changes)
    return ", ".join(map(change, row.drifts)) or "none found"


def finding(row: Row) -> str:
    """Its drifts in full."""

    def in_full(one: Change) -> str:
        size = "for patients of one size" if one.allows_for_size else "with the patients' sizes unknown"
        return f"{change(one)} ({one.low - 1:+.0%} to {one.high - 1:+.0%}) {size}"

    return "; ".join(map(in_full, row.drifts))


def why(row: Row) -> str:
    notes = {"skipped by catch-up": row.skipped, "unfinished": row.unfinished}
    parts = row.reasons, {words: count for words, count in notes.items() if count}, row.caveats
    return "; ".join(filter(None, map(tally, parts)))


def summary(rows: list[Row]) -> str:
    series, denoised, gentle, passed, skipped, unfinished = (
        sum(getattr(row, key) for row in rows)
        for key in ("series", "denoised", "gentle", "passed_through", "skipped", "unfinished")
    )
    return (
        f"{series:,} series: {denoised:,} denoised{f' ({gentle:,} gently)' * bool(gentle)}, {passed:,} passed through"
        + f" ({skipped:,} skipped by catch-up)" * bool(skipped)
        + f", {unfinished:,} unfinished" * bool(unfinished)
    )
