"""One object: from the socket to the spool."""

import errno
import hashlib
import os
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path

from .. import MB
from ..denoise.eligibility import SkipReason, is_own_output
from ..dicom.encoding import file_opening
from ..dicom.fingerprint import fingerprint
from ..dicom.header import Damaged, Header, decoded_bytes, read_header
from ..dicom.values import text
from ..observe import logs
from ..retrievals import Retrieval
from ..route import Filtering, Origin, Plan, route
from ..spool.queue.intake import Admitted
from ..spool.records import Arrival, Stored, framing_of
from ..stage import Shared

OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0xA700, 0xC000
_WARN_EVERY_S, _MAX_ECHOING_SENDERS = 60, 64
_WAIT_FOR_ROOM_S = 5  # less than any archive waits for a status
_MAX_UNCOLLECTED = 16
_MOST_PIECES = 128


class NotStored(Exception):
    """The sender is told so, and keeps its copy."""

    def __init__(self, status: int, label: str, explanation: str) -> None:
        super().__init__(explanation)
        self.status, self.label = status, label


class NotWanted(NotStored):
    """It concerns a fetch alone, which asks again or has been given up. The node is in no trouble."""

    def __init__(self, explanation: str) -> None:
        super().__init__(OUT_OF_RESOURCES, "", explanation)


@dataclass(frozen=True)
class Incoming:
    sop_class: str
    sop_instance: str
    syntax: str
    data: Iterator[bytes | memoryview]  # the data set
    origin: Origin
    address: str
    transfer: object  # the same for all the objects of one association
    is_moved: bool  # its sender says that it answers a retrieval


def store(shared: Shared, incoming: Incoming, path: Path | None) -> tuple[str, ...]:
    """When this returns, the object is safe, and it gives the queues that have gained an item.

    `path` is an empty file in the spool whose name is synced, if one is at hand.
    Raises NotStored, or DimseError if the transfer broke off.
    """
    retrieval = None
    try:
        try:
            _require_space(shared)
            if path is None:
                path = shared.spool.files.new()
                shared.spool.files.sync_names()
            digest = _write(shared, incoming, path)
            header = read_header(path)
            series, instance = (text(header.attributes, key) for key in ("SeriesInstanceUID", "SOPInstanceUID"))
            retrieval = shared.retrievals.matching(series, instance, incoming.origin, incoming.is_moved)
            if retrieval:
                queues = _take_fetched(shared, retrieval, incoming, path, header, digest)
            elif shared.retrievals.are_all_we_take:
                raise NotWanted("the node is not running")
            else:
                queues = admit(shared, incoming, path, header, digest, background=False)
            path = None
            return queues
        except Damaged as error:
            raise NotStored(CANNOT_UNDERSTAND, "damaged", str(error)) from None
        except (OSError, sqlite3.Error) as error:
            explanation = f"the spool cannot be written: {getattr(error, 'strerror', None) or error}"
            raise NotStored(OUT_OF_RESOURCES, "spool_error", explanation) from None
        finally:
            if path:
                path.unlink(missing_ok=True)
    except NotStored as refusal:
        if retrieval:
            retrieval.refusal = str(refusal)
        for _ in incoming.data:  # a sender reads no status until it has sent everything
            pass
        raise


def require_sendable(*uids: str) -> None:
    """A UID need not be valid, but one that does not fit in a C-STORE could never be delivered."""
    if not all(0 < len(uid) <= 64 and uid.isascii() and uid.isprintable() and "\\" not in uid for uid in uids):
        raise Damaged("its SOP Class or Instance UID is missing or cannot be sent on")


def _require_space(shared: Shared) -> None:
    if shared.spare_bytes() < 0:
        raise NotStored(OUT_OF_RESOURCES, "disk_full", "the spool's disk is nearly full")


def _write(shared: Shared, incoming: Incoming, path: Path) -> bytes:
    """Returns the data set's digest. One write for a whole slice costs the kernel less than several."""
    instance = incoming.sop_instance[:66]  # enough for `require_sendable` to refuse it
    digest, size = hashlib.sha256(), 0
    pieces: list[bytes | memoryview] = [file_opening(incoming.sop_class, instance, incoming.syntax)]
    with path.open("wb", buffering=0) as file:
        for fragment in incoming.data:
            digest.update(fragment)
            pieces.append(fragment)
            if (size := size + len(fragment)) > MB or len(pieces) == _MOST_PIECES:
                _write_all(file.fileno(), pieces)
                _require_space(shared)
                pieces, size = [], 0
        _write_all(file.fileno(), pieces)
    return digest.digest()[:16]


