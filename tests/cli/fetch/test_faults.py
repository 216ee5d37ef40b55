"""Archives that fail, stall or send only a part, and fetches that are cut short."""

import signal
import subprocess
import threading

import pytest

from rig.processes import QUIETSCAN, free_port
from rig.query import Queryable, fetch, scan
from rig.scripted import Scanner
from rig.stand import Stand


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    stand = Stand(tmp_path_factory.mktemp("site"))
    pacs = stand.keep(Queryable()).start()
    try:
        yield pacs, (node := stand.node(destinations={"pacs": pacs.entry(timeout_s=2)}).start())
        assert "unexpected error" not in node.log
    finally:
        stand.close()


@pytest.fixture
def site(running):
    pacs, node = running
    pacs.node, pacs.moves, pacs.before_sending = node, [], lambda image: True
    return pacs, node


def test_after_a_partial_move_it_asks_for_the_rest_and_owns_up_to_what_never_came(site):
    pacs, node = site
    pacs.images, lapses = scan("A1", 5) + scan("A2", 3), [2, 4]

    def fails(image):
        if image.AccessionNumber == "A1" and image.InstanceNumber in lapses:
            return lapses.remove(image.InstanceNumber) is None
        return (image.AccessionNumber, image.InstanceNumber) == ("A2", 3)

    pacs.before_sending = lambda image: not fails(image)
    done = fetch(node, "--accession", "A1", "--accession", "A2")
    assert "fetched 1 series, 5 images" in done.text and pacs.moves == [5, 2, 3, 1]
    assert "FAILED: only 2 of 3 images came: it answered C-MOVE with status A702" in done.text and done.status == 1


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
    assert "Fetched 2 series, 4 images" in fetch(node, *names, "--missing").text and process.returncode == 1
    resume.set()


def test_a_scanners_images_are_never_taken_for_those_fetched_into_a_folder(site, stand, tmp_path):
    pacs, node = site
    pacs.images, statuses = scan("D1"), []

    def scanner_sends(image):
        with Scanner(pacs.node) as scanner:
            statuses.append(scanner.send(image))

    pacs.before_sending, received = scanner_sends, node.metric("received_total")
    assert fetch(node, "--accession", "D1", "--into", tmp_path / "one").status == 0
    assert statuses == [0, 0] and node.metric("received_total") == received + 2
    pacs.node = stand.node(pacs)  # which is not running, so the scanner must keep its images
    assert fetch(pacs.node, "--accession", "D1", "--into", tmp_path / "two").status == 0
    assert statuses[2:] == [0xA700] * 2 and len(list(tmp_path.glob("*/*/*/*.dcm"))) == 4


def test_a_silent_or_absent_archive_is_named(stand, tmp_path):
    pacs, never = stand.keep(Queryable(scan("E1"))).start(), threading.Event()
    pacs.node = node = stand.node(destinations={"pacs": pacs.entry(timeout_s=0.5)})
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
