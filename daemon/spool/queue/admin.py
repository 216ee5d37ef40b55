"""The operator's view of the spool: finding, retrying and dropping items, beside a running node."""

import json
import sqlite3
from collections.abc import Sequence

from .. import ledger
from ..derived import withdrawal
from ..history import writer as history
from ..records import FILTER_QUEUE, Delay, Item, Selection, commitment_queue, destination_of
from ..store.database import Database
from ..store.files import Files
from .items import delete_items, end_delays, return_from_commitment, select_items, supersede

_BATCH = 500  # items to a transaction, so that the node never waits long for the database


class QueueAdmin:
    def __init__(self, database: Database, files: Files) -> None:
        self._database, self._files = database, files

    def find(self, selection: Selection, limit: int = -1) -> list[Item]:
        """The selected items: the held ones first, and then the oldest first."""
        conditions = {
            "id IN (SELECT value FROM json_each(:ids))": selection.ids,
            "queue IN (:queue, :commitment)": selection.queue is not None,
            "state = :state": selection.state is not None,
            "study = :study": selection.study is not None,
            "accession = :accession COLLATE NOCASE": selection.accession is not None,
            "(SELECT rule FROM history WHERE id = history_entry) = :rule": selection.rule is not None,
            "sender = :sender COLLATE NOCASE": selection.sender is not None,
        }
        where = " AND ".join(condition for condition, wanted in conditions.items() if wanted) or "TRUE"
        values = vars(selection) | {
            "ids": json.dumps(selection.ids),
            "commitment": commitment_queue(selection.queue or ""),
            "limit": limit,
        }
        with self._database.reading() as sql:
            return list(select_items(sql, f"WHERE {where} ORDER BY state, id LIMIT :limit", values))

    def retry(self, items: Sequence[Item], to: str | None = None, force: bool = False) -> None:
        """Make the items due now with a clean record. With `to`, deliveries go there instead.

        The guard still keeps an earlier version from a destination that has a later one, unless `force` is given.
        """
        for start in range(0, len(items), _BATCH):
            with self._database.transaction() as sql:
                batch = [one for one in _as_they_are(sql, items[start : start + _BATCH]) if one.delay != Delay.PROPOSED]
                end_delays(sql, batch)
                for item in batch:
                    if force:
                        supersede(sql, ledger.make_latest(sql, _as_they_are(sql, [item])[0].stored))
                    if item.queue != destination_of(item.queue):
                        return_from_commitment(sql, item, "")
                    sql.execute(
                        "UPDATE items SET queue = ?, state = 'waiting', cause = NULL, reason = '', remark = '', "
                        "attempts = 0, failures = 0, not_before = 0 WHERE id = ?",
                        (item.queue if item.queue == FILTER_QUEUE else to or destination_of(item.queue), item.id),
                    )
                history.retried(sql, batch, to)

    def drop(self, items: Sequence[Item]) -> None:
        for start in range(0, len(items), _BATCH):
            with self._database.transaction() as sql:
                batch = _as_they_are(sql, items[start : start + _BATCH])
                history.dropped(sql, batch)
                for note in (
                    item.stored
                    for item in batch
                    if item.stored.is_own_note and item.queue == destination_of(item.queue)
                ):
                    withdrawal.note_dropped(sql, note)
                unneeded = delete_items(sql, batch)
            self._files.remove(*unneeded)

    def withheld(self, item: Item, to: str | None = None) -> ledger.Withheld | None:
        """What the guard would say of the item after a retry."""
        queue = to or destination_of(item.queue)
        with self._database.reading() as sql:
            return None if item.filtering else ledger.guard(sql, item.stored, queue)


def _as_they_are(sql: sqlite3.Connection, items: Sequence[Item]) -> list[Item]:
    """Read these items again, without those that the node has finished since they were listed."""
    numbers = json.dumps([item.id for item in items])
    return list(select_items(sql, "WHERE id IN (SELECT value FROM json_each(?))", (numbers,)))
