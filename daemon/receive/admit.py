"""One object that has been written to the spool: routing it, and taking charge of it."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path

from pydicom.uid import KeyObjectSelectionDocumentStorage

from .. import MB
from ..denoise.eligibility import is_own_output
from ..denoise.naming import series_description
from ..dicom.fingerprint import fingerprint
from ..dicom.header import Damaged, Header, decoded_bytes, read_whole
from ..dicom.rejection import Note, read_note, subject_of
from ..dicom.values import text
from ..observe import logs
from ..route import Filtering, Origin, Plan, route
from ..spool.queue.intake import Admitted
from ..spool.records import Arrival, Stored, framing_of
from ..stage import Shared
from .scans import scan_of

OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0xA700, 0xC000
_WARN_EVERY_S, _MAX_ECHOING_SENDERS = 60, 64
_MAX_NOTE_BYTES = 8 * MB  # some 25,000 citations


class NotStored(Exception):
    """The sender is told so, and keeps its copy."""

    def __init__(self, status: int, label: str, explanation: str) -> None:
        super().__init__(explanation)
        self.status, self.label = status, label


@dataclass(frozen=True)
class Incoming:
    sop_class: str
    sop_instance: str
    syntax: str
    data: Iterator[bytes | memoryview]  # the data set
    origin: Origin
    address: str
    transfer: object  # the same for all the objects of one association


def require_sendable(*uids: str) -> None:
    """A UID need not be valid, but one that does not fit in a C-STORE could never be delivered."""
    if not all(0 < len(uid) <= 64 and uid.isascii() and uid.isprintable() and "\\" not in uid for uid in uids):
        raise Damaged("its SOP Class or Instance UID is missing or cannot be sent on")


def admit(
    shared: Shared,
    incoming: Incoming,
    path: Path,
    header: Header,
    digest: bytes,
    background: bool,
    whole_fetch: int = 0,
) -> tuple[str, ...]:
    """Take charge of its file, which is written. Returns the queues that gain an item. Raises Damaged or NotStored.

    `background` says that it was fetched. `whole_fetch` is as in `Arrival`.
    """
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
        party="".join(f"\\{name}" for name in sorted(origin.destinations)) or f"{origin.calling:1}\\{incoming.address}",
        background=background,
        recent=text(attributes, "StudyDate") >= f"{date.today() - timedelta(days=1):%Y%m%d}",
    )
    require_sendable(stored.sop_class, stored.sop_instance)
    plan = route(header, origin, config.rules, config.destinations)
    _require_share(shared, stored, plan)
    is_ours = not plan.is_eligible and is_own_output(attributes)
    scan = scan_of(shared, header, stored, plan, is_ours)
    stored = replace(stored, station=scan.station)
    arrival = Arrival(
        fingerprint(path, header),
        called=origin.called.casefold(),
        rules=config.rules_hash,
        configured=config.destinations,
        from_archive=not origin.destinations.isdisjoint(config.archives),
        is_own_output=is_ours,
        association=incoming.transfer,
        scan=scan,
        whole_fetch=whole_fetch,
        name=series_description(attributes) if is_ours else "",
        subject=subject_of(attributes) if is_ours else b"",
        note=_rejection_note(stored, path),
    )
    admitted = shared.spool.queues.admit(stored, shared.spool.databases.with_database_copy(plan), arrival)
    shared.metrics.note_received(stored)
    if admitted.passed:
        shared.note_passed(stored, admitted.passed)
    _report_loops(shared, stored, arrival, admitted)
    return admitted.queues


def _rejection_note(stored: Stored, path: Path) -> Note | None:
    """A note that cannot be read is still passed on. Only a person can then withdraw what it should have."""
    if stored.sop_class != KeyObjectSelectionDocumentStorage:
        return None
    try:
        if stored.size > _MAX_NOTE_BYTES:
            raise Damaged("it is too large")
        return read_note(read_whole(path).attributes)
    except Damaged as error:
        fix = "if it is a rejection note, use `quietscan withdraw`"
        logs.warning("a key object selection cannot be read", calling=stored.sender, reason=error, fix=fix)
        return None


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
    if arrival.is_own_output and not stored.senders:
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
