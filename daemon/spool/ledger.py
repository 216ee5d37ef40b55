"""The ledger: each instance's versions, who sent the latest, what each destination has, and how often it has come.

New content under a known UID is a new version. However an item comes to be waiting (by arrival, retry, move or failed
commitment), `guard` is asked before it is sent, and never lets a version go where there is, or may be, a later one.
A derived image has its source's version, and an archive's edit of it the next.
"""

import json
import sqlite3
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

from ..dicom.fingerprint import NATIVE, Fingerprint, hashed
from .records import Arrival, Item, Stored

REMEMBER_S = 30 * 86400
ECHO_S = 3600  # for which a destination that has sent us a version is not passed it from another
# In a table with the columns `at` and `series`: neither the row nor any image of its series has been seen for so long.
IS_OLD = (
    f"at < steady() - {REMEMBER_S} AND series NOT IN "
    f"(SELECT series FROM decisions WHERE series = old.series AND at >= steady() - {REMEMBER_S})"
)
FREE_REPEATS, FIRST_DELAY_S, LONGEST_DELAY_S, HALF_LIFE_S = 10, 60, 6 * 3600, 12 * 3600
_MOST_REPEATS = 20


class Withheld(Enum):
    """Why an item is not sent."""

    HAS_LATER = "the destination has a later version"
    MAY_HAVE_LATER = "a later version may have reached the destination, and this one would undo it"
    OUTDATED = "its source has been corrected since"
    WITHDRAWN = "a rejection note has withdrawn it"
    SENT_IT = "the destination has itself sent us this version within the hour"


class Taken(NamedTuple):
    """What is known of one instance at one destination, as in the table `taken`."""

    version: int = 0
    offered: int = 0
    sent: int = 0
    sent_at: float = 0
    rejected: bool = False
    at: float = 0  # when it last sent the instance, or was sent it
    own: int = 0


class _Copy(NamedTuple):
    digest: int
    version: int
    author: str
    attributes: int | None
    pixel_encoding: int | None
    pixels: int | None
    source: int
    series: int
    subject: int


@dataclass(frozen=True)
class Entered:
    """What the ledger makes of an arrival."""

    stored: Stored  # with its version
    is_new: bool  # it has become the latest version, and was not before
    is_doubtful: bool  # it is not the latest version, but its sender may mean it to be
    series: int  # the hash of its series' UID, or of its source's if we made it
    repeat_delay_s: float  # before it goes where this version has already gone
    change_delay_s: float  # before it goes anywhere else


def enter(sql: sqlite3.Connection, stored: Stored, arrival: Arrival, lacks_correction: bool) -> Entered:
    """Give a received object its version. `lacks_correction` says that one is still waiting to go to its sender."""
    copies, latest = _versions(sql, stored)
    alike, is_doubtful = _alike(copies, stored, arrival.fingerprint, latest), False
    subject = hashed(arrival.subject) if arrival.subject else 0
    if subject and not alike and not _is_author(copies, latest, stored):  # an edit of an image that has been corrected
        earlier = {copy.version for copy in copies if copy.subject == subject}
        alike = {max(earlier)} if earlier and latest not in earlier else alike
    sender_has = max((version_at(sql, stored, name) for name in stored.senders), default=0)
    if alike == {latest}:
        version = latest
    elif not alike and lacks_correction and sender_has:  # both have changed it, and neither knew of the other's change
        version, is_doubtful = sender_has, True
    elif not alike or _is_author(copies, latest, stored):
        version = _next_version(sql, latest, arrival.is_own_output)
    else:
        version = min(alike)
        is_echo = bool(stored.senders) and (sender_has <= version or arrival.is_own_output)
        is_doubtful = not is_echo
    made = next((copy for copy in copies if copy.source), None)
    series, stored = (made.series, replace(stored, source=made.source)) if made else (hashed(stored.series), stored)
    stored = _remember(sql, stored, (series, subject), arrival.fingerprint, version, copies, latest, alike)
    for name in stored.senders:
        _note(sql, stored, name, version, offered=version * stored.correction, sent=version)
    return Entered(stored, version > latest, is_doubtful, series, *_count(sql, stored, version > latest))


def enter_derived(sql: sqlite3.Connection, derived: Stored, fingerprint: Fingerprint, subject: bytes) -> Stored:
    """Record a derived image that was just made, and return it with its version.

    That is its source's version, so it outranks no edit. If it equals an archive's edit, it takes the edit's version.
    """
    copies, latest = _versions(sql, derived)
    alike = _alike(copies, derived, fingerprint, 0)
    version = max([derived.version, *(alike if len(alike) == 1 else ())])
    return _remember(
        sql, derived, (hashed(derived.series), hashed(subject)), fingerprint, version, copies, latest, alike
    )


def _next_version(sql: sqlite3.Connection, latest: int, is_derived: bool) -> int:
    """The version for new content: the steady clock in microseconds, which still rises once `latest` is forgotten.

    An edit of a derived image takes the very next number, which leaves it below its source's next version.
    """
    return latest + 1 if is_derived else max(latest + 1, int(_now(sql) * 1e6))


