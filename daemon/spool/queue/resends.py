"""A study that is being sent again. Two questions about it have an answer only once all of it has come.

1. Has a destination lost its derived images, or does it route the whole study whenever that changes? In the second
   case the derived images come too, and each such echo cancels the work on its source.
2. Is a whole series being sent again, to be filtered under new settings, or are only some slices being retried?

So such filter items wait until their sender has been quiet about the study. A restart ends the wait, and they go.
"""

import sqlite3
import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from ...route import Filtering
from .. import ledger, pins
from ..history import writer as history
from ..records import FILTER_QUEUE, Arrival, Delay, Item, Stored
from .items import copies_of, end_delays, retire, select_items, series_of, set_plan

QUIET_S, LONGEST_RESEND_S = 3, 600
_REMEMBER_S = 60


@dataclass
class _Resend:
    last_at: float = 0
    is_awaited: bool = False
    wanted: dict[tuple[str, str], Filtering] = field(default_factory=dict)  # today's plan, by series and rule
    echoes: dict[tuple[str, int], tuple[int, object]] = field(default_factory=dict)  # see `note_arrival`


class Resends:
    """Call it with the database's lock held."""

    def __init__(self) -> None:
        self._resends: dict[tuple[str, str], _Resend] = {}  # by party and study

    def note_arrival(
        self, sql: sqlite3.Connection, stored: Stored, arrival: Arrival, claimed: Collection[int]
    ) -> tuple[int, list[str]]:
        """Returns how many derived images an echo has cancelled, and the files that are no longer needed."""
        key, now = (stored.party, stored.study), time.monotonic()
        made_from = arrival.destinations and arrival.is_own_output and ledger.made_from(sql, stored)
        if not (resend := self._resends.setdefault(key, _Resend()) if made_from else self._resends.get(key)):
            return 0, []
        if now - resend.last_at > QUIET_S:
            resend.echoes = {made: echo for made, echo in resend.echoes.items() if echo[1] == arrival.association}
        resend.last_at = now
        if not made_from:
            return 0, []
        cancelled, unneeded = 0, []
        for item in copies_of(sql, made_from[0], FILTER_QUEUE):
            assert item.filtering
            is_ours = item.stored.party == stored.party and item.stored.version <= stored.version
            if item.delay and is_ours and item.id not in claimed and ledger.recipe(item.filtering) == made_from[1]:
                rest = tuple(name for name in item.filtering.derived_to if name not in arrival.destinations)
                cancelled += len(item.filtering.derived_to) - len(rest)
                set_plan(sql, item, replace(item.filtering, derived_to=rest))
                unneeded += retire(sql, [] if rest else [item])
        resend.echoes.pop(made_from, None)
        if not cancelled:  # its source may be still to come
            resend.echoes[made_from] = stored.version, arrival.association
        return cancelled, unneeded

    def has_echoed(self, source: Stored, filtering: Filtering, arrival: Arrival, arrivals: int) -> bool:
        """Whether the sender has just shown that it has this source's derived image.

        On another association, the image may have been deleted since. That is believed once, as the one extra round.
        """
        resend = self._resends.get((source.party, source.study), _Resend())
        version, association = resend.echoes.pop((source.sop_instance, ledger.recipe(filtering)), (0, None))
        return version >= source.version and (association == arrival.association or arrivals > 2)

    def await_end(self, stored: Stored, wanted: Filtering | None) -> None:
        """`wanted` is today's plan, if the series is pinned to another."""
        resend = self._resends.setdefault((stored.party, stored.study), _Resend(time.monotonic()))
        resend.is_awaited = True
        if wanted:
            resend.wanted[stored.series, wanted.rule] = wanted

    def ended(self) -> list[tuple[str, str]]:
        """Those to `release`."""
        now = time.monotonic()
        self._resends = {key: r for key, r in self._resends.items() if r.is_awaited or now - r.last_at < _REMEMBER_S}
        return [key for key, resend in self._resends.items() if resend.is_awaited and now - resend.last_at > QUIET_S]

    def release(self, sql: sqlite3.Connection, key: tuple[str, str]) -> None:
        resend = self._resends[key]
        items = list(select_items(sql, "WHERE delay = ? AND party = ? AND study = ?", (Delay.RESEND, *key)))
        for (series, rule), wanted in resend.wanted.items():
            own = [
                item for item in items if item.filtering and (item.stored.series, item.filtering.rule) == (series, rule)
            ]
            if settings := pins.pin_anew(sql, series, wanted, {item.stored.sop_instance for item in own}):
                for item in own:
                    assert item.filtering
                    _refile(sql, item, replace(item.filtering, settings=settings))
        end_delays(sql, items)
        resend.is_awaited, resend.wanted = False, {}


def _refile(sql: sqlite3.Connection, item: Item, filtering: Filtering) -> None:
    stored = history.refiled(sql, item.stored, filtering)
    set_plan(sql, item, filtering)
    sql.execute("UPDATE objects SET entry = ? WHERE file = ?", (stored.entry, stored.file))
    moved = "UPDATE items SET priority = ?, flow = ?, history_entry = ? WHERE id = ?"
    sql.execute(moved, (*series_of(stored, filtering), item.id))
