"""Keeping the spool in step with the configuration and with time."""

from collections import defaultdict
from collections.abc import Collection

from ...config.rules import SENDER
from .. import ledger
from ..derived import series as derived_series
from ..records import FILTER_QUEUE, Cause, commitment_queue, destination_of
from ..store.database import Database
from ..store.files import Files
from .items import return_from_commitment, select_items

_SWEEPS = 256  # one range of hashes a minute, so that the large tables need no index by time
_BATCH = 500


class Upkeep:
    def __init__(self, database: Database, files: Files) -> None:
        self._database, self._files = database, files

    def reconcile(self, destinations: Collection[str], committing: Collection[str]) -> dict[str, int]:
        """Fit the items to the destinations now configured. Returns how many were newly held, by destination."""
        with self._database.reading() as sql:
            in_use = "SELECT 1 FROM items WHERE queue = holdings.queue AND state = 'waiting'"
            queues = {row[0] for row in sql.execute(f"SELECT queue FROM holdings WHERE EXISTS ({in_use})")}
        held: dict[str, int] = defaultdict(int)
        for queue in queues - {FILTER_QUEUE, *destinations, *map(commitment_queue, committing)}:
            name, waiting = destination_of(queue), "WHERE queue = ? AND state = 'waiting'"
            while name != queue:  # no commitment will come now, so what was waiting for one is sent again
                with self._database.transaction() as sql:
                    items = list(select_items(sql, f"{waiting} LIMIT ?", (queue, _BATCH)))
                    for item in items:
                        return_from_commitment(sql, item, "")
                if not items:
                    break
            if name not in destinations:
                reason = "its destination is no longer configured; restore it, or use `queue retry --to`"
                if name == SENDER:
                    reason = "its rule sends it to its sender, which is no destination; use `queue retry --to`"
                hold = f"UPDATE items SET state = 'held', cause = ?, reason = ? {waiting}"
                with self._database.transaction() as sql:
                    held[name] += sql.execute(hold, (Cause.DESTINATION_REMOVED, reason, name)).rowcount
        return held

    def forget_old(self) -> None:
        """Delete one range of expired records, save the steady clock, and renew the ballast. Call it once a minute."""
        self._files.keep_ballast()
        width = 2**64 // _SWEEPS
        first = int(self._database.clock.now() // 60) % _SWEEPS * width - 2**63
        with self._database.transaction() as sql:
            self._database.clock.save(sql)
            ledger.forget_old(sql, first, first + width - 1)
            derived_series.forget_old(sql, first, first + width - 1)
