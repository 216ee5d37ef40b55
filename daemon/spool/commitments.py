"""Storage commitment transactions in both directions, kept so that they survive a restart."""

import math
import sqlite3
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from enum import Enum, auto

from .history import writer as history
from .queue.items import delete_items, not_before, note_archived, return_from_commitment, select_items
from .records import Cause, CommitmentResult, Item, Reference, commitment_queue
from .store.database import Database, placeholders
from .store.files import Files

MAX_COPIES = 3
REMEMBER_S = 30 * 86400
OPEN_ASKS = 8
_BATCH = 500
_FIRST_REPEAT_S = 3

# Failure Reasons (PS3.3 C.14.1.1)
PROCESSING_FAILURE, NO_SUCH_INSTANCE, CLASS_CONFLICT = 0x0110, 0x0112, 0x0119
CLASS_NOT_SUPPORTED, DUPLICATE_TRANSACTION, RESOURCE_LIMITATION = 0x0122, 0x0131, 0x0213

# How long a failure must last before the image is sent again. A PACS may need a while to index or archive an image.
_PATIENCE_S = {NO_SUCH_INSTANCE: 3600, DUPLICATE_TRANSACTION: math.inf, RESOURCE_LIMITATION: math.inf}
_OTHER_PATIENCE_S = 8 * 3600

CANNOT_ASK = "cannot ask for commitment"
_ASKED = "SELECT item FROM asked WHERE transaction_uid = ?"
# The items still owed to an archive for the instance in the `requested` row at hand. A delayed repeat of
# what the archive holds is not.
_OWED = """SELECT 1 FROM objects CROSS JOIN items INDEXED BY items_by_file USING (file)
    WHERE objects.sop_instance = requested.sop_instance AND queue IN ({queues})
    AND (delay IS NULL OR NOT EXISTS (SELECT 1 FROM archived WHERE archived.sop_instance = requested.sop_instance))"""


class Outcome(Enum):
    """What a report meant for one item."""

    COMMITTED = auto()
    ASK_AGAIN = auto()
    SEND_AGAIN = auto()
    HELD = auto()


def _slot(ask: int) -> int:
    """The slot for an item's nth request, which replaces the earlier request in that slot.

    As in the Tower of Hanoi backup scheme, the rows are bounded and yet some stay for 128 timeouts, for an archive that
    reports that late.
    """
    return min((ask & -ask).bit_length(), OPEN_ASKS) - 1


