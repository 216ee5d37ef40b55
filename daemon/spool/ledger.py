"""The ledger: each instance's versions, who sent the latest, what each destination has, and how often it has come.

New content under a known UID is a new version. However an item comes to be waiting (by arrival, retry, move or failed
commitment), `guard` is asked before it is sent, and never lets a version go where there is, or may be, a later one.
"""

import sqlite3
import time
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from .. import VERSION
from ..dicom.fingerprint import NATIVE, Fingerprint, hashed
from ..route import Filtering
from .records import Arrival, Item, Stored
from .store.plans import encode_plan

REMEMBER_S = 30 * 86400
FREE_REPEATS, FIRST_DELAY_S, LONGEST_DELAY_S, HALF_LIFE_S = 10, 60, 6 * 3600, 12 * 3600
_MOST_REPEATS = 20


class Withheld(Enum):
    """Why an item is not sent."""

    HAS_LATER = "the destination has a later version"
    MAY_HAVE_LATER = "a later version may have reached the destination, and this one would undo it"


class _Copy(NamedTuple):
    digest: int
    version: int
    author: str
    attributes: int | None
    pixel_encoding: int | None
    pixels: int | None


@dataclass(frozen=True)
class Entered:
    """What the ledger makes of an arrival."""

    stored: Stored  # with its version
    is_new: bool  # it has become the latest version, and was not before
    is_doubtful: bool  # it is not the latest version, but its sender may mean it to be
    arrivals: int  # from this party lately, itself included
    repeat_delay_s: float  # before it goes where this version has already gone
    change_delay_s: float  # before it goes anywhere else


def enter(sql: sqlite3.Connection, stored: Stored, arrival: Arrival, lacks_correction: bool) -> Entered:
    """Give a received object its version. `lacks_correction` says that one is still waiting to go to its sender."""
    copies, latest = _versions(sql, stored)
    alike, is_doubtful = _alike(copies, stored, arrival.fingerprint, latest), False
    sender_has = max((version_at(sql, stored, name) for name in arrival.destinations), default=0)
    if alike == {latest}:
        version = latest
    elif not alike and lacks_correction and sender_has:  # both have changed it, and neither knew of the other's change
        version, is_doubtful = sender_has, True
    elif not alike or _is_author(copies, latest, stored):
        # Versions follow the steady clock, so that they still rise once the last one is forgotten. A derived image has
        # its source's version, so a change to it takes the very next number and leaves room for the source's next.
        (now_us,) = sql.execute("SELECT CAST(steady() * 1e6 AS INTEGER)").fetchone()
        version = latest + 1 if arrival.is_own_output else max(latest + 1, now_us)
    else:
        version = min(alike)
        is_echo = bool(arrival.destinations) and (sender_has <= version or arrival.is_own_output)
        is_doubtful = not is_echo
    stored = _remember(sql, stored, arrival.fingerprint, version, stored.party, copies, latest, alike)
    for name in arrival.destinations:
        _note(sql, stored, name, version, offered=version * stored.correction)
    return Entered(stored, version > latest, is_doubtful, *_count(sql, stored, version > latest))


def enter_derived(sql: sqlite3.Connection, item: Item, derived: Stored, fingerprint: Fingerprint) -> Stored:
    """Give a derived image its source's version, unless whoever last changed the image has now asked for it again."""
    assert item.filtering
    (copies, latest), version = _versions(sql, derived), item.stored.version
    if latest > version and not item.stored.superseded and _is_author(copies, latest, item.stored):
        version = latest + 1
    derived = _remember(sql, derived, fingerprint, version, "", copies, latest, _alike(copies, derived, fingerprint, 0))
    values = item.stored.sop_instance, recipe(item.filtering), hashed(derived.sop_instance)
    sql.execute("UPDATE versions SET source = ?, recipe = ? WHERE instance = ?", values)
    return derived.changed(superseded=derived.superseded or item.stored.superseded)


