"""`quietscan history`: what arrived and where it went, whether or not the node is running."""

import itertools
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from typing import Annotated

import typer

from quietscan.daemon.config.load import load_config
from quietscan.daemon.observe import wording
from quietscan.daemon.spool.history.reader import History
from quietscan.daemon.spool.history.records import Delivery, Event, Outcome, Query, Series
from quietscan.daemon.spool.spool import Spool

from . import selectors
from .terminal import DEFAULT_CONFIG, ConfigOption, counted, local_time, print_columns, say

_SHOWN, _BATCH = 100, 500
_NOWHERE = Delivery("", Outcome.NOT_SENT, None, *[0] * 9)
_HEADINGS = (
    *("SERIES", "RECEIVED", "SCANNER", "SENDER", "ACCESSION", "MODALITY", "IMAGES", "RULE", "FILTER", "NOISE"),
    *("DESTINATION", "ORIGINALS", "DERIVED", "DELIVERED", "OUTCOME"),
)
_UID_HEADINGS = ("STUDY UID", "SERIES UID", "DERIVED SERIES UID")


def history(
    ids: selectors.Ids = None,
    config: ConfigOption = DEFAULT_CONFIG,
    accession: selectors.Accession = None,
    study: selectors.Study = None,
    series: selectors.Series = None,
    rule: selectors.Rule = None,
    sender: selectors.Sender = None,
    station: selectors.Station = None,
    identity: selectors.Identity = None,
    since: selectors.Since = None,
    before: selectors.Before = None,
    events: Annotated[
        bool, typer.Option("--events", help="Only drops, retries, withdrawals, refusals, reloads and starts.")
    ] = False,
    uids: Annotated[bool, typer.Option("--uids", help="Add the study, series and derived series UIDs.")] = False,
    limit: Annotated[
        int | None, typer.Option(min=0, max=10**9, help=f"The most series; 0 for all. {_SHOWN}, or all with --json.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON array.")] = False,
) -> None:
    """Show each series that arrived, and what became of it at each destination. The latest come first."""
    query = selectors.query(ids, accession, study, series, rule, sender, station, identity, since, before)
    period = Query(since=query.since, before=query.before)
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


def _events(past: History, chosen: Query | list[int], most: int | None) -> list[Event]:
    """Those of a period, or those of some series."""
    if isinstance(chosen, Query):
        return past.events(chosen, most)
    return past.events(Query(ids=tuple(chosen)), most) if chosen else []


def _iso(at: float | None) -> str | None:
    return datetime.fromtimestamp(at).astimezone().isoformat(timespec="milliseconds") if at else None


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
    advice: dict[tuple[str, str], str] = {}  # by derived series
    while batch := list(itertools.islice(found, _BATCH)):
        for series in batch:
            more = [series.study, series.series, series.derived_series] if uids else []
            rows += [_row(series, delivery) + more for delivery in series.deliveries or [_NOWHERE]]
            shown.append(series.id)
            if words := wording.derived_advice(series):
                advice.setdefault((series.series, series.recipe), f"Series {series.id}: {words}")
        rows, widths = [], print_columns(rows, widths)
    for line in advice.values():
        say(line)
    return shown


def _row(series: Series, delivery: Delivery) -> list[str]:
    passed = [
        (f"{count:,} {reason}" if series.filter else reason) + series.cited(reason)
        for reason, count in series.passed_through.items()
    ]
    return [
        str(series.id),
        local_time(series.first_at),
        series.station,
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
        local_time(delivery.delivered_at),
        wording.outcome(delivery),
    ]


def _print_events(events: Sequence[Event], as_json: bool) -> None:
    if as_json:
        _print_array(map(_event_record, events))
    elif events:
        rows = (
            (local_time(e.at), e.event, e.user, e.series_id or "", e.queue, e.items or "", e.detail) for e in events
        )
        print_columns([("TIME", "EVENT", "USER", "SERIES", "QUEUE", "ITEMS", "DETAIL"), *rows])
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
        "advice": wording.derived_advice(series) or None,
        "received": series.received,
        "denoised": series.denoised,
        "passed_through": series.passed_through,
        "passed_because": series.sign if series.sign_reason in series.passed_through else None,
        "noise_before": series.noise_before and round(series.noise_before, 2),
        "noise_after": series.noise_after and round(series.noise_after, 2),
        "noise_unit": wording.noise_unit(series).strip() or None,
    }
