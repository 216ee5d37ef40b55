"""A hospital as a model: a scanner, the node's real spool and delivery, and two archives with habits of their own.

To run it long, with a random seed, set QUIETSCAN_EXAMPLES to some thousands.
"""

import json
import os
import shutil
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from quietscan.daemon.spool.derived.series import Flag
from quietscan.daemon.spool.history.records import Query
from rig.simulation import AnswerLost, Image, Note, Simulation

NAMES, NUMBERS = ("pacs", "second"), (1, 2, 3)
HABITS = ("nothing", "each image", "the study", "its originals")
names, strengths = st.sampled_from(NAMES), st.sampled_from(["medium", "high", None])
some_numbers = st.lists(st.sampled_from(NUMBERS), min_size=1, unique=True)
pauses = st.sampled_from([0, 0, 0.05, 0.3, 5])


@dataclass
class Archive:
    name: str
    overwrites: bool
    routes: str
    obeys_notes: bool
    sources_first: bool
    kept: dict = field(default_factory=dict)
    sent: dict = field(default_factory=dict)  # what it was last given, whether or not it kept that
    cited: set = field(default_factory=set)

    def store(self, one):
        """Returns whether anything was stored."""
        self.sent[one.uid] = one
        if (one.uid in self.kept and not self.overwrites) or (self.obeys_notes and one.uid in self.cited):
            return False
        self.kept[one.uid] = one
        if isinstance(one, Note):
            self.cited |= one.cites
            self.kept = {
                uid: other for uid, other in self.kept.items() if not self.obeys_notes or uid not in self.cited
            }
        return True

    def images(self, derived):
        return [one for one in self.kept.values() if isinstance(one, Image) and one.derived == derived]

    def study(self):
        return sorted(self.kept.values(), key=lambda one: one.derived == self.sources_first)


def archives(name):
    return st.builds(Archive, st.just(name), st.booleans(), st.sampled_from(HABITS), st.booleans(), st.booleans())


