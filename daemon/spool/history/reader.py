"""Looking things up in the history, and keeping it within its age."""

import json
import sqlite3
import time
from collections.abc import Iterator, Sequence

from ..derived import review
from ..derived import series as derived_series
from ..derived.review import NO_REVIEW
from ..records import FILTER_QUEUE, destination_of
from ..store.database import Database
from .records import Event, Progress, Query, Series
from .scans import keep_dose
from .writer import OPEN_S, Mark, note_event

MINUTES = 60
_BATCH = 500  # series to a read, so that a slow reader keeps no snapshot of the database open
_FORGET_BATCH = 50
_UNINDEXED = {"station", "identity", "since", "before"}
_IN_IDS = "IN (SELECT value FROM json_each(:ids))"
_COLUMNS = (
    "id, first_at, last_at, sender, rule, accession, study, series, modality, filter, method, strength, identity, "
    "derived_series, noise_before_sum / measured, noise_after_sum / measured, station, caveat, "
    "sign_reason, sign, settings"
)
_IS_IN_SPOOL = "EXISTS (SELECT 1 FROM items WHERE history_entry = history.id)"
_HAS_RULE = "(SELECT 1 FROM history AS same INDEXED BY history_by_rule WHERE rule = :rule AND same.id = history.id)"


class History:
    def __init__(self, database: Database) -> None:
        self._database = database

    def find(self, query: Query, limit: int | None = None) -> Iterator[Series]:
        """The series that meet the query, the latest to begin first."""
        # The most selective first: its index is the one to walk, and SQLite keeps no statistics to know that.
        conditions = {
            "accession": "accession = :accession",
            "study": "study = :study",
            "series": "series = :series",
            "sender": "sender = :sender COLLATE NOCASE",
            "rule": "rule = :rule",
            "station": "station = :station",
            "identity": "instr(lower(identity), lower(:identity))",
            "since": "last_at >= :since",
            "before": "first_at < :before",
        }
        given = [key for key in conditions if getattr(query, key) is not None]
        if given[:2] == ["sender", "rule"]:  # neither is selective, and a second index is less to read than the rows
            conditions["rule"] = _HAS_RULE
        where = ["id >= :lowest AND id < :beyond", *(conditions[key] for key in given)]
        index = f"INDEXED BY history_by_{given[0]}" if set(given) - _UNINDEXED else "NOT INDEXED"
        if query.ids:
            where, index = [*where, f"id {_IN_IDS}"], "NOT INDEXED"
        select = f"SELECT {_COLUMNS} FROM history {index} WHERE {' AND '.join(where)} ORDER BY id DESC LIMIT :limit"
        values = vars(query) | {"ids": json.dumps(query.ids)} | self._bounds(query)
        left = 2**63 if limit is None else limit
        while left:
            with self._database.reading() as sql:
                batch = _filled(sql, sql.execute(select, values | {"limit": min(left, _BATCH)}).fetchall())
            yield from batch
            if len(batch) < _BATCH:
                return
            left, values["beyond"] = left - len(batch), batch[-1].id

    def _bounds(self, query: Query) -> dict[str, int | None]:
        """The range of numbers that holds the query's period, which spares a walk over all the others."""
        bounds: dict[str, int | None] = {"lowest": 0, "beyond": 2**63 - 1}
        if query.ids or query.accession or query.study or query.series:
            return bounds
        with self._database.reading() as sql:
            if query.since is not None:
                lowest = "SELECT min(+id) FROM history INDEXED BY history_by_time WHERE last_at >= ?"
                (bounds["lowest"],) = sql.execute(lowest, (query.since,)).fetchone()
            if query.before is not None:
                beyond = "SELECT max(+id) + 1 FROM history INDEXED BY history_by_start WHERE first_at < ?"
                (bounds["beyond"],) = sql.execute(beyond, (query.before,)).fetchone()
        return bounds

    def recent(self, limit: int) -> list[Series]:
        """The series that last had an arrival, listed by when they began, so that they keep their places on a page."""
        latest = "SELECT id FROM history ORDER BY last_at DESC LIMIT ?"
        with self._database.reading() as sql:
            rows = sql.execute(f"SELECT {_COLUMNS} FROM history WHERE id IN ({latest}) ORDER BY id DESC", (limit,))
            return _filled(sql, rows.fetchall())

    def events(self, query: Query, limit: int | None = None) -> list[Event]:
        """The operators' events, the latest first. Of the query, only the numbers and the times count."""
        with self._database.reading() as sql:
            rows = sql.execute(
                "SELECT at, event, user, entry, queue, items, detail FROM history_events WHERE at >= ifnull(:since, 0) "
                f"AND at < ifnull(:before, 9e99) {f'AND entry {_IN_IDS}' if query.ids else ''} "
                "ORDER BY id DESC LIMIT ifnull(:limit, -1)",
                vars(query) | {"ids": json.dumps(query.ids), "limit": limit},
            )
            return [Event(*row) for row in rows]

    def per_minute(self) -> list[tuple[int, int]]:
        """Instances received and delivered in each minute of the last hour, the oldest first."""
        first = int(time.time() // 60) - MINUTES + 1
        with self._database.reading() as sql:
            rows = sql.execute("SELECT minute, received, delivered FROM history_minutes WHERE minute >= ?", (first,))
            counts = {minute: (received, delivered) for minute, received, delivered in rows}
        return [counts.get(minute, (0, 0)) for minute in range(first, first + MINUTES)]

    def note(self, event: str, detail: str) -> None:
        with self._database.transaction() as sql:
            note_event(sql, event, detail)

    def last_retry(self, queue: str) -> int:
        """A number that changes whenever an operator retries any of the queue's items."""
        latest = "SELECT id FROM history_events WHERE event = 'retry' AND (queue = ? OR detail = ?) ORDER BY id DESC"
        with self._database.reading() as sql:
            return int((sql.execute(latest, (queue, f"to {queue}")).fetchone() or (0,))[0])

    def take_finished(self, quiet_s: float) -> list[Series]:
        """Review and return the series that have nothing waiting, and have been quiet for `quiet_s`.

        Each is returned once, and again if more happens to it.
        """
        finished = (
            f"SELECT {_COLUMNS} FROM history_open CROSS JOIN history ON id = entry WHERE NOT logged "
            "AND abs(:now - last_at) >= :quiet_s AND NOT EXISTS (SELECT 1 FROM items INDEXED BY items_by_entry "
            "WHERE history_entry = history.id AND state = 'waiting') LIMIT :limit"
        )
        values = {"now": time.time(), "quiet_s": quiet_s, "limit": _BATCH}
        with self._database.reading() as sql:
            if not sql.execute(finished, values | {"limit": 1}).fetchall():
                return []
        with self._database.transaction() as sql:
            rows = sql.execute(finished, values).fetchall()
            sql.executemany("UPDATE history_open SET logged = 1 WHERE entry = ?", ((row["id"],) for row in rows))
            for row in rows:
                keep_dose(sql, row["id"])
            for series, recipe in {(row["series"], row["settings"]) for row in rows if row["settings"]}:
                review.renew_review(sql, series, recipe)
            return _filled(sql, rows)

    def forget_old(self, keep_days: float) -> bool:
        """Delete one short batch of expired records, and return whether there may be more.

        A series with images in the spool is always kept.
        """
        now = self._database.clock.now() - 3600  # `touched_at` may be an hour behind
        values = {"closed": now - OPEN_S, "old": now - keep_days * 86400, "limit": _FORGET_BATCH}
        with self._database.transaction() as sql:
            closed = sql.execute(
                "SELECT id FROM (SELECT entry, logged FROM history_open ORDER BY entry LIMIT 5000) CROSS JOIN history "
                f"ON id = entry WHERE touched_at < :closed AND logged AND NOT {_IS_IN_SPOOL} LIMIT :limit",
                values,
            ).fetchall()
            old = sql.execute(
                f"SELECT id FROM history WHERE touched_at < :old AND NOT {_IS_IN_SPOOL} LIMIT 10 * :limit",
                values,
            ).fetchall()
            series = {sql.execute("SELECT series FROM history WHERE id = ?", entry).fetchone()[0] for entry in old}
            for table in ("history_marks", "history_open"):
                sql.executemany(f"DELETE FROM {table} WHERE entry = ?", closed + old)
            for table in ("history_counts", "history_events"):
                sql.executemany(f"DELETE FROM {table} WHERE entry = ?", old)
            sql.executemany("DELETE FROM history WHERE id = ?", old)
            for uid in series:
                if not sql.execute("SELECT 1 FROM history WHERE series = ?", (uid,)).fetchone():
                    derived_series.forget(sql, uid)
            sql.execute("DELETE FROM skipped WHERE touched_at < :old", values)
            sql.execute("DELETE FROM history_events WHERE entry IS NULL AND touched_at < :old", values)
            kept = "SELECT minute FROM history_minutes ORDER BY minute DESC LIMIT 10 * ?"  # some may be of a wrong date
            sql.execute(f"DELETE FROM history_minutes WHERE minute NOT IN ({kept})", (MINUTES,))
        return bool(closed or old)


def _filled(sql: sqlite3.Connection, rows: Sequence[sqlite3.Row]) -> list[Series]:
    """The series of these rows, with what their marks say is done, and what the queues say is not."""
    ids = {"ids": json.dumps([row["id"] for row in rows])}
    reviews = review.reviews(sql, [(row["series"], row["settings"]) for row in rows if row["settings"]])
    found = {row["id"]: Series(*row, reviews.get((row["series"], row["settings"]), NO_REVIEW)) for row in rows}  # type: ignore[call-arg]

    def progress_of(entry: int, queue: str) -> Progress:
        series = found[entry]
        if queue == FILTER_QUEUE:
            return series.at_filter
        return series.at_destinations.get(queue) or series.at_destinations.setdefault(queue, Progress())

    counts = f"SELECT entry, queue, derived, state, count, at FROM history_counts WHERE entry {_IN_IDS}"
    for entry, queue, derived, state, count, at in sql.execute(counts, ids):
        progress = progress_of(entry, queue)
        (progress.derived if derived else progress.originals)[state] = count
        progress.gets_derived |= bool(derived)
        if state == Mark.DELIVERED:
            progress.delivered_at = max(progress.delivered_at or 0, at)
    for entry, queue, state, count in sql.execute(
        "SELECT history_entry, queue, state, count(DISTINCT sop_instance) FROM items INDEXED BY items_by_entry "
        f"CROSS JOIN objects USING (file) WHERE history_entry {_IN_IDS} GROUP BY 1, 2, 3",
        ids,
    ):
        is_stored = state == "waiting" and queue != destination_of(queue)
        progress_of(entry, destination_of(queue)).items["awaiting_commitment" if is_stored else state] += count
    return list(found.values())
