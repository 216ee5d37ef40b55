"""Bringing a database to today's format. It is one transaction, so a crash or a full disk leaves the old one whole.

Every table is made afresh, and gets the columns that its forerunner has. Nothing else knows of the old formats.
"""

import json
import sqlite3
from contextlib import suppress

from ...denoise.eligibility import SkipReason
from ...dicom.fingerprint import Fingerprint, fingerprint, hashed
from ...dicom.header import Damaged, NotDicom, read_header
from ...route import Plan
from ..derived import decisions
from ..derived import series as derived_series
from ..derived.series import Source
from ..history import writer as history
from ..queue.items import select_items, series_of
from ..records import FILTER_QUEUE, Arrival, destination_of, framing_of
from .database import FORMAT_VERSION, Database, last_item
from .files import Files
from .schema import HISTORY_TRIGGERS, SCHEMA

_RENAMED = {("items", "created_at"): "due_at", ("items", "place"): "position", ("versions", "sender"): "author"}
_INTO_TAKEN = "INSERT INTO taken (instance, destination, offered, at)"
_NEW_SETTINGS = dict.fromkeys(("database_digest", "series_description", "series_number", "series_number_offset"))


def migrate(database: Database, files: Files) -> None:
    """Bring the database to today's format. Call with the spool locked. A new one, of format 0, gets its tables."""
    if database.format == FORMAT_VERSION:
        return
    with database.reading() as sql:
        sql.create_function("hashed", 1, hashed, deterministic=True)
        sql.execute("PRAGMA foreign_keys = OFF")  # or dropping the old tables would cascade
        try:
            with database.transaction():
                _rebuild(sql, files, database.format)
                database.clock.save(sql)
                sql.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        finally:
            sql.execute("PRAGMA foreign_keys = ON")
    database.format = FORMAT_VERSION


def _rebuild(sql: sqlite3.Connection, files: Files, old_format: int) -> None:
    def names(query: str, *values: str) -> list[str]:
        return [name for (name,) in sql.execute(f"SELECT name FROM {query}", values)]

    latest = last_item(sql) if old_format else 0
    for kind in ("trigger", "index"):
        for name in names("sqlite_master WHERE type = ? AND sql IS NOT NULL", kind):
            sql.execute(f"DROP {kind} {name}")
    tables = names("sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY name != 'objects'")
    if old_format:
        _complete_files_and_plans(sql, files, old_format)
    for table in tables:
        sql.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    _execute(sql, SCHEMA)
    if old_format == 3:
        sql.execute("UPDATE old_versions SET source = iif(source IS NULL, 0, hashed(ifnull(source, '')))")
    if old_format == 2:
        sql.execute("ALTER TABLE old_items ADD COLUMN history_entry")
        entry = "SELECT ifnull(entry, 0) FROM old_objects WHERE file = old_items.file"
        sql.execute(f"UPDATE old_items SET history_entry = ({entry})")
    for table in tables:
        columns = {old: _RENAMED.get((table, old), old) for old in names("pragma_table_info(?)", f"old_{table}")}
        kept = {old: new for old, new in columns.items() if new in names("pragma_table_info(?)", table)}
        if kept and table != "holdings":  # which triggers fill from the items
            sql.execute(f"INSERT INTO {table} ({', '.join(kept.values())}) SELECT {', '.join(kept)} FROM old_{table}")
        sql.execute(f"DROP TABLE old_{table}")
    _execute(sql, HISTORY_TRIGGERS)
    if old_format:
        sql.execute("DELETE FROM sqlite_sequence")
        sql.execute("INSERT INTO sqlite_sequence VALUES ('items', ?)", (latest,))
    if old_format == 1:
        _from_format_1(sql, files)
    if old_format in (1, 2):
        _from_format_2(sql)
    if old_format:
        _describe_for_the_report(sql)
        _from_format_3(sql)


