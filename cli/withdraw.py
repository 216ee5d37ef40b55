"""`quietscan withdraw`: taking derived series back from wherever they went, and saying what is still visible."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import Annotated, TypeVar

import typer
from pydicom import Dataset, uid

from quietscan.daemon.config.load import load_config
from quietscan.daemon.config.peers import has_title
from quietscan.daemon.config.schema import Config
from quietscan.daemon.deliver.channel import NeedsSyntax, NotDelivered, OutgoingInstance
from quietscan.daemon.deliver.delivery import open_channel
from quietscan.daemon.dicom.header import data_set_offset
from quietscan.daemon.dicom.rejection import SUBJECT, subject_of
from quietscan.daemon.dicom.uids import is_hashed_uid
from quietscan.daemon.dicom.values import text
from quietscan.daemon.fetch.archive import Archive
from quietscan.daemon.fetch.source import Declined, FetchError, Unavailable
from quietscan.daemon.spool.derived.withdrawal import Listing, Target
from quietscan.daemon.spool.history.records import Query, Series
from quietscan.daemon.spool.records import Item
from quietscan.daemon.spool.spool import Spool

from . import selectors
from .terminal import DEFAULT_CONFIG, CommandError, ConfigOption, counted, local_time, print_columns, say

_HEADINGS = ("SERIES", "RECEIVED", "STATION", "ACCESSION", "IMAGES", "WENT TO", "FILTER", "DERIVED SERIES UID")
_USUAL_CLASSES = {"NM": uid.NuclearMedicineImageStorage}
_Answer = TypeVar("_Answer")
_FORCE_HELP = "Also a scan's only copy; and end the alert for a series that you have removed by hand."
_SETTLE_S = 1  # an archive may act on a note only after it has answered


def withdraw(
    ids: selectors.Ids = None,
    config: ConfigOption = DEFAULT_CONFIG,
    accession: selectors.Accession = None,
    study: selectors.Study = None,
    series: selectors.Series = None,
    rule: selectors.Rule = None,
    sender: selectors.Sender = None,
    station: selectors.Station = None,
    identity: selectors.Identity = None,
    since: selectors.Since = None,
    before: selectors.Before = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the derived series.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    force: Annotated[bool, typer.Option("--force", help=_FORCE_HELP)] = False,
) -> None:
    """Withdraw derived series by rejection notes, and list what the archives still show. Originals are not touched."""
    query = selectors.query(ids, accession, study, series, rule, sender, station, identity, since, before)
    if query == Query() or "" in vars(query).values():
        raise CommandError("say which series: give their numbers, or choose them as for `quietscan history`")
    loaded = load_config(config, check_databases=False)
    with closing(Spool.visit(loaded.spool.path)) as spool, closing(_Archives(loaded)) as archives:
        chosen = _chosen(spool, query)
        print_columns([_HEADINGS, *(_row(spool, target, entry) for target, entry in chosen.items())])
        kept = [] if force else [one for one in chosen if _may_be_the_only_copy(spool, loaded, archives, one)]
        chosen = {target: entry for target, entry in chosen.items() if target not in kept}
        if dry_run:
            say(f"{len(chosen):,} derived series would be withdrawn")
            return
        if chosen and not yes:
            typer.confirm(f"Withdraw {len(chosen):,} derived series from every destination?", abort=True)
        for target in chosen:
            spool.withdrawal.stop(target, loaded.destinations)
        places = [(target, name) for target in chosen for name in spool.withdrawal.destinations(target)]
        uncited = {
            (target, name)
            for target, name in places
            if not spool.withdrawal.reject(target, name, archives.listing(name, target, chosen[target].modality)[0])
        }
        for target, name in list(places):
            for former in spool.withdrawal.former(target):
                if (listing := archives.listing(name, former, chosen[target].modality)[0]) is not None:
                    spool.withdrawal.reject(former, name, listing)
                else:
                    uncited.add((former, name))
                places.append((former, name))
        for target in chosen.keys() - {target for target, _ in uncited if not force}:
            spool.withdrawal.finish(target)
        unsent = _send_notes(spool, loaded, list(chosen))
        time.sleep(_SETTLE_S if places else 0)
        left = [line for place in places for line in _still_there(archives, *place, place in uncited, unsent)]
    for line in left:
        say(line)
    if left:
        raise CommandError(f"{len(left):,} of {counted(len(places), 'place')} need a person, as listed")
    if kept:
        raise CommandError(f"{len(chosen):,} derived series withdrawn, and {len(kept):,} kept, as listed")
    say(
        f"{len(chosen):,} derived series withdrawn; " + ("no destination shows any" if places else "none had been sent")
    )


def _chosen(spool: Spool, query: Query) -> dict[Target, Series]:
    """Each derived series once, with the entry that has the most of it."""
    found = list(spool.history.find(query))
    if missing := set(query.ids) - {entry.id for entry in found}:
        raise CommandError(f"no series {min(missing)} matches; `quietscan history` shows what there is")
    filtered = sorted((entry for entry in found if entry.recipe), key=lambda entry: entry.denoised)
    largest = {(entry.series, entry.recipe): entry for entry in filtered}
    if not largest:
        raise CommandError("no derived series matches; `quietscan history` shows what there is")
    in_order = sorted(largest.values(), key=lambda entry: -entry.id)
    return {spool.withdrawal.target(entry.series, entry.recipe): entry for entry in in_order}


def _may_be_the_only_copy(spool: Spool, config: Config, archives: "_Archives", target: Target) -> bool:
    """Whether a scan whose originals were not forwarded might be lost with this series. Says so if it might."""
    entries = list(spool.history.find(Query(series=target.series)))
    own = [entry for entry in entries if entry.recipe == target.recipe]
    denoised = max(entry.denoised for entry in own)
    forwarded = sum(max((at.originals.total() for at in one.at_destinations.values()), default=0) for one in entries)
    senders = (has_title(one, entry.sender) for entry in entries for one in config.destinations.values())
    if forwarded >= denoised or any(senders) or any(entry.sender in config.destinations for entry in entries):
        return False
    listed = [count for name in config.destinations if (count := archives.count_sources(name, target)) is not None]
    if max(listed, default=0) >= denoised:
        return False
    is_kept = bool(listed) or any(
        at.items["waiting"] + at.items["held"] for one in own for at in one.at_destinations.values()
    )
    advice = "It is kept; add --force if the originals are safe elsewhere" if is_kept else "Check that they are safe"
    say(f"series {own[0].id}: its originals were not forwarded, and no archive is known to have them. {advice}")
    return is_kept


def _row(spool: Spool, target: Target, entry: Series) -> tuple[object, ...]:
    about = entry.id, local_time(entry.first_at), entry.station, entry.accession, f"{entry.denoised:,}"
    return *about, ", ".join(spool.withdrawal.destinations(target)), entry.identity.partition(": ")[2], target.uid


class _Archives(ExitStack):
    """The destinations, as far as they answer queries. One that is unavailable is not asked again."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self._config = config
        self._open: dict[str, Archive] = {}
        self._unavailable: dict[str, str] = {}

    def listing(self, name: str, target: Target, modality: str = "") -> tuple[Listing | None, str]:
        """What it shows of the derived series, or else why that is not known."""
        return self._ask(name, lambda archive: _listing(archive, target, modality))

    def count_sources(self, name: str, target: Target) -> int | None:
        return self._ask(name, lambda archive: len(archive.instances(target.study, target.series)))[0]

    def _ask(self, name: str, query: Callable[[Archive], _Answer]) -> tuple[_Answer | None, str]:
        if name not in self._config.destinations:
            return None, "it is no longer configured"
        if name in self._unavailable:
            return None, self._unavailable[name]
        if name not in self._open:
            self._open[name] = self.enter_context(closing(Archive(self._config, name)))
        try:
            return query(self._open[name]), ""
        except FetchError as error:
            if isinstance(error, Unavailable):
                self._unavailable[name] = str(error)
            return None, str(error)