class Hospital(RuleBasedStateMachine):
    """One series. Its Patient ID is a number that each correction raises, so the model knows which state is the last.

    A change is made only by a party that has the last state. Other tests show that changes which cross are held.
    """

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.node = Simulation(self.folder / "spool", names=NAMES)
        self.node.on_store = self.stored
        self.archives, self.routing, self.strength = {}, set(), "medium"
        self.has_new_rules = False
        self.patient, self.author, self.patients = "0", "scanner", 0
        self.states = {}  # by number: each Patient ID that the node has been told, in order
        self.reached = {}  # by archive and UID: how far along those states it has been brought
        self.rejected, self.withdrawn, self.names, self.notes = set(), set(), {}, set()

    @property
    def config(self):
        """Only some slices meet the rule, as with a limit on CTDIvol."""
        filtering = {"filter": "lc-nlm", "derived_to": self.derived_to}
        rules = [{"name": "on-demand", "match": {"CalledAETitle": "LOW"}, "strength": "low", **filtering}]
        if self.strength:
            rules.append({"name": "thin", "match": {"ProtocolName": "thin"}, "strength": self.strength, **filtering})
        return json.dumps([*rules, {"name": "rest", "match": {}}])

    def image(self, number):
        return Image("A", number, self.patient, protocol="thick" if number == 3 else "thin")

    def tell(self, objects, sender=None, **how):
        for one in objects:
            if isinstance(one, Image) and not one.derived and one.content == self.patient:
                states = self.states.setdefault(one.number, [])
                states += [one.content] * (states[-1:] != [one.content])
        origin = {"sender": sender, "comes_from": (sender,)} if sender else {}
        self.node.receive(*objects, rules=self.config, **origin, **how)

    def stored(self, name, one):
        archive = self.archives[name]
        if isinstance(one, Note):
            is_ours = one.uid not in self.notes
            assert not is_ours or all("derived" in uid for uid in one.cites), "a note of ours cites an original"
            assert not is_ours or one.reason in ("113038", "113001")
        else:
            states, key = self.states[one.number], (name, one.uid)
            if one.derived and one.content != self.patient:
                assert one.content == states[-1], "a derived image went out after its source was corrected"
            elif not one.derived:
                later = states[self.reached.get(key, 0) :]
                assert one.content in later, "an original went back"
                self.reached[key] = len(states) - len(later) + later.index(one.content)
            assert not (one.derived and one.uid in archive.cited and one.strength in self.withdrawn), "it came back"
        if archive.store(one) and archive.routes != "nothing":
            self.route_soon(archive, one.uid if archive.routes == "each image" else None)

    def route_soon(self, archive, uid):
        def route():
            self.routing.discard((archive.name, uid))
            whole = archive.images(derived=False) if archive.routes == "its originals" else archive.study()
            self.tell([one for one in whole if uid in (None, one.uid)], archive.name)

        if (archive.name, uid) not in self.routing:
            self.routing.add((archive.name, uid))
            self.node.after(0.2 if uid else 2, route)

    def settle(self):
        self.node.off.clear()
        self.node.answers.clear()
        before = len(self.node.stored)
        self.node.run(until=lambda: len(self.node.stored) > before + 400)
        assert len(self.node.stored) <= before + 400, "it does not settle"
        assert {item.cause for item in self.node.items()} <= {"superseded"}
        assert not self.node.items() or not all(one.overwrites for one in self.archives.values()), "it held something"
        self.node.spool.admin.drop(self.node.items())

    @initialize(
        pacs=archives("pacs"),
        second=archives("second"),
        derived_to=st.sampled_from([["pacs", "second"], ["pacs", "second"], ["pacs"], ["second"]]),
        first=st.permutations(NUMBERS),
        is_beside=st.booleans(),
        pause_s=pauses,
    )
    def a_series_is_scanned(self, pacs, second, derived_to, first, is_beside, pause_s):
        self.archives, self.derived_to = {"pacs": pacs, "second": second}, derived_to
        images = [self.image(number) for number in first[:2]]
        for image in images if is_beside else ():
            pacs.store(image)
        self.tell(images, "pacs" if is_beside else None)
        self.node.wait(pause_s)

    def takes_over(self, author):
        if author != self.author:
            self.settle()
        self.author = author

    @precondition(lambda self: self.author == "scanner")
    @rule(numbers=some_numbers, pause_s=pauses)
    def the_scanner_sends(self, numbers, pause_s):
        self.tell([self.image(number) for number in numbers if number not in self.rejected])
        self.node.wait(pause_s)

    @rule(pause_s=pauses)
    def the_scanner_corrects_the_patient(self, pause_s):
        self.takes_over("scanner")
        self.patient = str(patients := self.patients + 1)
        self.patients = patients
        self.tell([self.image(number) for number in self.states if number not in self.rejected])
        self.node.wait(pause_s)

    def pacs_is_up_to_date(self):
        kept = {one.number: one.content for one in self.archives["pacs"].images(derived=False)}
        return all(kept.get(number) == self.patient for number in self.states if number not in self.rejected)

    @precondition(pacs_is_up_to_date)
    @rule(is_undo=st.booleans(), with_derived=st.booleans(), pause_s=pauses)
    def the_pacs_moves_the_study_to_another_patient(self, is_undo, with_derived, pause_s):
        earlier = [patient for states in self.states.values() for patient in states[-2:-1]]
        is_undo = is_undo and earlier and self.author == "pacs" and self.archives["second"].overwrites
        self.takes_over("pacs")
        self.patients += 1
        self.patient, pacs = earlier[0] if is_undo else str(self.patients), self.archives["pacs"]
        for one in (*pacs.images(derived=False), *(pacs.images(derived=True) if with_derived else ())):
            pacs.kept[one.uid] = pacs.sent[one.uid] = replace(one, content=self.patient)
        self.tell(pacs.study() if with_derived else pacs.images(derived=False), "pacs")
        self.node.wait(pause_s)

    @rule(pause_s=pauses, is_settled=st.booleans())
    def the_pacs_renames_its_derived_series(self, pause_s, is_settled):
        if is_settled:
            self.settle()
        pacs, name = self.archives["pacs"], f"Renamed at {self.node.clock.now:.4f}"
        is_quiet = not self.node.items() and not self.routing  # else one of ours may cross it
        is_quiet &= all(one.content == self.patient for one in pacs.images(derived=True))
        is_quiet &= {one.uid for one in self.archives["second"].images(True)} <= pacs.kept.keys()  # it renames all
        for one in pacs.images(derived=True):
            pacs.kept[one.uid], pacs.sent[one.uid] = (replace(copy, name=name) for copy in (one, pacs.sent[one.uid]))
            self.names[one.strength] = name if is_quiet else None
        self.tell(pacs.study(), "pacs")
        self.node.wait(pause_s)

    @precondition(pacs_is_up_to_date)
    @rule()
    def the_pacs_deletes_its_derived_series_and_sends_the_source(self):
        self.settle()
        self.node.wait(5)
        pacs = self.archives["pacs"]
        lost = [pacs.kept.pop(one.uid) for one in pacs.images(derived=True)]
        self.tell(pacs.images(derived=False), "pacs")
        self.settle()
        flags = {entry.review.flag for entry in self.entries()}
        if len({one.strength for one in lost}) == 1 == len(self.entries_by_strength()) and not self.has_new_rules:
            due = {one.uid for one in lost if one.number not in self.rejected and one.strength not in self.withdrawn}
            due = {uid for uid in due if "pacs" in self.derived_to and "low" not in uid}
            assert due <= pacs.kept.keys() or Flag.NOT_REMADE in flags, "it was not made again"

    @precondition(pacs_is_up_to_date)
    @rule(numbers=some_numbers, how=st.sampled_from([{}, {"called": "LOW"}, {"background": True}]), pause_s=pauses)
    def the_pacs_sends_again(self, numbers, how, pause_s):
        images = [one for one in self.archives["pacs"].images(derived=False) if one.number in numbers]
        if not ("background" in how and self.withdrawn):  # an archive that has had the note might not take it again
            self.tell(images, "pacs", **how)
        self.node.wait(pause_s)

    @rule(numbers=some_numbers, by_pacs=st.booleans(), pause_s=pauses)
    def sources_are_rejected(self, numbers, by_pacs, pause_s):
        if cited := [self.image(number) for number in numbers if number in self.states]:
            self.notes.add((note := Note.of(cited)).uid)
            if by_pacs:
                self.archives["pacs"].store(note)
            self.rejected |= {image.number for image in cited}
            self.tell([note], "pacs" if by_pacs else None)
            self.node.wait(pause_s)

    @rule(pick=st.integers(0, 2), pause_s=pauses)
    def an_operator_withdraws_a_derived_series(self, pick, pause_s):
        if found := list(self.entries_by_strength().items()):
            (strength, entry), withdrawal = found[pick % len(found)], self.node.spool.withdrawal
            withdrawal.stop(target := withdrawal.target(entry.series, entry.recipe), NAMES)
            for name in withdrawal.destinations(target):
                assert withdrawal.reject(target, name, None)
            withdrawal.finish(target)
            self.withdrawn.add(strength)
            self.node.wait(pause_s)

    @rule(strength=strengths)
    def the_rules_change(self, strength):
        self.has_new_rules |= strength != self.strength
        self.strength = strength

    @rule(name=names, is_answer_lost=st.booleans())
    def an_archive_fails(self, name, is_answer_lost):
        if is_answer_lost:
            self.node.answers[name] = lambda one: AnswerLost("lost")
        else:
            self.node.off.add(name)

    @rule()
    def the_trouble_passes(self):
        self.settle()

    @rule()
    def the_node_crashes(self):
        self.node.restart()

    def entries(self):
        return [entry for entry in self.node.spool.history.find(Query(series="A")) if entry.filter]

    def entries_by_strength(self):
        return {entry.strength.replace("medium", ""): entry for entry in self.entries()}

    def teardown(self):
        try:
            if self.archives:
                self.settle()
                self.node.spool.history.take_finished(0)
                for archive in self.archives.values():
                    self.check(archive)
        finally:
            self.node.close()
            shutil.rmtree(self.folder)

    def check(self, archive):
        """An archive that keeps its first copy can only have been sent the last state."""
        numbers, last = self.states.keys() - self.rejected, archive.kept if archive.overwrites else archive.sent
        assert {number: last[f"A.{number}"].content for number in numbers} == dict.fromkeys(numbers, self.patient)
        derived = [one for one in archive.sent.values() if isinstance(one, Image) and one.derived]
        for one in derived:
            if one.number in self.rejected or one.strength in self.withdrawn:
                assert one.uid in archive.cited, "it was not withdrawn"
        for strength, entry in self.entries_by_strength().items():
            shown = [one for one in derived if one.strength == strength and one.uid not in archive.cited]
            if not shown or archive.name not in self.derived_to:
                assert not entry.review.lacking.get(archive.name) or any(one.strength == strength for one in derived)
                continue
            current = {one.number for one in shown if one.content == self.patient}
            is_flagged = bool(entry.review.lacking.get(archive.name))
            assert current == numbers or is_flagged, "it is neither whole nor flagged"
            assert current != numbers or not is_flagged, "it is whole, and yet flagged"
            assert len(current) == len(shown), "it does not follow its source"
            if name := self.names.get(strength):
                assert {one.name for one in shown} == {name}, "it has lost its new name"


TestHospital = Hospital.TestCase
LONG = int(os.environ.get("QUIETSCAN_EXAMPLES", 0))
TestHospital.settings = settings(
    settings.get_profile("seeded"),
    derandomize=not LONG,
    max_examples=LONG or 60,
    stateful_step_count=20 if LONG else 12,
    phases=[Phase.generate],
)
