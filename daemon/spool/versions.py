"""Which version of an instance is the latest, which one each destination has, and the guard between the two.

A resend with other content may be a correction, so it gets a higher version. However an item comes to be waiting (by
arrival, retry, move or failed commitment), `guard` is asked before it is sent, and it never lets a version go to a
destination that has, or may have, a later one. Instances and digests are kept as 64-bit hashes, to keep the rows small.
"""

import sqlite3
import time
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from enum import Enum

from .. import VERSION
from ..dicom.fingerprint import Fingerprint, hashed
from ..route import Filtering
from .plans import encode_plan
from .records import Item, Stored, commitment_queue

REMEMBER_S = 30 * 86400

SCHEMA = """
-- Each encoding that we have seen of each version. `recipe` and `output` name the latest derived image made from it.
CREATE TABLE versions (
    instance INTEGER NOT NULL, digest INTEGER NOT NULL, version INTEGER NOT NULL, sender TEXT NOT NULL,
    is_returned INTEGER NOT NULL DEFAULT 0,  -- by a destination
    syntax INTEGER, attributes INTEGER, pixel_encoding INTEGER, pixels INTEGER, recipe INTEGER, output INTEGER,
    at INTEGER NOT NULL, PRIMARY KEY (instance, digest)
) WITHOUT ROWID;
-- The version that a destination is known to have, and the latest correction that has been on its way there.
-- `digest` and `at` are those of our last delivery. An empty destination stands for all of them.
CREATE TABLE taken (
    instance INTEGER NOT NULL, destination TEXT NOT NULL, version INTEGER NOT NULL DEFAULT 0,
    offered INTEGER NOT NULL DEFAULT 0, digest INTEGER, at INTEGER NOT NULL, PRIMARY KEY (instance, destination)
) WITHOUT ROWID;
"""


class Withheld(Enum):
    """Why an item is not sent."""

    HAS_LATER = "the destination has a later version"
    MAY_HAVE_LATER = "a later version may have reached the destination, and this one would undo it"
    TOOK_LATELY = "the destination took it lately, and it has come back unchanged"


@dataclass(frozen=True)
class Arrival:
    """What is known of a received object besides its `Stored`."""

    fingerprint: Fingerprint
    destinations: Collection[str] = ()  # those that the sender is
    from_archive: bool = False
    is_own_output: bool = False


@dataclass(frozen=True)
class Recognised:
    stored: Stored  # with its version
    is_unchanged: bool  # it says the same as a copy that we have seen, however it is encoded
    is_new_syntax: bool
    is_known_version: bool
    first_sender: str


@dataclass(frozen=True)
class _Copy:
    digest: int
    version: int
    sender: str
    is_returned: bool
    syntax: int | None
    attributes: int | None
    pixel_encoding: int | None
    pixels: int | None


def recognise(
    sql: sqlite3.Connection, stored: Stored, arrival: Arrival, brought_before: int, is_returned: bool
) -> Recognised:
    """Give a received object its version.

    `brought_before` is the version that its sender brought last time, or zero. `is_returned` says that the sender is a
    destination, or acts like one.
    """
    instance = hashed(stored.sop_instance)
    known = f"SELECT {', '.join(field.name for field in fields(_Copy))} FROM versions WHERE instance = ?"
    copies = sorted((_Copy(*row) for row in sql.execute(known, (instance,))), key=lambda copy: -copy.version)
    in_spool = "SELECT version FROM objects WHERE sop_instance = ?"  # which may have outlasted the memory of them
    numbers = {copy.version for copy in copies} | {row[0] for row in sql.execute(in_spool, (stored.sop_instance,))}
    latest, like = max(numbers, default=0), _like(copies, stored, arrival.fingerprint)
    if like is None:
        version = _version_at_sender(sql, stored, arrival.destinations)
    elif brought_before > like.version:  # its sender has taken a correction back
        version = None
    elif is_returned or arrival.is_own_output:
        version = like.version
    elif like.sender != stored.sender:  # a copy, unless it is a scanner's resend of what only an archive has changed
        later = [copy for copy in copies if copy.version > like.version]
        version = None if later and all(copy.is_returned for copy in later) else like.version
    else:
        version = like.version if like.version == latest and _is_surely_same(like, stored, arrival) else None
    if version is None:
        # Versions follow the clock, so that they still rise once the last one is forgotten. A derived image has its
        # source's version, so a change to it takes the very next number and leaves room for the source's next.
        version = latest + 1 if arrival.is_own_output else max(latest + 1, _microseconds(stored.received_at))
    is_correction = min(numbers, default=version) < version
    stored = replace(stored, version=version, correction=is_correction, superseded=version < latest)
    _remember(sql, stored, arrival.fingerprint, is_returned)
    for destination in arrival.destinations:
        _note(sql, instance, destination, version=version, offered=version * is_correction)
    is_new_syntax = all(copy.syntax != hashed(stored.syntax) for copy in copies)
    first_sender = copies[-1].sender if copies else stored.sender
    return Recognised(stored, like is not None, is_new_syntax, version in numbers, first_sender)