def _listing(archive: Archive, target: Target, modality: str) -> Listing:
    """Raises FetchError unless all that it lists is surely ours. An archive may ignore the series in a query."""
    instances = archive.instances(target.study, target.uid)
    if not instances:
        return Listing(b"", {})
    if not all(map(is_hashed_uid, instances)) or instances.keys() & archive.instances(target.study, target.series):
        raise Declined("it lists images in the derived series that the node cannot have made")
    study = archive.study(target.study, SUBJECT) or Dataset()
    if not all(text(study, keyword).isascii() for keyword in SUBJECT) and not text(study, "SpecificCharacterSet"):
        study.SpecificCharacterSet = "ISO_IR 192"
    usual = _USUAL_CLASSES.get(modality, uid.CTImageStorage)
    return Listing(subject_of(study), {instance: sop_class or usual for instance, sop_class in instances.items()})


def _send_notes(spool: Spool, config: Config, targets: list[Target]) -> list[Item]:
    """Wait for the node to deliver them, or with no node send them from here. Returns those that are left."""
    if spool.files.lock():
        for name in config.destinations:
            _send_directly(
                spool, config, name, [note for note in spool.withdrawal.notes(targets) if note.queue == name]
            )
    else:
        count, deadline = -1, 0.0
        while notes := [note for note in spool.withdrawal.notes(targets) if _is_going(note, config)]:
            if len(notes) != count:
                count, deadline = len(notes), time.monotonic() + config.destinations[notes[0].queue].timeout_s
            if time.monotonic() > deadline:
                break
            time.sleep(0.1)
    return spool.withdrawal.notes(targets)


def _is_going(note: Item, config: Config) -> bool:
    destination = config.destinations.get(note.queue)
    return destination is not None and not destination.paused and note.state == "waiting" and not note.failures


def _send_directly(spool: Spool, config: Config, name: str, notes: list[Item]) -> None:
    """After a failure, the rest stay queued for the node."""
    with closing(open_channel(config.destinations[name], config)) as channel:
        for note in (note for note in notes if _is_going(note, config)):
            stored, path = note.stored, spool.files.path(note.stored.file)
            try:
                channel.send(
                    OutgoingInstance(path, data_set_offset(path), stored.sop_class, stored.sop_instance, stored.syntax)
                )
            except (NotDelivered, NeedsSyntax):
                return
            spool.queues.delivered(note, archived=False)


def _still_there(archives: _Archives, target: Target, name: str, is_uncited: bool, unsent: list[Item]) -> Iterator[str]:
    listing, doubt = archives.listing(name, target)
    if listing and not listing.instances:
        return
    notes = [note for note in unsent if (note.queue, note.stored.entry) == (name, target.entry)]
    if is_uncited:
        note = "no note could be made without its list of images (--force ends the alert)"
    elif notes:
        note = f"its note is {notes[0].state} as item {notes[0].id}" + (notes[0].reason and f": {notes[0].reason}")
    else:
        note = "it has had the note"
    shown = f"still shows {counted(len(listing.instances), 'image')}" if listing else f"cannot be asked ({doubt})"
    where = f"accession {target.accession or '-'}, study {target.study}, series {target.uid}"
    yield f"{name} {shown}, and {note}. {'Remove' if listing else 'Look for'} it there: {where}"
