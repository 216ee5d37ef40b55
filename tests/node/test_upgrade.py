"""What users have stored opens whole in this release."""

import sqlite3
from contextlib import closing
from pathlib import Path

from quietscan.daemon.spool.database import FORMAT_VERSION
from quietscan.daemon.spool.spool import Spool
from rig.catalogue import ct, other, write

FORMATS = sorted(Path(__file__).parent.glob("spool_format_*.sql"))


def columns(database):
    with closing(sqlite3.connect(database)) as sql:
        return sorted(
            sql.execute("SELECT m.name, c.name FROM sqlite_master AS m LEFT JOIN pragma_table_info(m.name) AS c"),
            key=str,
        )


def test_a_spool_of_every_format_is_delivered_and_ends_up_in_todays_schema(stand):
    assert len(FORMATS) >= FORMAT_VERSION - 1
    Spool.take(stand.folder / "new").close()
    for script in FORMATS:
        pacs = stand.pacs().start()
        node = stand.node(pacs, rules=[])
        write(ct(1, size=16), node.spool / "objects/ct.dcm")
        write(other(2, size=16), node.spool / "objects/ot.dcm")
        write(ct(3), node.spool / "objects/never-acknowledged.dcm")
        with closing(sqlite3.connect(node.spool / "spool.db")) as sql:
            sql.executescript(script.read_text())
        (held,) = node.start().settle()
        assert held.cause == "refused" and node.run("queue", "retry", held.id).returncode == 0
        assert node.settle() == [] and node.files() == []
        assert sorted(image.SeriesDescription for image in pacs.datasets()) == ["Chest", "Chest denoised low", "Other"]
        assert columns(node.spool / "spool.db") == columns(stand.folder / "new/spool.db")