def _write_all(descriptor: int, pieces: list[bytes | memoryview]) -> None:
    if os.writev(descriptor, pieces) < sum(map(len, pieces)):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _take_fetched(
    shared: Shared, retrieval: Retrieval, incoming: Incoming, path: Path, header: Header, digest: bytes
) -> tuple[str, ...]:
    """Holding back the status slows the archive to the pace at which its images leave the spool."""
    deadline, instance = time.monotonic() + _WAIT_FOR_ROOM_S, text(header.attributes, "SOPInstanceUID")
    while not (
        len(retrieval.arrived) < _MAX_UNCOLLECTED if retrieval.is_for_folder else shared.has_room_for_background()
    ):
        if retrieval.is_short_of_room or time.monotonic() > deadline:
            retrieval.is_short_of_room = True
            raise NotWanted("fetched images have their share of the spool")
        time.sleep(0.01)
    if retrieval.is_for_folder:
        if not shared.retrievals.note_arrival(retrieval, instance, path):
            raise NotWanted("the fetch has ended")
        return ()
    # Under whichever title the archive sends them, its images must not go back to it.
    origin = replace(incoming.origin, destinations=incoming.origin.destinations | {retrieval.source})
    queues = admit(shared, replace(incoming, origin=origin), path, header, digest, background=True)
    shared.retrievals.note_arrival(retrieval, instance, None)
    return queues


def admit(
    shared: Shared, incoming: Incoming, path: Path, header: Header, digest: bytes, background: bool
) -> tuple[str, ...]:
    """Take charge of its file, which is written. Raises Damaged or NotStored."""
    attributes, config, origin = header.attributes, shared.config, incoming.origin
    stored = Stored(
        file=path.name,
        sop_class=text(attributes, "SOPClassUID") or text(attributes, "MediaStorageSOPClassUID"),
        sop_instance=text(attributes, "SOPInstanceUID") or text(attributes, "MediaStorageSOPInstanceUID"),
        syntax=str(header.syntax),
        study=text(attributes, "StudyInstanceUID"),
        series=text(attributes, "SeriesInstanceUID"),
        accession=text(attributes, "AccessionNumber"),
        modality=text(attributes, "Modality")[:16],
        sender=origin.calling,
        decoded_bytes=min(max(decoded_bytes(attributes), 0), 1 << 62),
        received_at=time.time(),
        digest=digest,
        size=path.stat().st_size,
        framing=framing_of(header),
        address=incoming.address,
        party="".join(f"\\{name}" for name in sorted(origin.destinations)) or f"{origin.calling}\\{incoming.address}",
        background=background,
        recent=text(attributes, "StudyDate") >= f"{date.today() - timedelta(days=1):%Y%m%d}",
    )
    require_sendable(stored.sop_class, stored.sop_instance)
    plan = route(header, origin, config.rules, config.destinations)
    _require_share(shared, stored, plan)
    arrival = Arrival(
        fingerprint(path, header),
        origin.destinations,
        from_archive=not origin.destinations.isdisjoint(config.archives),
        is_own_output=is_own_output(attributes),
        association=incoming.transfer,
        station=text(attributes, "StationName")[:64],
    )
    admitted = shared.spool.queues.admit(stored, shared.spool.pins.with_database_copy(plan), arrival)
    shared.metrics.received.labels(stored.modality if stored.modality in ("CT", "NM") else "other").inc()
    if isinstance(plan.treatment, SkipReason):
        shared.note_passed(stored, plan.treatment)
    _report_loops(shared, stored, arrival, admitted)
    return admitted.queues


def _require_share(shared: Shared, stored: Stored, plan: Plan) -> None:
    """The sender keeps an image that any one of its destinations has no room for, so that none goes without it."""
    later = (*plan.treatment.derived_to, *plan.treatment.fallback_to) if isinstance(plan.treatment, Filtering) else ()
    for name in (destinations := dict.fromkeys((*plan.original_to, *later))):
        if shared.is_over_its_share(name):
            raise NotStored(OUT_OF_RESOURCES, "destination_full", f"the queue for {name} has its share of the spool")
    if not stored.background and shared.spool.room.sender_has_its_share(stored, destinations, shared.spare_bytes()):
        raise NotStored(OUT_OF_RESOURCES, "sender_full", "this sender's other series have its share of the spool")


def _report_loops(shared: Shared, stored: Stored, arrival: Arrival, admitted: Admitted) -> None:
    calling, address = stored.sender, stored.address
    shared.metrics.not_needed.labels("took_lately").inc(admitted.spared)
    if admitted.held:
        shared.note_held(*admitted.held, len(admitted.queues), calling=calling, address=address)
    if arrival.is_own_output and not arrival.destinations:
        shared.metrics.unknown_returns.inc()
        returns, now = shared.unknown_returns, time.time()
        if now - returns.get(calling, ("", 0))[1] > _WARN_EVERY_S:
            if len(returns) >= _MAX_ECHOING_SENDERS:
                returns.clear()
            returns[calling] = address, now
            entry = f"{{ae_title: {calling}, address: {address}}}"
            fix = f"if it is one, add {entry} to its sends_from, or its originals are sent back to it"
            event = "our own output came back from a sender that is no known destination"
            logs.warning(event, calling=calling, address=address, fix=fix)
