"""One object: from the socket to the spool."""

import errno
import os
import shutil
import sqlite3
import struct
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from imagecodecs import deflate_adler32, deflate_crc32

from .. import MB
from ..dicom.encoding import file_opening
from ..dicom.header import Damaged, Header, read_header
from ..dicom.values import text
from ..retrievals import Originator, Retrieval
from ..spool.store.files import begin_sync
from ..stage import Shared
from .admit import CANNOT_UNDERSTAND, OUT_OF_RESOURCES, Incoming, NotStored, admit

_WAIT_FOR_ROOM_S = 5  # less than any archive waits for a status
_MAX_UNCOLLECTED = 16
_MOST_PIECES = 128
_GIVEN_UP = "the fetch that asked for it has ended"


class NotWanted(NotStored):
    """It concerns a fetch alone, which asks again or has been given up. The node is in no trouble."""

    def __init__(self, explanation: str) -> None:
        super().__init__(OUT_OF_RESOURCES, "", explanation)


def store(shared: Shared, incoming: Incoming, path: Path | None, originator: Originator) -> tuple[str, ...]:
    """When this returns, the object is safe, or is a fetch's spare copy. It gives the queues that have gained an item.

    `path` is an empty file in the spool whose name is synced, if one is at hand.
    Raises NotStored, or DimseError if the transfer broke off.
    """
    series = ""
    try:
        try:
            _require_space(shared)
            if path is None:
                path = shared.spool.files.new()
                shared.spool.files.sync_names()
            digest = _write(shared, incoming, path)
            header = read_header(path)
            series, instance = (text(header.attributes, key) for key in ("SeriesInstanceUID", "SOPInstanceUID"))
            retrieval, is_certain = shared.retrievals.matching(series, instance, incoming.origin, originator)
            queues: tuple[str, ...] = ()
            if retrieval and retrieval.is_for_folder and not is_certain:
                _copy_for_folder(shared, retrieval, instance, path)
                retrieval = None
            if retrieval is None:
                if shared.retrievals.are_all_we_take:
                    raise NotWanted("the node is not running, and this may be a routed image")
                queues = admit(shared, incoming, path, header, digest, background=False)
            elif retrieval.is_for_folder and retrieval.ended_at is not None:
                raise NotWanted(_GIVEN_UP)
            elif is_certain and not retrieval.needs(series, instance):
                shared.retrievals.note_arrival(retrieval, instance, is_of_series=series == retrieval.series)
                return ()
            elif retrieval.is_for_folder:
                _hand_to_folder(shared, retrieval, instance, path)
            else:
                queues = _admit_fetched(shared, retrieval, incoming, path, header, digest)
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
        fix = "restore or delete it in the archive" if refusal.label == "damaged" else "check the node"
        shared.retrievals.note_refusal(series, incoming.sop_instance, incoming.origin, originator, f"{refusal}; {fix}")
        for _ in incoming.data:  # a sender reads no status until it has sent everything
            pass
        raise


def _require_space(shared: Shared) -> None:
    if shared.spare_bytes() < 0:
        raise NotStored(OUT_OF_RESOURCES, "disk_full", "the spool's disk is nearly full")


def _write(shared: Shared, incoming: Incoming, path: Path) -> bytes:
    """Returns the data set's digest: two checksums and its length, which need only tell an instance's copies apart.

    One write for a whole slice costs the kernel less than several. The disk then works while the header is read.
    """
    instance = incoming.sop_instance[:66]  # enough for `require_sendable` to refuse it
    crc, adler, size, written = 0, 1, 0, 0
    pieces: list[bytes | memoryview] = [file_opening(incoming.sop_class, instance, incoming.syntax)]
    with path.open("wb", buffering=0) as file:
        for fragment in incoming.data:
            crc, adler = deflate_crc32(fragment, crc), deflate_adler32(fragment, adler)  # type: ignore[arg-type]
            size += len(fragment)
            pieces.append(fragment)
            if size - written > MB or len(pieces) == _MOST_PIECES:
                _write_all(file.fileno(), pieces)
                _require_space(shared)
                pieces, written = [], size
        _write_all(file.fileno(), pieces)
        begin_sync(file.fileno())
    return struct.pack("<LLQ", crc, adler, size)


def _write_all(descriptor: int, pieces: list[bytes | memoryview]) -> None:
    if os.writev(descriptor, pieces) < sum(map(len, pieces)):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _await_room(retrieval: Retrieval, has_room: Callable[[], bool]) -> None:
    """Holding back the status slows the archive to the pace at which its images leave the spool."""
    deadline = time.monotonic() + _WAIT_FOR_ROOM_S
    while not has_room():
        if retrieval.is_short_of_room or time.monotonic() > deadline:
            retrieval.is_short_of_room = True
            raise NotWanted("fetched images have their share of the spool")
        time.sleep(0.01)


def _hand_to_folder(shared: Shared, retrieval: Retrieval, instance: str, path: Path) -> None:
    _await_room(retrieval, lambda: len(retrieval.arrived) < _MAX_UNCOLLECTED)
    if not shared.retrievals.note_arrival(retrieval, instance, path):
        raise NotWanted(_GIVEN_UP)


def _copy_for_folder(shared: Shared, retrieval: Retrieval, instance: str, path: Path) -> None:
    """The image may be a routed one, so the folder neither gets its only copy nor causes it to be refused."""
    copy = shared.spool.files.new()
    try:
        shutil.copyfile(path, copy)
        _hand_to_folder(shared, retrieval, instance, copy)
        retrieval.doubted += 1
    except (NotWanted, OSError):
        copy.unlink()


def _admit_fetched(
    shared: Shared, retrieval: Retrieval, incoming: Incoming, path: Path, header: Header, digest: bytes
) -> tuple[str, ...]:
    _await_room(retrieval, shared.has_room_for_background)
    # Under whichever title the archive sends them, its images must not go back to it.
    origin = replace(incoming.origin, destinations=incoming.origin.destinations | {retrieval.source})
    queues = admit(
        shared,
        replace(incoming, origin=origin),
        path,
        header,
        digest,
        background=True,
        whole_fetch=retrieval.whole_fetch,
    )
    shared.retrievals.note_arrival(retrieval, text(header.attributes, "SOPInstanceUID"))
    return queues
