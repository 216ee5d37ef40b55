"""Derived series, their images and their sources, as rows.

A derived series is what one recipe makes of one source series. Its row lasts as long as the history has the series.
The rows of its images and sources, and its patient's attributes, go 30 days after the series' last image.
"""

import json
import sqlite3
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from ...denoise.job import Derived, Settings
from ...dicom.fingerprint import hashed
from ..ledger import IS_OLD
from ..records import Stored
from ..store.plans import decode_settings


class Source(StrEnum):
    """The state of an image that a filter could take. The values are stored."""

    ELIGIBLE = ""
    SKIPPED = "skipped"  # the worker has found that it is not fit after all
    REJECTED = "rejected"


class Flag(StrEnum):
    """What the node could not do for a derived series. The values are stored."""

    NONE = ""
    NOT_REMADE = "not_remade"  # a destination has asked too often, or has edited it
    REJECTED = "rejected"  # a source has come again after a note had rejected it
    OUTDATED = "outdated"  # a source was corrected, and its filter is that of an earlier release
    NOT_WITHDRAWN = "not_withdrawn"  # it is to go, and a destination has had no note

    @property
    def is_trouble(self) -> bool:
        return self in (Flag.OUTDATED, Flag.NOT_WITHDRAWN)


@dataclass(frozen=True)
class DerivedSeries:
    id: int
    settings: Settings | None  # with its names; None if an earlier release made it
    uid: str
    sop_class: str
    subject: bytes
    is_withdrawn: bool


class Image(NamedTuple):
    instance: int  # the hash of its UID
    uid: str
    source: int
    version: int  # of the source from which it was last made
    remakes: int  # of that version, at a destination's asking


def key(series: int, recipe: str) -> int:
    """The number of a derived series, from the hash of its source's UID and `Settings.recipe`."""
    return hashed(str(series), recipe)


def key_for(source: Stored, settings: Settings) -> int:
    return key(hashed(source.series), settings.recipe)


def find(sql: sqlite3.Connection, derived: int) -> DerivedSeries | None:
    found = "SELECT settings, renamed, uid, sop_class, subject, is_withdrawn FROM derived_series WHERE id = ?"
    if (row := sql.execute(found, (derived,)).fetchone()) is None:
        return None
    written, renamed, *rest = row
    settings = decode_settings(written) if written else None
    return DerivedSeries(
        derived, settings if renamed is None else settings and replace(settings, renamed=renamed), *rest
    )


def begin(sql: sqlite3.Connection, series: int, settings: Settings, keeps_names: bool) -> None:
    sql.execute(
        "INSERT INTO derived_series (id, series, settings, database_digest) VALUES (?, ?, ?, ?) "
        "ON CONFLICT (id) DO UPDATE SET settings = excluded.settings WHERE NOT ? OR settings IS NULL",
        (key(series, settings.recipe), series, json.dumps(vars(settings)), settings.database_digest, keeps_names),
    )


def revive(sql: sqlite3.Connection, series: int, derived: int, to: Collection[str]) -> bool:
    """Undo the withdrawal of a derived series that is being fetched, and return whether there was one.

    The images of rejected sources stay withdrawn, and so do those at a destination to which it no longer goes.
    """
    sql.execute("UPDATE derived_series SET flag = '' WHERE id = ? AND flag = ?", (derived, Flag.NOT_REMADE))
    rejected = "SELECT instance FROM sources WHERE series = ?1 AND state = 'rejected'"
    images = f"SELECT instance FROM derived_images WHERE (series, derived) = (?1, ?2) AND source NOT IN ({rejected})"
    is_open = "destination IN (SELECT value FROM json_each(?3)) OR NOT (version OR offered)"
    sql.execute(
        f"DELETE FROM taken WHERE rejected AND instance IN ({images}) AND ({is_open})",
        (series, derived, json.dumps(list(to))),
    )
    revived = sql.execute("UPDATE derived_series SET is_withdrawn = FALSE WHERE id = ? AND is_withdrawn", (derived,))
    return bool(revived.rowcount)


def raise_flag(sql: sqlite3.Connection, series: str, recipe: str, flag: Flag) -> None:
    """Flag a derived series. A flag that is no trouble does not replace another."""
    derived = key(hashed(series), recipe)
    sql.execute("INSERT OR IGNORE INTO derived_series (id, series) VALUES (?, ?)", (derived, hashed(series)))
    sql.execute(
        "UPDATE derived_series SET flag = ? WHERE id = ? AND (flag = '' OR ?)", (flag, derived, flag.is_trouble)
    )
    if flag.is_trouble:
        set_troubled(sql, series, recipe, True)


def set_troubled(sql: sqlite3.Connection, series: str, recipe: str, is_troubled: bool) -> None:
    """Set whether the verdict is to name the derived series, by the number of its latest entry in the history."""
    sql.execute(
        "UPDATE derived_series SET troubled_since = iif(?, ifnull(troubled_since, ?), NULL), "
        "entry = (SELECT max(id) FROM history WHERE series = ? AND settings = ?) WHERE id = ?",
        (is_troubled, time.time(), series, recipe, key(hashed(series), recipe)),
    )


