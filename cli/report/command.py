"""The command's options, and its table in the terminal."""

import json
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from quietscan.daemon.config.load import load_config
from quietscan.daemon.spool.history.scans import read_scans
from quietscan.daemon.spool.spool import Spool

from .. import selectors
from ..terminal import DEFAULT_CONFIG, CommandError, ConfigOption, counted, print_columns, say
from . import formats
from .account import Account, Period, account_of

_MONTH_S = 30 * 86400
_HEADINGS = (
    *("SCANNER", "PROTOCOL", "SLICES", "SERIES", "DENOISED", "GENTLY", "PASSED"),
    *("NOISE", "CTDIVOL", "DIAMETER", "SSDE", "COUNTS", "DRIFT", "WHY"),
)


def report(
    config: ConfigOption = DEFAULT_CONFIG,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help=f"Received since then; by default, 30 days. {selectors.WHEN}")
    ] = None,
    before: selectors.Before = None,
    station: selectors.Station = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON array in place of the table.")] = False,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the rows for a spreadsheet.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a printable page with charts.")] = None,
) -> None:
    """Account for each scanner and protocol: what was denoised, its noise and dose, and whether they have drifted."""
    period = _period(selectors.moment("--since", since), selectors.moment("--before", before))
    loaded = load_config(config, check_databases=False)
    with closing(Spool.visit(loaded.spool.path)) as spool:
        scans = read_scans(spool.database, period.baseline_since, period.before)
    if station is not None:
        own = [n for n, one in scans.protocols.items() if one.station.casefold() == station.strip().casefold()]
        scans = scans.where(np.isin(scans.protocol, own))
    account = account_of(scans, period)
    notes = _notes(account, loaded.history.keep_days)
    if csv:  # the byte order mark tells Excel that it is UTF-8
        csv.write_text(formats.as_csv(account), "utf-8-sig", newline="")
    if html:
        from .page import as_html

        html.write_text(as_html(account, notes), "utf-8")
    if as_json:
        print("[" + ",".join(f"\n{json.dumps(formats.record(row))}" for row in account.rows) + "]")
    else:
        _print_table(account, notes)


def _period(since: float | None, before: float | None) -> Period:
    end = time.time() if before is None else before
    start = min(end, time.time()) - _MONTH_S if since is None else since
    if start >= end:
        raise CommandError(f"--since must be earlier than {'now' if before is None else '--before'}")
    return Period(start, end)


def _notes(account: Account, keep_days: int) -> list[str]:
    notes, kept_since = [], time.time() - keep_days * 86400
    if account.absent:
        notes.append(f"Nothing came from these scanners of the period before: {', '.join(account.absent)}.")
    if account.period.baseline_since < kept_since:
        which = "the period" if account.period.since < kept_since else "the period before"
        notes.append(f"The history keeps {counted(keep_days, 'day')}, so it does not cover all of {which}.")
    return notes


def _print_table(account: Account, notes: list[str]) -> None:
    rows = [
        (
            *(account.scanner(row), formats.name(row), formats.slices(row)),
            *(f"{count:,}" for count in (row.series, row.denoised, row.gentle, row.passed_through)),
            *(formats.noise(row), formats.ctdi(row), formats.shown(row.diameter_mm, ".0f")),
            *(formats.shown(row.ssde_mgy), formats.counts(row), formats.drift(row), formats.why(row)),
        )
        for row in account.rows
    ]
    if rows:
        print_columns([_HEADINGS, *rows])
        say("")
    period = account.period
    say(f"{formats.day(period.since)} to {formats.day(period.before)}, {formats.summary(account.rows)}.")
    for row in account.rows:
        if row.drifts:
            what = ", ".join(filter(None, (account.scanner(row), formats.name(row), formats.slices(row))))
            say(f"DRIFT: {what}: {formats.finding(row)}.")
    if rows:
        say("Medians over series; a dash is not known. CTDIvol (with its phantom in cm) and SSDE are in mGy.")
        baseline = f"{formats.day(period.baseline_since)} to {formats.day(period.since)}"
        say(f"Diameters are water-equivalent, in mm. Drift is against {baseline}.")
    for note in (*notes, *[formats.DISCLAIMER] * bool(rows)):
        say(note)
