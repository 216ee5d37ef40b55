"""Other people's programs: DCMTK, Orthanc, HAProxy and dciodvfy."""

import json
import re
import subprocess
from io import BytesIO
from pathlib import Path

import pydicom

from needs import ROOT, missing, program
from rig.node import fetch
from rig.processes import HOST, Server, free_port, is_listening


def storescu_command(target, *arguments, calling="SCANNER"):
    titles = ["-aet", calling, "-aec", target.ae_title]
    return [program("storescu"), *titles, "+sd", "+r", HOST, str(target.port), *map(str, arguments)]


def storescu(target, *arguments, check=True, **options):
    done = subprocess.run(storescu_command(target, *arguments, **options), capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 or not check, done.stderr
    return done


def dciodvfy_errors(path):
    """It can print errors and exit 0."""
    report = subprocess.run([program("dciodvfy"), path], capture_output=True, text=True, errors="replace", timeout=60)
    return {line for line in report.stderr.splitlines() if re.search(r"(^| )(Error|Abort) - ", line)}


class Storescp(Server):
    ae_title = "PACS"

    def __init__(self, folder, *options):
        super().__init__(folder)
        self.options, self.received = options, folder / "received"
        self.received.mkdir()

    def entry(self, **more):
        return {"ae_title": self.ae_title, "host": HOST, "port": self.port, "retry_max_s": 0.5, **more}

    def command(self):
        return [program("storescp"), "-aet", self.ae_title, "-od", self.received, *self.options, self.port]

    def files(self):
        return list(self.received.iterdir())

    def datasets(self):
        return [pydicom.dcmread(path) for path in self.files()]


class Orthanc(Server):
    ae_title = "ORTHANC"
    entry = Storescp.entry

    def __init__(self, folder, dicomweb=False, **settings):
        super().__init__(folder)
        self.web_port, self.modalities, self.lua = free_port(), {}, ""
        plugin = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
        if dicomweb and not plugin.exists():
            missing("needs Debian's orthanc-dicomweb")
        self.settings = {"Plugins": [str(plugin)] if dicomweb else [], **settings}

    def command(self):
        (self.folder / "route.lua").write_text(self.lua)
        settings = {
            "StorageDirectory": str(self.folder / "storage"),
            "IndexDirectory": str(self.folder / "storage"),
            "DicomAet": self.ae_title,
            "DicomPort": self.port,
            "HttpPort": self.web_port,
            "HttpThreadsCount": 4,
            "RemoteAccessAllowed": False,
            "DicomModalities": self.modalities,
            "LuaScripts": [str(self.folder / "route.lua")],
        }
        (self.folder / "orthanc.json").write_text(json.dumps(settings | self.settings))
        return [program("Orthanc"), self.folder / "orthanc.json"]

    def is_up(self):
        return fetch(self.web_port, "/system")[0] and is_listening(self.port)

    def know(self, name, peer):
        self.modalities[name] = [peer.ae_title, HOST, peer.port]

    def forward_everything_to(self, name, peer):
        self.know(name, peer)
        self.lua = f"function OnStoredInstance(id) SendToModality(id, '{name}') end"

    def rest(self, path, body=None, headers=None):
        payload = body if body is None or isinstance(body, bytes) else json.dumps(body)
        status, answer = fetch(self.web_port, path, "GET" if body is None else "POST", payload, headers)
        assert status == 200, answer
        return json.loads(answer)

    def datasets(self):
        files = (fetch(self.web_port, f"/instances/{name}/file")[1] for name in self.rest("/instances"))
        return [pydicom.dcmread(BytesIO(file)) for file in files]


class Haproxy(Server):
    """The example that we ship, with only its addresses changed."""

    ae_title, source = "QUIETSCAN", "127.0.0.9"

    def __init__(self, folder, nodes):
        super().__init__(folder)
        config = (ROOT / "haproxy/haproxy.cfg").read_text().replace("bind :11112", f"bind {HOST}:{self.port}")
        for address, node in zip(("192.0.2.11", "192.0.2.12"), nodes, strict=True):
            here = f"{HOST}:{node.port} source {self.source} port {node.web_port}"
            config = config.replace(f"{address}:11112 port 9464", here)
        assert "192.0.2.1" not in re.sub("#.*", "", config)
        (folder / "haproxy.cfg").write_text(config)

    def command(self):
        return [program("haproxy"), "-db", "-f", self.folder / "haproxy.cfg"]
