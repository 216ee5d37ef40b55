"""How long the node keeps asking for commitment, on the spool alone and a simulated clock."""

import shutil
import time
from collections import deque
from contextlib import closing

import pytest

from quietscan.daemon.spool.commitments import OPEN_ASKS, Outcome
from quietscan.daemon.spool.records import Reference, Selection
from quietscan.daemon.spool.spool import Spool
from rig.catalogue import ct
from rig.scripted import send

HOUR, TIMEOUT_S = 3600, 600


class Archive:
    """Stores whatever is waiting for it, and answers each ask as a test tells it to."""

    def __init__(self, spool, monkeypatch):
        self.spool, self.now, self.copies, self.asks = spool, 0, 0, 0
        wall, monotonic = time.time(), time.monotonic()
        monkeypatch.setattr(time, "time", lambda: wall + self.now)
        monkeypatch.setattr(time, "monotonic", lambda: monotonic + self.now)

    def run(self, answer, hours, lag_s=0):
        """`answer(now)` is a Failure Reason, 0 for committed, or None for no report. Returns the last outcome."""
        commitments, reports = self.spool.commitments, deque()
        while self.now < hours * HOUR:
            with self.spool.queues.claim("pacs", 0) as item:
                if item:
                    self.copies += 1
                    self.spool.queues.await_commitment(item)
            if items := commitments.due("pacs"):
                self.asks += 1
                commitments.asking(items, uid := f"1.2.{self.asks}")
                commitments.asked(uid, TIMEOUT_S)
                reference = Reference(items[0].stored.sop_class, items[0].stored.sop_instance)
                reports.append((self.now + lag_s, uid))
            while reports and reports[0][0] <= self.now:
                uid, code = reports.popleft()[1], answer(self.now)
                if code is not None:
                    failed = {reference: code} if code else {}
                    outcomes = commitments.reported("pacs", uid, {reference}, failed, TIMEOUT_S)
                    for outcome in (Outcome.COMMITTED, Outcome.HELD):
                        if outcomes[outcome]:
                            return outcome
            self.now += 1 if self.now < 120 else 100
        return None


@pytest.fixture
def archive(stand, monkeypatch, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp() / "one-waiting-image"
    if not folder.exists():
        node = stand.node(stand.pacs(), rules=[], spool={"path": str(folder)}).start()
        send(node, [ct()])
        node.kill()
    with closing(Spool.take(shutil.copytree(folder, stand.folder / "spool"))) as spool:
        yield Archive(spool, monkeypatch)


@pytest.mark.parametrize(
    ("code", "needs_s"), [(0x0112, 20), (0x0112, 3000), (0x0110, 20), (0x0110, 6 * HOUR), (0x0213, 30 * HOUR)]
)
def test_a_pacs_that_needs_time_gets_one_copy_and_is_not_kept_waiting(archive, code, needs_s):
    assert archive.run(lambda now: code if now < needs_s else 0, hours=40) is Outcome.COMMITTED
    assert archive.copies == 1 and archive.now <= min(1.5 * needs_s, needs_s + TIMEOUT_S + 100)
    assert archive.asks < 20 + needs_s / TIMEOUT_S


def test_an_image_that_the_pacs_has_lost_is_sent_again_after_an_hour(archive):
    assert archive.run(lambda now: 0x0112 if archive.copies == 1 else 0, hours=2) is Outcome.COMMITTED
    assert archive.copies == 2 and archive.now > HOUR


@pytest.mark.parametrize(("code", "copies", "hours"), [(0x0112, 3, 3), (0x0119, 1, 0), (0x0122, 1, 0)])
def test_a_failure_that_lasts_or_cannot_pass_holds_the_image(archive, code, copies, hours):
    assert archive.run(lambda now: code, hours=5) is Outcome.HELD
    (held,) = archive.spool.admin.find(Selection())
    assert (held.queue, held.cause, archive.copies, archive.now // HOUR) == ("pacs", "not_committed", copies, hours)
    assert f"{code:04X}" in held.reason


def test_unanswered_asks_leave_a_bounded_number_of_rows(archive):
    assert archive.run(lambda now: None, hours=50) is None
    with archive.spool.database.reading() as sql:
        assert sql.execute("SELECT count(*) FROM asked").fetchone()[0] == OPEN_ASKS
    assert archive.asks > 290 and archive.copies == 1


def test_a_report_that_always_comes_hours_late_is_still_taken(archive):
    assert archive.run(lambda now: 0, hours=20, lag_s=5 * HOUR) is Outcome.COMMITTED
    assert archive.copies == 1
