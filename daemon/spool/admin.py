"""The operator's view of the spool: counting, finding, retrying and dropping items, beside a running node."""

import json
from collections.abc import Sequence

from .database import Database
from .files import Files
from .records import FILTER_QUEUE, Item, Selection, Tally, commitment_queue, destination_of
from .rows import delete_items, select_items

_BATCH = 500  # items to a transaction, so that the node never waits long for the database


class QueueAdmin:
    def __init__(self, database: Database, files: Files) -> None:
        self._database, self._files = database, files

    def tallies(self) -> list[Tally]:
        with self._database.reading() as sql:
            rows = sql.execute("SELECT queue, state, count(*), min(created_at) FROM items GROUP BY queue, state")
            return [Tally(*row) for row in rows]

    def find(self, selection: Selection, limit: int = -1) -> list[Item]:
        """Held items first, then the oldest first."""
        conditions = {
            "id IN (SELECT value FROM json_each(:ids))": selection.ids,
            "queue IN (:queue, :commitment)": selection.queue is not None,
            "state = :state": selection.state is not None,
            "study = :study": selection.study is not None,
            "accession = :accession COLLATE NOCASE": selection.accession is not None,
        }
        where = " AND ".join(condition for condition, wanted in conditions.items() if wanted) or "TRUE"
        values = vars(selection) | {
            "ids": json.dumps(selection.ids),
            "commitment": commitment_queue(selection.queue or ""),
            "limit": limit,
        }
        with self._database.reading() as sql:
            return list(select_items(sql, f"WHERE {where} ORDER BY state, id LIMIT :limit", values))

    def retry(self, items: Sequence[Item], to: str | None = None) -> None:
        """Make the items due now with a clean record. With `to`, deliveries go there instead."""
        for start in range(0, len(items), _BATCH):
            with self._database.transaction() as sql:
                sql.executemany(
                    "UPDATE items SET queue = ?, state = 'waiting', cause = NULL, reason = '', remark = '', "
                    "attempts = 0, setbacks = 0, not_before = 0 WHERE id = ?",
                    (
                        (item.queue if item.queue == FILTER_QUEUE else to or destination_of(item.queue), item.id)
                        for item in items[start : start + _BATCH]
                    ),
                )

    def drop(self, items: Sequence[Item]) -> None:
        for start in range(0, len(items), _BATCH):
            with self._database.transaction() as sql:
                unneeded = delete_items(sql, items[start : start + _BATCH])
            self._files.remove(*unneeded)