def recipe(filtering: Filtering) -> int:
    """Equal for plans that make the same derived image."""
    return hashed(VERSION, encode_plan(Filtering(filtering.settings, (), ())))


def made_from(sql: sqlite3.Connection, derived: Stored) -> tuple[str, int] | None:
    """The source's UID and the recipe, if this node made the image."""
    found = "SELECT source, recipe FROM versions WHERE instance = ? AND source IS NOT NULL"
    row = sql.execute(found, (hashed(derived.sop_instance),)).fetchone()
    return (row["source"], row["recipe"]) if row else None


def _versions(sql: sqlite3.Connection, stored: Stored) -> tuple[list[_Copy], int]:
    """The copies on record, and the latest version. An object in the spool may have outlasted its record."""
    known = f"SELECT {', '.join(_Copy._fields)} FROM versions WHERE instance = ?"
    copies = [_Copy(*row) for row in sql.execute(known, (hashed(stored.sop_instance),))]
    in_spool = sql.execute("SELECT version FROM objects WHERE sop_instance = ?", (stored.sop_instance,))
    return copies, max([0, *(copy.version for copy in copies), *(version for (version,) in in_spool)])


def _is_author(copies: list[_Copy], version: int, stored: Stored) -> bool:
    """Whether this object's sender sent that version. An author of whom only the title is on record goes by that."""
    return any(copy.version == version and copy.author in (stored.party, stored.sender) for copy in copies)


def _alike(copies: list[_Copy], stored: Stored, fingerprint: Fingerprint, latest: int) -> set[int]:
    """The versions that it may be a copy of. Pixels are compared as encoded, since only workers may decode them.

    Other compressed bytes may be only another encoder's, so they cannot show that an earlier version is new content.
    """
    if same_bytes := {copy.version for copy in copies if copy.digest == hashed(stored.digest)}:
        return same_bytes
    alike = [copy for copy in copies if copy.attributes == fingerprint.attributes]
    comparable = [copy for copy in alike if copy.pixel_encoding == fingerprint.pixel_encoding]
    if same_pixels := [copy.version for copy in comparable if copy.pixels == fingerprint.pixels]:
        return {max(same_pixels)}
    differs = {copy.version for copy in comparable if copy.pixel_encoding == NATIVE or copy.version == latest}
    versions = {copy.version for copy in alike}
    return set() if latest in differs else versions - differs


def _remember(
    sql: sqlite3.Connection,
    stored: Stored,
    fingerprint: Fingerprint,
    version: int,
    party: str,
    copies: list[_Copy],
    latest: int,
    alike: Collection[int],
) -> Stored:
    instance = hashed(stored.sop_instance)
    author = next((copy.author for copy in copies if copy.version == version), party)
    if len(alike) == 1 and version > min(alike):  # old content has become the latest, in all of its encodings
        renumber = "UPDATE versions SET version = ?, author = ? WHERE instance = ? AND version = ?"
        sql.execute(renumber, (version, author, instance, min(alike)))
    if copies:
        sql.execute("UPDATE versions SET at = round(steady()) WHERE instance = ?", (instance,))
    sql.execute(
        "INSERT OR IGNORE INTO versions VALUES (?, ?, ?, ?, ?, ?, ?, NULL, NULL, round(steady()))",
        (instance, hashed(stored.digest), version, author, *vars(fingerprint).values()),
    )
    is_correction = 0 < min([latest, *(copy.version for copy in copies)]) < version
    return stored.changed(version=version, correction=is_correction, superseded=version < latest)


