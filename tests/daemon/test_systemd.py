"""The unit file, and the notify protocol on a real socket."""

import configparser
import re
import socket
import subprocess
import threading
import time
from contextlib import suppress

import pytest

from needs import ROOT, program
from quietscan.daemon.observe.control import NoAnswer, ask
from rig.processes import QUIETSCAN, quietscan, until
from rig.tuned import TunedNode

UNIT = ROOT / "systemd/quietscan.service"


class Systemd:
    def __init__(self, node, address):
        self.socket, self.heard = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM), []
        self.socket.bind(address.replace("@", "\0"))
        self.socket.settimeout(0.1)
        node.environment |= {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "400000"}
        self.is_listening = True
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self):
        with self.socket:
            while self.is_listening:
                with suppress(TimeoutError):
                    self.heard += self.socket.recv(4096).decode().splitlines()

    def count(self, line):
        return self.heard.count(line)

    def kill(self):
        self.is_listening = False


def systemctl_reload(node):
    """Runs what systemd would."""
    (line,) = re.findall("^ExecReload=(.*)", UNIT.read_text(), re.M)
    return quietscan(*line.replace("/etc/quietscan/config.yaml", str(node.config_path)).split()[1:])


def test_systemd_hears_ready_reloading_and_stopping_and_a_reload_fails_if_the_node_refuses_the_file(stand):
    node = stand.node(stand.pacs())
    systemd = stand.keep(Systemd(node, str(stand.folder / "notify")))
    node.launch()
    until(lambda: systemd.count("READY=1"))
    assert node.get("/readyz") == (200, "ok\n")
    node.configure(limits={"associations": 7})
    done = systemctl_reload(node)
    assert done.returncode == 0 and done.stdout.endswith("applied; limits.associations: 128 to 7\n")
    node.configure(spool={"path": "elsewhere"})  # valid, so only the node can know better
    done = systemctl_reload(node)
    assert done.returncode == 1 and "spool.path: changes only at a restart" in done.stderr
    until(lambda: systemd.count("WATCHDOG=1") > 3)
    assert node.stop() == 0 and until(lambda: systemd.count("STOPPING=1"))
    said = [line.partition("=")[0] for line in systemd.heard if line != "WATCHDOG=1"]
    assert said == ["READY", *["RELOADING", "MONOTONIC_USEC", "READY"] * 2, "STOPPING"]
    with pytest.raises(NoAnswer, match="no node is running"):
        ask(node.config_path, "reload")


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
    node = stand.add(TunedNode, stand.pacs(), constants={"stage.STUCK_AFTER_S": 2}, patch=blocks_while_jammed)
    systemd = stand.keep(Systemd(node, f"@quietscan-test-{node.port}"))
    node.start()
    until(lambda: systemd.count("WATCHDOG=1"))
    jam.touch()
    until(lambda: node.events("stages stuck"))
    time.sleep(0.2)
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
