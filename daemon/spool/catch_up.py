"""How far catch-up has got with each destination, kept so that no restart or outage leaves days out."""

import json
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field, replace
from datetime import date

from .store.database import Database


@dataclass(frozen=True)
class Progress:
    """Catch-up's place with one destination. The dates are Study Dates, except `uncovered_on`."""

    since: date  # the first day that is still to be compared
    done_before: date  # the earlier days lacked nothing when they were last compared
    uncovered_first: date | None = None  # from this day to the next field's, the days were given up
    uncovered_last: date | None = None
    uncovered_on: date | None = None  # when that last happened
    # The series that came from an archive which does not list instances, each with its size then, or zero.
    fetched: dict[str, int] = field(default_factory=dict)


def update(database: Database, destination: str, change: Callable[[Progress | None], Progress | None]) -> None:
    """Store what `change` makes of the destination's progress, which is None before the first. It may run twice."""
    if (stored := load(database, destination)) != change(stored):
        with database.transaction(wakes=()) as sql:
            if changed := change(load(database, destination)):
                encoded = json.dumps(asdict(changed), default=str)
                sql.execute("INSERT OR REPLACE INTO catch_up VALUES (?, ?)", (destination, encoded))


def load(database: Database, destination: str) -> Progress | None:
    with database.reading() as sql:
        row = sql.execute("SELECT progress FROM catch_up WHERE destination = ?", (destination,)).fetchone()
    if row is None:
        return None
    fields = json.loads(row[0])
    fetched = fields.pop("fetched")
    return Progress(**{name: date.fromisoformat(day) for name, day in fields.items() if day}, fetched=fetched)


def note_covered(database: Database, destination: str, first: date, last: date) -> None:
    """Clear the days that were given up, if a person's fetch from `first` to `last` has covered them."""

    def cleared(old: Progress | None) -> Progress | None:
        if (
            old
            and old.uncovered_first
            and old.uncovered_last
            and first <= old.uncovered_first <= old.uncovered_last <= last
        ):
            return replace(old, uncovered_first=None, uncovered_last=None, uncovered_on=None)
        return old

    update(database, destination, cleared)


def keep_only(database: Database, destinations: Collection[str]) -> None:
    """Delete the progress of all other destinations, so that catch-up starts afresh if it is turned on again."""
    with database.reading() as sql:
        others = [(name,) for (name,) in sql.execute("SELECT destination FROM catch_up") if name not in destinations]
    if others:
        with database.transaction(wakes=()) as sql:
            sql.executemany("DELETE FROM catch_up WHERE destination = ?", others)
