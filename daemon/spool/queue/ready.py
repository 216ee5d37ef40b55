"""Which series of a queue have an item that is due. Each answer takes a few steps in one index."""

import json
import sqlite3
import time
from collections.abc import Collection, Iterator

from ..records import SeriesKey

_READY = "queue = :queue AND state = 'waiting' AND not_before <= :now"
IN_SERIES = f"{_READY} AND priority = :priority AND flow = :flow AND history_entry = :entry"
_LAST_ENTRY = 2**62
_NEXT_FLOW = (
    f"SELECT id FROM items WHERE {_READY} AND (priority, flow) >= (p, f || ' ') ORDER BY priority, flow LIMIT 1"
)
_FLOWS = (
    "WITH RECURSIVE found (p, f) AS (SELECT -1, '' UNION ALL SELECT priority, flow FROM found JOIN items "
    f"ON id = ({_NEXT_FLOW})) SELECT * FROM found WHERE p >= 0"
)
_AMONG = (
    f"SELECT key FROM json_each(:series) WHERE EXISTS (SELECT 1 FROM items WHERE {_READY} AND (priority, flow, "
    "history_entry) = (json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]')))"
)


def ready_values(queue: str, series: SeriesKey) -> dict[str, object]:
    return {"queue": queue, "now": time.monotonic(), **series._asdict()}


class Ready:
    """One look at a queue. Make a new one for each claim."""

    def __init__(self, sql: sqlite3.Connection, queue: str) -> None:
        self._sql, self._queue = sql, queue
        self._flows = sql.execute(_FLOWS, {"queue": queue, "now": time.monotonic()}).fetchall()

    def flows(self, priority: int) -> list[str]:
        return [flow for found, flow in self._flows if found == priority]

    def among(self, series: Collection[SeriesKey]) -> list[SeriesKey]:
        """Those of these series that are ready, in their order."""
        listed = [one for one in series if one.flow in self.flows(one.priority)]
        values = {"queue": self._queue, "now": time.monotonic(), "series": json.dumps(listed)}
        return [listed[index] for (index,) in self._sql.execute(_AMONG, values)] if listed else []

    def series(self, after: SeriesKey, oldest_first: bool) -> Iterator[SeriesKey]:
        """The ready series of `after`'s priority and flow that arrived later, in the order of their history entries."""
        following = (
            f"SELECT history_entry FROM items WHERE {_READY} AND priority = :priority AND flow = :flow AND "
            f"history_entry > :entry AND history_entry < :below ORDER BY 1 {'ASC' if oldest_first else 'DESC'} LIMIT 1"
        )
        values = ready_values(self._queue, after) | {"below": _LAST_ENTRY}
        while row := self._sql.execute(following, values).fetchone():
            values["entry" if oldest_first else "below"] = row["history_entry"]
            yield after._replace(entry=row["history_entry"])
