"""`quietscan history`: what arrived and where it went, whether or not the node is running."""

import itertools
import json
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import Annotated

import typer

from quietscan.daemon.config.load import load_config
from quietscan.daemon.observe import wording
from quietscan.daemon.observe.logs import printable
from quietscan.daemon.spool.history.reader import History
from quietscan.daemon.spool.history.records import Delivery, Event, Outcome, Query, Series
from quietscan.daemon.spool.spool import Spool

from .terminal import DEFAULT_CONFIG, CommandError, ConfigOption, counted, say

_SHOWN, _BATCH = 100, 500
_UNITS = {"s": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600, "d": 86400, "day": 86400}
_UNITS |= {"w": 7 * 86400, "week": 7 * 86400}
_NOWHERE = Delivery("", Outcome.NOT_SENT, None, *[0] * 9)
_HEADINGS = (
    *("SERIES", "RECEIVED", "SENDER", "ACCESSION", "MODALITY", "IMAGES", "RULE", "FILTER", "NOISE"),
    *("DESTINATION", "ORIGINALS", "DERIVED", "DELIVERED", "OUTCOME"),
)
_UID_HEADINGS = ("STUDY UID", "SERIES UID", "DERIVED SERIES UID")
WHEN = "A date, a date and time, today, yesterday, or an age such as 30d, 12h or 15m."


def history(
    ids: Annotated[
        list[int] | None,
        typer.Argument(metavar="[SERIES]...", help="Series numbers, as the log and the status page show them."),
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    accession: Annotated[str | None, typer.Option(metavar="NUMBER", help="An accession number.")] = None,
    study: Annotated[str | None, typer.Option(metavar="UID", help="A Study Instance UID.")] = None,
    series: Annotated[str | None, typer.Option(metavar="UID", help="A source's Series Instance UID.")] = None,
    rule: Annotated[str | None, typer.Option(metavar="NAME", help="The rule that matched.")] = None,
    sender: Annotated[str | None, typer.Option(metavar="AE", help="The AE title that sent it.")] = None,
    station: Annotated[str | None, typer.Option(metavar="NAME", help="The scanner's Station Name.")] = None,
    identity: Annotated[
        str | None, typer.Option(metavar="TEXT", help='Any part of the filter\'s identity, such as "strength high".')
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help=f"Received since then. {WHEN}")] = None,
    before: Annotated[str | None, typer.Option(metavar="WHEN", help="Received before then.")] = None,
    events: Annotated[bool, typer.Option("--events", help="Only drops, retries, reloads and starts.")] = False,
    uids: Annotated[bool, typer.Option("--uids", help="Add the study, series and derived series UIDs.")] = False,
    limit: Annotated[
        int | None, typer.Option(min=0, max=10**9, help=f"The most series; 0 for all. {_SHOWN}, or all with --json.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON array.")] = False,
) -> None:
    """Show each series that arrived, and what became of it at each destination. The latest come first."""
    period = Query(since=moment("--since", since), before=moment("--before", before))
    query = replace(
        period,
        ids=tuple(ids or ()),
        accession=_as_stored(accession),
        study=_as_stored(study),
        series=_as_stored(series),
        rule=_as_stored(rule),
        sender=_as_stored(sender),
        station=_as_stored(station),
        identity=_as_stored(identity),
    )
    most = (None if as_json else _SHOWN) if limit is None else limit or None
    loaded = load_config(config, check_databases=False)
    with closing(Spool.visit(loaded.spool.path)) as spool:
        if events:
            chosen = period if query == period else [entry.id for entry in spool.history.find(query)]
            _print_events(_events(spool.history, chosen, most), as_json)
        elif as_json:
            _print_array(_records(spool.history, spool.history.find(query, most)))
        else:
            found = spool.history.find(query, most and most + 1)
            shown = _print_table(itertools.islice(found, most), uids)
            if not shown:
                days = counted(loaded.history.keep_days, "day")
                say(f"No series matches. The history keeps {days}, and leaves out what was refused.")
            else:
                say(f"{len(shown):,} series" + ("; there are more, which --limit 0 shows" if next(found, None) else ""))
            if related := _events(spool.history, period if query == period else shown, most):
                say("")
                _print_events(related, as_json=False)


def _as_stored(typed: str | None) -> str | None:
    return None if typed is None else typed.strip().encode(errors="replace").decode()


def moment(option: str, typed: str | None) -> float | None:
    """Times are local unless they name an offset."""
    if typed is None:
        return None
    words = typed.strip().lower()
    if words in ("today", "yesterday"):
        words = str(date.today() - timedelta(days=words == "yesterday"))
    if (age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]+?)s?(?: ago)?", words)) and age[2] in _UNITS:
        return time.time() - float(age[1]) * _UNITS[age[2]]
    try:
        return datetime.fromisoformat(
            f"{words}-01" if re.fullmatch(r"\d{4}-\d\d", words) else words.upper()
        ).timestamp()
    except (ValueError, OverflowError):
        fix = 'write it like 2026-12-31, "2026-12-31 14:30", yesterday, 30d or 12h'
        raise CommandError(f'{option}: "{typed}" is not a time; {fix}') from None