def _microseconds(at: float) -> int:
    return int(at * 1e6)


def _like(copies: list[_Copy], stored: Stored, fingerprint: Fingerprint) -> _Copy | None:
    """The copy with the same bytes, or else the latest with the same attributes and no sign of other pixels."""
    digest = hashed(stored.digest)
    comparable = [copy for copy in copies if copy.pixel_encoding == fingerprint.pixel_encoding]
    other_pixels = {copy.version for copy in comparable} - {
        copy.version for copy in comparable if copy.pixels == fingerprint.pixels
    }
    alike = [copy for copy in copies if copy.attributes == fingerprint.attributes and copy.version not in other_pixels]
    return next((copy for copy in copies if copy.digest == digest), alike[0] if alike else None)


def _is_surely_same(like: _Copy, stored: Stored, arrival: Arrival) -> bool:
    """What a scanner sends again is its latest word, and its change may be where the fingerprint does not look."""
    has_other_vr = like.syntax != hashed(stored.syntax) and like.pixel_encoding == arrival.fingerprint.pixel_encoding
    return like.digest == hashed(stored.digest) or has_other_vr


def _version_at_sender(sql: sqlite3.Connection, stored: Stored, destinations: Collection[str]) -> int | None:
    """An archive may alter what it stores. Its copy must not outrank a version that is still on its way to it."""
    for destination in destinations:
        (first, last) = sql.execute(
            "SELECT min(version), max(version) FROM objects CROSS JOIN items INDEXED BY items_by_file USING (file) "
            "WHERE sop_instance = ? AND queue IN (?, ?)",
            (stored.sop_instance, destination, commitment_queue(destination)),
        ).fetchone()
        if last is not None and last > (has := _taken(sql, hashed(stored.sop_instance), destination)[0]):
            return int(has or first)
    return None


def _remember(sql: sqlite3.Connection, stored: Stored, fingerprint: Fingerprint, is_returned: bool) -> None:
    sql.execute(
        "INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, ?) "
        "ON CONFLICT DO UPDATE SET version = max(version, excluded.version), at = excluded.at",
        (
            hashed(stored.sop_instance),
            hashed(stored.digest),
            stored.version,
            stored.sender,
            is_returned,
            hashed(stored.syntax),
            *vars(fingerprint).values(),
            int(time.time()),
        ),
    )


def _recipe(filtering: Filtering) -> int:
    return hashed(VERSION, encode_plan(Filtering(filtering.settings, (), ())))


def note_derived(sql: sqlite3.Connection, item: Item, derived: Stored, fingerprint: Fingerprint) -> None:
    """So that the derived image is known when it comes back, and need not be made again when its source does."""
    assert item.filtering
    _remember(sql, derived, fingerprint, is_returned=False)
    sql.execute(
        "UPDATE versions SET recipe = ?, output = ? WHERE instance = ? AND version = ?",
        (_recipe(item.filtering), hashed(derived.sop_instance), hashed(item.stored.sop_instance), derived.version),
    )


def took_derived(sql: sqlite3.Connection, source: Stored, filtering: Filtering, destination: str, since: float) -> bool:
    found = sql.execute(
        "SELECT 1 FROM versions CROSS JOIN taken ON taken.instance = output WHERE versions.instance = ? AND recipe = ? "
        "AND versions.version = ? AND destination = ? AND taken.version >= versions.version AND taken.at >= ?",
        (hashed(source.sop_instance), _recipe(filtering), source.version, destination, since),
    )
    return found.fetchone() is not None


def takers(sql: sqlite3.Connection, stored: Stored) -> list[str]:
    """The destinations that we have delivered some version of it to."""
    found = "SELECT destination FROM taken WHERE instance = ? AND digest IS NOT NULL"
    return [row[0] for row in sql.execute(found, (hashed(stored.sop_instance),))]


def _taken(sql: sqlite3.Connection, instance: int, destination: str) -> tuple[int, int | None, int]:
    found = "SELECT version, digest, at FROM taken WHERE instance = ? AND destination = ?"
    return sql.execute(found, (instance, destination)).fetchone() or (0, None, 0)


def _note(
    sql: sqlite3.Connection,
    instance: int,
    destination: str,
    version: int = 0,
    offered: int = 0,
    digest: int | None = None,
) -> None:
    sql.execute(
        "INSERT INTO taken VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
        "version = max(version, excluded.version), offered = max(offered, excluded.offered), "
        "digest = ifnull(excluded.digest, digest), at = iif(excluded.version >= version, excluded.at, at)",
        (instance, destination, version, offered, digest, int(time.time())),
    )


