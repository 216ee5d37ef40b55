"""`quietscan run` as a child process, seen only from outside."""

import http.client
import json
import os
import signal
from contextlib import closing
from pathlib import Path

import psutil
import yaml
from prometheus_client.parser import text_string_to_metric_families

from quietscan.daemon.spool.records import Selection
from quietscan.daemon.spool.spool import Spool
from rig.forks import Forked
from rig.processes import HOST, QUIETSCAN, Server, free_port, quietscan, until

CT_RULE = {"name": "ct", "match": {"Modality": "CT"}, "filter": "lc-nlm"}
NM_RULE = {"name": "nm", "match": {"Modality": "NM"}, "filter": "aar"}


def fetch(port, path, method="GET", body=None, headers=None):
    """The status and the body; status 0 if nothing answers."""
    with closing(http.client.HTTPConnection(HOST, port, timeout=30)) as connection:
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read()
        except ConnectionError:
            return 0, b""


class Node(Server):
    """It is forked, unless it is `spawned` or another program runs it."""

    ae_title, prelude, spawned = "QUIETSCAN", "", False

    def __init__(self, folder, pacs=None, listen=None, spawned=False, **settings):
        super().__init__(folder)
        self.spawned |= spawned
        self.web_port, self.config_path = free_port(), folder / "config.yaml"
        self.config = {
            "listen": {"port": self.port, **(listen or {})},
            "spool": {"path": str(folder / "spool")},
            "metrics": {"port": self.web_port},
            "log": {"format": "json"},
            "workers": 1,
            "destinations": {"pacs": pacs.entry() if pacs else None},
            "rules": [CT_RULE, NM_RULE],
        }
        self.configure(**settings)

    def entry(self, **more):
        return {"ae_title": self.ae_title, "host": HOST, "port": self.port, **more}

    def configure(self, **settings):
        self.config = {key: value for key, value in (self.config | settings).items() if value is not None}
        self.config_path.write_text(yaml.safe_dump(self.config))

    def reload(self, **settings):
        if settings:
            self.configure(**settings)
        before = self.metric("config_reloads_total")
        self.process.send_signal(signal.SIGHUP)
        until(lambda: self.metric("config_reloads_total") > before)

    def command(self):
        return [QUIETSCAN, "run", "--config", self.config_path]

    def begin(self, command, environment, log):
        if self.spawned or command[0] != QUIETSCAN:
            return super().begin(command, environment, log)
        with Path(os.devnull).open() as nothing:
            return Forked(command[1:], (nothing, log, log), environment, prelude=self.prelude)

    def is_up(self):
        return self.get("/healthz")[0] == 200

    def ready(self):
        until(lambda: self.get("/readyz")[0] == 200, 240)
        return self

    def get(self, path):
        status, body = fetch(self.web_port, path)
        return status, body.decode()

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        lines = [line for line in self.get("/metrics")[1].splitlines(True) if line.startswith(f"quietscan_{name}")]
        samples = [sample for family in text_string_to_metric_families("".join(lines)) for sample in family.samples]
        found = [s.value for s in samples if s.name == f"quietscan_{name}" and labels.items() <= s.labels.items()]
        assert found, f"no metric {name} {labels}"
        return sum(found)

    def events(self, event):
        return [entry for entry in map(json.loads, self.log.splitlines()) if entry["event"] == event]

    def run(self, *arguments, **options):
        return quietscan(*arguments, "--config", self.config_path, **options)

    @property
    def spool(self):
        return self.folder / self.config["spool"]["path"]

    def items(self, **selection):
        with closing(Spool.visit(self.spool)) as spool:
            return spool.admin.find(Selection(**selection))

    def files(self):
        return list((self.spool / "objects").iterdir())

    def empties(self):
        """Whether the spool's last file goes, which it does just after the commit that empties the queues."""
        return until(lambda: not self.files(), 10)

    def settle(self, timeout_s=60):
        """Wait until nothing is waiting, and return what is held."""
        until(lambda: not self.metric("queue_length", state="waiting"), timeout_s, every_s=0.05)
        return self.items()

    def workers(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def resident_mb(self, with_workers=False):
        processes = [psutil.Process(self.process.pid), *(self.workers() if with_workers else ())]
        return sum(process.memory_info().rss for process in processes) / 2**20
