"""`catch_up: true`: the node finds and fetches what it missed, and says so when it cannot."""

import time

from rig.catalogue import source_of
from rig.processes import until
from rig.query import Queryable, scan
from rig.scripted import send
from rig.tuned import TunedNode

BRISK = {"fetch.catch_up.INTERVAL_S": 0.3, "fetch.catch_up.SETTLE_S": 0.3, "fetch.catch_up._REST": 0.1}


def compared_again(node):
    now = time.time()
    until(lambda: node.metric("catch_up_checked_timestamp_seconds") > now, 120, every_s=0.1)


def test_what_orthanc_got_while_the_node_was_down_is_denoised_at_the_start(stand):
    orthanc = stand.orthanc()
    node = stand.node(destinations={"pacs": orthanc.entry(catch_up=True, paused=True)})
    orthanc.know("quietscan", node)
    partial, missed = scan("PARTIAL", 7), scan("MISSED1") + scan("MISSED2")
    send(orthanc.start(), partial + missed + scan("OLD", date="20200301"))
    send(node.start(), partial[:3], calling=orthanc.ae_title)
    node.reload(destinations={"pacs": orthanc.entry(catch_up=True)})
    until(lambda: node.metric("catch_up_series_total") == 3, 120, every_s=0.1)
    assert node.settle(240) == [] and node.metric("catch_up_missing_series") == 0
    derived = [image for image in orthanc.datasets() if "SourceImageSequence" in image]
    assert sorted(map(source_of, derived)) == sorted(image.SOPInstanceUID for image in partial + missed)
    node.stop()
    compared_again(node.start())
    assert node.metric("catch_up_missing_series") == node.metric("received_total") == 0
    assert "MISSED" not in node.log and "PARTIAL" not in node.log


def test_a_gap_stays_in_the_verdict_until_it_is_filled_and_what_is_never_filtered_comes_once(stand):
    pacs = stand.keep(Queryable(scan("A1", 2, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]))).start()
    node = stand.add(TunedNode, destinations={"pacs": pacs.entry(catch_up=True)}, constants=BRISK).start()
    until(lambda: "it does not know QUIETSCAN as a move destination" in node.get("/")[1], 120, every_s=0.1)
    assert node.metric("problem", problem="catch_up_failing") == node.metric("catch_up_missing_series") == 1
    pacs.node = node
    pacs.images += scan("A2", 1)
    until(lambda: node.metric("catch_up_series_total") == 2, 120, every_s=0.1)
    moves = len(pacs.moves)
    compared_again(node), compared_again(node)
    assert len(pacs.moves) == moves and node.metric("received_total") == 3
    until(lambda: not node.metric("problem", problem="catch_up_failing"))
    pacs.kill()
    until(lambda: node.metric("problem", problem="catch_up_failing"))
