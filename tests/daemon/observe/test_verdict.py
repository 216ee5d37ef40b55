"""The verdict stays true as things change: across reloads and restarts, and as a trouble ends."""

import html
import json
import re
import time

from rig.catalogue import ct, other
from rig.processes import until
from rig.scripted import Scanner, send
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
    assert dates() == first and node.metric("unclean_start") == 0 and re.search(r"Up for \d+ s", node.get("/")[1])
    assert node.metric("problem", problem="node_crashing") == 0
    node.kill()
    node.start()
    assert dates() == first and node.metric("unclean_start") == node.metric("problem", problem="node_crashing") == 1
    assert "did not stop cleanly" in node.get("/")[1]
    events = [event["event"] for event in json.loads(node.run("history", "--events", "--json").stdout)]
    assert events[::-1] == ["start", "reload", "stop", "start", "unclean exit", "start"]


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
