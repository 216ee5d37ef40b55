"""Withdrawing derived images: dropping those that are queued, and sending a rejection note to wherever others went.

A note is made only from the rows of derived images, or from UIDs that an archive has listed under a derived series.
"""

import hashlib
import json
import sqlite3
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from itertools import product

from ... import MAKER
from ...dicom.encoding import save
from ...dicom.fingerprint import hashed
from ...dicom.rejection import QUALITY, REASONS, Note, new_note
from ...route import Plan
from .. import ledger
from ..history import writer as history
from ..queue.items import add_item, retire, select_items
from ..records import Arrival, Delay, Item, Stored, destination_of
from ..store.database import Database, last_item
from ..store.files import Files, sync
from . import decisions, review
from . import series as derived_series
from .series import Flag, Image, Source

_WITHDRAWN = "withdraw"  # the event in the history


@dataclass(frozen=True)
class Target:
    """A derived series, as its latest entry in the history has it."""

    entry: int
    series: str  # its source's
    recipe: str
    uid: str
    study: str
    accession: str

    @property
    def derived(self) -> int:
        return derived_series.key(hashed(self.series), self.recipe)


@dataclass(frozen=True)
class Listing:
    """What an archive says that it has of a derived series."""

    subject: bytes
    instances: dict[str, str]  # each with its SOP class


def targets(sql: sqlite3.Connection, series: str) -> list[Target]:
    """Each derived series of this source series, even one of which no image has been made yet."""
    found = (
        "SELECT id, series, settings, (SELECT max(derived_series) FROM history AS same WHERE (series, settings) = "
        "(history.series, history.settings)), study, accession FROM history WHERE id IN "
        "(SELECT max(id) FROM history WHERE series = ? AND settings != '' GROUP BY settings)"
    )
    return [Target(*row) for row in sql.execute(found, (series,))]


def follow_note(
    sql: sqlite3.Connection, files: Files, stored: Stored, plan: Plan, arrival: Arrival, claimed: Collection[int]
) -> list[str]:
    """Withdraw the derived images of the sources that a received note cites, and those that it cites itself.

    Returns the files that are no longer needed.
    """
    note = arrival.note
    assert note
    unneeded, cited = [], {hashed(instance) for instances in note.cited.values() for instance in instances}
    for series in _source_series(sql, note):
        for instance in note.cited.get(series, ()):
            derived_series.set_source_state(sql, series, instance, Source.REJECTED)
        known = decisions.of_series(sql, hashed(series))
        for target in targets(sql, series):
            closed = decisions.closed([one for one in known if one.derived == target.derived], stored, plan)
            made = derived_series.images(sql, hashed(series), target.derived)
            images = [image for image in made if {image.source, image.instance} & cited]
            unneeded += _drop_queued(sql, target, cited, closed, claimed)
            if not made and target.uid and series in note.cited:
                _give_up(sql, target)
            subject = note.subject if note.study == target.study else b""
            for name in sorted({*arrival.configured, *_holders(sql, images)} - closed):
                has_note = name in (*stored.senders, *plan.original_to)
                _reject(sql, files, target, name, images, note.reason, subject, cited if has_note else ())
            review.renew_review(sql, series, target.recipe)
    return unneeded


def note_dropped(sql: sqlite3.Connection, note: Stored) -> None:
    """Flag the derived series of a note that an operator has dropped, since its destination still shows it."""
    (recipe,) = sql.execute("SELECT settings FROM history WHERE id = ?", (note.entry,)).fetchone()
    derived_series.raise_flag(sql, note.series, recipe, Flag.NOT_WITHDRAWN)


def _source_series(sql: sqlite3.Connection, note: Note) -> list[str]:
    """Those that the note cites, and the sources of the derived series that it cites."""
    made = "SELECT series FROM history WHERE derived_series = ? AND study IN (SELECT value FROM json_each(?))"
    studies = json.dumps(sorted(note.studies))
    found = ([source for (source,) in sql.execute(made, (one, studies))] or [one] for one in note.cited if one)
    return sorted({series for sources in found for series in sources})


