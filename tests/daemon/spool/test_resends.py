"""An instance that arrives again. One node serves all of these, each with a study of its own."""

import time
from contextlib import closing

import pytest
from pydicom import uid

from quietscan.daemon.spool.spool import Spool
from rig.catalogue import changed, compressed, ct, source_of
from rig.node import CT_RULE
from rig.processes import HOST, until
from rig.scripted import Scanner, send
from rig.simulation import Image, in_syntax
from rig.stand import Stand
from rig.tuned import TunedNode

DAY_S = 86400
# The ledger's wall clock runs ahead by the seconds in a file.
DAYS_PASS = """
import pathlib, time, types
import quietscan.daemon.spool.ledger as ledger
ledger.time = types.SimpleNamespace(time=lambda: time.time() + float(pathlib.Path({!r}).read_text()))
"""


@pytest.fixture(scope="module")
def hospital(tmp_path_factory):
    with closing(Stand(tmp_path_factory.mktemp("resends"))) as stand:
        stand.archives = {"pacs": stand.pacs().start(), "second": stand.pacs().start()}
        stand.ahead, stand.scanner = stand.folder / "ahead", stand.orthanc()
        stand.ahead.write_text("0")
        stand.scanner.ae_title = "NIGHT"
        destinations = {
            "pacs": stand.archives["pacs"].entry(archive=True, sends_from={"ae_title": "ROUTER", "address": HOST}),
            "second": stand.archives["second"].entry(ae_title="SECOND"),
        }
        night = {"ae_title": "NIGHT", "address": HOST, "commitment": {"port": stand.scanner.port}}
        stand.quietscan = stand.add(
            TunedNode,
            destinations=destinations,
            senders=[night, {"ae_title": "*", "address": HOST}],
            constants={"spool.queue.rounds.QUIET_S": 1},
            patch=DAYS_PASS.format(str(stand.ahead)),
        )
        stand.quietscan.start().ready()
        yield stand
        assert "unexpected error" not in stand.quietscan.log


class Study:
    def __init__(self, hospital, name):
        self.hospital, self.node, self.name, self.uid = hospital, hospital.quietscan, name, uid.generate_uid()
        for archive in hospital.archives.values():
            archive.kept.clear()

    def images(self, patient="A", count=2):
        return [ct(n + 1, self.name, 16, PatientID=patient, StudyInstanceUID=self.uid) for n in range(count)]

    def send(self, images, calling="SCANNER"):
        send(self.node, images, calling=calling)
        return self.settle()

    def settle(self):
        """Returns what is held, or delayed as a repeat."""
        until(lambda: all(item.state == "held" or item.delay == "repeat" for item in self.node.items(study=self.uid)))
        return self.node.items(study=self.uid)

    def stores(self, name="pacs"):
        return [image for image in self.hospital.archives[name].datasets() if image.StudyInstanceUID == self.uid]

    def at(self, name="pacs"):
        return list({image.SOPInstanceUID: image for image in self.stores(name)}.values())

    def patients(self, name, derived_only=False):
        return [image.PatientID for image in self.at(name) if source_of(image) or not derived_only]


@pytest.fixture
def study(hospital, request):
    return Study(hospital, request.node.name[5:60])


def test_a_workstation_restores_a_study_three_times_and_all_of_it_arrives_each_time(study):
    study.send(study.images())
    whole = study.at()
    for _ in range(3):
        before = len(study.stores())
        assert study.send(whole, "WORKSTATION") == []
        assert {image.SOPInstanceUID for image in study.stores()[before:]} == {image.SOPInstanceUID for image in whole}


def test_the_pacs_moves_images_to_another_patient_and_back_under_any_of_its_titles(study):
    study.send(study.images("A"))
    for patient, title in (("B", "PACS"), ("A", "ROUTER")):
        assert study.send(study.images(patient), title) == []
        assert study.patients("second") == [patient] * 4 and study.patients("pacs", derived_only=True) == [patient] * 2


def test_the_pacs_merges_a_patient_several_times_and_routes_the_study_repeatedly(study):
    study.send(study.images("A"))
    for patient in "BCAD":
        for _ in range(3):
            send(study.node, [changed(image, PatientID=patient) for image in study.at()], calling="PACS")
    assert [item for item in study.settle() if item.state == "held"] == []
    assert study.patients("second") == ["D"] * 4 and study.patients("pacs", derived_only=True) == ["D"] * 2


@pytest.mark.parametrize("syntax", [uid.DeflatedExplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.JPEGLSLossless])
def test_reencoded_the_pacs_returns_an_old_version_and_no_destination_goes_back(study, syntax):
    study.name = syntax.name
    for patient in ("WRONG", "RIGHT"):
        study.send(study.images(patient, 1))
    (old,) = study.images("WRONG", 1)
    with Scanner(study.node, syntax=syntax, calling="PACS") as pacs:
        if syntax.is_compressed:
            assert pacs.send(compressed(old, syntax)) == 0
        else:
            assert pacs.send_bytes(in_syntax(old, syntax), old.SOPClassUID, old.SOPInstanceUID) == 0
    assert {item.cause for item in study.settle()} == {"superseded"}
    assert study.patients("pacs") == study.patients("second") == ["RIGHT"] * 2


