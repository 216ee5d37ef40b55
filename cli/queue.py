"""`quietscan queue`: find waiting and held items and act on them, whether or not the node is running."""

import json
import time
from collections import Counter
from contextlib import closing
from dataclasses import asdict, replace
from typing import Annotated

import typer

from quietscan.daemon.config.fields import suggestion
from quietscan.daemon.config.load import load_config
from quietscan.daemon.observe.wording import duration
from quietscan.daemon.spool.records import FILTER_QUEUE, Item, Selection, State, destination_of
from quietscan.daemon.spool.spool import Spool

from .terminal import DEFAULT_CONFIG, CommandError, ConfigOption, counted, say

app = typer.Typer(no_args_is_help=True, help="Find waiting and held items, and retry or drop them.")

Ids = Annotated[list[int] | None, typer.Argument(metavar="[ITEM]...", help="Item numbers, as `queue list` shows them.")]
Queue = Annotated[str | None, typer.Option("--queue", metavar="NAME", help='A destination, or "filter".')]
InState = Annotated[State | None, typer.Option("--state", help="Only items in this state.")]
Study = Annotated[str | None, typer.Option("--study", metavar="UID", help="A Study Instance UID.")]
Accession = Annotated[str | None, typer.Option("--accession", metavar="NUMBER", help="An accession number.")]
Rule = Annotated[str | None, typer.Option("--rule", metavar="NAME", help="The rule that matched.")]
Sender = Annotated[str | None, typer.Option("--sender", metavar="AE", help="The AE title that sent it.")]
Every = Annotated[bool, typer.Option("--all", help="Every held item, or with --state every item in that state.")]


@app.command("list")
def list_items(
    ids: Ids = None,
    config: ConfigOption = DEFAULT_CONFIG,
    queue: Queue = None,
    state: InState = None,
    study: Study = None,
    accession: Accession = None,
    rule: Rule = None,
    sender: Sender = None,
    limit: Annotated[int, typer.Option(min=0, help="The most lines to print; 0 for all.")] = 100,
    as_json: Annotated[bool, typer.Option("--json", help="Print every item as one JSON array.")] = False,
) -> None:
    """List items: the held ones first, then the oldest."""
    with closing(Spool.visit(load_config(config, check_databases=False).spool.path)) as spool:
        items = spool.admin.find(Selection(tuple(ids or ()), queue, state, study, accession, rule, sender))
    if as_json:
        print(json.dumps([_as_record(item, spool) for item in items]))
        return
    rows = [
        ("ITEM", "STATE", "QUEUE", "AGE", "SENDER", "IMAGE", "SERIES", "STUDY", "REASON"),
        *map(_row, items[: limit or None]),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows if items else ():
        say("  ".join(map(str.ljust, row, widths)).rstrip())
    states = Counter(item.state for item in items)
    cut = f"; the first {limit} are shown, and --limit 0 shows all" if len(rows) <= len(items) else ""
    say(f"{states['waiting']:,} waiting, {states['held']:,} held{cut}")


@app.command()
def retry(
    ids: Ids = None,
    config: ConfigOption = DEFAULT_CONFIG,
    queue: Queue = None,
    state: InState = None,
    study: Study = None,
    accession: Accession = None,
    rule: Rule = None,
    sender: Sender = None,
    every: Every = False,
    to: Annotated[str | None, typer.Option(metavar="NAME", help="Deliver to this destination instead.")] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Send these versions even over later ones. Needs item numbers.")
    ] = False,
) -> None:
    """Try items again now."""
    loaded = load_config(config, check_databases=False)
    if force and not ids:
        raise CommandError("--force can undo a correction, so give the numbers of the items that you mean")
    if to is not None and to not in loaded.destinations:
        raise CommandError(f'--to: no destination "{to}"; {suggestion(to, loaded.destinations)}')
    with closing(Spool.visit(loaded.spool.path)) as spool:
        items = _chosen(spool, Selection(tuple(ids or ()), queue, state, study, accession, rule, sender), every)
        stale = {item.id for item in items if item.state == "held" and item.stored.superseded} - set(ids or ())
        items = [item for item in items if item.id not in stale]
        gone = {destination_of(item.queue) for item in items} - {FILTER_QUEUE, *loaded.destinations}
        if gone and to is None:
            raise CommandError(f'destination "{min(gone)}" is no longer configured; restore it, or add --to NAME')
        outdated = 0 if force else sum(spool.admin.withheld(item, to) is not None for item in items)
        spool.admin.retry(items, to, force)
    say(f"{counted(len(items) - outdated, 'item')} will be tried again")
    if outdated:
        say(f"{counted(outdated, 'item')} will not be sent, since a later version has gone to the destination")
    if stale:
        say(
            f"{counted(len(stale), 'superseded item')} left held, lest a correction be undone; drop, or retry by number"
        )


@app.command()
def drop(
    ids: Ids = None,
    config: ConfigOption = DEFAULT_CONFIG,
    queue: Queue = None,
    state: InState = None,
    study: Study = None,
    accession: Accession = None,
    rule: Rule = None,
    sender: Sender = None,
    every: Every = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Give items up for good. An image that no other item needs is deleted."""
    with closing(Spool.visit(load_config(config, check_databases=False).spool.path)) as spool:
        items = _chosen(spool, Selection(tuple(ids or ()), queue, state, study, accession, rule, sender), every)
        waiting = sum(item.state == "waiting" for item in items)
        if not yes:
            typer.confirm(
                f"Drop {waiting:,} waiting and {len(items) - waiting:,} held, never to be delivered?", abort=True
            )
        spool.admin.drop(items)
    say(f"{counted(len(items), 'item')} dropped")


def _chosen(spool: Spool, selection: Selection, every: bool) -> list[Item]:
    if selection == Selection() and not every:
        raise CommandError(
            "say which items: give their numbers, --study, --accession, --rule, --sender, --queue, --state or --all"
        )
    if every and selection.state is None:
        selection = replace(selection, state="held")
    items = spool.admin.find(selection)
    if missing := set(selection.ids) - {item.id for item in items}:
        raise CommandError(
            f"no item {min(missing)} matches; it may be done already. `quietscan queue list` shows the rest"
        )
    if not items and not every:
        raise CommandError("no item matches; `quietscan queue list` shows what there is")
    return items


def _reason(item: Item) -> str:
    note = " (superseded: a later version has arrived under its UID)" if item.stored.superseded else ""
    return ": ".join(filter(None, (item.reason, item.remark))) + note


def _row(item: Item) -> tuple[str, ...]:
    stored = item.stored
    age, image = (
        duration(time.time() - stored.received_at),
        f"{'derived' if stored.derived else 'original'} {stored.modality}",
    )
    return (
        str(item.id),
        item.state,
        item.queue,
        age,
        stored.sender,
        image,
        str(stored.entry),
        stored.study,
        _reason(item),
    )


def _as_record(item: Item, spool: Spool) -> dict[str, object]:
    stored = asdict(item.stored) | {"file": str(spool.files.path(item.stored.file))}
    shown: tuple[str, ...] = (
        "file",
        "sop_class",
        "sop_instance",
        "study",
        "accession",
        "modality",
        "sender",
        "received_at",
    )
    own = {key: getattr(item, key) for key in ("id", "state", "queue", "attempts", "cause")} | {"reason": _reason(item)}
    flags = {key: bool(stored[key]) for key in ("derived", "superseded", "background")}
    return own | {key: stored[key] for key in shown} | flags | {"series_id": item.stored.entry}
