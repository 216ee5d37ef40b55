"""An item's life in the node: admitted, claimed, and then done, deferred or held."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..route import Filtering, Plan
from .database import Database, last_item
from .files import Files
from .records import FILTER_QUEUE, Cause, Item, Stored, commitment_queue, destination_of
from .rows import add_item, add_object, delete_items, note_archived, select_items, supersede

LOOP_ARRIVALS, LOOP_WINDOW_S = 5, 600
LOOP_REASON = f"the same bytes arrived more than {LOOP_ARRIVALS} times in ten minutes; look for a routing loop"
_SETBACKS_TURN = 63

# An item may go when its wait is over, nobody has it, and no earlier copy of the same instance is ahead of it:
# a resend may be a correction, and must reach the destination last.
_MAY_GO = """
WHERE queue = :queue AND state = 'waiting' AND not_before <= :now AND id NOT IN ({claimed}) AND NOT EXISTS (
    SELECT 1 FROM objects AS copy CROSS JOIN items AS earlier INDEXED BY items_by_file USING (file)
    WHERE copy.sop_instance = objects.sop_instance
        AND earlier.queue = :queue AND earlier.state = 'waiting' AND earlier.id < items.id
)"""


@dataclass
class _Turn:
    count: int = 0
    lanes: dict[bool, str] = field(default_factory=dict)  # the lane served last from each end


class Queues:
    def __init__(self, database: Database, files: Files) -> None:
        self._database, self._files = database, files
        self._claimed: set[int] = set()  # in memory only, so that a crash gives every claimed item back
        self._turns: dict[str, _Turn] = defaultdict(_Turn)

    def admit(self, stored: Stored, plan: Plan, from_archive: bool) -> int:
        """Take charge of a received file; it is safe on return. Returns how many items were held as a loop."""
        work: list[tuple[str, Filtering | None]] = [(name, None) for name in plan.original_to]
        if isinstance(plan.treatment, Filtering):
            work.append((FILTER_QUEUE, plan.treatment))
        if not work:  # its only destination is where it came from
            self._files.remove(stored.file)
            return 0
        self._files.make_durable(self._files.path(stored.file))
        with self._adding() as sql:
            recent = "SELECT count(*) FROM arrivals WHERE digest = ? AND at > ?"
            (arrivals,) = sql.execute(recent, (stored.digest, stored.received_at - LOOP_WINDOW_S)).fetchone()
            looping = arrivals >= LOOP_ARRIVALS
            sql.execute("INSERT INTO arrivals VALUES (?, ?)", (stored.digest, stored.received_at))
            if not from_archive:  # whose copy, however it has re-encoded it, is no news
                supersede(sql, stored)
            add_object(sql, stored)
            for queue, filtering in work:
                add_item(sql, stored, queue, filtering, (Cause.LOOP, LOOP_REASON) if looping else None)
        return len(work) if looping else 0

    @contextmanager
    def claim(self, queue: str, wait_s: float) -> Iterator[Item | None]:
        """The next item, which stays waiting unless the block settles it.

        Senders take turns, and turns alternate between the oldest item and the newest. A backlog therefore
        neither starves a fresh scan nor is starved by fresh scans. Items that have had a setback come after the
        rest, but for an occasional turn, and take turns among themselves.
        """
        with self._database.reading() as sql:
            item = self._next(sql, queue)
            if item is None and self._database.changed.wait(wait_s):
                item = self._next(sql, queue)
            if item:
                self._claimed.add(item.id)
        try:
            yield item
        except Exception:
            if item:  # whatever went wrong must not keep the items behind this one waiting
                self.defer(item, 10, "an unexpected error; see the log", setbacks=1)
            raise
        finally:
            with self._database.changed:
                self._claimed.discard(item.id if item else 0)

    def _next(self, sql: sqlite3.Connection, queue: str) -> Item | None:
        turn = self._turns[queue]
        may_go = _MAY_GO.format(claimed=",".join(map(str, self._claimed)))
        newest = bool(turn.count % 2)
        beyond, order = ("<", "DESC") if newest else (">", "ASC")
        values = {"queue": queue, "now": time.monotonic(), "lane": turn.lanes.get(newest, "")}
        in_lanes = f"ORDER BY lane {order}, id {order}"
        choices = [f"setbacks = 0 AND lane {beyond} :lane {in_lanes}", f"setbacks = 0 {in_lanes}"]
        choices.insert(2 if turn.count % _SETBACKS_TURN else 0, "setbacks > 0 ORDER BY setbacks, lane, id")
        for choice in choices:
            for item in select_items(sql, f"{may_go} AND {choice} LIMIT 1", values):
                turn.lanes[newest] = item.stored.sender
                turn.count += 1
                return item
        return None

    def has_work(self, queue: str) -> bool:
        with self._database.reading() as sql:
            due = "SELECT 1 FROM items WHERE queue = ? AND state = 'waiting' AND not_before <= ? LIMIT 1"
            return sql.execute(due, (queue, time.monotonic())).fetchone() is not None

    def delivered(self, item: Item, archived: bool) -> None:
        with self._database.transaction() as sql:
            if archived:
                note_archived(sql, item.stored)
            unneeded = delete_items(sql, [item, *self._held_copies(sql, item)])
        self._files.remove(*unneeded)

    def await_commitment(self, item: Item) -> None:
        with self._database.transaction() as sql:
            move = "UPDATE items SET queue = ?, reason = '', remark = '', not_before = 0 WHERE id = ? AND queue = ?"
            sql.execute(move, (commitment_queue(item.queue), item.id, item.queue))
            unneeded = delete_items(sql, self._held_copies(sql, item))
        self._files.remove(*unneeded)

    def filtered(self, item: Item, derived: Stored | None) -> None:
        """One commit swaps the item for its deliveries, so a crash leaves the one or the others, never neither."""
        assert item.filtering
        if derived:
            self._files.make_durable(self._files.path(derived.file))
        with self._adding() as sql:
            if not self._exists(sql, item):
                unneeded = [derived.file] if derived else []
            else:
                if derived:
                    if not derived.superseded:
                        supersede(sql, derived)
                    add_object(sql, derived)
                for name in item.filtering.derived_to if derived else item.filtering.fallback_to:
                    add_item(sql, derived or item.stored, name)
                unneeded = delete_items(sql, [item])
        self._files.remove(*unneeded)

    def defer(
        self, item: Item, delay_s: float, reason: str, remark: str = "", attempts: int = 0, setbacks: int = 0
    ) -> None:
        with self._database.transaction() as sql:
            sql.execute(
                "UPDATE items SET not_before = ?, reason = ?, remark = ?, attempts = attempts + ?, "
                "setbacks = setbacks + ? WHERE id = ? AND state = 'waiting'",
                (time.monotonic() + delay_s, reason, remark, attempts, setbacks, item.id),
            )

    def hold(self, item: Item, cause: Cause, reason: str, remark: str) -> None:
        """Holding a filter item sends on the original wherever the rule had kept it back."""
        with self._database.transaction() as sql:
            if item.filtering and self._exists(sql, item):
                for name in item.filtering.fallback_to:
                    add_item(sql, item.stored, name)
                once = "UPDATE items SET filtering = json_set(filtering, '$.fallback_to', json('[]')) WHERE id = ?"
                sql.execute(once, (item.id,))
            held = "UPDATE items SET state = 'held', cause = ?, reason = ?, remark = ? WHERE id = ? AND queue = ?"
            sql.execute(held, (cause, reason, remark, item.id, item.queue))

    def reconcile(self, destinations: Collection[str], committing: Collection[str]) -> dict[str, int]:
        """Fit the items to the destinations now configured. Returns how many were newly held, by destination."""
        with self._database.reading() as sql:
            queues = {row[0] for row in sql.execute("SELECT DISTINCT queue FROM items WHERE state = 'waiting'")}
        held: dict[str, int] = defaultdict(int)
        for queue in queues - {FILTER_QUEUE, *destinations, *map(commitment_queue, committing)}:
            name, waiting = destination_of(queue), "WHERE queue = ? AND state = 'waiting'"
            with self._database.transaction() as sql:
                # No commitment will come now, so what was waiting for one is sent again.
                sql.execute(f"UPDATE items SET queue = ?, not_before = 0 {waiting}", (name, queue))
                if name not in destinations:
                    reason = "its destination is no longer configured; restore it, or use `queue retry --to`"
                    hold = f"UPDATE items SET state = 'held', cause = ?, reason = ? {waiting}"
                    held[name] += sql.execute(hold, (Cause.DESTINATION_REMOVED, reason, name)).rowcount
        return held

    def release(self, destination: str) -> None:
        """Release what was held because this destination had been removed."""
        with self._database.transaction() as sql:
            release = "UPDATE items SET state = 'waiting', cause = NULL, reason = '' WHERE queue = ? AND cause = ?"
            sql.execute(release, (destination, Cause.DESTINATION_REMOVED))

    def forget_old_arrivals(self) -> None:
        with self._database.transaction() as sql:
            sql.execute("DELETE FROM arrivals WHERE at < ?", (time.time() - LOOP_WINDOW_S,))

    @contextmanager
    def _adding(self) -> Iterator[sqlite3.Connection]:
        """A transaction that takes charge of a new file."""
        with self._database.changed:
            with self._database.transaction() as sql:
                yield sql
                latest = last_item(sql)
            self._files.set_high_water_mark(latest)

    @staticmethod
    def _held_copies(sql: sqlite3.Connection, item: Item) -> list[Item]:
        """Earlier items for the same bytes and destination, whose gap this resend has filled."""
        copies = "WHERE file IN (SELECT file FROM objects WHERE sop_instance = ? AND digest = ?)"
        values = item.stored.sop_instance, item.stored.digest, item.queue, item.id
        return list(select_items(sql, f"{copies} AND +queue = ? AND state = 'held' AND +id < ?", values))

    @staticmethod
    def _exists(sql: sqlite3.Connection, item: Item) -> bool:
        """An operator may drop an item while a stage has it."""
        return sql.execute("SELECT 1 FROM items WHERE id = ?", (item.id,)).fetchone() is not None
