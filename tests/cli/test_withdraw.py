"""`quietscan withdraw`, and the notes that follow a scanner's, through a real node."""

import json

import pytest
from pydicom import uid

from quietscan.daemon.dicom.encoding import load, save
from quietscan.daemon.dicom.header import read_header
from quietscan.daemon.dicom.rejection import QUALITY, new_note, subject_of
from rig.catalogue import NAMES, ct, ct_series, source_of, write
from rig.peers import dciodvfy_errors
from rig.processes import until
from rig.scripted import CLASSES, send
from rig.tuned import TunedNode

WITH_NOTES = (*CLASSES, uid.KeyObjectSelectionDocumentStorage)


def notes(archive):
    return [one for one in archive.datasets() if one.Modality == "KO"]


def cited(note):
    return {item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for item in note.ContentSequence}


def derived(archive, series=None):
    made = (one for one in archive.datasets() if source_of(one))
    return {one.SOPInstanceUID for one in made if series is None or one.SeriesDescription.startswith(series)}


@pytest.mark.parametrize("character_set", ["ISO_IR 144", "\\ISO 2022 IR 87"])
def test_a_note_is_valid_and_names_the_patient_as_the_image_does(tmp_path, character_set):
    image = ct(SpecificCharacterSet=character_set.split("\\"), PatientName=NAMES[character_set], StudyID=None)
    subject = subject_of(read_header(write(image, tmp_path / "image.dcm")).attributes)
    save(new_note(QUALITY, subject, "1.2.3", {"1.2.3.4": uid.CTImageStorage}, 0), path := tmp_path / "note.dcm")
    assert dciodvfy_errors(path) == set() and load(path).PatientName == NAMES[character_set]


def test_it_cites_only_derived_images_and_lists_what_an_archive_still_shows(stand):
    orthanc, viewer, resting = stand.orthanc(), stand.pacs(classes=WITH_NOTES).start(), stand.pacs()
    destinations = {"pacs": orthanc.entry(), "viewer": viewer.entry(), "resting": resting.entry(paused=True)}
    node = stand.node(destinations=destinations)
    orthanc.know("quietscan", node)
    orthanc.start()
    sent = send(node.start(), [*ct_series(2, size=16), ct(1, "Kept", 16)])
    until(lambda: {item.queue for item in node.items()} == {"resting"})
    assert "say which series" in node.run("withdraw", "--yes").stderr
    shown = node.run("withdraw", 1, "--dry-run")
    assert "pacs, viewer" in shown.stdout and node.run("withdraw", 1).returncode == 1 and len(node.items()) == 6

    done = node.run("withdraw", 1, "--yes")
    assert done.returncode == 1 and "pacs still shows 2 images, and it has had the note" in done.stdout
    assert "viewer cannot be asked" in done.stdout and len(node.items()) == 4
    for archive in (orthanc, viewer):
        (note,) = notes(archive)
        assert cited(note) == derived(archive, "Chest") and cited(note).isdisjoint(sent)
        assert note.ConceptNameCodeSequence[0].CodeValue == QUALITY
    assert len(orthanc.rest("/patients")) == len(orthanc.rest("/studies")) == 1
    rows = {row["destination"]: row for row in json.loads(node.run("history", 1, "--json").stdout)}
    assert rows["pacs"]["outcome"] == "withdrawn" and "Quality Reasons" in str(rows["viewer"]["events"])

    send(node, ct_series(2, size=16))
    until(lambda: {item.queue for item in node.items()} == {"resting"})
    assert node.metric("denoised_total") == 3
    node.stop()
    viewer.kept.clear()
    assert "it has had the note" in node.run("withdraw", 1, "--yes").stdout and len(notes(viewer)) == 1


def test_a_series_that_lacks_an_image_is_in_the_verdict_until_it_is_withdrawn(stand):
    def is_refused(event):
        return 0xC000 if source_of(event.dataset) and event.dataset.InstanceNumber == 2 else 0

    pacs = stand.pacs(is_refused, WITH_NOTES).start()
    node = stand.add(
        TunedNode, pacs, constants={"housekeeping.SERIES_QUIET_S": 0, "housekeeping._RECONCILE_EVERY_S": 0.1}
    )
    send(node.start(), ct_series(3, size=16))
    (held,) = node.settle()
    node.run("queue", "drop", held.id, "--yes")
    until(lambda: node.metric("problem", problem="series_not_whole"))
    assert "the derived series of #1 is partial: it lacks 1 image at pacs" in node.get("/")[1]
    assert "use `quietscan withdraw 1`, or `quietscan fetch --series " in node.run("history").stdout
    node.run("withdraw", 1, "--yes")
    assert not node.metric("problem", problem="series_not_whole")
    assert set().union(*map(cited, notes(pacs))) >= derived(pacs)


def test_the_only_copy_of_a_scan_is_kept_unless_forced(stand):
    rule = {"name": "ct", "match": {}, "filter": "lc-nlm", "forward_original": False}
    node = stand.node(destinations={"pacs": stand.pacs().entry(paused=True)}, rules=[rule])
    send(node.start(), ct_series(2, size=16))
    until(lambda: [item.queue for item in node.items()] == ["pacs"] * 2)
    refused = node.run("withdraw", 1, "--yes")
    assert refused.returncode == 1 and "originals were not forwarded" in refused.stdout and len(node.items()) == 2
    assert node.run("withdraw", 1, "--yes", "--force").returncode == 0 and node.items() == []


def test_each_study_gets_its_own_note_and_a_study_that_the_source_has_left_is_checked_too(stand):
    orthanc = stand.orthanc()
    node = stand.node(destinations={"pacs": orthanc.entry()})
    orthanc.know("quietscan", node)
    orthanc.start()
    moved, other = ct(1, "Chest", 16), ct(1, "Other", 16, StudyInstanceUID="1.2.3", PatientID="other")
    send(node.start(), [moved, other])
    node.settle()
    old_study, moved.StudyInstanceUID = moved.StudyInstanceUID, "1.2.4"
    foreign = new_note(
        QUALITY, subject_of(moved), other.SeriesInstanceUID, {other.SOPInstanceUID: other.SOPClassUID}, 0
    )
    foreign.Manufacturer, foreign.CurrentRequestedProcedureEvidenceSequence[0].StudyInstanceUID = "Scanner", "1.2.3"
    send(node, [moved, foreign])
    node.settle()
    (ours,) = [note for note in notes(orthanc) if note.Manufacturer != "Scanner"]
    assert (ours.StudyInstanceUID, ours.PatientID, cited(ours)) == ("1.2.3", "other", derived(orthanc, "Other"))
    shown = node.run("withdraw", 1, "--yes").stdout
    assert shown.count("pacs still shows 1 image") == 2 and f"study {old_study}," in shown


def test_a_series_that_awaits_commitment_is_withdrawn_from_its_destination_alone(stand):
    archive = stand.pacs(classes=WITH_NOTES).start()  # which offers no commitment
    node = stand.node(destinations={"pacs": archive.entry(commitment=True)}).start()
    send(node, ct_series(1, size=16))
    until(lambda: [item.queue for item in node.items()] == ["pacs:commitment"] * 2)
    node.run("withdraw", 1, "--yes")
    assert [entry["destination"] for entry in json.loads(node.run("history", "--json").stdout)] == ["pacs"]
