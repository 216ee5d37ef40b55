"""One C-STORE: from the socket to the spool."""

import hashlib
import sqlite3
import time
from datetime import date, timedelta
from pathlib import Path

from .. import MB
from ..denoise.eligibility import SkipReason, is_own_output
from ..dicom.encoding import file_opening
from ..dicom.fingerprint import fingerprint
from ..dicom.header import Damaged, decoded_bytes, read_header
from ..dicom.values import text
from ..dimse.association import Association, Message
from ..observe import logs
from ..route import Filtering, Origin, Plan, route
from ..spool.queue.intake import Admitted
from ..spool.records import Arrival, Stored, framing_of
from ..stage import Shared
from .admission import Caller

OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0xA700, 0xC000
_WARN_EVERY_S, _MAX_ECHOING_SENDERS = 60, 64


class NotStored(Exception):
    """The sender is told so, and keeps its copy."""

    def __init__(self, status: int, label: str, explanation: str) -> None:
        super().__init__(explanation)
        self.status, self.label = status, label


def store(
    shared: Shared, association: Association, request: Message, caller: Caller, path: Path | None
) -> tuple[str, ...]:
    """When this returns, the object is safe, and it gives the queues that have gained an item.

    `path` is an empty file in the spool, if one is at hand. Raises NotStored, or DimseError if the transfer broke off.
    """
    limit = shared.config.limits.object_mb * MB
    try:
        try:
            _require_space(shared)
            path = path or shared.spool.files.new()
            digest = _write(shared, association, request, path, limit)
            admitted = admit(shared, path, digest, caller.origin, caller.address, association)
            path = None
            return admitted.queues
        except Damaged as error:
            raise NotStored(CANNOT_UNDERSTAND, "damaged", str(error)) from None
        except (OSError, sqlite3.Error) as error:
            explanation = f"the spool cannot be written: {getattr(error, 'strerror', None) or error}"
            raise NotStored(OUT_OF_RESOURCES, "spool_error", explanation) from None
        finally:
            if path:
                path.unlink(missing_ok=True)
    except NotStored:
        for _ in association.data(limit):  # a sender reads no status until it has sent everything
            pass
        raise


def require_sendable(*uids: str) -> None:
    """A UID need not be valid, but one that does not fit in a C-STORE could never be delivered."""
    if not all(0 < len(uid) <= 64 and uid.isascii() and uid.isprintable() and "\\" not in uid for uid in uids):
        raise Damaged("its SOP Class or Instance UID is missing or cannot be sent on")


def _require_space(shared: Shared) -> None:
    if shared.spare_bytes() < 0:
        raise NotStored(OUT_OF_RESOURCES, "disk_full", "the spool's disk is nearly full")


def _write(shared: Shared, association: Association, request: Message, path: Path, limit: int) -> bytes:
    digest, unchecked = hashlib.sha256(), 0
    instance = request.command.text("AffectedSOPInstanceUID")[:66]  # enough for `require_sendable` to refuse it
    with path.open("wb", buffering=MB) as file:  # one write for a whole slice costs the kernel less than several
        file.write(file_opening(request.context.sop_class, instance, request.context.syntax))
        for fragment in association.data(limit):
            file.write(fragment)
            digest.update(fragment)
            if (unchecked := unchecked + len(fragment)) > MB:
                _require_space(shared)
                unchecked = 0
    return digest.digest()[:16]


def admit(
    shared: Shared,
    path: Path,
    digest: bytes,
    origin: Origin,
    address: str,
    association: object,
    background: bool = False,
) -> Admitted:
    """Take charge of a file in the spool that opens with `file_opening`. Raises Damaged or NotStored."""
    header = read_header(path)
    attributes, config = header.attributes, shared.config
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
        framing=framing_of(header),
        address=address,
        party="".join(f"\\{name}" for name in sorted(origin.destinations)) or origin.calling,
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
        association=association,
        station=text(attributes, "StationName")[:64],
    )
    admitted = shared.spool.queues.admit(stored, shared.spool.pins.with_database_copy(plan), arrival)
    shared.metrics.received.labels(stored.modality if stored.modality in ("CT", "NM") else "other").inc()
    if isinstance(plan.treatment, SkipReason):
        shared.note_passed(stored, plan.treatment)
    _report_loops(shared, stored, arrival, admitted)
    return admitted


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