def _give_up(sql: sqlite3.Connection, target: Target) -> None:
    """Flag a derived series whose images are no longer on record, so that a person withdraws it."""
    if not ((row := derived_series.find(sql, target.derived)) and row.is_withdrawn):
        derived_series.raise_flag(sql, target.series, target.recipe, Flag.NOT_WITHDRAWN)


def _drop_queued(
    sql: sqlite3.Connection,
    target: Target,
    cited: Collection[int] | None,
    closed: Collection[str],
    claimed: Collection[int],
) -> list[str]:
    """Delete the queued derived images and filter items of the cited instances, or with None of all.

    An original that was kept back goes on instead. A delivery in hand is left to the guard. Returns the freed files.
    """

    def is_chosen(item: Item) -> bool:
        stored, to = item.stored, item.filtering.derived_to if item.filtering else [destination_of(item.queue)]
        is_cited = cited is None or hashed(stored.sop_instance) in cited or stored.source in cited
        is_derived = bool(item.filtering) or (stored.derived and not stored.is_own_note and item.id not in claimed)
        return is_cited and is_derived and not set(to) <= set(closed)

    entries = "SELECT id FROM history WHERE series = ? AND settings = ?"
    own = f"WHERE history_entry IN ({entries}) AND delay IS NOT '{Delay.PROPOSED}'"
    items, unneeded = list(filter(is_chosen, select_items(sql, own, (target.series, target.recipe)))), []
    for item in items:
        for name in item.filtering.fallback_to if item.filtering else ():
            unneeded += add_item(sql, item.stored, name, item.position, claimed)
    history.withdrew(sql, items)
    return unneeded + retire(sql, items)


def _holders(sql: sqlite3.Connection, images: Iterable[Image]) -> set[str]:
    return {name for image in images for name in ledger.holders(sql, image.instance)}


def _reject(
    sql: sqlite3.Connection,
    files: Files,
    target: Target,
    destination: str,
    images: list[Image],
    reason: str,
    subject: bytes,
    told: Collection[int],
) -> None:
    """Cite each image that the destination has or may have, unless it is `told` of that one by another's note.

    An archive may refuse a whole note over one instance that it lacks, so the doubtful ones get a note of their own.
    """
    sure: list[str] = []
    doubtful: list[str] = []
    for image in images:
        there = ledger.taken(sql, image.instance, destination)
        ledger.note_rejected(sql, image.instance, hashed(target.series), destination)
        if not there.rejected and image.instance not in told:
            (sure if there.version else doubtful if there.offered else []).append(image.uid)
    row = derived_series.find(sql, target.derived)
    for instances in (sure, doubtful):
        if instances and row:
            _queue_note(
                sql,
                files,
                target,
                destination,
                reason,
                Listing(subject or row.subject, dict.fromkeys(instances, row.sop_class)),
            )


def _queue_note(
    sql: sqlite3.Connection, files: Files, target: Target, destination: str, reason: str, cited: Listing
) -> None:
    """Make a note, and queue it. Its file and its name are synced before the commit that lists it."""
    note = new_note(reason, cited.subject, target.uid, cited.instances, time.time())
    save(note, path := files.new())
    sync(path)
    files.sync_names()
    stored = Stored(
        file=path.name,
        sop_class=note.SOPClassUID,
        sop_instance=note.SOPInstanceUID,
        syntax=note.file_meta.TransferSyntaxUID,
        study=target.study,
        series=target.series,
        accession=target.accession,
        modality=note.Modality,
        sender=MAKER,
        decoded_bytes=0,
        received_at=time.time(),
        digest=hashlib.sha256(path.read_bytes()).digest()[:16],
        derived=True,
        size=path.stat().st_size,
        version=1,
        entry=target.entry,
    )
    add_item(sql, stored, destination, last_item(sql) + 1, ())
    detail = f"rejection note: {REASONS[reason]}"
    history.note_event(sql, _WITHDRAWN, detail, target.entry, destination, len(cited.instances))


