"""Metrics, alerts, the dashboard, and logs, with a real Prometheus."""

import itertools
import json
import re
import shutil
import subprocess
import time
from contextlib import closing
from dataclasses import replace
from urllib.parse import urlencode

import pytest
import yaml

from needs import ROOT, program
from quietscan.daemon.observe import contact, spool_watch
from quietscan.daemon.observe.health import Kind
from quietscan.daemon.observe.trends import Samples
from quietscan.daemon.spool.spool import Spool
from rig.catalogue import ct, other, tomo
from rig.node import fetch
from rig.processes import HOST, Server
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

    def has_data(self, query):
        code, body = fetch(self.port, "/api/v1/query?" + urlencode({"query": query}))
        assert code != 400, body
        return code == 200 and any(row["value"][1] != "NaN" for row in json.loads(body)["data"]["result"])


def test_every_alert_has_a_passing_case_and_a_runbook_entry():
    done = subprocess.run([program("promtool"), "test", "rules", MONITORING / "alerts_test.yml"], capture_output=True)
    assert done.returncode == 0, done.stderr
    names = [rule["alert"] for rule in ALERTS]
    assert re.findall(r"^## (\w+)$", (ROOT / "docs/runbook.md").read_text(), re.M) == names
    assert re.findall(r"- alertname: (\w+)", (MONITORING / "alerts_test.yml").read_text()) == names


def test_metrics_are_clean_documented_and_fill_every_dashboard_query(stand):
    destinations = {"pacs": stand.pacs().start().entry(), "resting": stand.pacs().entry(paused=True)}
    node = stand.node(destinations=destinations).start().ready()
    prometheus = stand.add(Prometheus, node).start()
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    empty = {query.replace("$instance", ".*").replace("$__rate_interval", "1m") for query in queries}
    for number in range(60):
        send(node, [ct(number), other(number), tomo(SOPInstanceUID=f"1.2.{number}")])
        time.sleep(0.5)
        if not (empty := set(itertools.filterfalse(prometheus.has_data, empty))):
            break
    assert len(queries) > 20 and empty == set()
    exposition = node.get("/metrics")[1]
    lint = subprocess.run([program("promtool"), "check", "metrics"], input=exposition, capture_output=True, text=True)
    assert (lint.returncode, lint.stderr) == (0, "")
    names = {name for name in re.findall(r"^# TYPE (\w+)", exposition, re.M) if "_process_" not in name}
    assert names == set(re.findall(r"^\| `(quietscan_\w+)`", (ROOT / "docs/monitoring.md").read_text(), re.M))
    assert {name for rule in ALERTS for name in re.findall(r"quietscan_\w+", rule["expr"])} <= names
    for noise in ("ct_noise_hu_sum", "nm_noise_percent_sum"):
        assert 0 < node.metric(noise, stage="after") < 0.7 * node.metric(noise, stage="before")


def test_each_problem_that_is_more_than_a_notice_has_an_alert_and_every_problem_is_documented():
    alerted = {kind for rule in ALERTS for kind in re.findall(r'problem="(\w+)"', rule["expr"])}
    assert set(Kind) - alerted == {
        "starting",
        "stopping",
        "paused",
        "slow",
        "awaiting_commitment",
    } and alerted <= set(Kind)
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


def test_a_wait_that_timed_out_stays_unanswered_until_something_succeeds(monkeypatch):
    monkeypatch.setattr(contact, "PATIENCE_S", -1)
    peer = contact.Contact()
    with pytest.raises(TimeoutError), peer.attempt():
        began = peer.state.unanswered_since
        raise TimeoutError
    assert began and peer.state.unanswered_since == began
    assert peer.failed("no answer") and not peer.failed("no answer") and peer.state.failing_since == began
    assert peer.succeeded() and peer.state == contact.ContactState(peer.state.checked_at)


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