def _events(past: History, chosen: Query | list[int], most: int | None) -> list[Event]:
    """Those of a period, or those of some series."""
    if isinstance(chosen, Query):
        return past.events(chosen, most)
    return past.events(Query(ids=tuple(chosen)), most) if chosen else []


def _local(at: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at)) if at else ""


def _iso(at: float | None) -> str | None:
    return datetime.fromtimestamp(at).astimezone().isoformat(timespec="milliseconds") if at else None


def _print_columns(rows: Iterable[Sequence[object]], least_widths: Sequence[int] = ()) -> list[int]:
    """Returns the widths that it used."""
    cells = [[printable(str(cell)) or "-" for cell in row] for row in rows]
    needed = (max(map(len, column)) for column in zip(*cells, strict=True))
    widths = list(map(max, itertools.zip_longest(needed, least_widths, fillvalue=0)))
    print("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))
    return widths


def _print_array(records: Iterable[dict[str, object]]) -> None:
    """One record to a line as they are read, so that a million need no memory."""
    sys.stdout.write("[")
    for index, record in enumerate(records):
        sys.stdout.write(f"{',' if index else ''}\n{json.dumps(record)}")
    sys.stdout.write("]\n")


def _print_table(found: Iterator[Series], uids: bool) -> list[int]:
    """A batch at a time, like the array. Returns the numbers of the series."""
    rows = [[*_HEADINGS, *(_UID_HEADINGS if uids else ())]]
    shown: list[int] = []
    widths: list[int] = []
    while batch := list(itertools.islice(found, _BATCH)):
        for series in batch:
            more = [series.study, series.series, series.derived_series] if uids else []
            rows += [_row(series, delivery) + more for delivery in series.deliveries or [_NOWHERE]]
            shown.append(series.id)
        rows, widths = [], _print_columns(rows, widths)
    return shown


def _row(series: Series, delivery: Delivery) -> list[str]:
    passed = [f"{count:,} {reason}" if series.filter else reason for reason, count in series.passed_through.items()]
    return [
        str(series.id),
        _local(series.first_at),
        series.sender,
        series.accession,
        wording.modality(series.modality),
        f"{series.received:,}",
        series.rule,
        ", ".join(filter(None, (wording.settings(series), series.caveat, *passed))),
        wording.noise(series),
        delivery.destination,
        f"{delivery.originals_delivered:,}",
        f"{delivery.derived_delivered:,}",
        _local(delivery.delivered_at),
        wording.outcome(delivery),
    ]


def _print_events(events: Sequence[Event], as_json: bool) -> None:
    if as_json:
        _print_array(map(_event_record, events))
    elif events:
        rows = ((_local(e.at), e.event, e.user, e.series_id or "", e.queue, e.items or "", e.detail) for e in events)
        _print_columns([("TIME", "EVENT", "USER", "SERIES", "QUEUE", "ITEMS", "DETAIL"), *rows])
    else:
        say("No event matches.")


def _event_record(event: Event) -> dict[str, object]:
    return vars(event) | {"at": _iso(event.at)}


def _records(past: History, found: Iterator[Series]) -> Iterator[dict[str, object]]:
    while batch := list(itertools.islice(found, _BATCH)):
        events: dict[int | None, list[Event]] = {}
        for event in past.events(Query(ids=tuple(series.id for series in batch))):
            events.setdefault(event.series_id, []).append(event)
        for series in batch:
            common = _series_record(series)
            for delivery in series.deliveries or [_NOWHERE]:
                elsewhere = series.at_destinations.keys() - {delivery.destination}
                own = [_event_record(event) for event in events.get(series.id, ()) if event.queue not in elsewhere]
                where = {"destination": delivery.destination or None, "delivered_at": _iso(delivery.delivered_at)}
                yield common | vars(delivery) | where | {"events": own}


def _series_record(series: Series) -> dict[str, object]:
    return {
        "id": series.id,
        "first_received_at": _iso(series.first_at),
        "last_received_at": _iso(series.last_at),
        "sender": series.sender,
        "station": series.station or None,
        "accession": series.accession,
        "study": series.study,
        "series": series.series,
        "derived_series": series.derived_series or None,
        "modality": wording.modality(series.modality),
        "rule": series.rule or None,
        "filter": series.filter or None,
        "method": series.method or None,
        "strength": wording.strength(series) or None,
        "identity": series.identity or None,
        "caveat": series.caveat or None,
        "received": series.received,
        "denoised": series.denoised,
        "passed_through": series.passed_through,
        "noise_before": series.noise_before and round(series.noise_before, 2),
        "noise_after": series.noise_after and round(series.noise_after, 2),
        "noise_unit": wording.noise_unit(series).strip() or None,
    }
