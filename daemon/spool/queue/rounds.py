"""Rounds: a sender's run of images of one study, with no long pause.

Two things show only once a round has ended: whether a destination has sent the derived images along with their
sources, and whether a series has come again whole. The filter items that depend on them wait until then.
"""

import sqlite3
import time
from dataclasses import dataclass, replace

from ...dicom.fingerprint import hashed
from ..derived import decisions
from ..derived import series as derived_series
from ..derived.series import Source
from ..history import writer as history
from ..records import FILTER_QUEUE, Delay, Item, Stored
from ..store.clock import SteadyClock
from .items import add_item, delete_items, end_delays, retire, select_items

QUIET_S, LONGEST_ROUND_S = 3, 600
_AWAITING = f"delay IN ('{Delay.RESEND}', '{Delay.PROPOSED}')"


@dataclass(frozen=True)
class Round:
    """One sender's present round for one study. Its times are on the steady clock."""

    began_at: float  # with no pause of a second between its associations
    association: object
    association_at: float  # when it began on the present association
    last_at: float


class Rounds:
    """When each sender last sent an image of each study. Call it with the database's lock held."""

    def __init__(self, clock: SteadyClock) -> None:
        self._clock, self._started_at = clock, clock.now()
        self._rounds: dict[tuple[str, str], Round] = {}

    def note(self, stored: Stored, association: object) -> Round:
        key, now = (stored.party, stored.study), self._clock.now()
        last, fresh = self._rounds.get(key), Round(now, association, now, now)
        if last and last.association == association and now - last.last_at <= QUIET_S:
            fresh = replace(last, last_at=now)
        elif last and now - last.last_at <= QUIET_S / 3:
            fresh = replace(fresh, began_at=last.began_at)
        self._rounds[key] = fresh
        return fresh

    def ended(self, sql: sqlite3.Connection) -> list[tuple[str, str]]:
        """The party and the study of each round that has ended with something to `settle`."""
        now = self._clock.now()
        self._rounds = {key: one for key, one in self._rounds.items() if now - one.last_at <= QUIET_S}
        awaited = sql.execute(
            f"SELECT party, study FROM items INDEXED BY items_delayed CROSS JOIN objects USING (file) "
            f"WHERE {_AWAITING} UNION SELECT party, study FROM decisions WHERE state = 'proposed'"
        )
        keys = [(party, study) for party, study in awaited]
        return [key for key in keys if key not in self._rounds] if now - self._started_at > QUIET_S else []


def settle(sql: sqlite3.Connection, party: str, study: str, claimed: set[int]) -> list[str]:
    """End a round's delays. Where a new decision is adopted, its items go in place of the old one's mere resends.

    Returns the files that are no longer needed.
    """
    adopted = decisions.settle_proposals(sql, party, study)
    items = list(select_items(sql, f"WHERE {_AWAITING} AND party = ? AND study = ?", (party, study)))
    proposed, unneeded = [item for item in items if item.delay == Delay.PROPOSED], []
    series = {one.series for one in adopted}
    resent = [item for item in items if item.delay == Delay.RESEND and item.id not in claimed]
    unneeded += retire(sql, [item for item in resent if hashed(item.stored.series) in series and _is_made(sql, item)])
    end_delays(sql, resent)
    for item in proposed:
        assert item.filtering
        derived = derived_series.key_for(item.stored, item.filtering.settings)
        row = derived_series.find(sql, derived)
        is_due = any(one.derived == derived for one in adopted)
        is_due = is_due and derived_series.source_state(sql, item.stored) is not Source.REJECTED
        if is_due and row and row.settings and not row.is_withdrawn:
            filtering = replace(item.filtering, settings=row.settings)
            stored = history.refiled(sql, item.stored, filtering)
            moved = "UPDATE items SET history_entry = ? WHERE file = ? AND queue != ?"
            sql.execute(moved, (stored.entry, stored.file, FILTER_QUEUE))
            unneeded += add_item(sql, stored, FILTER_QUEUE, item.position, claimed, filtering)
    return unneeded + delete_items(sql, proposed)


def _is_made(sql: sqlite3.Connection, item: Item) -> bool:
    assert item.filtering
    derived = derived_series.key_for(item.stored, item.filtering.settings)
    made = derived_series.image(sql, item.stored.series, derived, item.stored.sop_instance)
    return made is not None and made.version >= item.stored.version and not item.filtering.fallback_to


def wait_afresh(sql: sqlite3.Connection) -> None:
    """Restart the waits for rounds after a start, since a sender that was cut off may yet go on with its round."""
    sql.execute("UPDATE items SET not_before = ? WHERE delay = ?", (time.monotonic() + LONGEST_ROUND_S, Delay.RESEND))
