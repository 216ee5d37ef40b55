"""Which series of a queue have an item that is due. Each answer takes a few steps in one index."""

import sqlite3
import time
from collections.abc import Iterator

from ..records import SeriesKey

_READY = "queue = :queue AND state = 'waiting' AND not_before <= :now"
IN_SERIES = f"{_READY} AND priority = :priority AND flow = :flow AND history_entry = :entry"
_KEY, _FEW, _LAST_ENTRY = "priority, flow, history_entry", 12, 2**62
_FIRST = f"SELECT id FROM items WHERE {_READY} AND ({_KEY}) >= ({{}}) ORDER BY {_KEY} LIMIT 1"
_FIRST_FEW = (
    f"WITH RECURSIVE found (p, f, e) AS (SELECT -1, '', 0 UNION ALL SELECT {_KEY} FROM found JOIN items "
    f"ON id = ({_FIRST.format('p, f, e + 1')}) LIMIT {_FEW + 1}) SELECT * FROM found WHERE p >= 0"
)


def ready_values(queue: str, series: SeriesKey) -> dict[str, object]:
    return {"queue": queue, "now": time.monotonic(), **series._asdict()}


class Ready:
    """As of now. Without a backlog there are only a few, and one query answers every question."""

    def __init__(self, sql: sqlite3.Connection, queue: str) -> None:
        self._sql, self._queue = sql, queue
        found = [SeriesKey(*row) for row in sql.execute(_FIRST_FEW, {"queue": queue, "now": time.monotonic()})]
        self._all = found if len(found) < _FEW else None

    def __contains__(self, series: SeriesKey) -> bool:
        if self._all is not None:
            return series in self._all
        found = self._sql.execute(f"SELECT 1 FROM items WHERE {IN_SERIES}", ready_values(self._queue, series))
        return found.fetchone() is not None

    def flows(self, priority: int) -> list[str]:
        if self._all is not None:
            return list(dict.fromkeys(series.flow for series in self._all if series.priority == priority))
        flows: list[str] = []
        following = f"SELECT flow FROM items WHERE {_READY} AND priority = :priority AND flow >= :flow ORDER BY flow"
        values = ready_values(self._queue, SeriesKey(priority, "", 0))
        while row := self._sql.execute(following, values).fetchone():
            flows.append(row["flow"])
            values["flow"] = row["flow"] + " "
        return flows

    def series(self, after: SeriesKey, oldest_first: bool) -> Iterator[SeriesKey]:
        """Those of its priority and flow that arrived later. Their entries in the history give the order."""
        if self._all is not None:
            last = SeriesKey(after.priority, after.flow, _LAST_ENTRY)
            yield from sorted((series for series in self._all if after < series < last), reverse=not oldest_first)
            return
        following = (
            f"SELECT history_entry FROM items WHERE {_READY} AND priority = :priority AND flow = :flow AND "
            f"history_entry > :entry AND history_entry < :below ORDER BY 1 {'ASC' if oldest_first else 'DESC'}"
        )
        values = ready_values(self._queue, after) | {"below": _LAST_ENTRY}
        while row := self._sql.execute(following, values).fetchone():
            values["entry" if oldest_first else "below"] = row["history_entry"]
            yield after._replace(entry=row["history_entry"])
