"""Fetches through a node: those that are cut short, those of what is missing, and whose an arriving image is."""

import copy
import signal
import subprocess
import threading
from io import BytesIO
from types import SimpleNamespace

import pytest

from quietscan.daemon.dimse.association import Service
from rig.node import CT_RULE
from rig.processes import HOST, QUIETSCAN, free_port
from rig.query import Queryable, fetch, scan
from rig.scripted import Scanner, encoded, send
from rig.stand import Stand
from rig.tuned import TunedNode

LOG_WHOLE_FETCHES = """
from quietscan.daemon.observe import logs
from quietscan.daemon.receive import store
def admit(*arguments, real=store.admit, **options):
    logs.info("admitted", whole_fetch=options.get("whole_fetch"))
    return real(*arguments, **options)
store.admit = admit"""


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    stand = Stand(tmp_path_factory.mktemp("site"))
    pacs = stand.keep(Queryable()).start()
    entry = pacs.entry(timeout_s=2, retry_max_s=0.05)
    node = stand.add(TunedNode, destinations={"pacs": entry}, constants={}, patch=LOG_WHOLE_FETCHES)
    try:
        yield pacs, node.start()
        assert "unexpected error" not in node.log
    finally:
        stand.close()


@pytest.fixture
def site(running):
    pacs, node = running
    pacs.hold([], is_terse=True).node = node
    return pacs, node


def test_an_archive_that_does_not_know_the_node_ends_the_run_and_every_study_is_accounted_for(site):
    pacs, node = site
    pacs.images, pacs.node = [image for number in range(5) for image in scan(f"B{number}", 1)], None
    done = fetch(node, "--since", "today")
    assert "Of 5 studies: 3 failed, 2 not finished" in done.text and done.status == 1
    assert "it does not know QUIETSCAN as a move destination; register this node in it" in done.text


def test_an_interrupted_fetch_says_where_it_was_and_goes_on_from_there(site):
    (pacs, node), stalled, resume = site, threading.Event(), threading.Event()
    pacs.images = scan("C1") + scan("C2") + scan("C3")
    pacs.before_sending = lambda image: image is not pacs.images[3] or stalled.set() or resume.wait(60)
    names = [word for name in ("C1", "C2", "C3") for word in ("--accession", name)]
    command = [QUIETSCAN, "fetch", "-c", node.config_path, *names]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert stalled.wait(60)
        process.send_signal(signal.SIGINT)
        text = process.communicate(timeout=30)[0]
    assert "Of 3 studies: 1 fetched, 2 not finished" in text and "run it again with --missing" in text
    pacs.before_sending = lambda image: True
    assert "Fetched 2 series, 3 images" in fetch(node, *names, "--missing").text and process.returncode == 1
    resume.set()


def store(node, image, calling="PACS", title=None, number=None):
    """The status of a C-STORE with this move originator."""
    originator = {"MoveOriginatorApplicationEntityTitle": title, "MoveOriginatorMessageID": number} if title else {}
    uids = {"AffectedSOPClassUID": image.SOPClassUID, "AffectedSOPInstanceUID": image.SOPInstanceUID}
    with Scanner(node, calling=calling) as scanner:
        association = scanner.association
        context = association.context(image.SOPClassUID, scanner.syntax)
        association.request(context, Service.C_STORE, BytesIO(encoded(image)), Priority=0, **uids, **originator)
        return association.response().status


@pytest.mark.parametrize("sender", [{"calling": "SCANNER"}, {}, {"title": "VIEWER", "number": 1}])
def test_an_image_that_may_be_routed_is_never_kept_from_the_rules_by_a_fetch_into_a_folder(site, stand, sender):
    pacs, node = site
    pacs.images, statuses, received = scan(f"D{len(sender)}"), [], node.metric("received_total")
    pacs.before_sending = lambda image: statuses.append(store(pacs.node, image, **sender))
    assert fetch(node, "--since", "today", "--into", stand.folder / "one").status == 0
    assert statuses == [0, 0] and node.metric("received_total") == received + 2
    pacs.node = stand.node(pacs)  # which is not running, so the sender must keep its images
    assert fetch(pacs.node, "--since", "today", "--into", stand.folder / "two").status == 0
    assert statuses[2:] == [0xA700] * 2 and len(list(stand.folder.glob("*/*/*/*.dcm"))) == 4


def test_an_archive_that_names_no_originator_still_fills_a_folder_and_the_doubt_is_told(site, tmp_path):
    pacs, node = site
    pacs.images, received = scan("U1"), node.metric("received_total")
    pacs.on_retrieval = lambda level, images: [image for image in images if store(node, image)]
    done = fetch(node, "--accession", "U1", "--into", tmp_path)
    assert "Saved 1 series, 2 images" in done.text and "also went through the node's rules" in done.text
    assert node.metric("received_total") == received + 2 and done.status == 0


