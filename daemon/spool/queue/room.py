"""Sharing the spool's disk, so that no one destination, bulk transfer or fetch leaves the rest without room.

`spare_bytes` is the free space beyond the reserve. Derived images that are still to be made count as taking room.
"""

import json
import time
from collections.abc import Collection

from ... import MB
from ..records import FILTER_QUEUE, Stored, commitment_queue
from ..store.database import Database

_TIMES_WHAT_IS_LEFT = 3  # so one may take three quarters of the room that the others leave it
_ENOUGH_FOR_THE_REST = 1024 * MB


class Room:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._is_ample_until = 0.0  # which spares each image a query

    def destination_has_its_share(self, destination: str, spare_bytes: float) -> bool:
        held, promised = self._holdings(
            "queue IN (?, ?) AND NOT background", destination, commitment_queue(destination)
        )
        return held + promised > max(_TIMES_WHAT_IS_LEFT * (spare_bytes - promised), 0)

    def sender_has_its_share(self, stored: Stored, destinations: Collection[str], spare_bytes: float) -> bool:
        """Whether the sender's other series for these destinations fill its share of a nearly full spool.

        One router may bring both a bulk transfer and today's scans, so its recent studies and its older ones count
        apart.
        """
        if time.monotonic() < self._is_ample_until:
            return False
        left = spare_bytes - self._holdings("queue = ? AND NOT background", FILTER_QUEUE)[1]
        self._is_ample_until = time.monotonic() + 1 if left > 4 * _ENOUGH_FOR_THE_REST else 0
        if left > _ENOUGH_FOR_THE_REST or _TIMES_WHAT_IS_LEFT * left > sum(self._holdings("TRUE")):
            return False
        queues = json.dumps([FILTER_QUEUE, *destinations, *map(commitment_queue, destinations)])
        ((held,),) = self._database.read_beside(
            "SELECT total(bytes) FROM (SELECT size + decoded_bytes * max(filtering IS NOT NULL) AS bytes FROM objects "
            "CROSS JOIN items INDEXED BY items_by_file USING (file) WHERE sender = :sender AND recent = :recent AND "
            "series != :series AND NOT background AND queue IN (SELECT value FROM json_each(:queues)) GROUP BY file)",
            vars(stored) | {"queues": queues},
        )
        return bool(held > max(_TIMES_WHAT_IS_LEFT * left, 0))

    def takes_background(self, spare_bytes: float) -> bool:
        """Whether fetched images fill less than their share: a quarter of the room that live work leaves."""
        held, promised = self._holdings("background")[0], self._holdings("queue = ? AND background", FILTER_QUEUE)[1]
        return _TIMES_WHAT_IS_LEFT * (held + promised) <= spare_bytes - promised

    def _holdings(self, condition: str, *values: str) -> tuple[float, float]:
        with self._database.reading() as sql:
            totals = f"SELECT total(bytes), total(promised) FROM holdings WHERE {condition}"
            return sql.execute(totals, values).fetchone()  # type: ignore[no-any-return]
