"""Metrics, alerts, the dashboard, and logs, with a real Prometheus."""

import json
import re
import shutil
import subprocess
import time
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
import yaml

from needs import ROOT, program
from quietscan.daemon.observe import contact, spool_watch
from quietscan.daemon.observe.snapshot import QueueState
from quietscan.daemon.observe.trends import Backlogs, Samples
from quietscan.daemon.observe.verdict import Kind
from quietscan.daemon.spool.spool import Spool
from rig.catalogue import ct, other, tomo
from rig.node import fetch
from rig.processes import HOST, Server, until
from rig.scripted import send

MONITORING = ROOT / "monitoring"
ALERTS = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]


class Prometheus(Server):
    def __init__(self, folder, node):
        super().__init__(folder)
        shutil.copy(MONITORING / "alerts.yml", folder)
        config = (MONITORING / "prometheus.yml").read_text()
        (folder / "prometheus.yml").write_text(config.replace("15s", "500ms").replace("9464", str(node.web_port)))

    def command(self):
        files = [f"--config.file={self.folder}/prometheus.yml", f"--storage.tsdb.path={self.folder}/data"]
        return [program("prometheus"), *files, f"--web.listen-address={HOST}:{self.port}"]

    def values(self, query):
        query = query.replace("$instance", ".*").replace("$__rate_interval", "1m")
        code, body = fetch(self.port, "/api/v1/query?" + urlencode({"query": query}))
        assert code != 400, body
        rows = json.loads(body)["data"]["result"] if code == 200 else []
        return [float(row["value"][1]) for row in rows if row["value"][1] != "NaN"]

    def colours(self, tile):
        steps = tile["fieldConfig"]["defaults"]["thresholds"]["steps"]
        values = self.values(tile["targets"][0]["expr"])
        return {[s["color"] for s in steps if s["value"] is None or value >= s["value"]][-1] for value in values}


def test_every_alert_has_a_passing_case_and_a_runbook_entry():
    done = subprocess.run([program("promtool"), "test", "rules", MONITORING / "alerts_test.yml"], capture_output=True)
    assert done.returncode == 0, done.stderr
    names = [rule["alert"] for rule in ALERTS]
    assert re.findall(r"^## (\w+)$", (ROOT / "docs/runbook.md").read_text(), re.M) == names
    assert re.findall(r"- alertname: (\w+)", (MONITORING / "alerts_test.yml").read_text()) == names


def test_metrics_are_clean_documented_and_fill_the_dashboard_whose_tiles_turn_red_when_the_node_dies(stand):
    destinations = {"pacs": stand.pacs().start().entry(), "resting": stand.pacs().entry(paused=True)}
    node = stand.node(destinations=destinations).start().ready()
    prometheus = stand.add(Prometheus, node).start()
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    empty = set(queries)
    for number in range(60):
        send(node, [ct(number), other(number), tomo(views=12, SOPInstanceUID=f"1.2.{number}")])
        time.sleep(0.5)
        if not (empty := {query for query in empty if not prometheus.values(query)}):
            break
    assert len(queries) > 20 and empty == set()
    exposition = node.get("/metrics")[1]
    lint = subprocess.run([program("promtool"), "check", "metrics"], input=exposition, capture_output=True, text=True)
    assert (lint.returncode, lint.stderr) == (0, "")
    names = {name for name in re.findall(r"^# TYPE (\w+)", exposition, re.M) if "_process_" not in name}
    assert names == set(re.findall(r"`(quietscan_\w+[a-z])`", (ROOT / "docs/monitoring.md").read_text()))
    assert {name for rule in ALERTS for name in re.findall(r"quietscan_\w+", rule["expr"])} <= names
    for noise in ("ct_noise_hu_sum", "nm_noise_percent_sum"):
        assert 0 < node.metric(noise, stage="after") < 0.7 * node.metric(noise, stage="before")
    tiles = [panel for panel in panels if panel["type"] == "stat"]
    until(lambda: all(prometheus.colours(tile) in ({"green"}, {"blue"}) for tile in tiles))
    node.kill()
    until(lambda: all(prometheus.colours(tile) == {"red"} for tile in tiles))