def _execute(sql: sqlite3.Connection, script: str) -> None:
    statement = ""
    for line in script.splitlines(keepends=True):  # `executescript` would commit
        if sqlite3.complete_statement(statement := statement + line):
            sql.execute(statement)
            statement = ""


def _complete_files_and_plans(sql: sqlite3.Connection, files: Files, old_format: int) -> None:
    """Fill in the sizes and the settings that format 1 lacked, and that format 2 left out of its old rows."""
    for column in ("size", "framing") if old_format == 1 else ():
        sql.execute(f"ALTER TABLE objects ADD COLUMN {column} DEFAULT 0")
    for (file,) in sql.execute("SELECT file FROM objects WHERE NOT size").fetchall():
        with suppress(Damaged, NotDicom, FileNotFoundError):  # with no size, it will be held as unreadable
            values = files.path(file).stat().st_size, framing_of(read_header(files.path(file))), file
            sql.execute("UPDATE objects SET size = ?, framing = ? WHERE file = ?", values)
    for item, stored in sql.execute("SELECT id, filtering FROM items WHERE filtering IS NOT NULL").fetchall():
        plan = {"rule": ""} | json.loads(stored)
        plan["settings"] = _NEW_SETTINGS | plan["settings"]
        sql.execute("UPDATE items SET filtering = ? WHERE id = ?", (json.dumps(plan), item))


def _from_format_1(sql: sqlite3.Connection, files: Files) -> None:
    """Make up the versions and the history, which format 1 lacked.

    Its reasons quoted libraries, so they become remarks, which the status page does not show.
    """
    reword = "UPDATE items SET remark = reason, reason = ? WHERE"
    sql.execute(f"{reword} cause = 'filter_failed' AND reason NOT LIKE 'the worker %'", ("it could not be filtered",))
    sql.execute(f"{reword} reason LIKE '%transcoding failed: %'", ("it could not be transcoded",))
    others = "FROM objects AS other WHERE other.sop_instance = objects.sop_instance"
    latest = f"SELECT round(received_at * 1e6), superseded {others} AND digest = objects.digest ORDER BY 1 DESC"
    sql.execute(f"UPDATE objects SET (version, superseded) = ({latest} LIMIT 1)")  # content that came back is an undo
    sql.execute(f"UPDATE objects SET correction = EXISTS (SELECT 1 {others} AND version < objects.version)")
    sql.execute(  # it knew that an object was superseded, but not where its successor had gone
        f"{_INTO_TAKEN} SELECT hashed(sop_instance), '', max(version + superseded), steady() FROM objects "
        "GROUP BY sop_instance HAVING max(superseded)"
    )
    sql.execute("UPDATE items SET position = id")
    for item in list(select_items(sql, "", ())):
        stored, plan = item.stored, Plan("", (), item.filtering) if item.filtering else None
        entry = history.received(sql, stored, plan).entry if plan else history.entry_for(sql, stored)
        sql.execute("UPDATE items SET history_entry = ? WHERE id = ?", (entry, item.id))
        (item,) = select_items(sql, "WHERE id = ?", (item.id,))
        history.queued(sql, item.stored, destination_of(item.queue))
        if item.queue != destination_of(item.queue):
            history.delivered(sql, item.stored, destination_of(item.queue))
        with suppress(Damaged, NotDicom, FileNotFoundError):
            made = vars(fingerprint(files.path(stored.file), read_header(files.path(stored.file)))).values()
            values = stored.sop_instance, stored.digest, stored.version, stored.sender, *made
            sql.execute("REPLACE INTO versions VALUES (hashed(?), hashed(?), ?, ?, ?, ?, ?, 0, 0, 0, steady())", values)


