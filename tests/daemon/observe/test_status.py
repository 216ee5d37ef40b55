"""The status page in a real browser, and the verdict that it shares with the metrics, in each kind of trouble."""

import re
import shlex
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from pynetdicom import evt
from pynetdicom.sop_class import StorageCommitmentPushModel

from needs import missing, program
from quietscan.daemon.dimse.connection import DimseError
from rig.browser import PHONE, WALL, Browser
from rig.catalogue import ct, ct_series, other, tomo
from rig.node import CT_RULE, NM_RULE, Node, fetch
from rig.processes import HOST, quietscan, until
from rig.scripted import Scanner, send, status
from rig.stand import Stand
from rig.tuned import TunedNode

PATIENT = {
    "PatientName": "Zzyzx^Quentin",
    "PatientID": "MRN-77123",
    "PatientBirthDate": "19511231",
    "AccessionNumber": "ACC55501",
}
OFF_SCREEN = """[...document.querySelectorAll('body *')].filter(
    e => e.getBoundingClientRect().right > innerWidth || (e.clientWidth && e.scrollWidth > e.clientWidth + 1)
).map(e => e.outerHTML.slice(0, 80))"""


class Always500(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.send_error(500)

    do_POST = do_OPTIONS = do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    made = Browser(tmp_path_factory.mktemp("chromium"))
    yield made
    made.kill()


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """One node with a different trouble at each destination, once the slowest of them shows."""
    stand, answer = Stand(tmp_path_factory.mktemp("troubled")), threading.Event()
    web = ThreadingHTTPServer((HOST, 0), Always500)
    threading.Thread(target=web.serve_forever, daemon=True).start()
    forgetful = stand.pacs()
    forgetful.ae.add_supported_context(StorageCommitmentPushModel)
    forgetful.handlers.append((evt.EVT_N_ACTION, lambda event: (0x0110, None)))
    comment = "<img src=x> filed under ZZYZX QUENTIN or SMITH, mrn-77123"
    destinations = {
        "hung": stand.pacs(lambda event: 0 if answer.wait(120) else 0xA700).start().entry(timeout_s=120),
        "forgetful": forgetful.start().entry(commitment=True),
        "cloud": {"url": f"http://{HOST}:{web.server_port}/dicom-web"},
        "fussy one": stand.pacs(lambda e: status(0xC001, comment) if e.dataset.Modality == "OT" else 0).start().entry(),
        "slow": stand.pacs(lambda event: answer.wait(6.5) * 0).start().entry(),
        "idle": stand.pacs().start().entry(),
        "resting": stand.pacs().entry(paused=True),
    }
    busy = {"to": [name for name in destinations if name not in ("cloud", "idle")]}
    node = stand.node(
        destinations=destinations,
        senders=[{"ae_title": "*CT1*", "address": HOST}],
        rules=[
            {"name": "loop", "match": {"CallingAETitle": "LOOPY*"}, "to": "idle"},
            CT_RULE | busy,
            NM_RULE | busy,
            {"name": "rest", "match": {}, "to": "fussy one"},
        ],
    )
    try:
        node.start().ready()
        leaky = ct(9, "Odd", Modality="ZZYZX\nQUENTIN", StudyInstanceUID="1.2.19511231", **PATIENT)
        versions = [other(1, **PATIENT), other(2, **PATIENT), other(2, ImageComments="corrected", **PATIENT)]
        for image in [*ct_series(6, "Zzyzx follow-up", **PATIENT), tomo(**PATIENT), leaky, *versions]:
            send(node, [image], calling="<b>CT1</b>")
            until(lambda: not node.metric("queue_length", queue="fussy one", state="waiting"))
        for _ in range(12):
            send(node, [other(3)], calling="LOOPY-CT1")
            until(lambda: not [item for item in node.items(queue="idle") if not item.delay])
        with pytest.raises(DimseError):
            Scanner(node, calling="CT9")
        until(lambda: node.metric("problem", problem="destination_down", destination="hung"))
        yield node
    finally:
        answer.set()
        stand.close()
        web.shutdown()
        web.server_close()


@pytest.mark.parametrize(
    ("problem", "subject", "words"),
    [
        ("destination_down", {"destination": "hung"}, r"hung is not answering, with 14 images waiting\n.*no answer"),
        ("destination_down", {"destination": "cloud"}, r"cloud is down\n.*500"),
        ("commitment_failing", {"destination": "forgetful"}, r"forgetful has not committed 14 images\n.*0110"),
        ("refusing", {"reason": "unknown_sender"}, r"CT9 at 127.0.0.1 was refused once\n.*no entry in senders"),
        ("slow", {"queue": "slow"}, r"slow is slow, with \d+ images waiting\n.*taken [67] s"),
        ("sender_repeating", {"sender": "LOOPY-CT1"}, r"LOOPY-CT1 at 127.0.0.1 keeps sending .*\n.*sends_from"),
        ("items_held", {"queue": "fussy one"}, r"3 items held in queue fussy one\n"),
        ("paused", {"destination": "resting"}, r"resting is paused, with 14 images waiting\n"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isidentifier() else "",
)
def test_each_trouble_is_in_the_banner_with_its_cause_and_its_start_and_in_the_metrics(
    troubled, browser, problem, subject, words
):
    browser.show(troubled)
    until(lambda: re.search(words + r".*since \d\d:\d\d:\d\d", browser.text("#banner")), 30)
    assert troubled.metric("problem", problem=problem, **subject) == 1 and troubled.metric("verdict") == 3
    assert browser.value("document.title").startswith("Trouble: hung is not answering")


def test_a_destination_is_up_only_if_it_answers_and_a_paused_one_raises_no_outage(troubled, browser):
    node, table = troubled, browser.show(troubled, WALL).text("#destinations")
    assert re.search(r"idle\s+up\s+\d+ (s|min) ago", table) and re.search(r"resting\s+paused", table)
    assert [node.metric("destination_up", destination=name) for name in ("hung", "cloud", "slow")] == [0, 0, 1]
    assert node.metric("problem", problem="destination_down", destination="resting") == 0
    assert 'destination_up{destination="resting"}' not in node.get("/metrics")[1]


def test_check_does_not_pass_a_destination_that_echoes_but_fails_stores(troubled):
    done = troubled.run("check")
    assert re.search(r"^hung .*: STORES FAIL.* hung is not answering, with 14 images", done.stdout, re.M)
    assert re.search(r"^slow .*: answers$", done.stdout, re.M) and "says: 3 items held in queue fussy" in done.stdout


def test_each_series_shows_where_it_has_got_to_at_each_destination(troubled, browser):
    rows = browser.show(troubled, WALL).text("#series")
    outcomes = "forgetful: awaiting commitment", "fussy one: delivered", "hung: 12 waiting", "resting: 12 waiting"
    assert re.search(r"#1 CT\s+\S+\s+<b>CT1</b>\s+6\s+6\s.*\s+lc-nlm medium, by rule ct\s+" + "\n".join(outcomes), rows)
    assert "#3 other" in rows and "fussy one: 2 held" in rows


def test_no_patient_is_named_whichever_field_holds_the_name_and_markup_stays_text(troubled, browser):
    node = troubled
    everything = node.get("/")[1] + node.get("/metrics")[1] + node.log
    assert not re.search("zzyzx|smith|quentin|mrn-77123|19511231|1951-12-31|acc55501", everything, re.I)
    assert "<b>CT1</b>" in browser.show(node).text("#series")
    assert browser.value("performance.getEntriesByType('resource').filter(e => e.name != location.href).length") == 0
    assert fetch(node.web_port, "/", "POST")[0] == 501 and node.get("/spool.db")[0] == 404


def test_a_phone_shows_everything_and_keeps_its_place_and_a_wall_shows_the_state_large(troubled, browser):
    browser.show(troubled, PHONE)
    assert browser.value(OFF_SCREEN) == [] and "status C001" in browser.text("#held")
    before, after = map(float, re.search(r"([\d.]+) to ([\d.]+) HU", browser.text("#series")).groups())
    assert 18 < before < 32 and after < 0.7 * before
    browser.value("document.querySelector('#queues').scrollIntoView()")
    stamp = browser.text("#stamp")
    until(lambda: browser.text("#stamp") != stamp)
    assert abs(browser.value("document.querySelector('#queues').getBoundingClientRect().top")) < 2
    browser.show(troubled, WALL)
    assert browser.value(OFF_SCREEN) == []
    assert browser.value("parseFloat(getComputedStyle(document.querySelector('h1')).fontSize)") > 70


def test_held_items_are_grouped_with_a_command_that_works_and_superseded_ones_are_marked(troubled, browser):
    articles = "[...document.querySelectorAll('article')].map(article => article.innerText)"
    current, superseded = browser.show(troubled).value(articles)
    assert current.startswith("2 items in queue fussy one: refused series #") and "superseded" not in current
    assert superseded.startswith("1 item in queue fussy one: refused superseded")
    retry = quietscan(*shlex.split(current.splitlines()[-1])[1:])
    assert retry.stdout.startswith("2 items will be tried again") and " queue drop " in superseded.splitlines()[-1]


def test_a_frozen_worker_shows_and_so_does_a_node_that_has_gone(stand, browser):
    node = stand.add(TunedNode, stand.pacs().start(), constants={"observe.health.SLOW_S": 1}).start().ready()
    until(lambda: node.metric("verdict") == 0)
    assert browser.show(node).value("document.title") == "All is well · QUIETSCAN"
    for worker in (workers := node.workers()):
        worker.suspend()
    send(node, ct_series(3))
    until(lambda: "a worker is frozen, with 3 images waiting" in browser.text("#banner"), 30)
    assert node.metric("problem", problem="filter_stalled") == 1
    for worker in workers:
        worker.resume()
    until(lambda: browser.text("h1").startswith("All is well"))
    node.kill()
    until(lambda: browser.value("document.title").startswith("No answer from the node"))
    assert "out of date" in browser.text("#banner")


def test_a_node_is_never_well_before_it_has_reached_each_destination(stand):
    node = stand.node(stand.pacs(), rules=[]).start()
    while "pacs is down" not in (page := node.get("/")[1]):
        assert "All is well" not in page and ">down<" not in page
        time.sleep(0.01)
    assert "All is well" not in page and "connection refused" in page


class MountedNode(Node):
    """Its spool is a tmpfs in a mount namespace of its own, which goes when the node does."""

    def command(self):
        private = [program("unshare"), "--map-root-user", "--mount"]
        if subprocess.run([*private, "mount", "-t", "tmpfs", "none", self.folder], capture_output=True).returncode:
            missing("needs permission to mount a tmpfs in a private namespace")
        self.spool.mkdir()
        return [*private, "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', self.spool, *super().command()]

    def inside(self, *command):
        enter = [program("nsenter"), "--target", str(self.process.pid), "--user", "--mount", "--preserve-credentials"]
        subprocess.run([*enter, *command], check=True)


@pytest.mark.failing_disk
def test_a_read_only_or_unmounted_spool_is_not_ready_and_every_endpoint_says_why(stand):
    node = stand.add(MountedNode, stand.pacs().start(), rules=[]).start().ready()
    objects = node.spool / "objects"
    node.inside("mount", "-o", "bind,ro", objects, objects)
    assert node.get("/readyz") == (503, "the spool cannot be written: Read-only file system\n")
    with Scanner(node) as scanner:
        assert scanner.send(ct()) == 0xA700
    node.inside("umount", objects)
    assert node.get("/readyz")[0] == 200
    send(node, [ct()])
    until(lambda: node.metric("delivered_total"))
    node.inside("umount", "--lazy", node.spool)
    assert node.get("/readyz") == (503, "the spool cannot be read: No such file or directory\n")
    assert (node.metric("ready"), node.metric("problem", problem="spool_unusable")) == (0, 1)
    code, page = node.get("/")
    assert code == 200 and "<title>Trouble: the spool is unusable" in page
    node.reload()
    assert len(node.events("spool unusable")) == 2 and node.stop() == 0