def delivered_recipes(sql: sqlite3.Connection, series: str) -> list[str]:
    """The recipes of this source series' derived series that a destination has had, those of earlier releases too."""
    had = "SELECT 1 FROM history_counts WHERE entry = id AND derived AND count AND state IN ('delivered', 'committed')"
    found = f"SELECT DISTINCT settings FROM history WHERE series = ? AND derived_series != '' AND EXISTS ({had})"
    return [recipe for (recipe,) in sql.execute(found, (series,))]


def with_uid(sql: sqlite3.Connection, series: int, uid: str) -> list[int]:
    return [row[0] for row in sql.execute("SELECT id FROM derived_series WHERE series = ? AND uid = ?", (series, uid))]


def note_edit(sql: sqlite3.Connection, derived: int, name: str, subject: bytes) -> None:
    """Record an archive's edit of a derived image. Images that are made from now on keep the archive's name."""
    edited = "UPDATE derived_series SET renamed = nullif(?, name), subject = ? WHERE id = ?"
    sql.execute(edited, (name, subject, derived))


def source_state(sql: sqlite3.Connection, stored: Stored) -> Source | None:
    found = "SELECT state FROM sources WHERE series = ? AND instance = ?"
    row = sql.execute(found, (hashed(stored.series), hashed(stored.sop_instance))).fetchone()
    return Source(row[0]) if row else None


def set_source_state(sql: sqlite3.Connection, series: str, instance: str, state: Source) -> None:
    sql.execute("REPLACE INTO sources VALUES (?, ?, ?, round(steady()))", (hashed(series), hashed(instance), state))


def reinstate(sql: sqlite3.Connection, stored: Stored) -> None:
    """Allow a rejected source's derived images to be sent again."""
    images = "SELECT instance FROM derived_images WHERE series = ? AND source = ?"
    values = hashed(stored.series), hashed(stored.sop_instance)
    sql.execute(f"DELETE FROM taken WHERE rejected AND instance IN ({images})", values)
    sql.execute("UPDATE derived_series SET flag = '' WHERE series = ? AND flag = ?", (values[0], Flag.REJECTED))


def image(sql: sqlite3.Connection, series: str, derived: int, source: str) -> Image | None:
    found = f"SELECT {', '.join(Image._fields)} FROM derived_images WHERE series = ? AND derived = ? AND source = ?"
    row = sql.execute(found, (hashed(series), derived, hashed(source))).fetchone()
    return Image(*row) if row else None


def images(sql: sqlite3.Connection, series: int, derived: int) -> list[Image]:
    found = f"SELECT {', '.join(Image._fields)} FROM derived_images WHERE series = ? AND derived = ?"
    return [Image(*row) for row in sql.execute(found, (series, derived))]


def note_made(sql: sqlite3.Connection, source: Stored, settings: Settings, made: Derived, is_remake: bool) -> None:
    derived = key_for(source, settings)
    values = hashed(source.series), derived, hashed(source.sop_instance), hashed(made.sop_instance), made.sop_instance
    is_latest = sql.execute(
        "INSERT INTO derived_images VALUES (?1, ?2, ?3, ?4, ?5, ?6, 0, round(steady())) "
        "ON CONFLICT (series, derived, source) DO UPDATE SET remakes = iif(version = ?6, remakes + ?7, 0), "
        "version = ?6 WHERE version <= ?6",
        (*values, source.version, is_remake),
    ).rowcount
    if is_latest:
        sql.execute(
            "UPDATE derived_series SET (uid, sop_class, subject, name) = (?2, ?3, ?4, ifnull(?5, name)) "
            "WHERE id = ?1 AND (uid, sop_class, subject, name) != (?2, ?3, ?4, ifnull(?5, name))",
            (derived, made.series, source.sop_class, made.subject, made.name if settings.renamed is None else None),
        )
    elif is_remake:  # of one hospital's own version
        sql.execute(
            "UPDATE derived_images SET remakes = remakes + 1 WHERE (series, derived, source) = (?, ?, ?)", values[:3]
        )


def forget_lost(sql: sqlite3.Connection, series: str, destination: str, listed: Collection[str]) -> None:
    """Forget that the destination has those derived series of this source whose UIDs it has not listed."""
    lost = "SELECT id FROM derived_series WHERE series = ?1 AND uid NOT IN (SELECT value FROM json_each(?3))"
    sql.execute(
        "DELETE FROM taken WHERE destination = ?2 AND NOT rejected AND instance IN "
        f"(SELECT instance FROM derived_images WHERE series = ?1 AND derived IN ({lost}))",
        (hashed(series), destination, json.dumps(list(listed))),
    )


def forget_old(sql: sqlite3.Connection, first: int, last: int) -> None:
    """Delete the expired images, sources and patient attributes in a range of series' hashes."""
    chosen = "AS old WHERE series BETWEEN ? AND ?"
    for table in ("sources", "derived_images"):
        sql.execute(f"DELETE FROM {table} {chosen} AND {IS_OLD}", (first, last))
    has_images = "SELECT 1 FROM derived_images WHERE series = derived_series.series"
    closed = f"series BETWEEN ? AND ? AND subject != x'' AND NOT EXISTS ({has_images})"
    sql.execute(f"UPDATE derived_series SET subject = x'' WHERE {closed}", (first, last))


def forget(sql: sqlite3.Connection, series: str) -> None:
    """Delete a series' decisions and derived series. Call once the history has no entry left for it."""
    for table in ("decisions", "derived_series"):
        sql.execute(f"DELETE FROM {table} WHERE series = ?", (hashed(series),))
