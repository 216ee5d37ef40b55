"""An item's life in the node: admitted, claimed, and then done, deferred or held."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from ...denoise.eligibility import SkipReason
from ...denoise.job import Derived
from ...dicom.fingerprint import hashed
from ...route import Plan
from .. import ledger
from ..derived import series as derived_series
from ..derived import work
from ..derived.series import Flag, Source
from ..history import writer as history
from ..ledger import Withheld
from ..records import FILTER_QUEUE, Arrival, Cause, Framing, Item, Stored, commitment_queue
from ..store.database import Database, last_item
from ..store.files import Files, sync
from ..store.recorder import Recorder
from . import intake, items, rounds
from .items import add_item, current, delete_items, other_copies, retire
from .scheduler import Capacity, Scheduler


class Queues:
    def __init__(self, database: Database, files: Files) -> None:
        self._database, self._files = database, files
        self._recorder, self._rounds = Recorder(database, files), rounds.Rounds(database.clock)
        self._scheduler = Scheduler(set_aside=self._recorder.pending)
        self.changes, self.wait, self.wake = database.changes, database.wait, database.wake

    def admit(self, stored: Stored, plan: Plan, arrival: Arrival) -> intake.Admitted:
        """Take charge of a received file; it is safe on return. Answer its sender, and then `wake` its queues."""
        sync(self._files.path(stored.file))
        with self._database.lock:
            with self._database.transaction(wakes=()) as sql:
                round_ = self._rounds.note(stored, arrival.association)
                admitted = intake.admit(sql, self._files, stored, plan, arrival, round_, self._scheduler.claimed)
                latest = last_item(sql)
            self._files.set_high_water_mark(latest)
        self._files.remove(*admitted.unneeded)
        return admitted

    @contextmanager
    def claim(self, queue: str, wait_s: float, max_bytes: int | None = None) -> Iterator[Item | None]:
        """`take` and `holding` in one. With no item, it first waits for a change to the queue, up to `wait_s`."""
        seen = self.changes(queue)
        if item := self.take(queue, lambda: Capacity(max_bytes=max_bytes)):
            with self.holding(item):
                yield item
        else:
            self.wait(queue, seen, wait_s)
            yield None

    def take(
        self,
        queue: str,
        capacity: Callable[[], Capacity | None],
        on_withheld: Callable[[Item, Withheld], None] = lambda item, why: None,
    ) -> Item | None:
        """The next item, to be passed to `holding` or `release`. No delivery is handed out but through the guard."""
        self._recorder.catch_up()
        deadline = time.monotonic() + 1
        while True:
            with self._database.reading() as sql:
                if not (room := capacity()) or not (item := self._scheduler.claim(sql, queue, room)):
                    return None
                due = None
                try:
                    if due := self._if_needed(item) if item.filtering else self._if_allowed(sql, item, on_withheld):
                        return due
                finally:
                    if not due:
                        self.release(item)
            if time.monotonic() > deadline:
                self.wake(queue)
                return None

    @contextmanager
    def holding(self, item: Item) -> Iterator[None]:
        """Release a claimed item when the block ends. It stays waiting unless the block settles it, and is deferred if
        the block raises.
        """
        try:
            yield
        except Exception:  # whatever went wrong must not keep the items behind this one waiting
            if item.id not in self._recorder.pending:
                self.defer(item, 10, "an unexpected error; see the log", failures=1)
            raise
        finally:
            self.release(item)

    def release(self, item: Item, is_untouched: bool = False) -> None:
        """End a claim. A delivery that `is_untouched` has not started its series."""
        with self._database.lock:
            self._scheduler.release(item, is_untouched)
        if item.filtering:
            self.wake(*item.filtering.derived_to, *item.filtering.fallback_to)

    def _if_needed(self, item: Item) -> Item | None:
        """The filter item with its plan as it is now, unless nobody needs its derived image any more."""
        due: Item | None = None

        def write(sql: sqlite3.Connection) -> list[str]:
            nonlocal due
            filtering, is_remake = work.still_needed(sql, item)
            if not filtering.derived_to:
                return retire(sql, [item])
            items.set_plan(sql, item, filtering)
            due = replace(item, filtering=filtering, asked_since=item.asked_since if is_remake else None)
            return []

        if not (item.asked_since or item.stored.correction):
            return item
        return due if self._recorder.record(item.id, write) else None

    def _if_allowed(
        self, sql: sqlite3.Connection, item: Item, on_withheld: Callable[[Item, Withheld], None]
    ) -> Item | None:
        why = ledger.guard(sql, item.stored, item.queue)
        if why is None:
            is_safe = not item.stored.correction or self._recorder.record(
                item.id, lambda sql: ledger.note_offered(sql, item), synced=True
            )
            return item if is_safe else None
        if why is Withheld.MAY_HAVE_LATER:
            self.hold(item, Cause.SUPERSEDED, why.value, "")
        else:
            self._recorder.record(item.id, lambda sql: retire(sql, [item] if current(sql, item) else []))
        on_withheld(item, why)
        return None

    def offer(self, item: Item) -> bool:
        """Return whether a claimed item may still be sent. Call it once the connection is open.

        A derived image may have been outdated or withdrawn since it was claimed. If not, it is noted as offered, so
        that a later rejection note cites it even if the answer is lost.
        """
        if not item.stored.source:
            return True
        with self._database.reading() as sql:
            if ledger.guard(sql, item.stored, item.queue):
                return False
            with suppress(sqlite3.OperationalError), self._database.transaction((), synced=False):
                ledger.note_offered(sql, item)
        return True

    def settle_rounds(self) -> None:
        """Release the filter items whose senders have gone quiet. Call it several times a second."""
        with self._database.reading() as sql, suppress(sqlite3.OperationalError):  # then at the next call
            for party, study in self._rounds.ended(sql):
                self._recorder.commit(partial(rounds.settle, party=party, study=study, claimed=self._scheduler.claimed))
                self.wake(FILTER_QUEUE)

    def has_work(self, queue: str) -> bool:
        return self._has("queue = ? AND not_before <= ?", queue, time.monotonic())

    def has_waiting(self, queue: str) -> bool:
        """Whether the queue has a waiting item, other than one whose delay has yet to end."""
        return self._has("queue = ? AND (delay IS NULL OR not_before <= ?)", queue, time.monotonic())

    def has_deliveries(self) -> bool:
        return self._has("queue IN (SELECT queue FROM holdings WHERE queue != ?) AND delay IS NULL", FILTER_QUEUE)

    def _has(self, condition: str, *values: object) -> bool:
        with self._database.reading() as sql:
            return bool(sql.execute(f"SELECT 1 FROM items WHERE state = 'waiting' AND {condition}", values).fetchone())

    def is_correction(self, item: Item) -> bool:
        """Whether a destination that says it already has this image may have an earlier version."""
        with self._database.reading() as sql:
            has = ledger.version_at(sql, item.stored, item.queue)
        return has != item.stored.version if has else item.stored.correction

    def delivered(self, item: Item, archived: bool) -> None:
        def write(sql: sqlite3.Connection) -> list[str]:
            unneeded = self._stored(sql, item)
            if archived:
                items.note_archived(sql, item.stored)
            return unneeded + delete_items(sql, [item])

        self._recorder.record(item.id, write)

    def await_commitment(self, item: Item) -> None:
        def write(sql: sqlite3.Connection) -> list[str]:
            items.forget_asks(sql, item)
            sql.execute(
                "UPDATE items SET queue = ?, reason = '', remark = '', not_before = 0, delay = NULL "
                "WHERE id = ? AND queue = ?",
                (commitment_queue(item.queue), item.id, item.queue),
            )
            return self._stored(sql, item)

        self._recorder.record(item.id, write)

    def _stored(self, sql: sqlite3.Connection, item: Item) -> list[str]:
        """Record a store in the ledger and the history. Returns the files that are no longer needed.

        It deletes the instance's held items of the same version, and its waiting items of earlier ones.
        """
        stored, copies = item.stored, other_copies(sql, item)
        ledger.note_taken(sql, item)
        history.delivered(sql, stored, item.queue)
        held = [old for old in copies if old.state == "held" and old.cause != Cause.SUPERSEDED and old.id < item.id]
        filled = [old for old in held if old.stored.version == stored.version]
        for old in filled:
            history.delivered(sql, old.stored, item.queue)
        earlier = [old for old in copies if old.stored.version < stored.version]
        outdated = [old for old in earlier if old.state == "waiting" or old.reason == Withheld.MAY_HAVE_LATER.value]
        return delete_items(sql, filled) + retire(sql, outdated)

    def filtered(self, item: Item, result: Derived | SkipReason, file: str) -> None:
        """Replace a filter item by the deliveries of its result. A derived image is in `file`, which is synced.

        It is one commit, so a crash leaves either the item or its deliveries.
        """

        def write(sql: sqlite3.Connection) -> list[str]:
            unneeded, derived = [], None
            if not (now := current(sql, item)):
                return [file]
            assert now.filtering
            history.filtered(sql, now.stored, result)
            if isinstance(result, Derived):
                derived = _entered(sql, item, now, result, file)
            elif derived_series.source_state(sql, item.stored) is Source.ELIGIBLE:
                derived_series.set_source_state(sql, item.stored.series, item.stored.sop_instance, Source.SKIPPED)
            for name in now.filtering.derived_to if derived else now.filtering.fallback_to:
                unneeded += add_item(sql, derived or now.stored, name, item.position, self._scheduler.claimed)
            unneeded += delete_items(sql, [now])
            copies = other_copies(sql, now)
            items.end_delays(sql, [old for old in copies if old.stored.version < item.stored.version])
            return unneeded + (items.unless_needed(sql, derived) if derived else [file])

        self._recorder.commit(write)

    def defer(
        self, item: Item, delay_s: float, reason: str, remark: str = "", attempts: int = 0, failures: int = 0
    ) -> None:
        """Put an item off, and add to its counts. With `failures`, it goes behind the rest of its series."""

        def write(sql: sqlite3.Connection) -> None:
            sql.execute(
                "UPDATE items SET not_before = ?, reason = ?, remark = ?, attempts = attempts + ?, delay = NULL, "
                "failures = failures + ? WHERE id = ? AND +queue = ? AND +state = 'waiting'",
                (items.not_before(delay_s), reason, remark, attempts, failures, item.id, item.queue),
            )

        self._recorder.record_deferral(item.id, write, delay_s)

    def resume(self, queue: str) -> None:
        """End an outage: the items that failed in it are due now, in their old places."""
        failed = "queue = ? AND state = 'waiting' AND failures"
        with suppress(sqlite3.OperationalError), self._database.transaction() as sql:  # they come due in any case
            self._scheduler.start_afresh(sql, queue)
            sql.execute(
                f"UPDATE items SET not_before = 0, failures = 0, reason = '', remark = '' WHERE {failed}", (queue,)
            )

    def hold(self, item: Item, cause: Cause, reason: str, remark: str) -> None:
        """Hold an item for a person. For a filter item, send on the original wherever the rule had kept it back."""

        def write(sql: sqlite3.Connection) -> list[str]:
            held = "UPDATE items SET state = 'held', cause = ?, reason = ?, remark = ?, delay = NULL"
            sql.execute(f"{held} WHERE id = ? AND +queue = ?", (cause, reason, remark, item.id, item.queue))
            return self._release_original(sql, item)

        self._recorder.record(item.id, write)

    def release_original(self, item: Item) -> None:
        """Send on the original wherever the rule had kept it back, and leave the filter item waiting."""
        if item.filtering and item.filtering.fallback_to:
            self._recorder.commit(lambda sql: self._release_original(sql, item))

    def _release_original(self, sql: sqlite3.Connection, item: Item) -> list[str]:
        if not (item.filtering and (now := current(sql, item)) and now.filtering):
            return []
        items.set_plan(sql, item, replace(now.filtering, fallback_to=()))
        added = (
            add_item(sql, now.stored, to, now.position, self._scheduler.claimed) for to in now.filtering.fallback_to
        )
        return [file for files in added for file in files]

    def release_held(self, queue: str, cause: Cause, max_decoded_bytes: float = 2.0**63) -> None:
        chosen = (
            "WHERE queue = ? AND state = 'held' AND cause = ? "
            "AND (SELECT decoded_bytes FROM objects WHERE file = items.file) <= ?"
        )
        values = (queue, cause, max_decoded_bytes)
        with self._database.reading() as sql:
            if sql.execute(f"SELECT 1 FROM items {chosen} LIMIT 1", values).fetchone():
                with self._database.transaction():
                    sql.execute(f"UPDATE items SET state = 'waiting', cause = NULL, reason = '' {chosen}", values)

    @property
    def unrecorded(self) -> int:
        """How many items' outcomes the database could not take yet."""
        return self._recorder.unrecorded

    def sync(self) -> None:
        """Make the outcomes so far durable, and remove the files that they have freed."""
        self._recorder.sync()


def _entered(sql: sqlite3.Connection, item: Item, now: Item, result: Derived, file: str) -> Stored:
    """Put a derived image on record. `item` is as it was claimed, and `now` as it is."""
    assert item.filtering and result.fingerprint
    source, settings = now.stored, item.filtering.settings
    derived = replace(
        source,
        file=file,
        sop_instance=result.sop_instance,
        syntax=result.syntax,
        size=result.size,
        digest=source.digest + result.fingerprint.attributes.to_bytes(8, signed=True),
        derived=True,
        framing=Framing.SOUND,
        source=hashed(source.sop_instance),
    )
    derived = ledger.enter_derived(sql, derived, result.fingerprint, result.subject)
    derived_series.note_made(sql, source, settings, result, is_remake=bool(item.asked_since))
    if not derived.superseded:
        items.supersede(sql, derived)
    elif item.asked_since and any(ledger.version_at(sql, derived, name) > derived.version for name in source.senders):
        derived_series.raise_flag(sql, source.series, settings.recipe, Flag.NOT_REMADE)
    return derived
