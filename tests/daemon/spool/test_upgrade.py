"""What users have stored opens whole in this release."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import astuple
from pathlib import Path

import psutil
import pytest

from needs import ROOT, missing
from quietscan.daemon.dicom.fingerprint import fingerprint, hashed
from quietscan.daemon.dicom.header import read_header
from quietscan.daemon.spool.derived.series import Flag
from quietscan.daemon.spool.history.records import Query
from quietscan.daemon.spool.queue.scheduler import Capacity
from quietscan.daemon.spool.records import Selection, SpoolError
from quietscan.daemon.spool.spool import Spool
from quietscan.daemon.spool.store.database import FORMAT_VERSION
from quietscan.daemon.spool.store.files import Files
from rig.catalogue import FIELD, ct, other, write
from rig.simulation import Image, Note

FORMATS = sorted(Path(__file__).parent.glob("spool_format_*.sql"))


def columns(database):
    with closing(sqlite3.connect(database)) as sql:
        return sorted(
            sql.execute("SELECT m.name, c.name FROM sqlite_master AS m LEFT JOIN pragma_table_info(m.name) AS c"),
            key=str,
        )


def restore(spool, script, changes=""):
    """The frozen samples hold the rows. The files are made here, and their sizes may differ with pydicom's version."""
    (spool / "objects").mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(spool / "spool.db")) as sql, sql:
        sql.executescript(script.read_text() + changes)
        for path in (spool / "objects").iterdir() if sql.execute("PRAGMA user_version").fetchone()[0] > 1 else ():
            sql.execute("UPDATE objects SET size = ? WHERE file = ?", (path.stat().st_size, path.name))


def test_a_spool_of_every_format_is_delivered_and_ends_up_in_todays_schema(stand):
    assert len(FORMATS) == FORMAT_VERSION
    Spool.take(stand.folder / "new").close()
    for script in FORMATS:
        pacs = stand.pacs().start()
        node = stand.node(pacs, rules=[])
        write(ct(1, size=16), node.spool / "objects/ct.dcm")
        write(other(2, size=16), node.spool / "objects/ot.dcm")
        write(ct(3), node.spool / "objects/never-acknowledged.dcm")
        restore(node.spool, script)
        (held,) = node.start().settle()
        assert held.cause == "refused" and node.run("queue", "retry", held.id).returncode == 0
        assert node.settle() == [] and node.empties()
        assert sorted(image.SeriesDescription for image in pacs.datasets()) == ["Chest", "Chest denoised low", "Other"]
        assert columns(node.spool / "spool.db") == columns(stand.folder / "new/spool.db")
        assert [(entry["received"], entry["outcome"]) for entry in history(node)] == [(1, "delivered")] * 2
        (row,) = json.loads(node.run("report", "--json", "--since", "2001-01").stdout)
        assert (row["modality"], row["protocol"], row["series"], row["denoised"]) == ("CT", None, 1, 1)


def history(node):
    return json.loads(node.run("history", "--json").stdout)


def test_what_format_1_knew_to_be_superseded_does_not_undo_its_correction_afterwards(tmp_path):
    restore(tmp_path, FORMATS[0], "UPDATE objects SET superseded = 1 WHERE file = 'ot.dcm';")
    with closing(Spool.take(tmp_path)) as spool:
        assert spool.queues.take("pacs", Capacity) is None
        assert [(item.id, item.cause) for item in spool.admin.find(Selection(state="held"))][1] == (3, "superseded")


def test_a_correction_that_was_taken_back_under_format_1_does_not_hold_the_image(tmp_path):
    earlier = """
    CREATE TEMP TABLE copy AS SELECT * FROM objects WHERE file = 'ot.dcm';
    UPDATE copy SET file = 'first.dcm', received_at = received_at - 2, superseded = 1;
    INSERT INTO objects SELECT * FROM copy;
    UPDATE copy SET file = 'second.dcm', received_at = received_at + 1, digest = x'00';
    INSERT INTO objects SELECT * FROM copy;
    """
    restore(tmp_path, FORMATS[0], earlier)
    with closing(Spool.take(tmp_path)) as spool:
        assert spool.queues.take("pacs", Capacity).stored.file == "ot.dcm"


def test_what_format_2_knew_of_versions_still_counts_and_what_it_held_as_a_loop_goes_on(tmp_path):
    restore(tmp_path, FORMATS[1], "UPDATE items SET state = 'held', cause = 'loop' WHERE id = 3;")
    with closing(Spool.take(tmp_path)) as spool, spool.database.reading() as sql:
        assert spool.queues.take("pacs", Capacity).id == 3
        known = sql.execute("SELECT attributes, pixel_encoding, pixels FROM versions").fetchall()
    assert (-9156592966139952709, 0, 3257032469) in map(tuple, known)
    path = FIELD / "ct_plain.dcm"  # whose fingerprint is still the one that format 2 gave it
    assert astuple(fingerprint(path, read_header(path))) == (7352899440998048171, 0, 370348701)


