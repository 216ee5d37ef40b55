"""Opening the spool, as its node or as a visitor."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Self

from .admin import QueueAdmin
from .commitments import Commitments
from .database import Database, damaged, last_item
from .files import Files, sync
from .queues import Queues
from .records import SpoolError


class Spool:
    def __init__(self, files: Files, database: Database) -> None:
        self.files, self._database = files, database
        self.queues = Queues(database, files)
        self.admin = QueueAdmin(database, files)
        self.commitments = Commitments(database, files)

    @classmethod
    def take(cls, root: Path) -> Self:
        """For the node: create or lock the spool, and clear up after a crash."""
        files = Files(root)
        try:
            files.take()
            # A new database would know none of the files, and the sweep would take them all for orphans.
            database = Database(files.database, may_create=files.is_empty())
            sync(root)
        except OSError as error:
            raise SpoolError(f"{root}: {error.strerror}; set spool.path to a folder that this user may write") from None
        with database.transaction() as sql:
            if last_item(sql) < files.high_water_mark() and not files.is_empty():
                raise damaged(files.database, "its latest entries are lost")
            files.set_high_water_mark(last_item(sql))
            sql.execute("UPDATE items SET not_before = 0, setbacks = 0 WHERE not_before != 0")
            sql.execute("UPDATE requests SET not_before = 0")
            files.sweep(lambda file: sql.execute("SELECT 1 FROM objects WHERE file = ?", (file,)).fetchone())
        return cls(files, database)

    @classmethod
    def visit(cls, root: Path) -> Self:
        """For a command, whether or not the node is running."""
        files = Files(root)
        if not os.access(files.database, os.R_OK | os.W_OK):
            with suppress(PermissionError):
                if not files.database.exists():
                    raise SpoolError(f"{root}: there is no spool here; has the node run with this configuration?")
            raise SpoolError(f"{root}: the spool is private to the node's user; run this as that user")
        return cls(files, Database(files.database, may_create=False))

    def close(self) -> None:
        self._database.close()
        self.files.release()