def _from_format_2(sql: sqlite3.Connection) -> None:
    sql.execute("UPDATE objects SET party = sender")
    sql.execute("UPDATE items SET state = 'waiting', cause = NULL, reason = '' WHERE cause = 'loop'")
    sql.execute("UPDATE versions SET pixel_encoding = NULL WHERE pixel_encoding != 0")  # their checksums were others
    for item in list(select_items(sql, "", ())):
        values = *series_of(item.stored, item.filtering), item.id
        sql.execute("UPDATE items SET priority = ?, flow = ?, history_entry = ? WHERE id = ?", values)
    sql.execute(  # an empty destination stood for all of them
        f"{_INTO_TAKEN} SELECT instance, queue, offered, at FROM taken, "
        "(SELECT DISTINCT queue FROM history_counts WHERE queue != ?) WHERE destination = '' "
        "ON CONFLICT (instance, destination) DO UPDATE SET offered = max(offered, excluded.offered)",
        (FILTER_QUEUE,),
    )
    sql.execute("DELETE FROM taken WHERE destination = ''")
    latest = "SELECT ifnull(max(at), 0) FROM history_counts WHERE entry = id"
    sql.execute(f"UPDATE history SET touched_at = max(last_at, ({latest}))")
    sql.execute("UPDATE history_events SET touched_at = at")


def _describe_for_the_report(sql: sqlite3.Connection) -> None:
    """Give each sender's CT and NM one protocol, since the earlier formats knew no scanner or protocol."""
    is_ours = "modality IN ('CT', 'NM')"
    sql.execute(
        f"INSERT INTO protocols (station, modality) SELECT DISTINCT sender, modality FROM history WHERE {is_ours}"
    )
    reason = (
        f"SELECT state FROM history_counts WHERE entry = history.id AND queue = '{FILTER_QUEUE}' AND count "
        f"AND state IN ({', '.join(repr(reason.value) for reason in SkipReason)}) ORDER BY count DESC"
    )
    protocol = "SELECT id FROM protocols WHERE (station, modality) = (history.sender, history.modality)"
    sql.execute(
        f"UPDATE history SET first_seen = first_at, reason = ifnull(({reason}), ''), protocol = ifnull(({protocol}), 0)"
    )
    sql.execute("UPDATE history SET protocol = 0 WHERE reason = ? AND NOT measured", (SkipReason.OWN_OUTPUT,))
    repeated = "SELECT series FROM history WHERE series != '' GROUP BY series HAVING count() > 1"
    first = "SELECT min(id), first_at FROM history AS other WHERE other.series = history.series"
    sql.execute(f"UPDATE history SET (first_entry, first_seen) = ({first}) WHERE series IN ({repeated})")


def _from_format_3(sql: sqlite3.Connection) -> None:
    """Record the source of each queued derived image, and a decision for each series that awaits the filter.

    Such a series gets today's filter, so it begins a derived series of its own, with its own entry.
    """
    made_from = "SELECT ifnull(max(source), 0) FROM versions WHERE instance = hashed(sop_instance)"
    sql.execute(f"UPDATE objects SET source = ({made_from}) WHERE derived")
    begun = set()
    for item in list(select_items(sql, "WHERE filtering IS NOT NULL", ())):
        assert item.filtering
        stored, settings = item.stored, item.filtering.settings
        has_begun = "SELECT 1 FROM history WHERE id = ? AND derived_series != '' AND settings != ?"
        if sql.execute(has_begun, (stored.entry, settings.recipe)).fetchone():
            stored = history.also_filtered(sql, stored, item.filtering)
            history.not_needed(sql, item.stored, FILTER_QUEUE)
            sql.execute("UPDATE items SET history_entry = ? WHERE id = ?", (stored.entry, item.id))
        sql.execute("UPDATE history SET settings = ? WHERE id = ?", (settings.recipe, stored.entry))
        derived_series.set_source_state(sql, stored.series, stored.sop_instance, Source.ELIGIBLE)
        if (stored.series, item.filtering) not in begun:
            begun.add((stored.series, item.filtering))
            plan = Plan(item.filtering.rule, (), item.filtering)
            decisions.add(sql, stored, plan, Arrival(Fingerprint(0, 0, 0)), "replaced")
            derived_series.begin(sql, hashed(stored.series), settings, keeps_names=True)
