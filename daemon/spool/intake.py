"""Taking charge of a received object: its version, its lap, and the items that it needs."""

import sqlite3
from dataclasses import dataclass, replace

from ..route import Filtering, Plan
from . import history, loops, versions
from .database import last_item
from .loops import LOOP_REASON, Lap
from .pins import pinned
from .records import FILTER_QUEUE, Cause, Stored
from .rows import add_item, add_object, supersede
from .versions import Arrival

STALE_REASON = "it is a copy of an earlier version, and would undo a correction"


@dataclass(frozen=True)
class Admitted:
    queues: tuple[str, ...]  # one for each of its items
    held: tuple[Cause, str] | None  # if they are held
    is_looping: bool  # it has been round so often that only a destination which lacks it will get it
    spared: int = 0  # derived images that need not be made and sent again


def admit(sql: sqlite3.Connection, stored: Stored, plan: Plan, arrival: Arrival) -> Admitted:
    lap = loops.note_arrival(sql, stored, arrival)
    stored, filtering, spared = lap.stored, None, 0
    if isinstance(plan.treatment, Filtering):
        filtering = pinned(sql, stored, plan.rule, plan.treatment)
        plan = replace(plan, treatment=filtering)
    stored = replace(stored, entry=history.received(sql, stored, plan))
    if filtering and not _needs_filtering(sql, lap, filtering):
        history.not_needed(sql, stored, FILTER_QUEUE)
        spared, filtering = len(filtering.derived_to), None
    held = (Cause.LOOP, LOOP_REASON) if lap.is_held else None
    if stored.superseded and not lap.comes_from:  # whoever sent it may not know, so it is not dropped in silence
        held = held or (Cause.SUPERSEDED, STALE_REASON)
    if not plan.original_to and not filtering:
        return Admitted((), None, lap.is_over_limit, spared)
    if not arrival.from_archive and not stored.superseded:  # the archive's own copy does not outdate what it holds
        supersede(sql, stored)
    add_object(sql, stored)
    place = last_item(sql) + 1
    for name in plan.original_to:
        add_item(sql, stored, name, place, None, held, lap.unless_taken_since(name))
    if filtering:
        add_item(sql, stored, FILTER_QUEUE, place, filtering, held)
        since = {name: lap.unless_taken_since(name) for name in (*filtering.derived_to, *filtering.fallback_to)}
        rows = ((last_item(sql), name, at) for name, at in since.items() if at is not None)
        sql.executemany("INSERT INTO returning_to VALUES (?, ?, ?)", list(rows))
    return Admitted(
        (*plan.original_to, FILTER_QUEUE) if filtering else plan.original_to, held, lap.is_over_limit, spared
    )


def _needs_filtering(sql: sqlite3.Connection, lap: Lap, filtering: Filtering) -> bool:
    """Not if each destination took this very derived image lately. That spares the workers; the guard would do."""
    return not filtering.derived_to or not all(
        (since := lap.unless_taken_since(name)) is not None
        and versions.took_derived(sql, lap.stored, filtering, name, since)
        for name in filtering.derived_to
    )


def add_outcome(sql: sqlite3.Connection, filter_item: int, place: int, stored: Stored, to: tuple[str, ...]) -> None:
    """The deliveries that a filter item leads to. They may be part of a loop where its source was."""
    since = dict(sql.execute("SELECT destination, unless_taken_since FROM returning_to WHERE item = ?", (filter_item,)))
    for name in to:
        add_item(sql, stored, name, place, unless_taken_since=since.get(name))