def _now(sql: sqlite3.Connection) -> float:
    return float(sql.execute("SELECT steady()").fetchone()[0])


def _versions(sql: sqlite3.Connection, stored: Stored) -> tuple[list[_Copy], int]:
    """The copies on record, and the latest version. An object in the spool may have outlasted its record."""
    rows = sql.execute(
        f"SELECT {', '.join(_Copy._fields)} FROM versions WHERE instance = ? UNION ALL "
        "SELECT NULL, version, '', 0, 0, 0, 0, 0, 0 FROM objects WHERE sop_instance = ?",
        (hashed(stored.sop_instance), stored.sop_instance),
    ).fetchall()
    return [_Copy(*row) for row in rows if row[0] is not None], max((row[1] for row in rows), default=0)


def _is_author(copies: list[_Copy], version: int, stored: Stored) -> bool:
    """Whether this object's sender sent that version. Records from format 2 have only the sender's AE title."""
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
    series_and_subject: tuple[int, int],
    fingerprint: Fingerprint,
    version: int,
    copies: list[_Copy],
    latest: int,
    alike: Collection[int],
) -> Stored:
    instance = hashed(stored.sop_instance)
    author = next((copy.author for copy in copies if copy.version == version), "" if stored.derived else stored.party)
    if len(alike) == 1 and version > min(alike):  # old content has become the latest, in all of its encodings
        renumber = "UPDATE versions SET version = ?, author = ? WHERE instance = ? AND version = ?"
        sql.execute(renumber, (version, author, instance, min(alike)))
    if copies:
        sql.execute("UPDATE versions SET at = round(steady()) WHERE instance = ?", (instance,))
    row = instance, hashed(stored.digest), version, author, *vars(fingerprint).values(), stored.source
    new = "INSERT OR IGNORE INTO versions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, round(steady()))"
    sql.execute(new, (*row, *series_and_subject))
    is_correction = 0 < min([latest, *(copy.version for copy in copies)]) < version
    return replace(stored, version=version, correction=is_correction, superseded=stored.superseded or version < latest)


def _count(sql: sqlite3.Connection, stored: Stored, is_new: bool) -> tuple[float, float]:
    """Count this arrival from its party. Returns the delays for a repeat and for a change, in seconds.

    The counts do not decay during a delay, so a loop cannot outwait them, and it slows to the longest delay.
    """
    key, now = (hashed(stored.sop_instance), stored.party), time.time()
    found = "SELECT arrivals, changes, due_at FROM repeats WHERE instance = ? AND party = ?"
    arrivals, changes, due_at = sql.execute(found, key).fetchone() or (0, 0, now)
    is_set_back = due_at - now > LONGEST_DELAY_S + 1
    decay = 0 if is_set_back else 0.5 ** (max(now - due_at, 0) / HALF_LIFE_S)
    if not stored.background:  # what is fetched was asked for
        arrivals, changes = min(arrivals * decay + 1, _MOST_REPEATS), min(changes * decay + is_new, _MOST_REPEATS)
        values = (*key, arrivals, changes, int(now + _delay_s(changes if is_new else arrivals)))
        sql.execute("REPLACE INTO repeats VALUES (?, ?, ?, ?, ?, round(steady()))", values)
        return _delay_s(arrivals), _delay_s(changes)
    return 0, 0


def _delay_s(count: float) -> float:
    excess = round(count) - FREE_REPEATS
    return float(min(FIRST_DELAY_S * 2 ** (excess - 1), LONGEST_DELAY_S)) if excess > 0 else 0


def taken(sql: sqlite3.Connection, instance: int, destination: str) -> Taken:
    found = f"SELECT {', '.join(Taken._fields)} FROM taken WHERE instance = ? AND destination = ?"
    return Taken(*sql.execute(found, (instance, destination)).fetchone() or ())


def version_at(sql: sqlite3.Connection, stored: Stored, destination: str) -> int:
    """The version of this instance that the destination is known to have, or zero."""
    return taken(sql, hashed(stored.sop_instance), destination).version


def holders(sql: sqlite3.Connection, instance: int) -> list[str]:
    """The destinations that have some version of the instance, or may have."""
    found = "SELECT destination FROM taken WHERE instance = ? AND (version OR offered)"
    return [name for (name,) in sql.execute(found, (instance,))]


def _note(sql: sqlite3.Connection, stored: Stored, destination: str, version: int, offered: int, sent: int = 0) -> None:
    sql.execute(
        "INSERT INTO taken VALUES (?1, ?2, ?3, ?4, ?5, iif(?5, steady(), 0), FALSE, ?6, steady(), 0) "
        "ON CONFLICT (instance, destination) DO UPDATE SET version = max(version, ?3), offered = max(offered, ?4), "
        "sent = iif(?5, ?5, sent), sent_at = iif(?5, steady(), sent_at), at = excluded.at",
        (hashed(stored.sop_instance), destination, version, offered, sent, hashed(stored.series)),
    )


