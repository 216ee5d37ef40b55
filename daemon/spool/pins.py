"""One series, one filter identity: a series keeps the settings and the site database that its first image met."""

import hashlib
import shutil
import sqlite3
import threading
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ..config.rules import check_database
from ..denoise.job import Settings
from ..route import Filtering, Plan
from .records import FILTER_QUEUE, Stored
from .store.database import Database
from .store.files import Files, sync
from .store.plans import decode_plan, encode_plan

PIN_S = 86400  # counted from the series' latest new image

_PIN = "pins WHERE series = ? AND rule = ? AND filter = ?"
_DIGEST = "json_extract(filtering, '$.settings.database_digest')"


def pinned(sql: sqlite3.Connection, stored: Stored, wanted: Filtering) -> tuple[Filtering, bool]:
    """The plan with the settings that its series began under. Call in the transaction that admits the image.

    Also returns whether this is a resend after a change of settings, for which `pin_anew` may yet bring in the new
    ones. A series that is fetched has been asked for whole, and gets them at once.
    """
    if not stored.series:
        return wanted, False
    key = stored.series, wanted.rule, wanted.settings.filter
    pin, plan = sql.execute(f"SELECT id, filtering FROM {_PIN}", key).fetchone() or (None, None)
    settings = decode_plan(plan).settings if plan else wanted.settings
    if not pin or (stored.background and settings != wanted.settings):
        return replace(wanted, settings=_pin(sql, stored.series, wanted, [stored.sop_instance])), False
    is_new = sql.execute("INSERT OR IGNORE INTO pinned VALUES (?, ?)", (pin, stored.sop_instance)).rowcount
    if is_new:
        sql.execute("UPDATE pins SET at = steady() WHERE id = ?", (pin,))
    return replace(wanted, settings=settings), not is_new and settings != wanted.settings


def pin_anew(sql: sqlite3.Connection, series: str, wanted: Filtering, resent: Collection[str]) -> Settings | None:
    """The series' new settings, if these instances are all that it has. Otherwise it keeps its old ones."""
    count = f"SELECT count(*) FROM pinned WHERE pin = (SELECT id FROM {_PIN})"
    is_whole = sql.execute(count, (series, wanted.rule, wanted.settings.filter)).fetchone()[0] == len(resent)
    return _pin(sql, series, wanted, resent) if is_whole else None


def _pin(sql: sqlite3.Connection, series: str, wanted: Filtering, instances: Collection[str]) -> Settings:
    key = series, wanted.rule, wanted.settings.filter
    sql.execute(f"DELETE FROM {_PIN}", key)
    plan = replace(wanted, settings=_with_agreed_names(sql, series, wanted.settings))
    pin = sql.execute("INSERT INTO pins VALUES (NULL, ?, ?, ?, ?, steady())", (*key, encode_plan(plan))).lastrowid
    sql.executemany("INSERT INTO pinned VALUES (?, ?)", ((pin, instance) for instance in instances))
    return plan.settings


def _with_agreed_names(sql: sqlite3.Connection, series: str, settings: Settings) -> Settings:
    """Two rules with one filter identity make one derived series, which keeps the first rule's names."""
    for (stored,) in sql.execute("SELECT filtering FROM pins WHERE series = ? ORDER BY id", (series,)).fetchall():
        other = decode_plan(stored).settings
        if _identity(other) == _identity(settings):
            return other
    return settings


def _identity(settings: Settings) -> tuple[str | None, ...]:
    return settings.filter, settings.method, settings.strength, settings.database_digest or settings.database


class Pins:
    """The spool's copies of site databases, named by digest. A site may then rebuild or delete its own at any time."""

    def __init__(self, database: Database, files: Files) -> None:
        self._database, self._folder = database, files.root / "databases"
        self._lock = threading.Lock()
        self._seen: dict[tuple[str, str], tuple[int, ...]] = {}  # by path and method: the file when last looked at
        self._digests: dict[tuple[str, str], str] = {}  # and its latest content that could be used

    def with_database_copy(self, plan: Plan) -> Plan:
        """The plan with the digest of its site database, which is copied first if it has changed."""
        if not isinstance(plan.treatment, Filtering) or not (settings := plan.treatment.settings).database:
            return plan
        settings = replace(settings, database_digest=self.copy(settings))
        return replace(plan, treatment=replace(plan.treatment, settings=settings))

    def copy(self, settings: Settings) -> str | None:
        """The digest of the site database. While the file is missing or half written, its last good content counts."""
        assert settings.database
        source, key = Path(settings.database), (settings.database, settings.method)
        with self._lock:
            try:
                status = source.stat()
                state = (status.st_ino, status.st_size, status.st_ctime_ns)
                if self._seen.get(key) != state:
                    if digest := self._copy_if_usable(source, settings):
                        self._digests[key] = digest
                    self._seen[key] = state
            except (FileNotFoundError, PermissionError):
                pass
            return self._digests.get(key)

    def for_worker(self, settings: Settings) -> Settings:
        """The settings with the path of the copy. A plan that has no digest reads the site's own file."""
        if not settings.database_digest:
            return settings
        return replace(settings, database=str(self._path(settings.database_digest)))

    def forget_old(self) -> None:
        with self._database.transaction() as sql:
            sql.execute("DELETE FROM pins WHERE id IN (SELECT id FROM pins WHERE at < steady() - ? LIMIT 50)", (PIN_S,))
        with self._lock:
            unused = {path.stem: path for path in self._folder.glob("*.npz") if path.stem not in self._digests.values()}
            if not unused:
                return
            with self._database.reading() as sql:
                used = f"SELECT {_DIGEST} FROM pins UNION SELECT {_DIGEST} FROM items WHERE queue = ?"
                for digest in unused.keys() - {row[0] for row in sql.execute(used, (FILTER_QUEUE,))}:
                    unused[digest].unlink()

    def _path(self, digest: str) -> Path:
        return self._folder / f"{digest}.npz"

    def _copy_if_usable(self, source: Path, settings: Settings) -> str | None:
        """The copy is checked and not the source, which may be changing. It is on disk before any plan names it."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        unfinished = self._folder / "unfinished"
        try:
            shutil.copyfile(source, unfinished)
            with unfinished.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            check_database(unfinished, settings.method)
            sync(unfinished)
            unfinished.replace(self._path(digest))
            sync(self._folder)
            sync(self._folder.parent)
        except ValueError:
            return None
        finally:
            unfinished.unlink(missing_ok=True)
        return digest
