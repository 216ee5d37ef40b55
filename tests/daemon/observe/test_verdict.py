"""The verdict stays true as things change: across reloads and restarts, and as a trouble ends."""

import html
import json
import re
import shlex
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest
import yaml
from pydicom import uid

from quietscan.daemon.dimse.connection import DimseError
from quietscan.daemon.dimse.negotiate import associate
from quietscan.daemon.observe.refusals import Refusals
from rig.archive import Archive, accepting
from rig.catalogue import ct, ct_series, other
from rig.processes import HOST, quietscan, until
from rig.scripted import Scanner, peer, send
from rig.tuned import TunedNode


def banner(node):
    """Each problem's summary, and the rest of its words."""
    problems = re.findall(r"<strong>(.*?)</strong>\s*<span>(.*?)</li>", node.get("/")[1], re.S)
    return {html.unescape(summary): html.unescape(rest) for summary, rest in problems}


def test_problems_keep_their_dates_across_reloads_and_restarts_and_every_exit_is_recorded(stand):
    down, fussy = stand.pacs(), stand.pacs(lambda event: 0xC000).start()
    settings = {"destinations": {"down": down.entry(), "fussy": fussy.entry()}, "rules": []}
    node = stand.add(TunedNode, constants={"observe.health.MAX_UNCLEAN_EXITS": 0}, **settings).start()
    send(node, [other()])
    standing = "down is down, with 1 image waiting", "1 item held in queue fussy"

    def dates():
        until(lambda: banner(node).keys() >= set(standing))
        return [re.search(r"since (\S+)", banner(node)[summary])[1] for summary in standing]

    first = dates()
    time.sleep(1.1)
    node.reload(destinations={"down": down.entry(timeout_s=20), "fussy": fussy.entry()})
    assert dates() == first and re.search(r"Reloaded at .*\s.*destinations.down.timeout_s: \d+ to 20", node.get("/")[1])
    assert node.stop() == 0
    node.start()
    assert dates() == first and node.metric("unclean_start") == 0 and re.search(r"· up \d+ s", node.get("/")[1])
    assert node.metric("problem", problem="node_crashing") == 0
    node.kill()
    node.start()
    assert dates() == first and node.metric("unclean_start") == node.metric("problem", problem="node_crashing") == 1
    assert "did not stop cleanly" in node.get("/")[1]
    events = [event["event"] for event in json.loads(node.run("history", "--events", "--json").stdout)]
    assert events[::-1] == ["start", "reload", "stop", "start", "unclean exit", "start"]


def test_an_outage_soon_after_a_restart_has_its_own_date_if_the_one_before_has_ended(stand):
    is_full, saved = threading.Event(), lambda: json.loads((node.spool / "problems.json").read_text())["since"]
    is_full.set()
    pacs = stand.pacs(lambda event: 0xA700 * is_full.is_set()).start()
    destinations = {"pacs": pacs.entry(retry_max_s=0.1), "resting": stand.pacs().entry(paused=True)}
    node = stand.node(destinations=destinations, rules=[]).start()
    send(node, [other(1)])
    until(lambda: node.metric("problem", problem="destination_down") and "destination_down/pacs/" in saved())
    node.kill()
    is_full.clear()
    node.start()
    until(lambda: node.metric("delivered_total"))
    ended_at = time.time()
    is_full.set()
    send(node, [other(2)])
    until(lambda: node.metric("problem", problem="destination_down"))
    assert saved()["destination_down/pacs/"] > ended_at


def test_a_refusal_outlasts_a_restart_until_the_line_on_the_page_is_added_and_is_then_an_event(stand):
    pacs, senders = stand.pacs().start(), [{"ae_title": "CT1", "address": HOST}]
    node = stand.node(destinations={"pacs": pacs.entry(commitment=True)}, senders=senders, rules=[]).start()
    with Scanner(node, calling=pacs.entry()["ae_title"]):  # it may bring commitment reports, and so is not rejected
        pass
    with pytest.raises(DimseError):
        Scanner(node, calling="CT: {9}")
    assert node.stop() == 0
    node.start()
    lines = [line for words in banner(node).values() for line in re.findall("<code>(- .*)</code>", words)]
    assert len(lines) == 2 and node.metric("problem", problem="refusing", reason="unknown_sender") == 1
    node.reload(senders=senders + yaml.safe_load("\n".join(lines)))
    until(lambda: node.metric("verdict") == 0)
    until(lambda: node.get("/")[1].count("the configuration now admits it") == 2)


def test_a_refusal_with_nothing_resent_ends_after_a_day(stand):
    constants = {"observe.refusals.REMEMBER_S": 0}
    node = stand.add(TunedNode, stand.pacs().start(), constants=constants, rules=[]).start()
    with Scanner(node, syntax="1.2.3.4"):
        pass
    until(lambda: re.search(r"refused once \(no_context\).*nothing has been sent again", node.get("/")[1]))
    until(lambda: node.metric("verdict") == 0)


