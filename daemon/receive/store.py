"""One object: from the socket to the spool."""

import errno
import hashlib
import os
import sqlite3
import time
from dataclasses import replace
from pathlib import Path

from .. import MB
from ..dicom.encoding import file_opening
from ..dicom.header import Damaged, Header, read_header
from ..dicom.values import text
from ..retrievals import Retrieval
from ..stage import Shared
from .admit import CANNOT_UNDERSTAND, OUT_OF_RESOURCES, Incoming, NotStored, admit

_WAIT_FOR_ROOM_S = 5  # less than any archive waits for a status
_MAX_UNCOLLECTED = 16
_MOST_PIECES = 128


class NotWanted(NotStored):
    """It concerns a fetch alone, which asks again or has been given up. The node is in no trouble."""

    def __init__(self, explanation: str) -> None:
        super().__init__(OUT_OF_RESOURCES, "", explanation)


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