def test_a_command_migrates_a_spool_only_when_no_older_node_is_running_and_a_failure_leaves_it_whole(tmp_path):
    restore(tmp_path, FORMATS[0], "CREATE VIEW clock AS SELECT 1;")
    before, older = columns(tmp_path / "spool.db"), Files(tmp_path)
    older.take()
    with pytest.raises(SpoolError, match="restart the node first"):
        Spool.visit(tmp_path)
    older.release()
    with pytest.raises(sqlite3.Error):
        Spool.visit(tmp_path)
    assert columns(tmp_path / "spool.db") == before
    with closing(sqlite3.connect(tmp_path / "spool.db")) as sql:
        sql.execute("DROP VIEW clock")
    with closing(Spool.visit(tmp_path)) as spool:
        assert [item.id for item in spool.admin.find(Selection())] == [1, 2, 3]


def test_what_format_3_knew_is_not_put_through_the_steps_for_format_2(tmp_path):
    restore(tmp_path, FORMATS[2], "UPDATE versions SET pixel_encoding = 7, source = '1.2.3';")
    with closing(sqlite3.connect(tmp_path / "spool.db")) as sql:
        parties = sql.execute("SELECT party FROM objects").fetchall()
    with closing(Spool.take(tmp_path)) as spool, spool.database.reading() as sql:
        assert list(map(tuple, sql.execute("SELECT party FROM objects"))) == parties
        assert set(map(tuple, sql.execute("SELECT pixel_encoding, source FROM versions"))) == {(7, hashed("1.2.3"))}
        assert sql.execute("SELECT total(bytes) FROM holdings").fetchone()[0] == 3 * 1700


def test_a_series_that_an_earlier_release_began_stays_apart_and_is_flagged_when_it_cannot_follow(simulate, tmp_path):
    begun = "UPDATE history SET derived_series = '2.25.1', series = 'A' WHERE id = 1; UPDATE objects SET series = 'A';"
    begun += "INSERT INTO history_counts VALUES (1, 'pacs', 1, 'delivered', 1, 0);"
    restore(tmp_path / "spool", FORMATS[2], begun)
    node = simulate()
    assert [(entry.id, entry.derived_series) for entry in node.spool.history.find(Query(series="A"))] == [
        (3, ""),
        (1, "2.25.1"),
    ]
    node.spool.admin.drop(node.items())
    flags = []
    for arrivals in ([Image("A")], [Image("A", content="corrected")], [Note.of([Image("A")])]):
        node.receive(*arrivals, filtered=True)
        flags.append(next(node.spool.history.find(Query(ids=(1,)))).review.flag)
    assert flags == [Flag.NONE, Flag.OUTDATED, Flag.NOT_WITHDRAWN]


def test_the_rest_of_a_series_that_an_earlier_release_had_half_filtered_is_partial(stand):
    node = stand.node(stand.pacs().start(), rules=[])
    write(ct(1, size=16), node.spool / "objects/ct.dcm")
    write(other(2, size=16), node.spool / "objects/ot.dcm")
    half = "UPDATE history SET derived_series = '2.25.1' WHERE id = 1;"
    half += "INSERT INTO history_counts VALUES (1, 'filter', 0, 'denoised', 1, 0), (1, 'pacs', 1, 'delivered', 1, 0);"
    restore(node.spool, FORMATS[2], half)
    node.start().settle()
    (rest,) = (entry for entry in history(node) if entry["id"] == 3)
    assert (rest["outcome"], rest["lacking"]) == ("partial", 1)


def test_the_spool_works_with_sqlite_3_34_and_names_an_older_one(tmp_path, monkeypatch):
    with monkeypatch.context() as older, pytest.raises(SpoolError, match=r"the spool needs 3\.34 or later"):
        older.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
        Spool.take(tmp_path)
    old = Path(os.environ.get("QUIETSCAN_OLD_SQLITE", tmp_path), "lib/libsqlite3.so.0")
    if not old.exists():
        missing("needs SQLite 3.34 under $QUIETSCAN_OLD_SQLITE")
    ours = [one.path for one in psutil.Process().memory_maps() if "libsqlite3" in one.path]  # for the newer symbols
    run = "import sqlite3, sys, pytest; assert sqlite3.sqlite_version < '3.35'; sys.exit(pytest.main())"
    tests = ["tests/daemon/spool/test_derived_series.py", __file__, "-k", "derived_series or format_1 or format_2_knew"]
    environment = os.environ | {"LD_PRELOAD": " ".join([str(old), *ours])}
    done = subprocess.run(
        [sys.executable, "-c", run, "-q", "-p", "no:cacheprovider", "--basetemp", tmp_path / "old", *tests],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
