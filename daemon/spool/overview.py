"""The queues' troubles in brief, for the status page and the health verdict."""

from dataclasses import dataclass

from .database import Database

_IDS_SHOWN = 12


@dataclass(frozen=True)
class HeldGroup:
    queue: str
    cause: str
    reason: str
    superseded: bool
    count: int
    received_at: float  # the earliest
    ids: tuple[int, ...]  # none if there are too many to type


class Overview:
    def __init__(self, database: Database) -> None:
        self._database = database

    def held(self, limit: int) -> list[HeldGroup]:
        """The largest groups first."""
        with self._database.reading() as sql:
            rows = sql.execute(
                "SELECT queue, cause, reason, superseded, count(*), min(received_at), "
                "iif(count(*) <= ?, group_concat(items.id, ' '), '') FROM items CROSS JOIN objects USING (file) "
                "WHERE state = 'held' GROUP BY 1, 2, 3, 4 ORDER BY 5 DESC LIMIT ?",
                (_IDS_SHOWN, limit),
            ).fetchall()
        return [
            HeldGroup(queue, cause, reason, bool(superseded), count, at, tuple(sorted(map(int, ids.split()))))
            for queue, cause, reason, superseded, count, at, ids in rows
        ]

    def failing(self) -> dict[str, tuple[int, str, float]]:
        """By queue: how many waiting items failed their last try, and the oldest one's reason and time."""
        with self._database.reading() as sql:
            rows = sql.execute(
                "SELECT queue, count(*), reason, min(created_at) FROM items WHERE state = 'waiting' AND reason != '' "
                "GROUP BY +queue"
            )
            return {queue: (count, reason, at) for queue, count, reason, at in rows}

    def try_commit(self) -> None:
        """Raises sqlite3.Error if the database cannot be written. It changes nothing."""
        with self._database.transaction() as sql:
            sql.execute(f"PRAGMA user_version = {sql.execute('PRAGMA user_version').fetchone()[0]}")