def test_each_problem_that_is_more_than_a_notice_has_an_alert_and_every_problem_is_documented():
    alerted = {kind for rule in ALERTS for kind in re.findall(r'problem="(\w+)"', rule["expr"])}
    notices = {"starting", "stopping", "paused", "slow", "backlog", "awaiting_commitment", "catching_up"}
    assert alerted == set(Kind) - notices
    assert all(f"`{kind}`" in (ROOT / "docs/monitoring.md").read_text() for kind in Kind)


def test_errors_and_restarts_are_forgotten_in_time_and_a_filling_disk_is_foreseen():
    samples = Samples()
    trends = [samples.trends(at, 2 * (at >= 100), 7 * (at >= 100), 10_000 - at) for at in range(0, 2400, 10)]
    assert [(trends[at // 10].errors, trends[at // 10].worker_restarts) for at in (90, 990, 1000, 1890, 1900)] == [
        (0, 0),
        (2, 7),
        (0, 7),
        (0, 7),
        (0, 0),
    ]
    assert trends[80].full_in_s is None and round(trends[200].full_in_s) == 8000


def test_a_backlog_is_draining_only_while_it_keeps_reaching_new_lows():
    backlogs = Backlogs()

    def to_go_s(at, waiting, blocked=()):
        return backlogs.drains(at, [QueueState("pacs", waiting, oldest_at=1)], set(blocked)).get("pacs")

    assert [to_go_s(0, 10, ["pacs"]), to_go_s(3600, 5000, ["pacs"]), to_go_s(3700, 4500)] == [None, None, 900]
    assert to_go_s(3800, 5100) and to_go_s(4000, 4100), "a fresh study raises no alarm"
    assert to_go_s(4500, 4200) and not to_go_s(4700, 4150)


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(s=1000.0)
    monkeypatch.setattr(contact, "time", SimpleNamespace(time=lambda: now.s, monotonic=lambda: now.s))
    return now


def test_a_peer_that_is_always_slow_is_not_taken_for_one_that_hangs(clock):
    peer, overdue = contact.Contact(), []
    for seconds in (6.5, 6.5, 12, 20, 20, 41):
        with peer.attempt():
            clock.s += seconds
            overdue.append(bool(peer.state.unanswered_since))
    assert overdue == [False] * 5 + [True]


def test_a_wait_that_timed_out_stays_unanswered_until_something_succeeds(clock):
    peer, began = contact.Contact(), clock.s
    with pytest.raises(TimeoutError), peer.attempt():
        clock.s += 30
        raise TimeoutError
    assert peer.state.unanswered_since == began
    assert peer.failed("no answer") and not peer.failed("no answer") and peer.state.failing_since == began
    assert peer.succeeded() and peer.state == contact.ContactState(clock.s, succeeded_at=clock.s)


def test_a_hanging_disk_is_a_fault_that_ends_when_the_disk_answers(tmp_path, monkeypatch):
    with closing(Spool.take(tmp_path / "spool")) as spool:
        watch = spool_watch.SpoolWatch(spool, tuple)
        before = watch.state(["pacs"], 1, doubt_database=True)
        with monkeypatch.context() as patch, spool.database.reading():  # as a commit that never returns would hold it
            patch.setattr(spool_watch, "PATIENCE_S", 0.05)
            for _ in range(2):
                assert watch.state(["pacs"], 1, False) == replace(before, fault="the spool's disk does not answer")
        assert before.fault == watch.state(["pacs"], 1, False).fault == ""


def test_text_logs_are_one_line_for_each_event(stand):
    node = stand.node(stand.pacs().start(), rules=[], log={"format": "text"}).start()
    send(node, [ct(1), ct(2, Modality="X\nERROR fake")], calling="<b>CT1</b>")
    node.settle()
    node.stop()
    assert all(re.match(r"\d{4}-\S+ INFO [a-z ]+", line) for line in node.log.splitlines())
    assert "association ended address=127.0.0.1 calling=<b>CT1</b> called=QUIETSCAN stored=2 refused=0" in node.log
    assert "series finished series=1 calling=<b>CT1</b> modality=CT received=2 denoised=0" in node.log
