"""Taking charge of a received object: its version, its filter's settings, and the items that it needs."""

import sqlite3
from collections.abc import Collection
from dataclasses import dataclass, replace

from ...route import Filtering, Plan
from .. import ledger, pins
from ..history import writer as history
from ..records import FILTER_QUEUE, Arrival, Cause, Delay, Stored
from ..store.database import last_item
from .items import add_item, copies_of, supersede, unless_needed
from .resends import LONGEST_RESEND_S, Resends

_DOUBTFUL = Cause.SUPERSEDED, "it is not the latest version, and would undo a correction"


@dataclass(frozen=True)
class Admitted:
    queues: tuple[str, ...]  # those in which it now has an item, its own or an equal copy's
    held: tuple[Cause, str] | None  # if they are held
    delay_s: float  # for which a repeat waits
    spared: int  # derived images that need not be made and sent again
    unneeded: list[str]  # files to remove after the commit


def admit(
    sql: sqlite3.Connection, stored: Stored, plan: Plan, arrival: Arrival, resends: Resends, claimed: Collection[int]
) -> Admitted:
    lacks_correction = any(
        item.id not in claimed and item.stored.version > ledger.version_at(sql, stored, name)
        for name in arrival.destinations
        for item in copies_of(sql, stored.sop_instance, name)
        if item.stored.party != stored.party  # a derived image that follows its sender's own change is no news to it
    )
    entered = ledger.enter(sql, stored, arrival, lacks_correction)
    stored, held, wanted = entered.stored, _DOUBTFUL if entered.is_doubtful else None, plan.treatment
    if entered.is_new and not arrival.from_archive:  # the archive's own copy does not outdate what it holds
        supersede(sql, stored)
    spared, unneeded = resends.note_arrival(sql, stored, arrival, claimed)
    filtering, is_unsettled = None, False
    if isinstance(wanted, Filtering):
        filtering, is_unsettled = pins.pinned(sql, stored, wanted)
        plan = replace(plan, treatment=filtering)
    stored = history.received(sql, stored, plan, arrival.station)
    position, queues, longest_s = last_item(sql) + 1, plan.original_to, 0.0
    for name in plan.original_to:
        is_repeat = not entered.is_new and ledger.version_at(sql, stored, name) == stored.version
        delay_s = entered.repeat_delay_s if is_repeat else entered.change_delay_s
        unneeded += add_item(sql, stored, name, position, claimed, None, held, (Delay.REPEAT, delay_s))
        longest_s = max(longest_s, delay_s)
    if filtering and isinstance(wanted, Filtering):
        delay = Delay.REPEAT, entered.change_delay_s if entered.is_new else entered.repeat_delay_s
        asked_by = set(arrival.destinations) & set(filtering.derived_to)
        is_asking_again = bool(asked_by) and not entered.is_new and not stored.background
        if is_asking_again and resends.has_echoed(stored, filtering, arrival, entered.arrivals):
            filtering = replace(filtering, derived_to=tuple(to for to in filtering.derived_to if to not in asked_by))
            spared, is_asking_again = spared + len(asked_by), False
        if filtering.derived_to:
            longest_s = max(longest_s, delay[1])
            if (is_asking_again or is_unsettled) and not delay[1]:
                resends.await_end(stored, wanted if is_unsettled else None)
                delay = Delay.RESEND, LONGEST_RESEND_S
            unneeded += add_item(sql, stored, FILTER_QUEUE, position, claimed, filtering, held, delay)
            queues += (FILTER_QUEUE,)
        else:
            history.not_needed(sql, stored, FILTER_QUEUE)
    return Admitted(
        queues, held if queues else None, 0 if held else longest_s, spared, unneeded + unless_needed(sql, stored)
    )
