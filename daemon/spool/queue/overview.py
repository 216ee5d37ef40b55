"""The queues in brief, for the status page and the health verdict. It reads beside the node, and never delays it."""

import time
from dataclasses import dataclass, replace

from ..records import Delay, Tally, commitment_queue
from ..store.database import Database

_IDS_SHOWN = 12
_IS_DELAYED = "(state = 'waiting' AND delay IS NOT NULL AND not_before > :now)"


@dataclass(frozen=True)
class HeldGroup:
    queue: str
    cause: str
    reason: str
    superseded: bool
    count: int
    received_at: float  # the earliest
    ids: tuple[int, ...]  # none if there are too many to type
    series: tuple[int, ...]  # their numbers in the history, the first dozen


@dataclass(frozen=True)
class Repeating:
    """A sender whose copies are being delayed, because it has sent them so often."""

    sender: str
    address: str
    images: int
    since: float


class Overview:
    def __init__(self, database: Database) -> None:
        self._database = database

    def tallies(self) -> list[Tally]:
        rows = self._database.read_beside(
            f"SELECT queue, state, count(*), min(iif(priority > 1 OR {_IS_DELAYED}, NULL, due_at)), "
            f"sum(priority > 1), sum({_IS_DELAYED}) FROM items GROUP BY queue, state",
            {"now": time.monotonic()},
        )
        return [Tally(*row) for row in rows]

    def held(self, limit: int) -> list[HeldGroup]:
        """The held items in groups by queue, cause and reason, the largest first."""
        rows = self._database.read_beside(
            "SELECT queue, cause, reason, superseded, count(*) AS count, min(received_at) AS received_at, "
            "iif(count(*) <= :shown, group_concat(id), '') AS ids, group_concat(DISTINCT history_entry) AS series "
            "FROM items CROSS JOIN objects USING (file) WHERE state = 'held' GROUP BY 1, 2, 3, 4 "
            "ORDER BY 5 DESC LIMIT :limit",
            {"shown": _IDS_SHOWN, "limit": limit},
        )
        return [replace(HeldGroup(*row), ids=_numbers(row["ids"]), series=_numbers(row["series"])) for row in rows]

    def failing(self) -> dict[str, tuple[int, str, float]]:
        """By queue: how many waiting items have failed on their own, and the oldest one's reason and time."""
        rows = self._database.read_beside(
            "SELECT queue, count(*), reason, min(due_at) FROM items WHERE state = 'waiting' AND reason != '' "
            "AND (failures OR attempts OR queue LIKE :commitment) GROUP BY +queue",
            {"commitment": commitment_queue("%")},
        )
        return {queue: (count, reason, at) for queue, count, reason, at in rows}

    def repeating(self) -> list[Repeating]:
        rows = self._database.read_beside(
            "SELECT sender, address, count(DISTINCT sop_instance), min(received_at) FROM items CROSS JOIN objects "
            f"USING (file) WHERE delay = :repeat AND {_IS_DELAYED} GROUP BY 1, 2",
            {"repeat": Delay.REPEAT, "now": time.monotonic()},
        )
        return [Repeating(*row) for row in rows]

    def try_commit(self) -> None:
        """Raises sqlite3.Error if the database cannot be written."""
        with self._database.transaction() as sql:
            self._database.clock.save(sql)


def _numbers(listed: str) -> tuple[int, ...]:
    return tuple(sorted(int(number) for number in listed.split(",") if number)[:_IDS_SHOWN])
