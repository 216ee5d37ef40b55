"""Metrics, alerts, the dashboard, logs and the status page, with a real Prometheus and a real browser."""

import itertools
import json
import os
import re
import shutil
import subprocess
import time
from urllib.parse import urlencode

import yaml
from PIL import Image

from needs import ROOT, program
from rig.catalogue import ct, ct_series, other, tomo
from rig.node import fetch
from rig.processes import HOST, Server, until
from rig.scripted import send, status

MONITORING = ROOT / "monitoring"
ALERTS = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]
PATIENT = {
    "PatientName": "Zzyzx^Quentin",
    "PatientID": "MRN-77123",
    "PatientBirthDate": "19511231",
    "AccessionNumber": "ACC55501",
}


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
    node = stand.node(stand.pacs().start()).start().ready()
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


def busy_node(stand, **settings):
    comment = "<img src=x> filed under ZZYZX QUENTIN or SMITH, mrn-77123"
    pacs = stand.pacs(lambda event: status(0xC001, comment) if event.dataset.Modality == "OT" else 0).start()
    node = stand.node(destinations={"pacs": pacs.entry(), "viewer": stand.pacs().entry()}, **settings).start()
    send(node, ct_series(6, "Zzyzx follow-up", **PATIENT), calling="<b>CT1</b>")
    send(node, [tomo(**PATIENT), other(**PATIENT), ct(9, Modality="X\nERROR fake", **PATIENT)])
    until(lambda: node.metric("delivered_total") == 15 and node.metric("held_total") == 1)
    return node


def assert_anonymous(words):
    assert not re.search("zzyzx|smith|quentin|mrn-77123|19511231|1951-12-31|acc55501", words, re.I)


def test_text_logs_are_one_line_for_each_event_and_name_no_patient(stand):
    node = busy_node(stand, log={"format": "text"})
    assert_anonymous(node.log + node.get("/metrics")[1])
    assert all(re.match(r"\d{4}-\S+ (INFO|WARNING) [a-z ]+", line) for line in node.log.splitlines())
    assert re.search(
        r"association ended address=127.0.0.1 calling=<b>CT1</b> called=QUIETSCAN stored=6 refused=0", node.log
    )


def test_the_status_page_renders_in_chromium_with_no_identifiers_and_no_outside_assets(stand):
    node, picture = busy_node(stand), stand.folder / "status.png"
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-sync"]
    flags += ["--disable-component-update", f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}"]
    flags += [f"--user-data-dir={stand.folder}/profile", *["--no-sandbox"] * (os.geteuid() == 0)]
    command = [program("chromium"), *flags, "--window-size=1200,1150", f"--screenshot={picture}", "--dump-dom"]
    dom = subprocess.run(
        [*command, f"http://{HOST}:{node.web_port}/"], capture_output=True, text=True, timeout=90
    ).stdout
    assert_anonymous(dom)
    for words in ("viewer is down", "connection refused", "status C001", "&lt;b&gt;CT1&lt;/b&gt;"):
        assert words in dom
    assert "9 received" in dom and "15 delivered" in dom
    before, after = map(float, re.findall(r">([\d.]+) HU<", dom))
    assert 18 < before < 32 and after < 0.7 * before
    assert not re.search(r"<(script|img|iframe|form)|url\(|@import", dom) and re.findall('href="(.*?)"', dom) == [
        "data:,"
    ]
    assert len(Image.open(picture).convert("RGB").getcolors(10**6)) > 50
    assert fetch(node.web_port, "/", "POST")[0] == 501 and node.get("/spool.db")[0] == 404
