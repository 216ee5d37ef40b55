"""The unit file, and the notify protocol on a real socket."""

import configparser
import re
import socket
import subprocess
import time

import pytest

from needs import ROOT, program
from rig.processes import QUIETSCAN, until
from rig.tuned import TunedNode

UNIT = ROOT / "systemd/quietscan.service"


class Systemd:
    def __init__(self, node, address):
        self.socket, self.heard = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM), []
        self.socket.bind(address.replace("@", "\0"))
        self.socket.setblocking(False)
        node.environment |= {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "400000"}

    def count(self, line):
        try:
            while True:
                self.heard += self.socket.recv(4096).decode().splitlines()
        except BlockingIOError:
            return self.heard.count(line)


@pytest.mark.parametrize("abstract", [False, True])
def test_systemd_hears_ready_reloading_and_stopping(stand, abstract):
    node = stand.node(stand.pacs())
    systemd = Systemd(node, f"@quietscan-test-{node.port}" if abstract else str(stand.folder / "notify"))
    node.launch()
    until(lambda: systemd.count("READY=1"))
    assert node.get("/readyz") == (200, "ok\n")
    node.reload()
    until(lambda: systemd.count("READY=1") == 2 and systemd.count("WATCHDOG=1") > 3)
    node.process.terminate()
    until(lambda: systemd.count("STOPPING=1"))
    said = [line.partition("=")[0] for line in systemd.heard if line != "WATCHDOG=1"]
    assert said == ["READY", "RELOADING", "MONOTONIC_USEC", "READY", "STOPPING"] and node.process.wait(30) == 0


def test_the_watchdog_is_fed_only_while_the_stages_are_alive(stand):
    jam = stand.folder / "jam"
    blocks_while_jammed = f"""
import os, time
from quietscan.daemon import housekeeping
def step(self):
    time.sleep(0.05)
    while os.path.exists({str(jam)!r}):
        time.sleep(0.05)
housekeeping.Housekeeper.step = step"""
    node = stand.add(TunedNode, stand.pacs(), constants={"stage.STUCK_AFTER_S": 4}, patch=blocks_while_jammed)
    systemd = Systemd(node, f"@quietscan-test-{node.port}")
    node.start()
    until(lambda: systemd.count("WATCHDOG=1"))
    jam.touch()
    until(lambda: systemd.count("WATCHDOG=1") and node.events("stages stuck"))
    fed = systemd.count("WATCHDOG=1")
    time.sleep(0.8)
    assert systemd.count("WATCHDOG=1") == fed
    assert node.get("/healthz") == (503, "stage housekeeping is stuck\n") and node.metric("healthy") == 0
    jam.unlink()
    until(lambda: systemd.count("WATCHDOG=1") > fed)


def test_the_unit_is_valid_and_its_exposure_is_at_most_2(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/opt/quietscan/bin/quietscan", QUIETSCAN))
    analyze = program("systemd-analyze")
    verdict = subprocess.run([analyze, "verify", unit], capture_output=True, text=True)
    assert verdict.returncode == 0 and UNIT.name not in verdict.stderr
    report = subprocess.run([analyze, "security", "--offline=true", unit], capture_output=True, text=True).stdout
    assert float(re.search(r"exposure level.*?: ([\d.]+)", report)[1]) <= 2.0


def test_the_unit_lets_numba_compile_and_cache():
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read(UNIT)
    service = unit["Service"]
    assert service["Environment"] == f"NUMBA_CACHE_DIR=/var/cache/{service['CacheDirectory']}"
    assert "MemoryDenyWriteExecute" not in service
