"""Storage commitment in both directions."""

import threading
import time

from pynetdicom import evt
from pynetdicom.sop_class import StorageCommitmentPushModel, StorageCommitmentPushModelInstance

from quietscan.daemon.dicom.values import new_item
from rig.catalogue import assert_one_derived_series, ct, ct_series, write
from rig.node import CT_RULE
from rig.processes import HOST, until
from rig.scripted import send


def orthanc_named(stand, ae_title):
    orthanc = stand.orthanc()
    orthanc.ae_title = ae_title
    return orthanc


def scanner_entry(scanner):
    return {"ae_title": scanner.ae_title, "address": HOST, "commitment": {"port": scanner.port}}


def ask(scanner, images):
    """Returns a function that gives the transaction's report, or None while there is none."""
    instances = [[image.SOPClassUID, image.SOPInstanceUID] for image in images]
    path = scanner.rest("/modalities/quietscan/storage-commitment", {"DicomInstances": instances})["Path"]
    return lambda: (report := scanner.rest(path))["Status"] != "Pending" and report


def test_a_scanner_hears_committed_only_once_the_archive_has_committed_even_across_restarts(stand):
    scanner, archive = orthanc_named(stand, "SCANNER"), stand.orthanc()
    destinations = {"pacs": archive.entry(commitment=True), "viewer": stand.pacs().entry()}
    node = stand.node(destinations=destinations, senders=[scanner_entry(scanner)])
    scanner.know("quietscan", node)
    scanner.start()
    images = ct_series(4)
    for image in images:
        scanner.rest("/instances", write(image, stand.folder / "image.dcm").read_bytes())
    node.start()
    scanner.rest("/modalities/quietscan/store", scanner.rest("/instances"))
    report = ask(scanner, [*images, never_sent := ct(99)])

    archive.start()  # it stores the images, but does not know where to report
    until(lambda: node.metric("queue_length", queue="pacs:commitment") == 8)
    node.kill()
    node.start()
    time.sleep(1.5)
    assert not report() and len(node.files()) == 8 and node.metric("commitment_requests_open") == 1

    archive.stop()
    archive.know("quietscan", node)
    archive.start()
    answer = until(report)
    assert {entry["SOPInstanceUID"] for entry in answer["Success"]} == {image.SOPInstanceUID for image in images}
    assert [(e["SOPInstanceUID"], e["FailureReason"]) for e in answer["Failures"]] == [
        (never_sent.SOPInstanceUID, 0x112)
    ]
    assert_one_derived_series(archive.datasets(), {image.SOPInstanceUID for image in images})
    until(lambda: {item.queue for item in node.items()} == {"viewer"})
    assert until(ask(scanner, images[:1]))["Status"] == "Success"  # asked again, long after our copy has gone


def test_a_scanner_is_never_told_committed_for_an_image_that_the_archive_does_not_hold(stand):
    scanner = orthanc_named(stand, "SCANNER")
    archive = stand.pacs(lambda event: 0xC000 if event.dataset.InstanceNumber == 2 else 0).start()
    unforwarded = CT_RULE | {"match": {"InstanceNumber": 3}, "forward_original": False}
    destinations = {"pacs": archive.entry(archive=True), "viewer": stand.pacs().start().entry()}
    node = stand.node(destinations=destinations, senders=[scanner_entry(scanner)], rules=[unforwarded])
    scanner.know("quietscan", node)
    scanner.start()
    stored, refused, replaced, mislabelled = images = [ct(1), ct(2), ct(3, "Thin"), ct(4)]
    send(node.start(), images)
    mislabelled.SOPClassUID = "1.2.840.10008.5.1.4.1.1.4"
    answer = until(ask(scanner, images))
    assert [entry["SOPInstanceUID"] for entry in answer["Success"]] == [stored.SOPInstanceUID]
    assert {entry["SOPInstanceUID"]: entry["FailureReason"] for entry in answer["Failures"]} == {
        refused.SOPInstanceUID: 0x110,
        replaced.SOPInstanceUID: 0x112,
        mislabelled.SOPInstanceUID: 0x119,
    }
    assert until(ask(scanner, [stored]))["Status"] == "Success"
    # A corrected resend, whose original goes to no archive.
    stored.InstanceNumber, stored.SeriesInstanceUID = 3, replaced.SeriesInstanceUID
    send(node, [stored])
    assert until(ask(scanner, [stored]))["Success"] == []


def test_an_earlier_version_in_the_archive_does_not_vouch_for_a_later_one(stand):
    scanner, archive = orthanc_named(stand, "SCANNER"), stand.pacs(lambda event: 0xC000 * ("KVP" not in event.dataset))
    trial = {"name": "trial", "match": {"CalledAETitle": "TRIAL"}}
    node = stand.node(
        destinations={"pacs": archive.entry(archive=True)}, senders=[scanner_entry(scanner)], rules=[trial]
    )
    node.ae_title = "TRIAL"  # Orthanc takes a report only from the title that it asked
    scanner.know("quietscan", node)
    scanner.start()
    send(node.start(), [ct(), ct(KVP=None)])
    archive.start()
    assert len(node.settle()) == len(archive.kept) == 1
    assert node.run("queue", "drop", "--all", "--yes").returncode == 0
    assert until(ask(scanner, [ct()]))["Success"] == []


def test_a_pacs_may_report_on_the_same_association_and_one_that_needs_time_is_asked_again_and_gets_one_copy(stand):
    good, slow = images = ct_series(2)
    requests = []

    def report(association, request):
        time.sleep(0.1)
        references = list(request.ReferencedSOPSequence)
        failed = [item for item in references if item.ReferencedSOPInstanceUID == slow.SOPInstanceUID]
        failed = failed if len(requests) < 6 else []
        for item in failed:
            item.FailureReason = 0x112
        # The first report is for a transaction that nobody opened, and must free nothing.
        uid = request.TransactionUID if len(requests) > 1 else "1.2.3"
        result = new_item(TransactionUID=uid, ReferencedSOPSequence=references, FailedSOPSequence=failed)
        association.send_n_event_report(result, 2, StorageCommitmentPushModel, StorageCommitmentPushModelInstance)

    def on_action(event):
        requests.append(len(node.files()))
        threading.Thread(target=report, args=(event.assoc, event.action_information), daemon=True).start()
        return 0, None

    pacs = stand.pacs()
    pacs.ae.add_supported_context(StorageCommitmentPushModel)
    pacs.handlers.append((evt.EVT_N_ACTION, on_action))
    node = stand.node(destinations={"pacs": pacs.entry(commitment=True, commitment_timeout_s=0.5)}, rules=[]).start()
    send(node, images)
    pacs.start()
    assert node.settle() == [] and len(requests) >= 6
    assert requests[:2] == [2, 2] and node.metric("commitments_total", result="failed") >= 3
    assert [dataset.SOPInstanceUID for dataset in pacs.datasets()] == [good.SOPInstanceUID, slow.SOPInstanceUID]


def test_our_copy_stays_while_a_pacs_offers_no_commitment_and_goes_once_it_is_turned_off(stand):
    pacs = stand.pacs().start()
    node = stand.node(destinations={"pacs": pacs.entry(commitment=True)}, rules=[]).start()
    send(node, [ct()])
    until(lambda: "does not accept storage commitment" in node.items()[0].reason)
    node.reload(destinations={"pacs": pacs.entry()})
    assert node.settle() == [] and node.empties()