def test_a_refusal_ends_when_what_was_refused_gets_through_and_not_when_something_else_does(stand):
    node = stand.node(stand.pacs().start(), rules=[], limits={"object_mb": 1}).start()
    capture, large = ct(3, SOPClassUID=uid.SecondaryCaptureImageStorage), ct(2, size=1024)

    def standing():
        reasons = "no_context", "called_ae_title", "oversized"
        return [node.metric("problem", problem="refusing", reason=reason) for reason in reasons]

    offers = [(uid.CTImageStorage, "1.2.840.113619.5.2"), (capture.SOPClassUID, uid.ExplicitVRLittleEndian)]
    associate(peer(node), offers).release()
    for called in ("DENOISE", "LATER"):
        with pytest.raises(DimseError):
            Scanner(node, called=called)
    with suppress(DimseError), Scanner(node) as scanner:
        scanner.send(large)
    send(node, [capture])
    until(lambda: standing() == [1, 1, 1])
    node.reload(limits={"object_mb": 10}, rules=[{"name": "later", "match": {"CalledAETitle": "LATER"}}])
    send(node, [large])
    until(lambda: standing() == [0, 1, 0])
    assert list(banner(node)) == ["SCANNER at 127.0.0.1 was refused once when it called DENOISE"]


@pytest.mark.parametrize(("address", "place", "is_named"), [("a", 0, True), ("b", 120, True), ("a", 120, False)])
def test_a_flood_of_refusals_that_are_then_admitted_leaves_the_one_that_is_not(address, place, is_named):
    refusals, callers = Refusals(), [("a", f"X{number}") for number in range(120)]
    callers.insert(place, (address, "MR1"))
    for caller in callers:
        refusals.note((*caller, "unknown_sender", ""), "")
    left = refusals.standing(SimpleNamespace(senders=True, sender=lambda calling, _: calling != "MR1"))
    assert {one.calling or one.reason for one in left} == {"unlisted", *["MR1"] * is_named}


def test_an_image_refused_for_want_of_room_stays_a_problem_until_that_image_gets_through(stand):
    node = stand.node(stand.pacs().start(), rules=[]).start().ready()
    spool = node.config["spool"]
    node.reload(spool=spool | {"min_free_mb": 10**9})
    with Scanner(node) as scanner:
        assert [scanner.send(ct(1)), scanner.send(ct(2))] == [0xA700] * 2
    assert list(banner(node)) == ["the spool's disk is nearly full"]
    node.reload(spool=spool)
    send(node, [ct(3), ct(1)])
    ((summary, rest),) = banner(node).items()
    assert summary.startswith("SCANNER at 127.0.0.1 was refused 2 times") and "yet to send 1 image again" in rest
    assert node.metric("verdict") == 2 and node.metric("problem", problem="refusing", reason="disk_full") == 1
    send(node, [ct(2)])
    until(lambda: node.metric("verdict") == 0)


def test_an_archive_that_answers_but_does_not_store_fails_check_and_the_pages_command_ends_its_retry_after(stand):
    archive = stand.keep(Archive(lambda dataset: (503, b"", ("Retry-After", "600"))))
    node = stand.node(destinations={"cloud": {"url": archive.url}}, rules=[]).start()
    send(node, [other()])
    words = until(lambda: banner(node).get("cloud is not storing, with 1 image waiting"))
    assert "HTTP 503" in words and "asked us to wait another" in words and node.metric("verdict") == 3
    done = node.run("check")
    assert done.returncode == 1 and re.search("^cloud .*: STORES FAIL.*HTTP 503", done.stdout, re.M)
    archive.answer = accepting
    assert quietscan(*shlex.split(re.search("<code>quietscan(.*)</code>", words)[1])).returncode == 0
    until(lambda: node.metric("verdict") == 0)


def test_a_backlog_that_drains_after_an_outage_is_a_notice_and_no_new_alarm(stand):
    is_full, turns = threading.Event(), threading.Semaphore(3)
    pacs = stand.pacs(lambda event: 0xA700 if is_full.is_set() else 0 * turns.acquire(timeout=30)).start()
    waits = {"observe.health.STALLED_AFTER_S": 1, "observe.health.SLOW_S": 1, "observe.trends.BACKLOG_AFTER_S": 0.1}
    is_full.set()
    node = stand.add(TunedNode, pacs, constants=waits | {"observe.health.BACKLOG_AFTER_S": 0.1}, rules=[]).start()
    send(node.ready(), ct_series(8, size=8))
    until(lambda: "pacs is not storing, with 8 images waiting" in banner(node))
    until(lambda: node.metric("problem", problem="queue_stalled"))
    is_full.clear()
    words = until(lambda: banner(node).get("queue pacs has a backlog of 5 images"))
    assert "it is draining, with about" in words and node.metric("verdict") == 1
    turns.release(5)
    until(lambda: node.metric("verdict") == 0)