class Withdrawal:
    """What `quietscan withdraw` does in the spool, beside a running node or without one."""

    def __init__(self, database: Database, files: Files) -> None:
        self._database, self._files = database, files

    def target(self, series: str, recipe: str) -> Target:
        with self._database.reading() as sql:
            return next(target for target in targets(sql, series) if target.recipe == recipe)

    def former(self, target: Target) -> list[Target]:
        """It in each other study in which it was made, before a correction moved its source."""
        found = "SELECT study, max(accession) FROM history WHERE (series, derived_series) = (?, ?) GROUP BY study"
        with self._database.reading() as sql:
            studies = sql.execute(found, (target.series, target.uid)).fetchall() if target.uid else []
        return [replace(target, study=study, accession=number) for study, number in studies if study != target.study]

    def stop(self, target: Target, configured: Collection[str]) -> None:
        """Drop its queued images, and let no more be made or sent. It stays flagged until `finish`."""
        with self._database.transaction() as sql:
            derived_series.raise_flag(sql, target.series, target.recipe, Flag.NOT_WITHDRAWN)
            sql.execute("UPDATE derived_series SET is_withdrawn = TRUE WHERE id = ?", (target.derived,))
            unneeded = _drop_queued(sql, target, None, (), ())
            for image, name in product(derived_series.images(sql, hashed(target.series), target.derived), configured):
                ledger.note_rejected(sql, image.instance, hashed(target.series), name)
            history.note_event(sql, _WITHDRAWN, "no more of it is made or sent", target.entry)
        self._files.remove(*unneeded)

    def destinations(self, target: Target) -> list[str]:
        """The destinations that have had any of it, or may have."""
        delivered = (
            "SELECT queue FROM history_counts WHERE derived AND count AND state IN ('delivered', 'committed') "
            "AND entry IN (SELECT id FROM history WHERE series = ? AND settings = ?)"
        )
        with self._database.reading() as sql:
            names = {name for (name,) in sql.execute(delivered, (target.series, target.recipe))}
            images = derived_series.images(sql, hashed(target.series), target.derived)
            return sorted(names | _holders(sql, images))

    def reject(self, target: Target, destination: str, listing: Listing | None) -> bool:
        """Queue a note for what the archive lists, or else for what the node has sent it. False if neither is known."""
        with self._database.transaction() as sql:
            images = derived_series.images(sql, hashed(target.series), target.derived)
            if listing and listing.instances:
                _queue_note(sql, self._files, target, destination, QUALITY, listing)
            elif not listing:  # a note that has gone before goes again
                for image in images:
                    ledger.note_rejected(sql, image.instance, hashed(target.series), destination, False)
            told = [image.instance for image in images] if listing else ()
            _reject(sql, self._files, target, destination, images, QUALITY, b"", told)
            for instance in listing.instances if listing else ():
                ledger.note_rejected(sql, hashed(instance), hashed(target.series), destination)
        return bool(listing or images)

    def notes(self, chosen: Collection[Target]) -> list[Item]:
        """Their rejection notes that have yet to be delivered."""
        own = "WHERE history_entry IN (SELECT value FROM json_each(?)) AND queue NOT LIKE '%:commitment'"
        with self._database.reading() as sql:
            items = select_items(sql, own, (json.dumps([target.entry for target in chosen]),))
            return [item for item in items if item.stored.is_own_note]

    def finish(self, target: Target) -> None:
        """Clear its flag. Call once a note is queued for every destination that has it."""
        with self._database.transaction() as sql:
            sql.execute("UPDATE derived_series SET flag = '' WHERE id = ?", (target.derived,))
            review.renew_review(sql, target.series, target.recipe)
