"""The queues under any order of arrivals, corrections, failures, crashes, reloads and operators' commands."""

import shutil
import tempfile
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from quietscan.daemon.spool.history_records import Query
from quietscan.daemon.spool.records import FILTER_QUEUE, Cause, commitment_queue
from quietscan.daemon.spool.rows import return_from_commitment
from quietscan.daemon.spool.scheduler import Capacity
from quietscan.daemon.spool.spool import Spool
from rig.simulation import Image, SimulatedSpool

NAMES = ("pacs", "old")
destinations = st.sampled_from(NAMES)
numbers = st.sampled_from([1, 1, 1, 2])
picks = st.integers(0, 7)
routes = st.sampled_from([["pacs"], ["old"], ["old", "pacs"]])
outcomes = st.sampled_from(["stored", "stored, to be committed", "stored, but the answer is lost", "failed", "refused"])


class QueueMachine(RuleBasedStateMachine):
    """An image's content is its version's number, so the model needs only to compare what each destination is sent."""

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.spool = SimulatedSpool(self.folder / "spool")
        self.latest = Counter()
        self.has = defaultdict(dict)  # by destination and UID: the image that it has
        self.owed = set()  # destination, UID and version
        self.in_hand = []

    @initialize(first_to=routes, then_to=routes, filtered=st.booleans(), outcome=outcomes)
    def an_image_is_corrected(self, first_to, then_to, filtered, outcome):
        self.scanner_sends(1, False, first_to, filtered)
        self.deliver("pacs", outcome)
        self.scanner_sends(1, True, then_to, filtered)

    @rule(number=numbers, is_correction=st.booleans(), to=routes, filtered=st.booleans())
    def scanner_sends(self, number, is_correction, to, filtered):
        self.latest[number] += is_correction
        image = Image("A", number, str(self.latest[number]))
        self.spool.clock.now += 1
        self.spool.receive(image, to=to, filtered=filtered)
        made = [image, replace(image, derived=True)] if filtered else [image]
        self.owed |= {(name, each.uid, int(each.content)) for name in to for each in made}

    @rule(name=destinations, pick=picks, encoding=st.sampled_from(["", "other"]))
    def destination_sends_back(self, name, pick, encoding):
        if kept := list(self.has[name].values()):
            image = replace(kept[pick % len(kept)], encoding=encoding)
            self.spool.receive(image, sender=name, to=NAMES, filtered=True, comes_from=(name,))

    @rule(queue=st.sampled_from([*NAMES, FILTER_QUEUE]))
    def claim(self, queue):
        if item := self.spool.take(queue, Capacity(4)):
            self.in_hand.append(item)

    @rule(name=destinations, outcome=outcomes)
    def deliver(self, name, outcome):
        self.spool.filter_all()
        while item := self.spool.take(name, Capacity(4)):
            self.settle(item, outcome)

    @precondition(lambda self: self.in_hand)
    @rule(pick=picks, outcome=outcomes)
    def finish(self, pick, outcome):
        self.settle(self.in_hand.pop(pick % len(self.in_hand)), outcome)

    def settle(self, item, outcome):
        queues = self.spool.queues
        if item.filtering and outcome.startswith("stored"):
            self.spool.finish_filtering(item)
            return
        with queues.holding(item):
            if outcome.startswith("stored"):
                self.store(item)
            if outcome == "stored":
                queues.delivered(item, archived=True)
            elif outcome == "stored, to be committed":
                queues.await_commitment(item)
            elif outcome == "refused":
                queues.hold(item, Cause.REFUSED, "refused", "")
            else:
                queues.defer(item, 5, "no answer in time", transient_failures=1)

    def store(self, item):
        image, has = self.spool.image_of(item), self.has[item.queue]
        assert int(image.content) >= int(has.get(image.uid, image).content), "a correction was undone"
        has[image.uid] = image

    @rule(name=destinations)
    def commitment_fails(self, name):
        with self.spool.spool.database.transaction() as sql:
            for item in self.spool.items(queue=name):
                if item.queue == commitment_queue(name):
                    return_from_commitment(sql, item, "not committed")

    @rule(kept=st.sets(destinations))
    def reload_without_commitment(self, kept):
        self.spool.spool.upkeep.reconcile(kept, [])
        for name in kept:
            self.spool.queues.release_held(name, Cause.DESTINATION_REMOVED)

    @rule(pick=picks, to=st.none() | destinations, everything=st.booleans())
    def operator_retries(self, pick, to, everything):
        items = self.spool.items()
        chosen = items if everything or not items else [items[pick % len(items)]]
        for item in chosen:
            if to and not item.filtering and not item.queue.startswith(to):
                image = self.spool.image_of(item)
                self.owed -= {(name, image.uid, int(image.content)) for name in NAMES if name != to}
        with closing(Spool.visit(self.spool.folder)) as visitor:
            visitor.admin.retry(chosen, to)

    @rule(stored_first=st.booleans())
    def crash(self, stored_first):
        for item in self.in_hand:
            if stored_first and not item.filtering:
                self.store(item)
        self.in_hand.clear()
        self.spool.restart()

    @rule()
    def time_passes(self):
        self.spool.clock.now += 6

    @invariant()
    def the_files_and_the_running_totals_agree_with_the_items(self):
        items = self.spool.items()
        assert {path.name for path in (self.spool.folder / "objects").iterdir()} == {i.stored.file for i in items}
        self.spool.queues.has_deliveries()  # which recounts after another process's change
        ready = "SELECT queue, batch, count(*) FROM items WHERE state = 'waiting' AND not_before = 0"
        with self.spool.spool.database.reading() as sql:
            counted = set(sql.execute(f"{ready} AND queue NOT LIKE '%:commitment' GROUP BY 1, 2"))
            assert set(sql.execute("SELECT queue, batch, ready FROM batches WHERE ready != 0")) == counted
            assert sql.execute("SELECT total(bytes) FROM holdings").fetchone()[0] == sum(i.stored.size for i in items)

    @invariant()
    def the_history_counts_as_queued_or_delivered_only_what_is(self):
        queued = Counter(
            key[:2] for key in {(i.stored.entry, i.queue, i.stored.sop_instance) for i in self.spool.items()}
        )
        for series in self.spool.spool.history.find(Query()):
            for name, at in series.at_destinations.items():
                marks = at.originals + at.derived
                assert marks["queued"] <= queued[series.id, name] and marks["delivered"] <= len(self.has[name])

    def teardown(self):
        """Once every trouble is over, each destination has what it was owed, or a later version."""
        try:
            self.crash(stored_first=False)
            for _ in range(3):
                self.spool.spool.admin.retry(self.spool.items())
                self.spool.filter_all()
                for name in NAMES:
                    while item := self.spool.take(name):
                        self.settle(item, "stored")
            assert self.spool.items() == []
            assert all(int(self.has[name][uid].content) >= version for name, uid, version in self.owed)
        finally:
            self.spool.close()
            shutil.rmtree(self.folder)


TestQueueMachine = QueueMachine.TestCase
TestQueueMachine.settings = settings(settings.get_profile("seeded"), max_examples=35, stateful_step_count=15)


@pytest.mark.parametrize("outcome", ["stored", "stored, but the answer is lost", "stored, to be committed"])
@pytest.mark.parametrize("way_back", ["moved", "retried", "commitment turned off", "commitment failed"])
def test_a_first_version_that_comes_back_to_the_queue_does_not_follow_its_correction(way_back, outcome):
    machine = QueueMachine()
    machine.an_image_is_corrected(["old" if way_back == "moved" else "pacs"], ["pacs"], True, "stored, to be committed")
    machine.deliver("pacs", outcome)
    if way_back == "commitment turned off":
        machine.reload_without_commitment(NAMES)
    elif way_back == "commitment failed":
        machine.commitment_fails("pacs")
    else:
        machine.operator_retries(0, "pacs", everything=True)
    assert "0" in {machine.spool.image_of(item).content for item in machine.spool.items(queue="pacs")}
    machine.teardown()  # which delivers everything, and checks each store
    assert [image.content for image in machine.has["pacs"].values()] == ["1", "1"]