class Commitments:
    def __init__(self, database: Database, files: Files) -> None:
        self._database, self._files = database, files

    def due(self, destination: str) -> list[Item]:
        """Stored items that the destination has not been asked about, or has left unanswered too long."""
        with self._database.reading() as sql:
            due = "WHERE queue = ? AND state = 'waiting' AND not_before <= ? LIMIT ?"
            return list(select_items(sql, due, (commitment_queue(destination), time.monotonic(), _BATCH)))

    def asking(self, items: Sequence[Item], transaction: str) -> bool:
        """Record a request before it is sent, since its report can come before its response.

        Returns whether an earlier request for any of these items is still unanswered.
        """
        unanswered = False
        with self._database.transaction() as sql:
            for item in items:
                sql.execute(
                    "INSERT OR IGNORE INTO commitment_waits (item) SELECT id FROM items WHERE id = ?", (item.id,)
                )
                if row := sql.execute("SELECT asks FROM commitment_waits WHERE item = ?", (item.id,)).fetchone():
                    unanswered |= bool(sql.execute("SELECT 1 FROM asked WHERE item = ?", (item.id,)).fetchone())
                    slot = _slot(row["asks"] + 1)
                    sql.execute("DELETE FROM asked WHERE item = ? AND slot = ?", (item.id, slot))
                    sql.execute("INSERT INTO asked VALUES (?, ?, ?)", (item.id, transaction, slot))
        return unanswered

    def asked(self, transaction: str, timeout_s: float) -> None:
        """Note that the destination took the request. Its items are due again if no report comes in time."""
        with self._database.transaction() as sql:
            sql.execute(f"UPDATE items SET not_before = ? WHERE id IN ({_ASKED})", (not_before(timeout_s), transaction))
            sql.execute(f"UPDATE commitment_waits SET asks = asks + 1 WHERE item IN ({_ASKED})", (transaction,))
            cleared = f"UPDATE items SET reason = '' WHERE id IN ({_ASKED}) AND reason LIKE ?"
            sql.execute(cleared, (transaction, f"{CANNOT_ASK}%"))

    def could_not_ask(self, transaction: str, cause: str) -> None:
        with self._database.transaction() as sql:
            sql.execute(f"UPDATE items SET reason = ? WHERE id IN ({_ASKED})", (f"{CANNOT_ASK}: {cause}", transaction))
            sql.execute("DELETE FROM asked WHERE transaction_uid = ?", (transaction,))

    def reported(
        self,
        destination: str,
        transaction: str,
        committed: Collection[Reference],
        failed: dict[Reference, int],
        timeout_s: float,
    ) -> dict[Outcome, list[Item]]:
        """Apply a report, and return the items by outcome.

        Committed items are deleted. The others are asked about again within `timeout_s`, long before they are resent.
        """
        outcomes: dict[Outcome, list[Item]] = defaultdict(list)
        with self._database.transaction() as sql:
            asked = f"WHERE id IN ({_ASKED}) AND +queue = ?"
            for item in list(select_items(sql, asked, (transaction, commitment_queue(destination)))):
                reference = Reference(item.stored.sop_class, item.stored.sop_instance)
                if reference in failed:
                    outcomes[_fail(sql, item, failed[reference], timeout_s)].append(item)
                elif reference in committed:
                    note_archived(sql, item.stored)
                    history.committed(sql, item.stored, destination)
                    outcomes[Outcome.COMMITTED].append(item)
            unneeded = delete_items(sql, outcomes[Outcome.COMMITTED])
        self._files.remove(*unneeded)
        return outcomes

    def requested(
        self, transaction: str, ae_title: str, address: str, called: str, references: Collection[Reference]
    ) -> None:
        """Record a sender's request. One that it repeats replaces the first."""
        with self._database.transaction() as sql:
            sql.execute("DELETE FROM requests WHERE transaction_uid = ?", (transaction,))
            values = transaction, ae_title, address, called
            sql.execute("INSERT INTO requests VALUES (?, ?, ?, ?, steady(), 0)", values)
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
            result = CommitmentResult(*request, committed=[], failed={})  # type: ignore[misc]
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
        """Put off every answer to this sender, so that a scanner that is off delays the others by only one timeout."""
        with self._database.transaction() as sql:
            defer = "UPDATE requests SET not_before = ? WHERE ae_title = ? AND address = ?"
            sql.execute(defer, (time.monotonic() + delay_s, result.ae_title, result.address))

    def open_requests(self) -> int:
        with self._database.reading() as sql:
            return int(sql.execute("SELECT count(*) FROM requests").fetchone()[0])

    def forget_old(self) -> None:
        with self._database.transaction() as sql:
            for table, key in (("archived", "sop_instance"), ("requests", "transaction_uid")):
                old = f"SELECT {key} FROM {table} WHERE at < steady() - ? LIMIT 10 * ?"
                sql.execute(f"DELETE FROM {table} WHERE {key} IN ({old})", (REMEMBER_S, _BATCH))


def _fail(sql: sqlite3.Connection, item: Item, code: int, timeout_s: float) -> Outcome:
    reason = f"the destination stored it but has not committed to it (reason {code:04X})"
    sql.execute(
        "INSERT INTO commitment_waits (item, failing_since) VALUES (?, steady()) "
        "ON CONFLICT (item) DO UPDATE SET failing_since = ifnull(failing_since, steady())",
        (item.id,),
    )
    since = "SELECT steady() - failing_since FROM commitment_waits WHERE item = ?"
    (failing_s,) = sql.execute(since, (item.id,)).fetchone()
    is_final = code in (CLASS_CONFLICT, CLASS_NOT_SUPPORTED)
    if not is_final and failing_s < _PATIENCE_S.get(code, _OTHER_PATIENCE_S):
        delay_s = min(max(failing_s / 2, _FIRST_REPEAT_S), timeout_s)
        sql.execute("DELETE FROM asked WHERE item = ?", (item.id,))
        sql.execute("UPDATE items SET reason = ?, not_before = ? WHERE id = ?", (reason, not_before(delay_s), item.id))
        return Outcome.ASK_AGAIN
    hold = is_final or item.attempts + 1 >= MAX_COPIES
    return_from_commitment(sql, item, reason, hold=Cause.NOT_COMMITTED if hold else None, attempts=1)
    return Outcome.HELD if hold else Outcome.SEND_AGAIN
