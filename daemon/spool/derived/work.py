"""Which derived images an arrival calls for, and which of them are still needed when their turn comes.

A new version of a source goes into every derived series of its series, so that each stays whole and follows it.
A resend goes only into the series of the standing decision.
"""

import sqlite3
from collections.abc import Collection
from dataclasses import dataclass, replace

from ...config.rules import SENDER
from ...dicom.fingerprint import hashed
from ...route import Filtering, Plan
from .. import ledger
from ..ledger import Entered
from ..queue.items import copies_of
from ..records import FILTER_QUEUE, Arrival, Item, Stored, destination_of
from . import decisions
from . import series as derived_series
from .decisions import Decision
from .series import Flag, Image, Source

MOST_REMAKES = 3


@dataclass(frozen=True)
class Job:
    """One derived image to make."""

    filtering: Filtering
    made: Image | None  # if it has been made before
    is_standing: bool  # it belongs to the decision in force


@dataclass(frozen=True)
class Work:
    plan: Plan  # the object's own, held to the decision for its series
    jobs: list[Job]
    proposal: Decision | None = None


def for_arrival(sql: sqlite3.Connection, entered: Entered, plan: Plan, arrival: Arrival, may_propose: bool) -> Work:
    stored = entered.stored
    is_change = entered.is_new or entered.is_doubtful
    if not (plan.is_eligible or (stored.correction and entered.is_new and not arrival.is_own_output)):
        return Work(plan, [])
    known, before = decisions.of_series(sql, entered.series), derived_series.source_state(sql, stored)
    if entered.is_new and stored.correction:
        known = _note_correction(sql, stored, plan, known)
    if not plan.is_eligible and before is None:
        return Work(plan, [])
    is_rejected = _note_source(sql, entered, before) is Source.REJECTED
    standing = proposal = None
    if plan.is_eligible:
        standing = decisions.in_force(sql, known, stored, plan, arrival)
        if standing is None or arrival.whole_fetch not in (0, standing.whole_fetch):
            standing = decisions.decide(sql, stored, plan, arrival, standing)
            known = decisions.of_series(sql, entered.series)
        elif may_propose and before is not None and not (stored.background or stored.superseded or is_rejected):
            proposal = decisions.proposal(sql, known, standing, stored, plan, arrival)
    due = [one for one in known if one.state != "proposed" and one.is_current]
    if not is_change:
        due = [standing] if standing and ledger.is_latest_for_sender(sql, stored) else []
    groups = {one.derived: [other for other in due if other.derived == one.derived] for one in due if one.derived}
    if is_rejected and standing and isinstance(standing.treatment, Filtering) and before is Source.REJECTED:
        derived_series.raise_flag(sql, stored.series, standing.treatment.settings.recipe, Flag.REJECTED)
    made = () if is_rejected else (_job(sql, group, standing, stored, plan, arrival) for group in groups.values())
    return _under(standing, plan, stored, [job for job in made if job], proposal)


def _note_source(sql: sqlite3.Connection, entered: Entered, before: Source | None) -> Source:
    """Record the image as a source, and return its state.

    New content from a scanner lifts a rejection. An archive's does not, since it may only have coerced the image.
    """
    stored = entered.stored
    if before is not None and not (before and entered.is_new):
        return before
    if before is Source.REJECTED:
        if stored.senders or not stored.correction:
            return before
        derived_series.reinstate(sql, stored)
    derived_series.set_source_state(sql, stored.series, stored.sop_instance, Source.ELIGIBLE)
    return Source.ELIGIBLE


def _note_correction(sql: sqlite3.Connection, stored: Stored, plan: Plan, known: list[Decision]) -> list[Decision]:
    """Record whom a new version is not for, and flag the series that cannot follow it. Returns the decisions afresh."""
    queued = sql.execute(
        "SELECT queue FROM objects JOIN items USING (file) WHERE sop_instance = ?", (stored.sop_instance,)
    )
    had = {*ledger.holders(sql, hashed(stored.sop_instance)), *(destination_of(queue) for (queue,) in queued)}
    decisions.disown(sql, known, stored, plan, had - {FILTER_QUEUE})
    known = decisions.of_series(sql, hashed(stored.series))
    ledger.note_apart(sql, stored, decisions.closed(known, stored, plan))
    following = {one.derived for one in known if one.is_current}
    for recipe in derived_series.delivered_recipes(sql, stored.series):
        row = derived_series.find(sql, derived := derived_series.key(hashed(stored.series), recipe))
        if derived not in following and not (row and row.is_withdrawn):
            derived_series.raise_flag(sql, stored.series, recipe, Flag.OUTDATED)
    return known


