"""An item's life in the node: admitted, claimed, and then done, deferred or held."""

import json
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from ..denoise.eligibility import SkipReason
from ..denoise.job import Derived
from ..dicom.fingerprint import fingerprint
from ..route import Plan
from . import history, intake, versions
from .database import Database, last_item
from .files import Files, data_set_offset
from .intake import Admitted
from .recorder import Recorder
from .records import FILTER_QUEUE, Cause, Framing, Item, Stored, commitment_queue
from .rows import add_object, current, delete_items, forget_asks, not_before, note_archived, select_items, supersede
from .scheduler import Capacity, Scheduler
from .summary import Summary
from .versions import Arrival, Withheld


class Queues:
    def __init__(self, database: Database, files: Files, summary: Summary) -> None:
        self._database, self._files, self._summary = database, files, summary
        self._recorder = Recorder(database, files)
        self._scheduler = Scheduler(set_aside=self._recorder.pending)

    def admit(self, stored: Stored, plan: Plan, arrival: Arrival) -> Admitted:
        """Take charge of a received file; it is safe on return. Answer its sender, and then `wake` its queues."""
        path, is_filtered = self._files.path(stored.file), not isinstance(plan.treatment, SkipReason)
        if plan.original_to or is_filtered:
            self._files.make_durable(path)
        stored = replace(stored, size=path.stat().st_size)
        with self._adding() as sql:
            admitted = intake.admit(sql, stored, plan, arrival)
        if not admitted.queues:
            self._files.remove(stored.file)
        return admitted

    @contextmanager
    def claim(self, queue: str, wait_s: float, workers: int = 1) -> Iterator[Item | None]:
        """`take` and `holding` in one, for a stage that works in a single thread."""
        if item := self.take(queue, wait_s, lambda: Capacity(workers)):
            with self.holding(item):
                yield item
        else:
            yield None

    def take(
        self,
        queue: str,
        wait_s: float,
        capacity: Callable[[], Capacity | None],
        on_withheld: Callable[[Item, Withheld], None] = lambda item, why: None,
    ) -> Item | None:
        """The next item, to be passed to `holding` or `give_back`. No delivery is handed out but through the guard."""
        self._recorder.catch_up()
        deadline = time.monotonic() + 1
        while True:
            with self._database.reading() as sql:
                item = self._next(sql, queue, capacity())
                if item is None and wait_s and self._database.wait(queue, wait_s):
                    item = self._next(sql, queue, capacity())
                if item is None or queue == FILTER_QUEUE:
                    return item
                try:
                    if self._may_send(sql, item, on_withheld):
                        return item
                except BaseException:
                    self._release(item)
                    raise
                self._release(item)
            if time.monotonic() > deadline:
                return None

    @contextmanager
    def holding(self, item: Item) -> Iterator[None]:
        """The item stays waiting unless the block settles it."""
        try:
            yield
        except Exception:  # whatever went wrong must not keep the items behind this one waiting
            if item.id not in self._recorder.pending:
                self.defer(item, 10, "an unexpected error; see the log", transient_failures=1)
            raise
        finally:
            self._release(item)

    def keep_turn(self, item: Item, was_tried: bool = True) -> None:
        """The item is to go back unsettled, and is to be the next of its kind again."""
        with self._database.reading() as sql:
            self._scheduler.keep_turn(sql, item, was_tried)

    def give_back(self, item: Item) -> None:
        self.keep_turn(item, was_tried=False)
        self._release(item)

    def wake(self, *queues: str) -> None:
        """Make whoever waits in `take` look again."""
        self._database.wake(*queues)

    def _release(self, item: Item) -> None:
        with self._database.lock:
            self._scheduler.release(item)
            later = (*item.filtering.derived_to, *item.filtering.fallback_to) if item.filtering else ()
            self._database.wake(item.queue, *later)

    def _next(self, sql: sqlite3.Connection, queue: str, capacity: Capacity | None) -> Item | None:
        if capacity is None:
            return None
        self._summary.refresh(sql)
        due = "queue = ? AND state = 'waiting' AND not_before > 0 AND not_before <= ?", (queue, time.monotonic())
        # Most looks find nothing, and this one statement shows it.
        is_due, has_others = sql.execute(
            f"SELECT EXISTS (SELECT 1 FROM items WHERE {due[0]}), EXISTS (SELECT 1 FROM batches INDEXED BY "
            "batches_by_age WHERE queue = ? AND ready > 0 AND batch NOT IN (SELECT value FROM json_each(?)))",
            (*due[1], queue, json.dumps(self._scheduler.occupied(queue))),
        ).fetchone()
        if is_due:
            try:
                with self._database.transaction():
                    sql.execute(f"UPDATE items SET not_before = 0 WHERE {due[0]}", due[1])
            except sqlite3.OperationalError:  # deliveries go on while the disk is full
                return self._scheduler.claim(sql, queue, capacity) or self._scheduler.claim_due(sql, queue, capacity)
        return self._scheduler.claim(sql, queue, capacity) if is_due or has_others else None

    def _may_send(self, sql: sqlite3.Connection, item: Item, on_withheld: Callable[[Item, Withheld], None]) -> bool:
        why = versions.guard(sql, item)
        if why is None:
            return not item.stored.correction or self._recorder.record(
                item.id, lambda sql: versions.note_offered(sql, item)
            )
        if why is Withheld.MAY_HAVE_LATER:
            self.hold(item, Cause.SUPERSEDED, why.value, "")
        else:
            self._recorder.record(item.id, lambda sql: _not_needed(sql, [item] if current(sql, item) else []))
        on_withheld(item, why)
        return False

    def has_work(self, queue: str) -> bool:
        with self._database.reading() as sql:
            due = "SELECT 1 FROM items WHERE queue = ? AND state = 'waiting' AND not_before <= ? LIMIT 1"
            return sql.execute(due, (queue, time.monotonic())).fetchone() is not None

    def has_waiting(self, queue: str) -> bool:
        with self._database.reading() as sql:
            waiting = "SELECT 1 FROM items WHERE queue = ? AND state = 'waiting' LIMIT 1"
            return sql.execute(waiting, (queue,)).fetchone() is not None

    def has_deliveries(self) -> bool:
        with self._database.reading() as sql:
            self._summary.refresh(sql)
            queues = sql.execute("SELECT queue FROM holdings WHERE queue != ?", (FILTER_QUEUE,)).fetchall()
            return any(self.has_waiting(queue) for (queue,) in queues)

    def is_correction(self, item: Item) -> bool:
        """Whether a destination that says it already has this image may have an earlier version."""
        with self._database.reading() as sql:
            return versions.is_correction_for(sql, item)

    def delivered(self, item: Item, archived: bool) -> None:
        def write(sql: sqlite3.Connection) -> list[str]:
            unneeded = self._stored(sql, item)
            if archived:
                note_archived(sql, item.stored)
            return unneeded + delete_items(sql, [item])

        self._recorder.record(item.id, write)

    def await_commitment(self, item: Item) -> None:
        def write(sql: sqlite3.Connection) -> list[str]:
            forget_asks(sql, item)
            move = "UPDATE items SET queue = ?, reason = '', remark = '', not_before = 0 WHERE id = ? AND queue = ?"
            sql.execute(move, (commitment_queue(item.queue), item.id, item.queue))
            return self._stored(sql, item)

        self._recorder.record(item.id, write)

    def _stored(self, sql: sqlite3.Connection, item: Item) -> list[str]:
        """Also clears the held items whose gap this one has filled, and those that waited to see it arrive."""
        versions.note_taken(sql, item)
        history.delivered(sql, item.stored, item.queue)
        self._scheduler.served(sql, item)
        stored = item.stored
        copies = "WHERE file IN (SELECT file FROM objects WHERE sop_instance = ?) AND +queue = ? AND +state = 'held'"
        held = list(select_items(sql, copies, (stored.sop_instance, item.queue)))
        same = [old for old in held if old.stored.digest == stored.digest and old.id < item.id]
        for old in same:
            history.delivered(sql, old.stored, item.queue)
        stale = [old for old in held if old.cause == Cause.SUPERSEDED and old.stored.version < stored.version]
        return delete_items(sql, same) + _not_needed(sql, stale)

    def filtered(self, item: Item, derived: Stored | None, result: Derived | SkipReason) -> None:
        """One commit swaps the item for its deliveries, so a crash leaves the one or the others, never neither."""
        if derived:
            path = self._files.path(derived.file)
            self._files.make_durable(path)
            made = fingerprint(path, data_set_offset(path), derived.syntax)
            derived = replace(derived, size=path.stat().st_size, framing=Framing.SOUND)
        with self._adding() as sql:
            if now := current(sql, item):
                assert now.filtering
                to = now.filtering.derived_to if derived else now.filtering.fallback_to
                history.filtered(sql, item.stored, result)
                if derived and to:
                    derived = replace(derived, superseded=now.stored.superseded)
                    if not derived.superseded:
                        supersede(sql, derived)
                    add_object(sql, derived)
                    versions.note_derived(sql, item, derived, made)
                intake.add_outcome(sql, item.id, item.place, derived or item.stored, to)
                self._scheduler.served(sql, item)
            unneeded = delete_items(sql, [now] if now else []) + (
                [derived.file] if derived and not (now and to) else []
            )
        self._files.remove(*unneeded)

    def defer(
        self, item: Item, delay_s: float, reason: str, remark: str = "", attempts: int = 0, transient_failures: int = 0
    ) -> None:
        """It keeps its place in its series. Its later copies wait with it, so that no claim has to step over them."""

        def write(sql: sqlite3.Connection) -> None:
            until = not_before(delay_s)
            sql.execute(
                "UPDATE items SET not_before = ?, reason = ?, remark = ?, attempts = attempts + ?, "
                "transient_failures = transient_failures + ? WHERE id = ? AND +queue = ? AND +state = 'waiting'",
                (until, reason, remark, attempts, transient_failures, item.id, item.queue),
            )
            sql.execute(
                "UPDATE items SET not_before = :until WHERE +not_before < :until AND +queue = :queue AND +id > :id "
                "AND file IN (SELECT file FROM objects WHERE sop_instance = :uid AND version >= :version)",
                {"until": until, "queue": item.queue, "id": item.id}
                | {"uid": item.stored.sop_instance, "version": item.stored.version},
            )

        self._recorder.record_deferral(item.id, write, delay_s)

    def resume(self, queue: str, keep_deferred: Collection[int] = (), after_outage: bool = False) -> None:
        """The destination takes images, so those that it failed need wait no longer."""
        deferred = (
            "WHERE queue = ? AND state = 'waiting' AND not_before > 0 AND id NOT IN (SELECT value FROM json_each(?))"
        )
        with suppress(sqlite3.OperationalError), self._database.transaction() as sql:  # they come due in any case
            if after_outage:
                self._scheduler.begin_backlog(sql, queue)
            sql.execute(f"UPDATE items SET not_before = 0 {deferred}", (queue, json.dumps(list(keep_deferred))))

    def hold(self, item: Item, cause: Cause, reason: str, remark: str) -> None:
        """Holding a filter item sends on the original wherever the rule had kept it back."""

        def write(sql: sqlite3.Connection) -> None:
            _release_original(sql, item)
            held = "UPDATE items SET state = 'held', cause = ?, reason = ?, remark = ? WHERE id = ? AND +queue = ?"
            sql.execute(held, (cause, reason, remark, item.id, item.queue))

        self._recorder.record(item.id, write)

    def release_original(self, item: Item) -> None:
        """Send on the original wherever the rule had kept it back, and leave the filter item waiting."""
        if item.filtering and item.filtering.fallback_to:
            with self._database.transaction() as sql:
                _release_original(sql, item)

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

    @contextmanager
    def _adding(self) -> Iterator[sqlite3.Connection]:
        """A transaction that takes charge of a new file."""
        with self._database.lock:
            with self._database.transaction(wakes=()) as sql:
                yield sql
                latest = last_item(sql)
            self._files.set_high_water_mark(latest)


def _not_needed(sql: sqlite3.Connection, items: list[Item]) -> list[str]:
    for item in items:
        history.not_needed(sql, item.stored, item.queue)
    return delete_items(sql, items)


def _release_original(sql: sqlite3.Connection, item: Item) -> None:
    if item.filtering and (now := current(sql, item)) and now.filtering:
        intake.add_outcome(sql, item.id, item.place, item.stored, now.filtering.fallback_to)
        once = "UPDATE items SET filtering = json_set(filtering, '$.fallback_to', json('[]')) WHERE id = ?"
        sql.execute(once, (item.id,))
