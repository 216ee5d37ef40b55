"""One decision for each series: whether it is filtered, with which settings, and where the results go.

The first image that a filter could take makes the decision, and it stands for the images that call the same title.
A fetch of the whole series replaces it. So does a whole resend after a change of rules: its first image proposes a
decision, which is adopted once all the others have come too. A replaced decision is kept, since its derived series
still follows its source.
"""

import json
import sqlite3
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from ...denoise.eligibility import SkipReason
from ...dicom.fingerprint import hashed
from ...route import Filtering, Plan
from ..ledger import REMEMBER_S
from ..records import Arrival, Stored
from ..store.plans import decode_plan, encode_plan
from . import series as derived_series

State = Literal["standing", "proposed", "replaced"]
Treatment = Filtering | SkipReason

_TOUCH_EVERY_S = 3600


@dataclass(frozen=True)
class Decision:
    id: int
    series: int
    state: State
    called: str
    party: str  # whose image made it
    rules: int  # the hash of the rules at the time
    whole_fetch: int
    rule: str
    holders: frozenset[str]  # the destinations that had that image, or were to get it
    treatment: Treatment
    derived: int  # its derived series, or zero
    age_s: float  # since an image last met it, to within an hour

    @property
    def derived_to(self) -> tuple[str, ...]:
        return _derived_to(self.treatment)

    @property
    def is_current(self) -> bool:
        """Whether this release can make its derived images. It cannot make those of an earlier release."""
        return self.derived == _derived(self.series, self.treatment)


def closed(group: Collection[Decision], stored: Stored, plan: Plan) -> set[str]:
    """The destinations of these decisions that the object must not affect.

    Another hospital may send its own copy of the series. A destination that holds the series, but that this object's
    rule leaves out, must get nothing of that copy.
    """
    reach, shut, reached = _reach(stored, plan), set[str](), set[str]()
    for one in group:
        is_own = stored.party == one.party or not one.holders.union(one.derived_to).isdisjoint(stored.senders)
        beyond = frozenset() if is_own else one.holders - reach
        shut |= beyond
        reached |= set(one.derived_to) - beyond
    return shut - reached


def disown(sql: sqlite3.Connection, known: list[Decision], correction: Stored, plan: Plan, had: set[str]) -> None:
    """Treat a scanner's earlier decisions as another party's, if its correction is routed away from their holders.

    The correction may have moved the series to another hospital. `had` is where the image's earlier version went.
    """
    for one in known:
        left = one.holders.intersection(had or one.holders) - _reach(correction, plan)
        if left and one.party == correction.party and not correction.senders:
            sql.execute("UPDATE decisions SET party = '' WHERE id = ?", (one.id,))


def of_series(sql: sqlite3.Connection, series: int) -> list[Decision]:
    """The decisions about a series, the latest first."""
    return _select(sql, "series = ? ORDER BY id DESC", series)


def in_force(
    sql: sqlite3.Connection, known: list[Decision], stored: Stored, plan: Plan, arrival: Arrival
) -> Decision | None:
    """The standing decision for this image, or None if the image is to make one."""

    def stands(one: Decision) -> bool:
        is_routed = not one.derived_to or any(name in arrival.configured for name in one.derived_to)
        is_live = one.age_s < REMEMBER_S and one.is_current and (is_routed or one.rules == arrival.rules)
        return one.state == "standing" and one.called == arrival.called and is_live

    def is_anothers(one: Decision) -> bool:
        is_told_apart = plan.goes_by_sender and not is_same(one.treatment, plan.treatment)
        return is_told_apart or not closed([one], stored, plan).isdisjoint(one.derived_to)

    standing = sorted(filter(stands, known), key=lambda one: one.party != stored.party)
    decision = next((one for one in standing if one.party == stored.party or not is_anothers(one)), None)
    if decision and decision.age_s > _TOUCH_EVERY_S:
        sql.execute("UPDATE decisions SET at = steady() WHERE id = ?", (decision.id,))
    return decision


def decide(sql: sqlite3.Connection, stored: Stored, plan: Plan, arrival: Arrival, old: Decision | None) -> Decision:
    """Make the decision that stands from now on, in place of `old`.

    Under unchanged rules, a fetch does not end the filtering of a series just because another image comes first.
    """
    if old and old.rules == arrival.rules and not isinstance(plan.treatment, Filtering):
        plan = replace(plan, rule=old.rule, treatment=old.treatment)
    return _adopt(sql, add(sql, stored, plan, arrival, "standing"))


def proposal(
    sql: sqlite3.Connection, known: list[Decision], standing: Decision, stored: Stored, plan: Plan, arrival: Arrival
) -> Decision | None:
    """Add an image that has come before to its round's proposal, and return that.

    A proposal is opened if the rules have changed, and would now treat the image otherwise than the standing decision
    does.
    """
    key = "proposed", stored.party, arrival.called
    proposed = next((one for one in known if (one.state, one.party, one.called) == key), None)
    has_changed = standing.rules != arrival.rules or standing.rule == plan.rule  # or its database has been rebuilt
    if not proposed and has_changed and not is_same(standing.treatment, plan.treatment):
        proposed = add(sql, stored, plan, arrival, "proposed")
    if proposed:
        sql.execute("INSERT OR IGNORE INTO resent VALUES (?, ?)", (proposed.id, hashed(stored.sop_instance)))
    return proposed


