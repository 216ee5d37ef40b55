"""The spool's folder: its lock, its space, and files that survive a power cut."""

import ctypes
import fcntl
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ... import MB
from ..records import SpoolError

DEFAULT_RESERVE_BYTES = 1024 * MB
BALLAST_BYTES = 2 * MB
_SYNC_FILE_RANGE_WRITE = 2
_sync_file_range = getattr(ctypes.CDLL(None), "sync_file_range", lambda *_: 0)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def begin_sync(descriptor: int) -> None:
    """Start writing a file to disk, so that `sync` waits less. It makes nothing durable, and reports no error."""
    _sync_file_range(descriptor, ctypes.c_int64(0), ctypes.c_int64(0), _SYNC_FILE_RANGE_WRITE)


class Files:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.database = root / "spool.db"
        self.log = root / "spool.db-wal"
        self._objects = root / "objects"
        self._high_water = root / "last-item"
        self._ballast = root / "ballast.reserved"
        self._lock: int | None = None
        self._high_water_file: int | None = None

    def take(self) -> None:
        """Make the folder if need be, private to this user, and lock it until the process ends however it does."""
        missing = [folder for folder in (self._objects, *self._objects.parents) if not folder.exists()]
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._objects.mkdir(mode=0o700, exist_ok=True)
        for folder in missing:
            sync(folder.parent)
        if self.root.stat().st_uid == os.getuid() and not set(os.listdir(self.root)) - {"objects", "lost+found"}:  # noqa: PTH208
            self.root.chmod(0o700)  # an empty folder made for us; one that holds other things is not ours to close
        if not self.lock():
            raise SpoolError(f"{self.root}: in use by another node; give each node its own spool.path")

    def lock(self) -> bool:
        self._lock = os.open(self._objects, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.release()
        return self._lock is not None

    def release(self) -> None:
        for descriptor in (self._high_water_file, self._lock):
            if descriptor is not None:
                os.close(descriptor)
        self._high_water_file = self._lock = None

    def path(self, file: str) -> Path:
        return self._objects / file

    def new(self) -> Path:
        """An empty file under a name of our own making: nothing that a peer sent ever becomes part of a path."""
        path = self._objects / f"{os.urandom(16).hex()}.dcm"
        path.touch(mode=0o600, exist_ok=False)
        if self._lock is None and os.getuid() == 0:  # root's command, on the node's spool
            shutil.chown(path, self._objects.stat().st_uid)
        return path

    def sync_names(self) -> None:
        """Make the names of all files so far durable.

        A file's name and bytes are both synced before the commit that lists it, and its sender is answered only once
        that commit is synced too. So after a power cut every row has its whole file, and a file without a row was
        promised to nobody: `sweep` may delete it.
        """
        sync(self._objects)

    def remove(self, *files: str) -> None:
        """Delete files, once the commit that forgets them is synced. A crash in between leaves them for `sweep`."""
        for file in files:
            self.path(file).unlink(missing_ok=True)

    def set_high_water_mark(self, last_item: int) -> None:
        """Note, outside the database, how far it has got. Call after the sync, so that it is never ahead.

        SQLite drops a damaged or missing log without a word, and `sweep` would then take acknowledged images for
        orphans. The note needs no sync: should it be lost, all that goes with it is this check.
        """
        with suppress(OSError):
            if self._high_water_file is None:
                self._high_water_file = os.open(self._high_water, os.O_CREAT | os.O_WRONLY, 0o600)
            os.pwrite(self._high_water_file, last_item.to_bytes(8), 0)

    def high_water_mark(self) -> int:
        return int.from_bytes(self._high_water.read_bytes()) if self._high_water.exists() else 0

    def is_empty(self) -> bool:
        with os.scandir(self._objects) as entries:
            return next(entries, None) is None

    def sweep(self, is_known: Callable[[str], bool]) -> None:
        with os.scandir(self._objects) as entries:
            orphans = [entry.name for entry in entries if entry.name.endswith(".dcm") and not is_known(entry.name)]
        self.remove(*orphans)

    def keep_ballast(self) -> None:
        """Hold some space back. Should something else fill the disk, the database then has room to note deliveries."""
        with suppress(OSError):
            if self.free_bytes() > 4 * BALLAST_BYTES and not self._ballast.exists():
                self._ballast.touch(mode=0o600)
                self._ballast.write_bytes(os.urandom(BALLAST_BYTES))  # which no filesystem can compress away

    def give_up_ballast(self) -> None:
        with suppress(OSError):
            self._ballast.unlink()

    def give_up_ballast_if_full(self) -> bool:
        """Returns whether the disk is so full that the database should spare it."""
        try:
            free = self.free_bytes()
        except OSError:
            return False
        if free < BALLAST_BYTES // 4:
            self.give_up_ballast()
        return free < 2 * BALLAST_BYTES

    def free_bytes(self) -> int:
        return shutil.disk_usage(self._objects).free

    def space(self, min_free_mb: int | None) -> tuple[int, int]:
        """The bytes that are free, and the reserve: below it new images are refused, to leave room for the rest."""
        total, _, free = shutil.disk_usage(self._objects)
        return free, min_free_mb * MB if min_free_mb else min(DEFAULT_RESERVE_BYTES, max(total // 10, 16 * MB))