def _count(sql: sqlite3.Connection, stored: Stored, is_new: bool) -> tuple[int, float, float]:
    """The counts do not decay during a delay, so a loop cannot outwait them, and it slows to the longest delay."""
    key, now = (hashed(stored.sop_instance), stored.party), time.time()
    found = "SELECT arrivals, changes, due_at FROM repeats WHERE instance = ? AND party = ?"
    arrivals, changes, due_at = sql.execute(found, key).fetchone() or (0, 0, now)
    is_set_back = due_at - now > LONGEST_DELAY_S + 1
    decay = 0 if is_set_back else 0.5 ** (max(now - due_at, 0) / HALF_LIFE_S)
    if not stored.background:  # what is fetched was asked for
        arrivals, changes = min(arrivals * decay + 1, _MOST_REPEATS), min(changes * decay + is_new, _MOST_REPEATS)
        values = (*key, arrivals, changes, int(now + _delay_s(changes if is_new else arrivals)))
        sql.execute("REPLACE INTO repeats VALUES (?, ?, ?, ?, ?, round(steady()))", values)
        return round(arrivals), _delay_s(arrivals), _delay_s(changes)
    return 0, 0, 0


def _delay_s(count: float) -> float:
    excess = round(count) - FREE_REPEATS
    return float(min(FIRST_DELAY_S * 2 ** (excess - 1), LONGEST_DELAY_S)) if excess > 0 else 0


def _taken(sql: sqlite3.Connection, stored: Stored, destination: str) -> tuple[int, int]:
    found = "SELECT version, offered FROM taken WHERE instance = ? AND destination = ?"
    row = sql.execute(found, (hashed(stored.sop_instance), destination)).fetchone()
    return (row["version"], row["offered"]) if row else (0, 0)


def version_at(sql: sqlite3.Connection, stored: Stored, destination: str) -> int:
    """The version of this instance that the destination is known to have, or zero."""
    return _taken(sql, stored, destination)[0]


def _note(sql: sqlite3.Connection, stored: Stored, destination: str, version: int, offered: int) -> None:
    sql.execute(
        "INSERT INTO taken VALUES (?, ?, ?, ?, round(steady())) ON CONFLICT (instance, destination) DO UPDATE SET "
        "version = max(version, excluded.version), offered = max(offered, excluded.offered), at = excluded.at",
        (hashed(stored.sop_instance), destination, version, offered),
    )


def guard(sql: sqlite3.Connection, stored: Stored, destination: str) -> Withheld | None:
    """Why the delivery must not be made, if there is a reason."""
    has, offered = _taken(sql, stored, destination)
    return Withheld.HAS_LATER if has > stored.version else Withheld.MAY_HAVE_LATER if offered > stored.version else None


def note_offered(sql: sqlite3.Connection, item: Item) -> None:
    """Commit this before a correction is sent. It may be stored although its answer, or the node, is lost."""
    _note(sql, item.stored, item.queue, 0, item.stored.version)


def note_taken(sql: sqlite3.Connection, item: Item) -> None:
    _note(sql, item.stored, item.queue, item.stored.version, 0)


def make_latest(sql: sqlite3.Connection, stored: Stored) -> Stored:
    """An operator wants this object after all. It outranks the others from now on."""
    instance = hashed(stored.sop_instance)
    (taken,) = sql.execute("SELECT max(max(version, offered)) FROM taken WHERE instance = ?", (instance,)).fetchone()
    version = max(_versions(sql, stored)[1], taken or 0) + 1
    renumber = "UPDATE versions SET version = ?, author = ? WHERE instance = ? AND digest = ?"
    sql.execute(renumber, (version, stored.party, instance, hashed(stored.digest)))
    sql.execute(
        "UPDATE objects SET version = ?, superseded = FALSE, correction = TRUE WHERE sop_instance = ? AND digest = ?",
        (version, stored.sop_instance, stored.digest),
    )
    return stored.changed(version=version)


def forget_old(sql: sqlite3.Connection, first: int, last: int) -> None:
    """Among a range of hashes. A correction is remembered for as long as any object from before it is in the spool."""
    old = f"instance BETWEEN ? AND ? AND at < steady() - {REMEMBER_S}"
    for table in ("versions", "repeats"):
        sql.execute(f"DELETE FROM {table} WHERE {old}", (first, last))
    is_needed = "offered AND offered > (SELECT ifnull(min(version), 9e99) FROM objects)"
    sql.execute(f"DELETE FROM taken WHERE {old} AND NOT ({is_needed})", (first, last))
