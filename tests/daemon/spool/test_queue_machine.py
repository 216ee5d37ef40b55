"""The queues under any order of arrivals, corrections, failures, crashes, reloads and operators' commands."""

import shutil
import tempfile
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from quietscan.daemon.deliver.channel import Refused, Unavailable
from quietscan.daemon.spool.history.records import Query
from quietscan.daemon.spool.queue.items import return_from_commitment
from quietscan.daemon.spool.records import Cause, commitment_queue
from quietscan.daemon.spool.spool import Spool
from rig.simulation import SYNTAXES, AnswerLost, Image, Simulation

NAMES = ("pacs", "old")
destinations = st.sampled_from(NAMES)
numbers = st.sampled_from([1, 1, 1, 2])
picks = st.integers(0, 7)
routes = st.sampled_from([("pacs",), ("old",), ("old", "pacs")])
ANSWERS = {"stored": None, "answer lost": AnswerLost("lost"), "failed": Unavailable("busy"), "refused": Refused("no")}
outcomes = st.sampled_from(list(ANSWERS))


class QueueMachine(RuleBasedStateMachine):
    """An image's Patient ID is its version's number, so the model needs only to compare what each destination is sent.

    The files are real, and so are the delivery stages. "pacs" is asked for commitment, and never gives it.
    What is owed here is originals: test_hospital_machine.py answers for the derived series.
    """

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.node = Simulation(self.folder / "spool", names=NAMES, committing=["pacs"])
        self.node.on_store, self.has = self.store, self.node.has
        self.latest = Counter()
        self.owed = set()  # destination, UID and version
        self.seen = []  # images that a destination has had, with its name

    def store(self, name, image):
        assert int(image.content) >= int(self.has[name].get(image.uid, image).content), "a correction was undone"
        self.seen.append((name, image))

    @initialize(first_to=routes, then_to=routes, filtered=st.booleans(), outcome=outcomes)
    def an_image_is_corrected(self, first_to, then_to, filtered, outcome):
        self.scanner_sends(1, False, first_to, filtered)
        self.time_passes(outcome, "failed", 1)
        self.scanner_sends(1, True, then_to, filtered)

    @rule(number=numbers, is_correction=st.booleans(), to=routes, filtered=st.booleans())
    def scanner_sends(self, number, is_correction, to, filtered):
        self.latest[number] += is_correction
        image = Image("A", number, str(self.latest[number]))
        self.node.clock.now += 0.001
        self.node.receive(image, to=to, filtered=filtered)
        self.owed |= {(name, image.uid, int(image.content)) for name in to}

    @rule(pick=picks, syntax=st.sampled_from(SYNTAXES))
    def destination_sends_back_any_version_that_it_has_had(self, pick, syntax):
        if self.seen:
            name, image = self.seen[pick % len(self.seen)]
            self.node.receive(replace(image, syntax=syntax), sender=name, to=NAMES, filtered=True, comes_from=(name,))

    @rule(pacs=outcomes, old=outcomes, seconds=st.sampled_from([0.005, 0.05, 1, 4]))
    def time_passes(self, pacs, old, seconds):
        """A short while leaves items in hand."""
        self.node.answers.update(pacs=lambda image: ANSWERS[pacs], old=lambda image: ANSWERS[old])
        self.node.wait(seconds)

    @rule(years=st.sampled_from([-1, 0, 1]))
    def clock_is_set(self, years):
        self.node.clock.wrong_by_s = years * 365 * 86400
        self.node.spool.upkeep.forget_old()

    @rule(name=destinations)
    def commitment_fails(self, name):
        with self.node.spool.database.transaction() as sql:
            for item in self.node.items(queue=name):
                if item.queue == commitment_queue(name):
                    return_from_commitment(sql, item, "not committed")

    @rule(kept=st.sets(destinations))
    def reload_without_commitment(self, kept):
        self.node.spool.upkeep.reconcile(kept, [])
        for name in kept:
            self.node.queues.release_held(name, Cause.DESTINATION_REMOVED)

    @rule(pick=picks, to=st.none() | destinations, everything=st.booleans())
    def operator_retries(self, pick, to, everything):
        items = self.node.items()
        chosen = items if everything or not items else [items[pick % len(items)]]
        for item in chosen:
            if to and not item.filtering and not item.queue.startswith(to):
                image = self.node.images[item.stored.file]
                self.owed -= {(name, image.uid, int(image.content)) for name in NAMES if name != to}
        with closing(Spool.visit(self.node.folder)) as visitor:
            visitor.admin.retry(chosen, to)

    @rule()
    def crash(self):
        self.node.restart()

    @invariant()
    def the_files_and_the_running_totals_agree_with_the_items(self):
        items = self.node.items()
        assert {path.name for path in (self.node.folder / "objects").iterdir()} == {i.stored.file for i in items}
        with self.node.spool.database.reading() as sql:
            assert sql.execute("SELECT total(bytes) FROM holdings").fetchone()[0] == sum(i.stored.size for i in items)
            promised = sum(i.stored.decoded_bytes * (1 + len(i.filtering.derived_to)) for i in items if i.filtering)
            assert sql.execute("SELECT total(promised) FROM holdings").fetchone()[0] == promised

    @invariant()
    def the_history_counts_as_queued_or_delivered_only_what_is(self):
        queued = Counter(
            key[:2] for key in {(i.stored.entry, i.queue, i.stored.sop_instance) for i in self.node.items()}
        )
        for series in self.node.spool.history.find(Query()):
            for name, at in series.at_destinations.items():
                marks = at.originals + at.derived
                assert marks["queued"] <= queued[series.id, name] and marks["delivered"] <= len(self.has[name])

    def teardown(self):
        """Once every trouble is over, each destination has what it was owed, or a later version."""
        try:
            self.node.entries["pacs"]["commitment"] = False
            self.node.answers.clear()
            self.node.restart()
            for _ in range(3):
                self.node.spool.admin.retry(self.node.items())
                self.node.run()
            assert self.node.items() == []
            assert all(int(self.has[name][uid].content) >= version for name, uid, version in self.owed)
        finally:
            self.node.close()
            shutil.rmtree(self.folder)


TestQueueMachine = QueueMachine.TestCase
TestQueueMachine.settings = settings(settings.get_profile("seeded"), max_examples=35, stateful_step_count=15)


@pytest.mark.parametrize("outcome", ["stored", "answer lost"])
@pytest.mark.parametrize("way_back", ["moved", "retried", "commitment turned off", "commitment failed"])
def test_a_first_version_that_comes_back_to_the_queue_does_not_follow_its_correction(way_back, outcome):
    machine = QueueMachine()
    machine.an_image_is_corrected(("old" if way_back == "moved" else "pacs",), ("pacs",), True, "stored")
    machine.time_passes(outcome, "failed", 1)
    if way_back == "commitment turned off":
        machine.reload_without_commitment(NAMES)
    elif way_back == "commitment failed":
        machine.commitment_fails("pacs")
    else:
        machine.operator_retries(0, "pacs", everything=True)
    assert "0" in {machine.node.images[item.stored.file].content for item in machine.node.items(queue="pacs")}
    machine.teardown()  # which delivers everything, and checks each store
    assert [image.content for image in machine.has["pacs"].values()] == ["1", "1"]
