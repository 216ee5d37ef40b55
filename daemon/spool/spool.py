"""Opening the spool, as its node or as a visitor."""

import os
import sqlite3
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from .commitments import Commitments
from .databases import SiteDatabases
from .derived.withdrawal import Withdrawal
from .history.reader import History
from .queue.admin import QueueAdmin
from .queue.overview import Overview
from .queue.queues import Queues
from .queue.room import Room
from .queue.rounds import wait_afresh
from .queue.upkeep import Upkeep
from .records import SpoolError
from .store.database import FORMAT_VERSION, Database, damaged, last_item
from .store.files import Files, sync
from .store.migration import migrate


class Spool:
    def __init__(self, files: Files, database: Database) -> None:
        self.files, self.database = files, database
        self.queues, self.upkeep, self.room = Queues(database, files), Upkeep(database, files), Room(database)
        self.history, self.overview = History(database), Overview(database)
        self.databases = SiteDatabases(database, files)
        self.admin, self.withdrawal = QueueAdmin(database, files), Withdrawal(database, files)
        self.commitments = Commitments(database, files)

    @classmethod
    def take(cls, root: Path) -> Self:
        """For the node: create or lock the spool, and clear up after a crash."""
        files = Files(root)
        try:
            files.take()
            # A new database would know none of the files, and the sweep would take them all for orphans.
            database = Database(files, may_create=files.is_empty())
            sync(root)
        except OSError as error:
            raise SpoolError(f"{root}: {error.strerror}; set spool.path to a folder that this user may write") from None
        with database.reading() as sql:
            if database.format and last_item(sql) < files.high_water_mark() and not files.is_empty():
                raise damaged(files.database, "its latest entries are lost")
        migrate(database, files)
        with suppress(sqlite3.OperationalError):  # one of the last run's syncs may have failed
            database.rewrite_log()
        with database.transaction() as sql:
            database.clock.save(sql)
            sql.execute(
                "UPDATE items SET not_before = 0, failures = 0, reason = iif(delay IS NULL, reason, ''), delay = NULL, "
                "due_at = min(due_at, ?) WHERE not_before != 0 AND ifnull(delay, 'repeat') = 'repeat'",
                (time.time(),),
            )
            wait_afresh(sql)
            sql.execute("UPDATE requests SET not_before = 0")
        # Only now is all that the last run committed surely synced. The transaction keeps commands from adding a file.
        with database.transaction() as sql:
            files.set_high_water_mark(last_item(sql))
            files.sweep(lambda file: sql.execute("SELECT 1 FROM objects WHERE file = ?", (file,)).fetchone())
        files.keep_ballast()
        return cls(files, database)

    @classmethod
    def visit(cls, root: Path) -> Self:
        """Open the spool for a command, whether or not the node is running. Raises SpoolError."""
        files = Files(root)
        if not os.access(files.database, os.R_OK | os.W_OK):
            with suppress(PermissionError):
                if not files.database.exists():
                    raise SpoolError(f"{root}: there is no spool here; has the node run with this configuration?")
            raise SpoolError(f"{root}: the spool is private to the node's user; run this as that user")
        database = Database(files, may_create=False)
        if database.format < FORMAT_VERSION:
            if not files.lock():
                database.close()
                raise SpoolError(f"{root}: an older quietscan is still running on it; restart the node first")
            try:
                migrate(database, files)
            finally:
                files.release()
        return cls(files, database)

    def close(self) -> None:
        self.queues.sync()
        self.database.close()
        self.files.release()
