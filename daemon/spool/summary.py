"""Running totals of the items, so that neither a claim nor an admission has to scan a queue.

They are temporary tables: in memory, not part of the format, and kept by triggers, so they roll back with the
transaction that changes them. Triggers do not see another process's changes, so those cause a recount.
"""

import sqlite3
import time

from .database import last_item, run_script
from .records import FILTER_QUEUE, commitment_queue

_FORGET_BATCH_AFTER_S = 60


def _is_ready(row: str) -> str:
    return f"{row}.state = 'waiting' AND {row}.not_before = 0 AND {row}.queue NOT LIKE '%{commitment_queue('')}'"


def _count_ready(rows: str, row: str) -> str:
    return f"""
    INSERT INTO batches (queue, batch, derived, lane, study, first, ready)
    SELECT {row}.queue, {row}.batch, derived, {row}.lane, study, {row}.place, 1 FROM {rows} objects
    WHERE objects.file = {row}.file AND {_is_ready(row)}
    ON CONFLICT DO UPDATE SET ready = ready + 1, first = min(first, excluded.first);"""


def _count_bytes(rows: str, row: str, sign: str) -> str:
    """A filter item also promises a derived image, of at most its decoded size, to each destination in its plan."""
    return f"""
    INSERT INTO holdings SELECT {row}.queue, {sign}iif(size, size, decoded_bytes), 0 FROM {rows} objects
    WHERE objects.file = {row}.file ON CONFLICT DO UPDATE SET bytes = bytes + excluded.bytes;
    INSERT INTO holdings SELECT value, 0, {sign}decoded_bytes
    FROM {rows} objects, json_each({row}.filtering, '$.derived_to')
    WHERE objects.file = {row}.file ON CONFLICT DO UPDATE SET promised = promised + excluded.promised;"""


_UNCOUNT_READY = f"""
    UPDATE batches SET ready = ready - 1 WHERE queue = old.queue AND batch = old.batch AND {_is_ready("old")};"""

_TABLES = f"""
-- `first` is the place of its first item. `started` is the latest item's number at the time when it was first served.
CREATE TEMP TABLE batches (
    queue TEXT, batch INTEGER, derived INTEGER, lane TEXT, study TEXT, first INTEGER, ready INTEGER,
    started INTEGER, served_at REAL DEFAULT 0, PRIMARY KEY (queue, batch)
) WITHOUT ROWID;
CREATE INDEX temp.batches_in_turn ON batches (queue, derived, lane, first) WHERE ready > 0;
CREATE INDEX temp.batches_by_age ON batches (queue, derived, first) WHERE ready > 0;
CREATE INDEX temp.batches_by_study ON batches (queue, study, derived, first) WHERE ready > 0;
CREATE INDEX temp.batches_started ON batches (queue, derived) WHERE ready > 0 AND started IS NOT NULL;
CREATE TEMP TABLE holdings (queue TEXT PRIMARY KEY, bytes INTEGER, promised INTEGER) WITHOUT ROWID;
CREATE TEMP TRIGGER item_added AFTER INSERT ON main.items BEGIN
    {_count_ready("", "new")} {_count_bytes("", "new", "")}
END;
CREATE TEMP TRIGGER item_deleted AFTER DELETE ON main.items BEGIN
    {_UNCOUNT_READY} {_count_bytes("", "old", "-")}
END;
CREATE TEMP TRIGGER item_changed AFTER UPDATE OF queue, state, not_before ON main.items BEGIN
    {_UNCOUNT_READY} {_count_ready("", "new")}
END;
CREATE TEMP TRIGGER item_moved AFTER UPDATE OF queue ON main.items BEGIN
    {_count_bytes("", "old", "-")} {_count_bytes("", "new", "")}
END;
"""

_RECOUNT = f"""
UPDATE batches SET ready = 0;
DELETE FROM holdings;
{_count_ready("items CROSS JOIN", "items")}
{_count_bytes("items CROSS JOIN", "items", "")}
"""

# A series that was half delivered when the node stopped is still one to finish first.
_STARTED_BEFORE = """
UPDATE batches SET started = ? WHERE EXISTS (
    SELECT 1 FROM history_counts WHERE queue = batches.queue AND derived = batches.derived AND state = 'delivered'
    AND count > 0 AND entry = (
        SELECT entry FROM items CROSS JOIN objects USING (file)
        WHERE queue = batches.queue AND state = 'waiting' AND not_before = 0 AND batch = batches.batch LIMIT 1
    )
)"""


class Summary:
    def __init__(self) -> None:
        self._counted_at: int | None = None  # SQLite's data_version

    def refresh(self, sql: sqlite3.Connection) -> None:
        """Call before reading the tables, and outside any transaction."""
        (version,) = sql.execute("PRAGMA data_version").fetchone()
        if version == self._counted_at:
            return
        sql.execute("BEGIN")
        with sql:
            if self._counted_at is None:
                run_script(sql, _TABLES)
            run_script(sql, _RECOUNT)
            if self._counted_at is None:
                sql.execute(_STARTED_BEFORE, (last_item(sql),))
        self._counted_at = version

    def holdings(self, sql: sqlite3.Connection, destination: str) -> tuple[int, int]:
        """The bytes that wait or are held for a destination, and those that the filter is yet to make for it."""
        assert destination != FILTER_QUEUE
        self.refresh(sql)
        totals = "SELECT total(bytes), total(promised) FROM holdings WHERE queue IN (?, ?)"
        held, promised = sql.execute(totals, (destination, commitment_queue(destination))).fetchone()
        return int(held), int(promised)

    def forget_finished(self, sql: sqlite3.Connection) -> None:
        """A series whose scanner only pauses keeps its row, and with it its standing as one that is started."""
        self.refresh(sql)
        sql.execute("DELETE FROM batches WHERE ready = 0 AND served_at < ?", (time.time() - _FORGET_BATCH_AFTER_S,))
