"""Whether a derived series is whole at each destination that has any of it."""

import json
import sqlite3
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from ...dicom.fingerprint import hashed
from ..records import FILTER_QUEUE
from ..store.database import Database
from .series import Flag, key, set_troubled

TROUBLED_S = 7 * 86400  # for which the verdict names a series. The history does so for as long as it keeps it.

# A derived image is there if it was made from the source's latest version, or from the version that is there too.
# A destination that has sent sources itself is due only those that it has: the others are another hospital's.
_AT_DESTINATION = """
SELECT total(state = '' OR (state = 'skipped' AND uid IS NOT NULL))
    - iif(max(original.sent), total(state = '' AND NOT (ifnull(original.version, 0) OR ifnull(there.version, 0))),
        0),
    total(there.version AND NOT there.rejected), total(there.rejected),
    total(state != 'rejected' AND NOT there.rejected AND there.version >= ifnull(nullif(original.version, 0),
        (SELECT ifnull(max(version), 1) FROM versions WHERE instance = sources.instance)))
FROM sources LEFT JOIN derived_images AS made ON (made.series, derived, source) = (:series, :derived, sources.instance)
LEFT JOIN taken AS there ON (there.instance, there.destination) = (made.instance, :destination)
LEFT JOIN taken AS original ON (original.instance, original.destination) = (sources.instance, :destination)
WHERE sources.series = :series
"""
_STORED = "SELECT id, flag, lacking, gone, is_withdrawn, entry, troubled_since FROM derived_series WHERE"
_IS_NOTABLE = "flag != '' OR is_withdrawn OR lacking != '{}' OR gone != '[]'"
_ENTRIES = "history INDEXED BY history_by_series WHERE series = :uid"
_IS_UNDER_WAY = (
    f"SELECT 1 FROM items WHERE history_entry IN (SELECT id FROM {_ENTRIES} AND settings = :recipe) "
    "AND state = 'waiting' AND delay IS NOT 'repeat' AND queue NOT LIKE '%:commitment'"
)
_DESTINATIONS = (
    f"SELECT DISTINCT queue FROM history_counts WHERE derived AND entry IN (SELECT id FROM {_ENTRIES} "
    "AND settings = :recipe)"
)
# In one entry. A series that an upgrade has split counts the rest of its sources as not needed in its old entry.
_MOST_SOURCES = (
    "SELECT total(count) FROM history_counts WHERE (queue, derived) = (:filter, 0) "
    "AND state IN ('denoised', 'not_needed') "
    f"AND entry IN (SELECT id FROM {_ENTRIES} AND settings != '' AND (settings = :recipe) = :is_own) "
    "GROUP BY entry UNION SELECT 0 ORDER BY 1 DESC"
)


@dataclass(frozen=True)
class Review:
    flag: Flag = Flag.NONE
    lacking: dict[str, int] = field(default_factory=dict)  # by destination: images that are missing or out of date
    gone: tuple[str, ...] = ()  # the destinations at which all of it has been withdrawn
    is_withdrawn: bool = False  # by an operator

    def is_gone_from(self, destination: str) -> bool:
        return (self.is_withdrawn or destination in self.gone) and self.flag is not Flag.NOT_WITHDRAWN


NO_REVIEW = Review()


@dataclass(frozen=True)
class Troubled:
    entry: int  # its number in the history
    since: float
    review: Review


def reviews(sql: sqlite3.Connection, wanted: Collection[tuple[str, str]]) -> dict[tuple[str, str], Review]:
    """The reviews of derived series, by source series and recipe. Those that have lately changed are made afresh."""
    keys = {key(hashed(series), recipe): (series, recipe) for series, recipe in wanted}
    notable = f"{_STORED} id IN (SELECT value FROM json_each(?)) AND ({_IS_NOTABLE})"
    found = {keys[row["id"]]: _review(row) for row in sql.execute(notable, (json.dumps(list(keys)),))}
    changed = "SELECT series, settings FROM history_open CROSS JOIN history ON id = entry WHERE NOT logged"
    return found | {one: _fresh(sql, *one) for one in set(map(tuple, sql.execute(changed))).intersection(wanted)}


def _review(row: sqlite3.Row) -> Review:
    return Review(
        Flag(row["flag"]), json.loads(row["lacking"]), tuple(json.loads(row["gone"])), bool(row["is_withdrawn"])
    )


def _fresh(sql: sqlite3.Connection, series: str, recipe: str) -> Review:
    """Review a derived series now, at a few look-ups for each image. While some are queued, return the last review."""
    derived = key(hashed(series), recipe)
    last = next(map(_review, sql.execute(f"{_STORED} id = ?", (derived,))), NO_REVIEW)
    values = {"uid": series, "recipe": recipe, "series": hashed(series), "derived": derived, "filter": FILTER_QUEUE}
    if last.is_withdrawn:
        return Review(last.flag, is_withdrawn=True)
    if sql.execute(_IS_UNDER_WAY, values).fetchone():
        return last
    (known,) = sql.execute("SELECT count(*) FROM sources WHERE series = :series", values).fetchone()
    own, others = (sql.execute(_MOST_SOURCES, values | {"is_own": is_own}).fetchone()[0] for is_own in (True, False))
    forgotten = max(others - max(own, known), 0)  # sources that only another derived series' count still shows
    lacking, gone = {}, []
    for (destination,) in sql.execute(_DESTINATIONS, values).fetchall():
        due, shown, rejected, current = sql.execute(_AT_DESTINATION, values | {"destination": destination}).fetchone()
        if shown and (count := int(due - current + forgotten)):
            lacking[destination] = count
        elif rejected and not shown:
            gone.append(destination)
    return Review(last.flag, lacking, tuple(gone))


def renew_review(sql: sqlite3.Connection, series: str, recipe: str) -> None:
    review = _fresh(sql, series, recipe)
    values = json.dumps(review.lacking), json.dumps(review.gone), key(hashed(series), recipe)
    sql.execute("UPDATE derived_series SET lacking = ?, gone = ? WHERE id = ?", values)
    set_troubled(sql, series, recipe, bool(review.lacking) or review.flag.is_trouble)


def troubled(database: Database, limit: int) -> list[Troubled]:
    """The derived series that have lately been found in need of a person, the latest first."""
    rows = database.read_beside(
        f"{_STORED} troubled_since > :since ORDER BY troubled_since DESC LIMIT :limit",
        {"since": time.time() - TROUBLED_S, "limit": limit},
    )
    return [Troubled(row["entry"], row["troubled_since"], _review(row)) for row in rows]