def settle_proposals(sql: sqlite3.Connection, party: str, study: str) -> list[Decision]:
    """At the end of a round, adopt each proposal whose whole series has come again, and drop the others."""
    absent = (
        "SELECT 1 FROM sources WHERE series = ? AND state != 'rejected' "
        "AND instance NOT IN (SELECT instance FROM resent WHERE decision = ?)"
    )
    chosen, adopted = "state = 'proposed' AND party = ? AND study = ?", []
    for one in _select(sql, chosen, party, study):
        if not sql.execute(absent, (one.series, one.id)).fetchone():
            sql.execute("DELETE FROM resent WHERE decision = ?", (one.id,))
            adopted.append(_adopt(sql, one))
    sql.execute(f"DELETE FROM decisions WHERE {chosen}", (party, study))
    return adopted


def is_same(one: Treatment, other: Treatment) -> bool:
    if isinstance(one, Filtering) and isinstance(other, Filtering):
        return one.settings == other.settings and set(one.derived_to) == set(other.derived_to)
    return not isinstance(one, Filtering) and not isinstance(other, Filtering)


def add(sql: sqlite3.Connection, stored: Stored, plan: Plan, arrival: Arrival, state: State) -> Decision:
    treatment = plan.treatment
    values = (
        *(hashed(stored.series), state, arrival.called, stored.party, stored.study, arrival.rules, arrival.whole_fetch),
        *(plan.rule or "", json.dumps(sorted(_holders(stored, plan)))),
        encode_plan(replace(treatment, fallback_to=())) if isinstance(treatment, Filtering) else treatment,
        _derived(hashed(stored.series), treatment),
    )
    number = sql.execute(f"INSERT INTO decisions VALUES (NULL, {'?, ' * len(values)}steady())", values).lastrowid
    return _select(sql, "id = ?", number)[0]


def _adopt(sql: sqlite3.Connection, new: Decision) -> Decision:
    """Make a decision stand, in place of its party's last one for the title and of any made under other rules."""
    others = [one for one in of_series(sql, new.series) if one.id != new.id and one.state != "proposed"]
    replaced = [
        one for one in others if one.called == new.called and (one.party == new.party or one.rules != new.rules)
    ]
    for old in replaced:
        is_covered = not old.derived or (old.derived == new.derived and set(old.derived_to) <= set(new.derived_to))
        change = "DELETE FROM decisions" if is_covered else "UPDATE decisions SET state = 'replaced'"
        sql.execute(f"{change} WHERE id = ?", (old.id,))
    sql.execute("UPDATE decisions SET state = 'standing' WHERE id = ?", (new.id,))
    if isinstance(new.treatment, Filtering):  # two decisions with one recipe share a series, under the first's names
        is_shared = any(one.derived == new.derived and one.state == "standing" for one in others if one not in replaced)
        derived_series.begin(sql, new.series, new.treatment.settings, keeps_names=is_shared)
        if new.whole_fetch and derived_series.revive(sql, new.series, new.derived, new.derived_to):
            sql.execute(
                "DELETE FROM decisions WHERE (series, derived) = (?, ?) AND id != ?", (new.series, new.derived, new.id)
            )
    return replace(new, state="standing")


def _holders(stored: Stored, plan: Plan) -> frozenset[str]:
    kept_back = plan.treatment.fallback_to if isinstance(plan.treatment, Filtering) else ()
    return frozenset((*stored.senders, *plan.original_to, *kept_back))


def _reach(stored: Stored, plan: Plan) -> frozenset[str]:
    return _holders(stored, plan).union(_derived_to(plan.treatment))


def _derived(series: int, treatment: Treatment) -> int:
    return derived_series.key(series, treatment.settings.recipe) if isinstance(treatment, Filtering) else 0


def _derived_to(treatment: Treatment) -> tuple[str, ...]:
    return treatment.derived_to if isinstance(treatment, Filtering) else ()


def _select(sql: sqlite3.Connection, condition: str, *values: object) -> list[Decision]:
    columns = "id, series, state, called, party, rules, whole_fetch, rule, holders, treatment, derived, steady() - at"
    return [
        Decision(*start, frozenset(json.loads(holders)), _decoded(treatment, derived), derived, age_s)  # type: ignore[call-arg]
        for *start, holders, treatment, derived, age_s in sql.execute(
            f"SELECT {columns} FROM decisions WHERE {condition}", values
        )
    ]


def _decoded(treatment: str, derived: int) -> Treatment:
    return decode_plan(treatment) if derived else SkipReason(treatment)