def _job(
    sql: sqlite3.Connection,
    group: list[Decision],
    standing: Decision | None,
    stored: Stored,
    plan: Plan,
    arrival: Arrival,
) -> Job | None:
    """The work for one derived series, whose decisions are `group`. None if it is withdrawn, or has nowhere to go."""
    row = derived_series.find(sql, group[0].derived)
    if row is None or row.settings is None or row.is_withdrawn:
        return None
    made = derived_series.image(sql, stored.series, row.id, stored.sop_instance)
    is_own_copy = stored.superseded and ledger.is_latest_for_sender(sql, stored)
    is_changed = made is not None and made.version != stored.version and not is_own_copy
    to = destinations(sql, group, stored, plan, arrival.configured, made.instance if made and is_changed else 0)
    is_standing = standing is not None and standing.derived == row.id
    rule = standing.rule if standing and is_standing else group[0].rule
    # Decisions that share a series may differ in this, which is no part of its recipe.
    overrules = any(isinstance(one.treatment, Filtering) and one.treatment.settings.despite for one in group)
    settings = replace(row.settings, filter_measurements=True) if overrules else row.settings
    return Job(Filtering(settings, to, (), rule), made, is_standing) if to else None


def destinations(
    sql: sqlite3.Connection, group: list[Decision], stored: Stored, plan: Plan, configured: Collection[str], image: int
) -> tuple[str, ...]:
    """Where a derived series goes, with whoever else has this image of it, as far as the object may affect them."""
    found = [*(name for one in group for name in one.derived_to), *(ledger.holders(sql, image) if image else ())]
    allowed = {*configured, SENDER} - decisions.closed(group, stored, plan)
    return tuple(name for name in dict.fromkeys(found) if name in allowed)


def _under(standing: Decision | None, plan: Plan, stored: Stored, jobs: list[Job], proposal: Decision | None) -> Work:
    """Hold an image's own plan to the standing decision.

    Its original is kept back only if its derived image is to go where its own rule expects it.
    """
    if standing is None:
        return Work(plan, jobs)
    wanted, treatment = plan.treatment, standing.treatment
    own = next((job for job in jobs if job.is_standing), None)
    original_to = plan.original_to
    if isinstance(wanted, Filtering) and wanted.fallback_to:
        if own and set(wanted.derived_to) <= set(own.filtering.derived_to):
            jobs[jobs.index(own)] = own = replace(own, filtering=replace(own.filtering, fallback_to=wanted.fallback_to))
        else:
            original_to += wanted.fallback_to
    if decisions.is_same(treatment, wanted) and not (standing.derived and standing.party == stored.party):
        rule, treatment = plan.rule, wanted
    else:
        rule = standing.rule or None
    treatment = replace(own.filtering, rule=rule or "") if own else treatment
    return Work(replace(plan, rule=rule, original_to=original_to, treatment=treatment), jobs, proposal)


def still_needed(sql: sqlite3.Connection, item: Item) -> tuple[Filtering, bool]:
    """A filter item's plan as it should be now, and whether it counts as a remake at a destination's asking.

    A destination that sends a source again has lost its derived image, unless it sends that too in the same round,
    or is being sent it. If it has not, or has asked too often, the image goes only where it has never been.
    """
    assert item.filtering
    source, filtering = item.stored, item.filtering
    row = derived_series.find(sql, derived_series.key_for(source, filtering.settings))
    if row is None or row.settings is None:
        return filtering, False
    filtering = replace(filtering, settings=replace(filtering.settings, renamed=row.settings.renamed))
    made = derived_series.image(sql, source.series, row.id, source.sop_instance)
    if item.asked_since is None or made is None or made.version < source.version:
        return filtering, False
    made = made._replace(version=source.version)  # a later one is another hospital's
    there = {name: ledger.taken(sql, made.instance, name) for name in (*source.senders, *filtering.derived_to)}
    served = {name for name in there if _is_on_its_way(sql, made, name)}
    has_it = any(name in served or there[name].at >= item.asked_since for name in source.senders)
    if not has_it and made.remakes < MOST_REMAKES:
        return filtering, True
    if not has_it:
        derived_series.raise_flag(sql, source.series, filtering.settings.recipe, Flag.NOT_REMADE)
    served |= {name for name, known in there.items() if known.version >= made.version or known.rejected}
    return replace(filtering, derived_to=tuple(name for name in filtering.derived_to if name not in served)), False


def _is_on_its_way(sql: sqlite3.Connection, made: Image, destination: str) -> bool:
    queued = copies_of(sql, made.uid, destination)
    return any(item.state == "waiting" and not item.delay and item.stored.version >= made.version for item in queued)


def follow_edit(sql: sqlite3.Connection, entered: Entered, plan: Plan, arrival: Arrival) -> tuple[Stored, Plan]:
    """Adjust a derived image of ours that has come back, and its plan: an edit goes wherever its series went."""
    stored = entered.stored
    series = derived_series.with_uid(sql, entered.series, stored.series)
    group = [one for one in decisions.of_series(sql, entered.series) if one.derived in series and one.is_current]
    if not group:  # no new image will take its place when its source changes
        return replace(stored, source=0), plan
    if entered.is_new and (
        to := destinations(sql, group, stored, plan, arrival.configured, hashed(stored.sop_instance))
    ):
        derived_series.note_edit(sql, group[0].derived, arrival.name, arrival.subject)
        onward = (name for name in (*plan.original_to, *to) if name not in stored.senders)
        plan = replace(plan, original_to=tuple(dict.fromkeys(onward)))
    return stored, plan