def guard(sql: sqlite3.Connection, item: Item) -> Withheld | None:
    """Why the delivery must not be made, if there is a reason."""
    version, verdict = item.stored.version, None
    rows = "SELECT version, offered, at FROM taken WHERE instance = ? AND destination IN (?, '')"
    for has, offered, at in sql.execute(rows, (hashed(item.stored.sop_instance), item.queue)).fetchall():
        if has > version:
            return Withheld.HAS_LATER
        if has == version and item.unless_taken_since is not None and at >= item.unless_taken_since:
            return Withheld.TOOK_LATELY
        if offered > version:
            verdict = Withheld.MAY_HAVE_LATER
    return verdict


def note_offered(sql: sqlite3.Connection, item: Item) -> None:
    """Commit this before a correction is sent. It may be stored although its answer, or the node, is lost."""
    _note(sql, hashed(item.stored.sop_instance), item.queue, offered=item.stored.version)


def note_taken(sql: sqlite3.Connection, item: Item) -> None:
    stored = item.stored
    _note(sql, hashed(stored.sop_instance), item.queue, version=stored.version, digest=hashed(stored.digest))


def is_correction_for(sql: sqlite3.Connection, item: Item) -> bool:
    """Whether a destination that already has this UID may have something else under it."""
    stored = item.stored
    has, digest, _ = _taken(sql, hashed(stored.sop_instance), item.queue)
    return has != stored.version and digest != hashed(stored.digest) if has else stored.correction


def make_latest(sql: sqlite3.Connection, stored: Stored) -> None:
    """An operator wants this version after all. It outranks the others from now on."""
    instance = hashed(stored.sop_instance)
    (latest,) = sql.execute(
        "SELECT max(version) FROM (SELECT version FROM versions WHERE instance = :instance "
        "UNION SELECT max(version, offered) FROM taken WHERE instance = :instance "
        "UNION SELECT version FROM objects WHERE sop_instance = :uid)",
        {"instance": instance, "uid": stored.sop_instance},
    ).fetchone()
    sql.execute(
        "UPDATE objects SET superseded = version != :old, correction = correction OR version = :old, "
        "version = iif(version = :old, :new, version) WHERE sop_instance = :uid",
        {"old": stored.version, "new": latest + 1, "uid": stored.sop_instance},
    )
    renumber = "UPDATE versions SET version = ? WHERE instance = ? AND version = ?"
    sql.execute(renumber, (latest + 1, instance, stored.version))
    sql.execute("DELETE FROM archived WHERE sop_instance = ? AND digest != ?", (stored.sop_instance, stored.digest))


def forget_old(sql: sqlite3.Connection, keys: tuple[int, int]) -> None:
    """Among a range of hashes. A correction is remembered for as long as any object from before it is in the spool."""
    old = "instance BETWEEN ? AND ? AND at < ?"
    values = (*keys, time.time() - REMEMBER_S)
    sql.execute(f"DELETE FROM versions WHERE {old}", values)
    oldest = "SELECT ifnull(min(received_at), 1e12) FROM objects"
    sql.execute(f"DELETE FROM taken WHERE {old} AND (NOT offered OR at + 1 < ({oldest}))", values)


def adopt_format_1(sql: sqlite3.Connection) -> None:
    """Format 1 knew that an object was superseded, but not where its successor had gone. It may be anywhere."""
    sql.create_function("hashed", 1, hashed, deterministic=True)
    now = int(time.time())
    sql.execute(
        "UPDATE objects SET version = (SELECT CAST(max(received_at) * 1e6 AS INTEGER) FROM objects AS same "
        "WHERE same.sop_instance = objects.sop_instance AND same.digest = objects.digest)"
    )
    sql.execute(
        "UPDATE objects SET correction = EXISTS (SELECT 1 FROM objects AS other "
        "WHERE other.sop_instance = objects.sop_instance AND other.version < objects.version)"
    )
    remember = "INSERT OR REPLACE INTO versions (instance, digest, version, sender, at) SELECT hashed(sop_instance), "
    sql.execute(remember + "hashed(digest), CAST(at * 1e6 AS INTEGER), '', CAST(at AS INTEGER) FROM archived")
    sql.execute(remember + "hashed(digest), version, sender, ? FROM objects", (now,))
    sql.execute(
        "INSERT INTO taken (instance, destination, offered, at) SELECT hashed(sop_instance), '', "
        "max(version + superseded), ? FROM objects GROUP BY sop_instance HAVING max(superseded)",
        (now,),
    )
