"""Killed nodes, killed workers, and images that a worker cannot survive."""

import errno
import os
import re
import signal
import sqlite3
import subprocess
from contextlib import closing

import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from needs import program
from quietscan.daemon.dicom.header import read_header
from quietscan.daemon.spool.spool import Spool
from quietscan.daemon.spool.store import database
from quietscan.daemon.spool.store.database import FORMAT_VERSION
from rig.catalogue import assert_one_derived_series, ct, ct_series, source_of, write
from rig.kills import Outcome, kill_at_random
from rig.node import CT_RULE, Node
from rig.processes import until
from rig.scripted import send, send_files
from rig.tuned import TunedNode


def test_no_acknowledged_image_is_lost_to_kill_9(stand):
    outcome = kill_at_random(stand, kills=8, seed=5)
    assert outcome.acknowledged > 20
    assert outcome == Outcome(outcome.acknowledged, 0, 0, 1, 0, 0, 0)


class TracedNode(Node):
    def command(self):
        calls = "trace=openat,fsync,fdatasync,sendto,unlink,unlinkat"
        return [
            program("strace"),
            "-D",
            "-f",
            "--seccomp-bpf",
            "-y",
            "-e",
            calls,
            "-o",
            self.folder / "trace",
            *super().command(),
        ]


def traced(node, **steps):
    """The calls that match these patterns, by name, each with its thread."""
    assert node.stop() == 0
    lines = (node.folder / "trace").read_text().splitlines()
    return [(line.split()[0], step) for line in lines for step, pattern in steps.items() if re.search(pattern, line)]


def test_success_follows_the_syncs_of_the_name_the_file_and_the_row_and_a_file_outlasts_its_outcomes_sync(stand):
    pacs = stand.storescp()
    node = stand.add(TracedNode, pacs, rules=[]).start()
    send(node, ct_series(8))
    pacs.start()
    node.empties()
    calls = traced(
        node,
        made=r"openat\(.*\.dcm.*O_EXCL",
        name=r"sync\(.*objects>",
        file=r"sync\(.*\.dcm>",
        row=r"sync\(.*-wal>",
        sent=r'sendto\(.*, "\\4',
        removed=r"unlink.*\.dcm",
    )
    receiver = next(thread for thread, step in calls if step == "file")
    received = " ".join(step for thread, step in calls if thread == receiver and step != "removed") + " "
    assert re.fullmatch("((made )+name |file row sent )+", received)
    assert received.startswith("made name file")
    assert received.count("sent") == 8
    remover = [thread for thread, step in calls if step == "removed"][-1]
    assert re.fullmatch("(row (removed )*)+", " ".join(step for thread, step in calls if thread == remover) + " ")


def test_a_worker_that_is_stuck_dies_with_the_node(stand):
    node = stand.node(stand.pacs(), spawned=True).start().ready()
    (worker,) = node.workers()
    worker.send_signal(signal.SIGSTOP)
    node.kill()
    until(lambda: not worker.is_running() or worker.status() == "zombie", 10)


def lossless_jpeg(folder, spoil):
    subprocess.run([program("dcmcjpeg"), write(ct(), folder / "plain.dcm"), folder / "jpeg.dcm"], check=True)
    dataset = pydicom.dcmread(folder / "jpeg.dcm")
    dataset.PixelData = encapsulate([spoil(next(generate_frames(dataset.PixelData, number_of_frames=1)))])
    return write(dataset, folder / "spoiled.dcm")


def test_an_image_that_cannot_be_filtered_is_held_and_its_original_is_still_delivered(stand):
    path = lossless_jpeg(stand.folder, lambda stream: stream.replace(b"\xff\xc4", b"\xbf\xc4", 1))
    pacs = stand.pacs().start()
    picky = stand.pacs(syntaxes=[uid.ImplicitVRLittleEndian]).start()
    destinations = {"pacs": pacs.entry(), "picky": picky.entry()}
    node = stand.node(destinations=destinations, rules=[CT_RULE | {"forward_original": False}]).start()
    send_files(node, {path: read_header(path)})
    (good,) = send(node, [ct(2)])
    failed, untranscodable = node.settle()
    assert (failed.queue, failed.cause, untranscodable.queue) == ("filter", "filter_failed", "picky")
    assert "a compressed frame is corrupt" in failed.reason and "transcoding" in untranscodable.reason
    assert {source_of(dataset) or dataset.PixelData for dataset in pacs.datasets()} == {
        good,
        pydicom.dcmread(path).PixelData,
    }
    assert list(map(source_of, picky.datasets())) == [good]


