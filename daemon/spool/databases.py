"""The spool's copies of site databases, named by digest. A site may rebuild or delete its own at any time."""

import hashlib
import shutil
import threading
from dataclasses import replace
from pathlib import Path

from ..config.rules import check_database
from ..denoise.job import Settings
from ..route import Filtering, Plan
from .store.database import Database
from .store.files import Files, sync

_USED = (
    "SELECT 1 FROM derived_series WHERE database_digest = :digest UNION ALL SELECT 1 FROM items WHERE queue = 'filter' "
    "AND json_extract(filtering, '$.settings.database_digest') = :digest LIMIT 1"
)


class SiteDatabases:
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
        """Delete the copies that no rule, item or derived series needs."""
        with self._lock:
            for path in self._folder.glob("*.npz"):
                if path.stem not in self._digests.values():
                    with self._database.reading() as sql:
                        if not sql.execute(_USED, {"digest": path.stem}).fetchone():
                            path.unlink()

    def _path(self, digest: str) -> Path:
        return self._folder / f"{digest}.npz"

    def _copy_if_usable(self, source: Path, settings: Settings) -> str | None:
        """Copy a site database durably, and return its digest, or None if it is no database for this method.

        The copy is checked and not the source, which may be changing.
        """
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
