"""Storage commitment transactions in both directions, kept so that they survive a restart."""

import sqlite3
import time
from collections.abc import Collection, Sequence

from .database import Database, placeholders
from .files import Files
from .records import Cause, CommitmentResult, Item, Reference, commitment_queue
from .rows import delete_items, note_archived, select_items

MAX_ATTEMPTS = 3
REMEMBER_S = 30 * 86400
PROCESSING_FAILURE, NO_SUCH_INSTANCE, CLASS_CONFLICT = 0x0110, 0x0112, 0x0119
_BATCH = 500

# The items still owed to an archive for the instance in the `requested` row at hand.
_OWED = """SELECT 1 FROM objects CROSS JOIN items INDEXED BY items_by_file USING (file)
    WHERE objects.sop_instance = requested.sop_instance AND queue IN ({queues})"""


class Commitments:
    def __init__(self, database: Database, files: Files) -> None:
        self._database, self._files = database, files

    def due(self, destination: str) -> list[Item]:
        """Stored items that the destination has not been asked about, or has left unanswered too long."""
        with self._database.reading() as sql:
            due = "WHERE queue = ? AND state = 'waiting' AND not_before <= ? LIMIT ?"
            return list(select_items(sql, due, (commitment_queue(destination), time.monotonic(), _BATCH)))

    def asking(self, items: Sequence[Item], transaction: str) -> None:
        """Call before the request goes out: its report can come back before its response does."""
        with self._database.transaction() as sql:
            note = "INSERT INTO asked (item, transaction_uid) SELECT id, ? FROM items WHERE id = ?"
            sql.executemany(note, ((transaction, item.id) for item in items))

    def wait(self, transaction: str, delay_s: float, reason: str = "") -> None:
        """With a reason the request failed, and its transaction is forgotten."""
        with self._database.transaction() as sql:
            sql.execute(
                "UPDATE items SET not_before = ?, reason = ? "
                "WHERE id IN (SELECT item FROM asked WHERE transaction_uid = ?)",
                (time.monotonic() + delay_s, reason, transaction),
            )
            if reason:
                sql.execute("DELETE FROM asked WHERE transaction_uid = ?", (transaction,))

    def reported(
        self, destination: str, transaction: str, committed: Collection[Reference], failed: dict[Reference, int]
    ) -> tuple[list[Item], list[Item], list[Item]]:
        """Free what is committed, and send again what is not. Returns the items done, resent and held."""
        done: list[Item] = []
        resent: list[Item] = []
        held: list[Item] = []
        with self._database.transaction() as sql:
            asked = "WHERE id IN (SELECT item FROM asked WHERE transaction_uid = ?) AND +queue = ?"
            for item in list(select_items(sql, asked, (transaction, commitment_queue(destination)))):
                reference = Reference(item.stored.sop_class, item.stored.sop_instance)
                if reference in failed:
                    (held if self._fail(sql, item, destination, failed[reference]) else resent).append(item)
                elif reference in committed:
                    note_archived(sql, item.stored)
                    done.append(item)
            unneeded = delete_items(sql, done)
        self._files.remove(*unneeded)
        return done, resent, held

    @staticmethod
    def _fail(sql: sqlite3.Connection, item: Item, destination: str, code: int) -> bool:
        hold = item.attempts + 1 >= MAX_ATTEMPTS or item.stored.superseded  # sent again, it would undo its successor
        state = ("held", Cause.NOT_COMMITTED) if hold else ("waiting", None)
        reason = f"the destination stored it but would not commit to it (reason {code:04X})"
        sql.execute("DELETE FROM asked WHERE item = ?", (item.id,))
        sql.execute(
            "UPDATE items SET queue = ?, state = ?, cause = ?, reason = ?, attempts = attempts + 1, not_before = ? "
            "WHERE id = ?",
            (destination, *state, reason, time.monotonic() + 4**item.attempts, item.id),
        )
        return hold

    def requested(
        self, transaction: str, ae_title: str, address: str, called: str, references: Collection[Reference]
    ) -> None:
        """Record a sender's request. One that it repeats replaces the first."""
        with self._database.transaction() as sql:
            sql.execute("DELETE FROM requests WHERE transaction_uid = ?", (transaction,))
            values = transaction, ae_title, address, called, time.time()
            sql.execute("INSERT INTO requests VALUES (?, ?, ?, ?, ?, 0)", values)
            rows = ((transaction, entry.sop_instance, entry.sop_class) for entry in references)
            sql.executemany("INSERT OR IGNORE INTO requested VALUES (?, ?, ?)", rows)

    def next_result(self, archives: Sequence[str]) -> CommitmentResult | None:
        """The oldest request none of whose instances is still on its way to an archive."""
        queues = [*archives, *map(commitment_queue, archives)]
        owed = _OWED.format(queues=placeholders(queues))
        with self._database.reading() as sql:
            request = sql.execute(
                "SELECT transaction_uid, ae_title, address, called FROM requests WHERE not_before <= ? AND NOT EXISTS ("
                "SELECT 1 FROM requested WHERE transaction_uid = requests.transaction_uid "
                f"AND EXISTS ({owed} AND state = 'waiting')) ORDER BY at LIMIT 1",
                (time.monotonic(), *queues),
            ).fetchone()
            if request is None:
                return None
            result = CommitmentResult(request[0], request[1], request[2], request[3], [], {})
            for sop_class, sop_instance, archived_class, is_held in sql.execute(
                f"SELECT requested.sop_class, sop_instance, archived.sop_class, EXISTS ({owed}) "
                "FROM requested LEFT JOIN archived USING (sop_instance) WHERE transaction_uid = ?",
                (*queues, result.transaction),
            ):
                reference = Reference(sop_class, sop_instance)
                if is_held:
                    result.failed[reference] = PROCESSING_FAILURE
                elif archived_class == sop_class:
                    result.committed.append(reference)
                else:
                    result.failed[reference] = CLASS_CONFLICT if archived_class else NO_SUCH_INSTANCE
            return result

    def answered(self, result: CommitmentResult) -> None:
        with self._database.transaction() as sql:
            sql.execute("DELETE FROM requests WHERE transaction_uid = ?", (result.transaction,))

    def defer_answers(self, result: CommitmentResult, delay_s: float) -> None:
        """All of one sender's together, so that a scanner that is off costs the others one timeout at a time."""
        with self._database.transaction() as sql:
            defer = "UPDATE requests SET not_before = ? WHERE ae_title = ? AND address = ?"
            sql.execute(defer, (time.monotonic() + delay_s, result.ae_title, result.address))

    def open_requests(self) -> int:
        with self._database.reading() as sql:
            return int(sql.execute("SELECT count(*) FROM requests").fetchone()[0])

    def forget_old(self) -> None:
        with self._database.transaction() as sql:
            for table in ("archived", "requests"):
                sql.execute(f"DELETE FROM {table} WHERE at < ?", (time.time() - REMEMBER_S,))