def test_a_late_answer_to_a_fetch_into_a_folder_is_refused_even_by_a_node_that_never_saw_the_fetch(site, stand):
    pacs, node = site
    absent = pacs.node = stand.node(destinations={"pacs": pacs.entry(timeout_s=0.6)})
    pacs.images, pacs.on_retrieval, received = scan("L1", 1), lambda level, images: [], node.metric("received_total")
    assert "nothing came" in fetch(absent, "--accession", "L1", "--into", stand.folder).text
    for title in ("QUIETSCAN", "PACS"):
        assert store(node, pacs.images[0], title=title, number=pacs.request.MessageID) == 0xA700
    pacs.on_retrieval = lambda level, images: "abort"
    assert fetch(node, "--accession", "L1", "--into", stand.folder).status == 1
    assert store(node, pacs.images[0], title="QUIETSCAN", number=1) == 0xA700  # it does not repeat our Message ID
    assert node.metric("received_total") == received and store(node, pacs.images[0]) == 0


def test_missing_asks_only_for_what_is_missing_and_takes_what_was_never_denoised(site):
    pacs, node = site
    partial, unfiltered = scan("M1", 4), scan("M2", 3, CTDIvol=30.0)
    unfiltered[0].CTDIvol = 10.0
    pacs.hold(partial + unfiltered)
    node.reload(rules=[CT_RULE | {"match": {"AccessionNumber": "M1"}}])
    replaced = copy.deepcopy(partial[3])
    replaced.SOPInstanceUID = replaced.file_meta.MediaStorageSOPInstanceUID = "1.2.3"  # so the counts agree
    send(node, [*partial[:3], replaced, *unfiltered], calling="PACS")
    node.settle(240)
    assert "Fetched 1 series, 1 image." in fetch(node, "--since", "today", "--missing").text and pacs.moves == [1]
    node.reload(rules=[CT_RULE | {"match": {"CTDIvol": {"max": 20}}}])
    lapses = [False, True]
    pacs.before_sending = lambda image: not lapses or lapses.pop()
    done = fetch(node, "--accession", "M2", "--missing")
    completing, *whole = (entry["whole_fetch"] for entry in node.events("admitted")[-4:])
    assert completing == 0 and len(set(whole)) == 1 and 0 < whole[0] < 2**63 and pacs.moves == [1, 3, 1]
    assert "Fetched 1 series, 3 images" in done.text  # all of it, although the rule matches one image
    assert "Fetched 0 series" in fetch(node, "--accession", "M2", "--missing").text
    node.reload(rules=[CT_RULE])


def test_a_series_is_fetched_alone_by_its_uid_and_from_the_study_that_the_history_knows(site, stand):
    pacs, node = site
    known, other = scan("S1", 2), scan("S1", 1, "Other")
    pacs.hold(known + other)
    pacs.on_query = lambda query, rows: rows if query.StudyInstanceUID else "level"
    pacs.on_retrieval = lambda level, images: pacs.images  # it sends the whole study, whatever is asked for
    send(node, known[:1], calling="PACS")
    received, copy = node.metric("received_total"), stand.folder / "copy.yaml"
    copy.write_text(node.config_path.read_text())  # the node is found through its spool
    done = fetch(SimpleNamespace(config_path=copy), "--series", known[0].SeriesInstanceUID)
    assert "Fetched 1 series, 2 images" in done.text and node.metric("received_total") == received + 2
    done = fetch(node, "--series", other[0].SeriesInstanceUID)
    assert "add --study" in done.text and done.status == 1
    done = fetch(node, "--study", other[0].StudyInstanceUID, "--series", other[0].SeriesInstanceUID, "--series", "1.2")
    assert "fetched 1 series, 1 image" in done.text and "1.2: FAILED: not found" in done.text and done.status == 1
    copy.write_text(copy.read_text().replace("lc-nlm", "none"))
    done = fetch(SimpleNamespace(config_path=copy), "--series", known[0].SeriesInstanceUID)
    assert "is left, since its rule has no filter" in done.text and done.status == 1


def test_the_address_is_blamed_only_when_the_archive_never_reaches_the_node(stand, tmp_path):
    pacs = stand.keep(Queryable(scan("R1", 1))).start()
    pacs.node = node = stand.node(destinations={"pacs": pacs.entry(timeout_s=0.6, retry_max_s=0.01)})
    pacs.on_retrieval = lambda level, images: []
    assert "AE title, address and port" in fetch(node, "--accession", "R1", "--into", tmp_path).text
    pacs.on_retrieval = lambda level, images: "refuse"
    text = fetch(node, "--accession", "R1", "--into", tmp_path).text
    assert "status C000" in text and "SERIES level" in text and "address" not in text
    node.configure(senders=[{"ae_title": "OTHER", "address": HOST}])
    pacs.on_retrieval = lambda level, images: images
    assert "turned away PACS at 127.0.0.1, as no entry" in fetch(node, "--accession", "R1", "--into", tmp_path).text


def test_a_silent_or_absent_archive_is_named(stand, tmp_path):
    pacs, never = stand.keep(Queryable(scan("E1"))).start(), threading.Event()
    pacs.node = node = stand.node(destinations={"pacs": pacs.entry(timeout_s=0.6)})
    pacs.before_sending = lambda image: never.wait(30)
    assert "no answer in time" in fetch(node, "--accession", "E1", "--into", tmp_path).text
    never.set()
    for entry, cause in [
        (pacs.entry(port=free_port()), "connection refused"),
        (stand.pacs().start().entry(), "it does not offer Study Root C-FIND"),
    ]:
        node.configure(destinations={"pacs": entry})
        done = fetch(node, "--since", "1d", "--dry-run")
        assert cause in done.text and done.status == 1
