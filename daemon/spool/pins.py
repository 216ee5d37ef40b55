"""One series, one filter identity: a series keeps the settings and the site database that its first image met."""

import hashlib
import shutil
import sqlite3
import threading
import time
from dataclasses import replace
from pathlib import Path

from ..config.rules import check_database
from ..denoise.job import Settings
from ..route import Filtering, Plan
from .database import Database
from .files import Files, sync
from .plans import decode_plan, encode_plan
from .records import FILTER_QUEUE, Stored

PIN_S = 86400  # counted from the series' latest image

SCHEMA = """
-- The plan under which each recent series is being filtered, and the instances that have arrived under it.
CREATE TABLE pins (
    id INTEGER PRIMARY KEY, series TEXT NOT NULL, rule TEXT NOT NULL, filter TEXT NOT NULL,
    filtering TEXT NOT NULL, at REAL NOT NULL, UNIQUE (series, rule, filter)
);
CREATE TABLE pinned (
    pin INTEGER NOT NULL REFERENCES pins ON DELETE CASCADE, sop_instance TEXT NOT NULL,
    PRIMARY KEY (pin, sop_instance)
) WITHOUT ROWID;
"""

_DIGEST = "json_extract(filtering, '$.settings.database_digest')"


def pinned(sql: sqlite3.Connection, stored: Stored, rule: str | None, filtering: Filtering) -> Filtering:
    """The plan with the settings that its series began under. Call in the transaction that admits the image.

    An instance that arrives again begins the series anew, so that a resend after a change gets the new settings.
    """
    if not stored.series:
        return filtering
    key = (stored.series, rule or "", filtering.settings.filter)
    pin = sql.execute("SELECT id, filtering FROM pins WHERE series = ? AND rule = ? AND filter = ?", key).fetchone()
    if pin and sql.execute("INSERT OR IGNORE INTO pinned VALUES (?, ?)", (pin[0], stored.sop_instance)).rowcount:
        sql.execute("UPDATE pins SET at = ? WHERE id = ?", (stored.received_at, pin[0]))
        return replace(filtering, settings=decode_plan(pin[1]).settings)
    if pin:
        sql.execute("DELETE FROM pins WHERE id = ?", (pin[0],))
    filtering = replace(filtering, settings=_with_agreed_names(sql, stored.series, filtering.settings))
    added = sql.execute("INSERT INTO pins VALUES (NULL, ?, ?, ?, ?, ?)", (*key, encode_plan(filtering), time.time()))
    sql.execute("INSERT INTO pinned VALUES (?, ?)", (added.lastrowid, stored.sop_instance))
    return filtering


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
            sql.execute("DELETE FROM pins WHERE at < ?", (time.time() - PIN_S,))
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