def guard(sql: sqlite3.Connection, stored: Stored, destination: str, delay_s: float = 0) -> Withheld | None:
    """Why the delivery must not be made, if there is a reason.

    A repeat's `delay_s` lengthens the hour for an echo, or a loop that has been slowed would never end.
    """
    there = taken(sql, hashed(stored.sop_instance), destination)
    if there.rejected:
        return Withheld.WITHDRAWN
    if there.version > stored.version:
        return Withheld.HAS_LATER
    later_source = "SELECT 1 FROM versions WHERE instance = ? AND version > ?"
    is_outdated = stored.source and sql.execute(later_source, (stored.source, stored.version)).fetchone()
    if is_outdated and not 0 < taken(sql, stored.source, destination).own <= stored.version:
        return Withheld.OUTDATED
    if there.offered > stored.version:
        return Withheld.MAY_HAVE_LATER
    is_passed_on = stored.senders and not stored.derived and destination not in stored.senders
    if is_passed_on and there.sent == stored.version and _now(sql) - there.sent_at < ECHO_S + delay_s:
        return Withheld.SENT_IT
    return None


def note_offered(sql: sqlite3.Connection, item: Item) -> None:
    """Record that the object is about to be sent, since it may be stored although its answer is lost."""
    _note(sql, item.stored, item.queue, 0, item.stored.version)


def note_taken(sql: sqlite3.Connection, item: Item) -> None:
    _note(sql, item.stored, item.queue, item.stored.version, 0)


def note_rejected(
    sql: sqlite3.Connection, instance: int, series: int, destination: str, is_rejected: bool = True
) -> None:
    """Mark an instance as rejected at a destination, or lift that. The guard then sends no version of it there."""
    sql.execute(
        "INSERT INTO taken (instance, destination, rejected, series, at) VALUES (?, ?, ?, ?, round(steady())) "
        "ON CONFLICT (instance, destination) DO UPDATE SET rejected = excluded.rejected, at = excluded.at",
        (instance, destination, is_rejected, series),
    )


def note_apart(sql: sqlite3.Connection, correction: Stored, destinations: Collection[str]) -> None:
    """Record all the destinations for which a new version is another hospital's copy, and so outdates nothing."""
    instance, names = hashed(correction.sop_instance), json.dumps(list(destinations))
    reached = "own AND destination NOT IN (SELECT value FROM json_each(?))"
    sql.execute(f"UPDATE taken SET own = 0 WHERE instance = ? AND {reached}", (instance, names))
    sql.execute(
        "INSERT INTO taken (instance, destination, own, series, at) SELECT ?1, value, (SELECT ifnull(max(version), 0) "
        "FROM versions WHERE instance = ?1 AND version < ?3), ?4, round(steady()) FROM json_each(?2) WHERE TRUE "
        "ON CONFLICT (instance, destination) DO UPDATE SET own = excluded.own WHERE NOT own",
        (instance, names, correction.version, hashed(correction.series)),
    )


def is_latest_for_sender(sql: sqlite3.Connection, stored: Stored) -> bool:
    own = (taken(sql, hashed(stored.sop_instance), name).own for name in stored.senders)
    return not stored.superseded or stored.version in own


def make_latest(sql: sqlite3.Connection, stored: Stored) -> Stored:
    """Give the object a version above all others, as `queue retry --force` asks. Returns it with that version."""
    instance = hashed(stored.sop_instance)
    (sent,) = sql.execute("SELECT max(max(version, offered)) FROM taken WHERE instance = ?", (instance,)).fetchone()
    version = _next_version(sql, max(_versions(sql, stored)[1], sent or 0), bool(stored.source) or stored.derived)
    renumber = "UPDATE versions SET version = ?, author = ? WHERE instance = ? AND digest = ?"
    sql.execute(renumber, (version, stored.party, instance, hashed(stored.digest)))
    sql.execute(
        "UPDATE objects SET version = ?, superseded = FALSE, correction = TRUE, source = 0 "
        "WHERE sop_instance = ? AND digest = ?",
        (version, stored.sop_instance, stored.digest),
    )
    note_apart(sql, stored, ())
    return replace(stored, version=version)


def forget_old(sql: sqlite3.Connection, first: int, last: int) -> None:
    """Delete the expired rows in a range of hashes. A correction stays while an older object is in the spool."""
    chosen = "AS old WHERE instance BETWEEN ? AND ?"
    is_needed = "offered AND offered > (SELECT ifnull(min(version), 9e99) FROM objects)"
    sql.execute(f"DELETE FROM repeats {chosen} AND at < steady() - {REMEMBER_S}", (first, last))
    sql.execute(f"DELETE FROM versions {chosen} AND {IS_OLD}", (first, last))
    sql.execute(f"DELETE FROM taken {chosen} AND {IS_OLD} AND NOT ({is_needed})", (first, last))
