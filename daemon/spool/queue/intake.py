"""Taking charge of a received object: its version, the decision for its series, and the items that it needs."""

import math
import sqlite3
from collections.abc import Collection
from dataclasses import dataclass

from ...denoise.eligibility import SkipReason
from ...route import Filtering, Plan
from .. import ledger
from ..derived import withdrawal, work
from ..history import writer as history
from ..ledger import Withheld
from ..records import FILTER_QUEUE, Arrival, Cause, Delay, Stored
from ..store.database import last_item
from ..store.files import Files
from .items import add_item, copies_of, supersede, unless_needed
from .rounds import LONGEST_ROUND_S, Round

_DOUBTFUL = Cause.SUPERSEDED, "it is not the latest version, and would undo a correction"


@dataclass(frozen=True)
class Admitted:
    queues: tuple[str, ...]  # those in which it now has an item, its own or an equal copy's
    held: tuple[Cause, str] | None  # if they are held
    passed: SkipReason | None  # why it is not filtered, if it is not
    spared: int  # deliveries that are not needed, since their destinations have lately sent it themselves
    unneeded: list[str]  # files to remove after the commit


def admit(
    sql: sqlite3.Connection,
    files: Files,
    stored: Stored,
    plan: Plan,
    arrival: Arrival,
    round_: Round,
    claimed: Collection[int],
) -> Admitted:
    lacks_correction = any(
        item.id not in claimed and item.stored.version > ledger.version_at(sql, stored, name)
        for name in stored.senders
        for item in copies_of(sql, stored.sop_instance, name)
        if item.stored.party != stored.party  # a derived image that follows its sender's own change is no news to it
    )
    entered = ledger.enter(sql, stored, arrival, lacks_correction)
    stored, held = entered.stored, _DOUBTFUL if entered.is_doubtful else None
    if entered.is_new and not arrival.from_archive:  # the archive's own copy does not outdate what it holds
        supersede(sql, stored)
    if stored.source:
        stored, plan = work.follow_edit(sql, entered, plan, arrival)
    repeat_s = entered.change_delay_s if entered.is_new else entered.repeat_delay_s
    due = work.for_arrival(sql, entered, plan, arrival, may_propose=not (held or repeat_s))
    stored = history.received(sql, stored, due.plan, arrival.scan)
    position, queues, spared, unneeded = last_item(sql) + 1, [], 0, []
    for name in due.plan.original_to:
        if not entered.is_new and stored.senders and ledger.guard(sql, stored, name, repeat_s) is Withheld.SENT_IT:
            history.not_needed(sql, stored, name)
            spared += 1
            continue
        is_repeat = not entered.is_new and ledger.version_at(sql, stored, name) == stored.version
        delay = Delay.REPEAT, entered.repeat_delay_s if is_repeat else entered.change_delay_s
        unneeded += add_item(sql, stored, name, position, claimed, None, held, delay)
        queues.append(name)
    if isinstance(due.plan.treatment, Filtering) and not any(job.is_standing for job in due.jobs):
        history.not_needed(sql, stored, FILTER_QUEUE)
    for job in due.jobs:
        source = stored if job.is_standing else history.also_filtered(sql, stored, job.filtering)
        is_known = job.made or (not entered.is_new and copies_of(sql, stored.sop_instance, FILTER_QUEUE))
        is_asked, asked_since = is_known and stored.senders and not stored.background, None
        if is_asked and not entered.is_new:
            # On another association, the image may have been deleted since it came. That is believed once.
            asked_since = round_.began_at if job.made and job.made.remakes else round_.association_at
        waits = (is_asked or due.proposal) and not repeat_s
        delay = (Delay.RESEND, LONGEST_ROUND_S) if waits else (Delay.REPEAT, repeat_s)
        unneeded += add_item(sql, source, FILTER_QUEUE, position, claimed, job.filtering, held, delay, asked_since)
        queues.append(FILTER_QUEUE)
    if due.proposal and isinstance(proposed := due.proposal.treatment, Filtering):
        unneeded += add_item(sql, stored, FILTER_QUEUE, position, claimed, proposed, None, (Delay.PROPOSED, math.inf))
    if arrival.note and entered.is_new:
        unneeded += withdrawal.follow_note(sql, files, stored, plan, arrival, claimed)
    passed = due.plan.treatment if isinstance(due.plan.treatment, SkipReason) else None
    return Admitted(tuple(queues), held if queues else None, passed, spared, unneeded + unless_needed(sql, stored))