def test_a_scanners_first_bytes_are_held_after_the_pacs_has_corrected_them(study):
    study.send(study.images("WRONG", 1))
    study.send(study.images("RIGHT", 1), "PACS")
    for _ in range(2):
        held = study.send(study.images("WRONG", 1))
        assert [(item.queue, item.cause) for item in held] == [(q, "superseded") for q in ("pacs", "second", "filter")]
    assert study.send(study.images("RIGHT", 1), "PACS") == held
    assert study.patients("second") == ["RIGHT"] * 2 and len(study.stores()) == 4


def test_a_scanner_retries_all_night_and_then_corrects_the_study(study, hospital):
    def is_committed(images):
        instances = [[image.SOPClassUID, image.SOPInstanceUID] for image in images]
        path = scanner.rest("/modalities/quietscan/storage-commitment", {"DicomInstances": instances})["Path"]
        return until(lambda: (status := scanner.rest(path)["Status"]) != "Pending" and status) == "Success"

    scanner = hospital.scanner
    scanner.know("quietscan", study.node)
    scanner.start()
    study.send(study.images("WRONG"), "NIGHT")
    send(study.node, study.images("WRONG") * 10, calling="NIGHT")
    study.settle()
    delayed = study.send(study.images("WRONG") * 10, "NIGHT")
    assert [(item.state, item.delay) for item in delayed] == [("waiting", "repeat")] * 6
    assert is_committed(study.images())
    send(study.node, study.images("RIGHT"), calling="NIGHT")
    until(lambda: not study.node.items(study=study.uid), 30)
    assert study.patients("pacs") == study.patients("second") == ["RIGHT"] * 4 and is_committed(study.images())


@pytest.mark.parametrize(("days", "title"), [(1, "SCANNER"), (3, "PACS")], ids=["phantom", "prior"])
def test_an_image_that_comes_every_day_or_every_few_days_goes_through_each_time(study, hospital, days, title):
    study.name = title
    for day in range(1, 15):
        hospital.ahead.write_text(str(float(hospital.ahead.read_text()) + days * DAY_S))
        send(study.node, study.images(count=1), calling=title)
        until(lambda: not study.node.items(study=study.uid, queue="second"), 30, every_s=0.01)
        assert sum(not source_of(image) for image in study.stores("second")) == day
    assert study.settle() == []


def test_a_derived_series_that_was_deleted_is_made_again_at_the_first_asking(study):
    study.send(study.images(), "PACS")
    study.send(study.at(), "PACS")  # as a PACS does that forwards whatever it stores
    assert study.send(study.images(), "PACS") == []
    assert len(study.stores()) == 4 and all(map(source_of, study.stores()))


@pytest.mark.parametrize("order", [1, -1], ids=["sources first", "derived first"])
def test_routing_the_whole_study_whenever_it_changes_settles(study, order):
    study.name = f"Order {order}"
    study.send(study.images(), "PACS")
    assert study.send([*study.images(), *study.at()][::order], "PACS") == [] and len(study.stores()) == 2


def test_an_unknown_sender_that_returns_all_that_we_deliver_is_slowed_and_named(study):
    study.send(study.images(count=1))
    returned = 0
    while (stores := study.stores()[returned:]) and returned < 60:
        returned += len(stores)
        left = study.send(stores, "MYSTERY")
    assert returned < 40 and {(item.state, item.delay) for item in left} == {("waiting", "repeat")}
    assert all(item.not_before > time.monotonic() + 20 and "sends_from" in item.reason for item in left)
    with closing(Spool.visit(study.node.spool)) as spool:
        assert ("MYSTERY", HOST, 2) in [(r.sender, r.address, r.images) for r in spool.overview.repeating()]


def test_a_slice_that_is_retried_after_a_reload_keeps_its_series_identity(study):
    images = study.images(count=3)
    study.send(images[:2])
    study.node.reload(rules=[CT_RULE | {"strength": "high"}])
    study.send(images[1:2])
    study.send(images[2:])
    study.node.reload(rules=[CT_RULE])
    assert len(study.at()) == 6 and len({image.SeriesInstanceUID for image in study.at()}) == 2


def test_a_loop_between_two_archives_ends_although_its_delay_is_longer_than_the_hour_for_an_echo(simulate):
    node = simulate(names=("pacs", "second"))

    def route(name):
        node.receive(Image("A"), sender=name, comes_from=(name,))

    for name in ("pacs", "second") * 20:
        route(name)
    node.wait(2 * 3600)
    node.on_store = lambda name, image: node.after(1, lambda: route(name))
    route("pacs")
    node.wait(3 * 86400)
    assert node.items() == []