def test_an_image_that_hangs_its_worker_is_held_and_can_be_retried(stand):
    pacs = stand.pacs().start()
    rules = [CT_RULE | {"forward_original": False}]
    node = stand.node(pacs, rules=rules, limits={"filter_timeout_s": 0.001}).start()
    sent = send(node, [ct(size=1024)])
    (held,) = node.settle()
    assert "gave no answer" in held.reason and pacs.uids() == sent
    assert node.ready().metric("worker_restarts_total") == 3 and len(node.workers()) == 1
    node.reload(limits={})
    assert node.run("queue", "retry", held.id).returncode == 0
    assert node.settle() == []
    assert_one_derived_series(pacs.datasets(), sent)


def test_a_file_that_vanishes_from_the_spool_is_held_and_not_sent_in_part(stand):
    pacs = stand.pacs()
    node = stand.node(pacs, rules=[]).start()
    send(node, [ct(1), ct(2), ct(3)])
    gone, cut, _ = node.files()
    gone.unlink()
    os.truncate(cut, 3000)
    pacs.start()
    assert [item.cause for item in node.settle()] == ["unreadable"] * 2 and len(pacs.kept) == 1


@pytest.mark.parametrize("harm", ["deleted", "emptied", "overwritten", "corrupt within", "log lost", "newer"])
def test_a_node_will_not_start_on_a_database_that_it_cannot_trust_and_deletes_nothing(stand, harm):
    node = stand.node(stand.pacs(), rules=[])
    Spool.take(node.spool).close()
    send(node.start(), [ct()])
    node.kill()
    database = node.spool / "spool.db"
    if harm == "log lost":
        (node.spool / "spool.db-wal").unlink()
    else:
        with closing(sqlite3.connect(database)) as sql:
            sql.execute(f"PRAGMA user_version = {FORMAT_VERSION + (harm == 'newer')}")
    whole = database.read_bytes()
    harmed = {"emptied": b"", "overwritten": b"garbage" * 999, "corrupt within": whole[:4096].ljust(len(whole), b"x")}
    database.write_bytes(harmed.get(harm, whole))
    if harm == "deleted":
        database.unlink()
    done = node.run("run")
    assert done.returncode == 1 and ("newer quietscan" if harm == "newer" else "A damaged spool") in done.stderr
    assert len(node.files()) == 1 and "Traceback" not in done.stderr


# Each fsync, each commit with whether SQLite syncs it, and each store, as a line in a file.
JOURNAL = """
import os, threading
from quietscan.daemon.deliver.cstore import DimseChannel
from quietscan.daemon.spool import ledger
def noting(function, words):
    def noted(*arguments):
        with open({!r}, "a") as journal:
            print(threading.current_thread().name.partition("-")[0], words(*arguments), file=journal)
        return function(*arguments)
    return noted
def mode(sql, *_):
    return "synced" if sql.execute("PRAGMA synchronous").fetchone()[0] == 2 else "unsynced"
os.fsync = noting(os.fsync, lambda fd: "file" if os.readlink(f"/proc/self/fd/{{fd}}").endswith(".dcm") else "names")
ledger.enter_derived = noting(ledger.enter_derived, lambda *_: "listed")
ledger.note_offered = noting(ledger.note_offered, mode)
DimseChannel.send = noting(DimseChannel.send, lambda *_: "sent")
"""


def test_a_derived_image_is_synced_before_it_is_listed_and_a_correction_is_on_record_before_it_is_sent(stand):
    journal = stand.folder / "journal"
    node = stand.add(TunedNode, stand.pacs().start(), constants={}, patch=JOURNAL.format(str(journal))).start()
    for patient in ("WRONG", "RIGHT"):
        send(node, [ct(size=16, PatientID=patient)])
        node.settle()
    lines = [line.split() for line in journal.read_text().splitlines()]
    assert [step for thread, step in lines if thread == "filter"] == ["file", "names", "listed"] * 2
    durable = [step for thread, step in lines if thread == "deliver" and step != "unsynced"]
    assert durable == ["sent", "sent", "synced", "sent", "synced", "sent"]


def test_after_a_failed_sync_no_file_goes_until_the_log_has_been_written_again(tmp_path, monkeypatch):
    """Linux reports a failed fsync once. The next one succeeds, and has written nothing."""

    def fail(path):
        monkeypatch.undo()
        raise OSError(errno.EIO, "Input/output error")

    with closing(Spool.take(tmp_path)) as spool, closing(sqlite3.connect(spool.files.database)) as reader:
        file = spool.files.new()
        spool.queues._recorder.commit(lambda sql: spool.database.clock.save(sql) or [file.name])
        reader.executescript("BEGIN; SELECT * FROM clock")  # which keeps the log from being rewritten
        spool.database._connection.execute("PRAGMA busy_timeout = 0")
        monkeypatch.setattr(database, "sync", fail)
        for _ in range(2):
            spool.queues.sync()
        with pytest.raises(sqlite3.OperationalError):
            spool.overview.try_commit()
        assert file.exists()
        reader.rollback()
        spool.queues.sync()
        assert not file.exists() and spool.files.log.stat().st_size == 0
