"""`catch_up: true`: the node finds and fetches what it missed, and says so when it cannot."""

import json
import time
from contextlib import closing
from datetime import date, timedelta

from quietscan.daemon.fetch.window import Window
from quietscan.daemon.spool.catch_up import Progress, keep_only, load, update
from quietscan.daemon.spool.spool import Spool
from rig.catalogue import source_of
from rig.processes import until
from rig.query import Queryable, fetch, scan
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
    skipped = scan("SKIPPED", series="CaSc", StationName="", ManufacturerModelName="MX")
    send(orthanc.start(), partial + missed + skipped + scan("OLD", date="20200301"))
    send(node.start(), partial[:3], calling=orthanc.ae_title)
    node.reload(destinations={"pacs": orthanc.entry(catch_up=True)})
    until(lambda: node.metric("catch_up_series_total") == 3, 120, every_s=0.1)
    assert node.settle(240) == [] and node.metric("catch_up_missing_series") == 0
    derived = [image for image in orthanc.datasets() if "SourceImageSequence" in image]
    assert sorted(map(source_of, derived)) == sorted(image.SOPInstanceUID for image in partial + missed)
    assert node.metric("received_total") == len(partial + missed)
    rows = json.loads(node.run("report", "--json").stdout)
    assert [(row["series"], row["skipped"], row["reasons"]) for row in rows] == [(1, 1, {"measurement": 1}), (3, 0, {})]
    assert rows[0]["station"] == "MX"
    assert "MISSED" not in node.log and "PARTIAL" not in node.log


def days_ago(days):
    return date.today() - timedelta(days)


def test_after_a_long_stop_no_studys_trouble_and_no_restart_costs_another_and_nothing_comes_twice(stand):
    def dated(accession, days, count=1, **attributes):
        return scan(accession, count, date=f"{days_ago(days):%Y%m%d}", **attributes)

    damaged, forbidden = dated("DAMAGED", 10, 3), dated("FORBIDDEN", 5)
    scout = dated("SCOUT", 0, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], StudyTime="000100+0100")
    pacs = stand.keep(Queryable(damaged + forbidden + scout + dated("LOST", 35))).start()
    pacs.before_sending = lambda image: image is not damaged[0]
    pacs.on_query = lambda query, rows: "forbid" if query.StudyInstanceUID == forbidden[0].StudyInstanceUID else rows
    entry = pacs.entry(catch_up=True, retry_max_s=0.01)
    pacs.node = node = stand.add(TunedNode, destinations={"pacs": entry}, constants=BRISK)
    with closing(Spool.take(node.spool)) as spool:
        update(spool.database, "pacs", lambda _: Progress(days_ago(43), days_ago(40)))
    node.start()
    until(lambda: node.metric("received_total") == 3 and pacs.moves.count(1) > 6, 120, every_s=0.1)
    page = node.get("/")[1]
    assert f"did not cover the studies of {days_ago(40)} to {days_ago(31)}" in page and "status 0124" in page
    assert node.metric("problem", problem="catch_up_failing") == node.metric("catch_up_missing_series") == 1
    assert len(pacs.sent) == 3

    node.stop()
    pacs.hold(pacs.images, is_terse=True)
    node.start()
    until(lambda: node.metric("catch_up_series_total") == 2, 120, every_s=0.1)
    assert fetch(node, "--missing", "--since", days_ago(40), "--before", days_ago(30)).status == 0
    until(lambda: not node.metric("problem", problem="catch_up_failing"), every_s=0.1)
    assert sorted(image.AccessionNumber for image in pacs.sent) == ["DAMAGED", "FORBIDDEN", "LOST"]
    assert [entry["first"] for entry in node.events("days not covered")] == [str(days_ago(40))] * 2

    with closing(Spool.visit(node.spool)) as spool:
        until(lambda: load(spool.database, "pacs").since == days_ago(3))
    pacs.kill()
    until(lambda: node.metric("problem", problem="catch_up_failing"))


def test_a_series_that_may_yet_be_routed_counts_as_missing(stand):
    pacs = stand.keep(Queryable()).start()
    constants = BRISK | {"fetch.catch_up.SETTLE_S": 600}
    pacs.node = node = stand.add(TunedNode, destinations={"pacs": pacs.entry(catch_up=True)}, constants=constants)
    compared_again(node.start())
    pacs.images += scan("A1")
    until(lambda: "1 series missing or partial, 1 of them to be fetched unless" in node.get("/")[1], every_s=0.1)
    assert node.metric("catch_up_missing_series") == 1 and not pacs.moves


def test_the_days_compared_reach_back_to_the_last_comparison_and_never_to_what_the_history_forgets(tmp_path):
    today = date.today()
    with closing(Spool.take(tmp_path)) as spool:
        window = Window(spool, "pacs")
        assert window.open(today, 90) == days_ago(3)
        window.advance(today, [])
        later = today + timedelta(6)  # cut off meanwhile
        assert Window(spool, "pacs").open(later, 90) == window.open(later, 90) == days_ago(3)
        window.advance(later, [today + timedelta(1)])
        assert window.open(later, 90) == days_ago(2) and window.uncovered is None
        assert window.open(later, 3) == today + timedelta(4)
        assert window.uncovered == (today + timedelta(1), today + timedelta(3))
        keep_only(spool.database, ["other"])
        assert load(spool.database, "pacs") is None
