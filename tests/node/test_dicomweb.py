"""STOW-RS destinations: Orthanc's DICOMweb plugin, and a server that fails as told."""

import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO

import pydicom
import pytest
from pydicom import uid

from rig.catalogue import assert_twins, ct, ct_series, tomo
from rig.certificates import Authority
from rig.processes import HOST, until
from rig.scripted import Scanner, send

SECRET = "s3cret-Token"


def receipt(instance, failure=None):
    entry = {"00081155": {"vr": "UI", "Value": [instance]}}
    if failure:
        entry["00081197"] = {"vr": "US", "Value": [failure]}
    return json.dumps({"00081198" if failure else "00081199": {"vr": "SQ", "Value": [entry]}}).encode()


class Archive(ThreadingHTTPServer):
    """`answer(dataset)` gives a status, a body and headers, or None to hang up."""

    def __init__(self, answer, tls=None):
        super().__init__((HOST, 0), self.Handler)
        self.answer, self.requests = answer, []
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls["certificate"], tls["key"])
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://{HOST}:{self.server_port}/dicom-web"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def kill(self):
        self.shutdown()
        self.server_close()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            dataset = pydicom.dcmread(BytesIO(body.partition(b"\r\n\r\n")[2].rpartition(b"\r\n--")[0]))
            self.server.requests.append((time.monotonic(), self.path, self.headers["Authorization"], dataset))
            if (answer := self.server.answer(dataset)) is None:
                self.close_connection = True
                return
            self.send_response(answer[0])
            for header in [("Content-Length", len(answer[1])), *answer[2:]]:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer[1])

        def log_message(self, *_):
            pass


def accepting(dataset):
    return 200, receipt(dataset.SOPInstanceUID)


@pytest.mark.parametrize("source", ["file", "environment"])
def test_orthanc_gets_everything_over_stow_and_the_password_is_never_shown(stand, source):
    orthanc = stand.orthanc(dicomweb=True, AuthenticationEnabled=True, RegisteredUsers={"node": SECRET}).start()
    file = stand.folder / "secret"
    file.write_text("wrong")
    auth = {"username": "node"} | ({"secret_file": str(file)} if source == "file" else {"secret_env": "STOW_SECRET"})
    url = f"http://{HOST}:{orthanc.web_port}/dicom-web"
    node = stand.node(destinations={"cloud": {"url": url, "auth": auth, "retry_max_s": 0.2}})
    node.environment["STOW_SECRET"] = SECRET
    sent = send(node.start(), [*ct_series(3), tomo()])
    if source == "file":
        until(lambda: node.metric("delivery_failures_total") > 3)
        assert "HTTP 401" in node.log and {item.state for item in node.items()} == {"waiting"}
        file.write_bytes(b"\xef\xbb\xbf" + SECRET.encode() + b"\r\n")
    assert node.settle() == []
    send(node, [ct(7, Modality="OT", StudyInstanceUID=None)])
    (held,) = node.settle()
    assert held.cause == "refused"
    shown = node.log + node.get("/")[1] + node.get("/metrics")[1] + node.run("check").stdout
    assert SECRET not in shown and "Basic" not in shown
    orthanc.stop()
    orthanc.settings["AuthenticationEnabled"] = False
    assert_twins(orthanc.start().datasets(), sent)


def test_429_5xx_redirects_and_login_pages_are_outages_and_retry_after_is_honoured(stand):
    script = [(429, b"", ("Retry-After", "1")), (500, b""), (502, b""), (503, b""), None, (200, b"<html>Log in</html>")]
    script += [(307, b"", ("Location", "/elsewhere")), (202, receipt("1.2.3")), (409, receipt("1.2.3", 0xA700))]
    archive = stand.keep(Archive(lambda dataset: script.pop(0) if script else accepting(dataset)))
    node = stand.node(destinations={"cloud": {"url": archive.url, "retry_max_s": 0.05}}, rules=[]).start()
    send(node, [ct()])
    assert node.settle() == [] and len(archive.requests) == 10 and node.metric("delivered_total") == 1
    assert archive.requests[1][0] - archive.requests[0][0] >= 1
    assert {request[1] for request in archive.requests} == {"/dicom-web/studies"}


def test_a_partial_failure_holds_only_that_image_and_a_refused_syntax_is_transcoded(stand):
    def answer(dataset):
        if dataset.file_meta.TransferSyntaxUID != uid.ExplicitVRLittleEndian:
            return 415, b""
        failures = {1: (202, receipt(dataset.SOPInstanceUID, 0xC000)), 2: (413, b"Phantom^Simulated is too large")}
        return failures.get(dataset.InstanceNumber) or accepting(dataset)

    archive = stand.keep(Archive(answer))
    node = stand.node(destinations={"cloud": {"url": archive.url}}, rules=[]).start()
    send(node, ct_series(3))
    (packed := ct(4)).compress(uid.RLELossless, generate_instance_uid=False)
    with Scanner(node, syntax=uid.RLELossless) as scanner:
        assert scanner.send(packed) == 0
    first, second = node.settle()
    assert "status C000" in first.reason and second.reason.startswith("HTTP 413") and "Phantom" not in second.reason
    assert node.metric("delivered_total") == 2 and archive.requests[-1][3].PixelData == ct(4).PixelData


def test_https_is_verified_and_carries_a_bearer_token(stand):
    authority = Authority(stand.folder, "cloud")
    archive = stand.keep(Archive(accepting, authority.issue("archive")))
    cloud = {"url": archive.url, "auth": {"secret_env": "STOW_SECRET"}}
    node = stand.node(destinations={"cloud": cloud}, rules=[])
    node.environment["STOW_SECRET"] = SECRET
    send(node.start(), [ct()])
    until(lambda: node.metric("delivery_failures_total"))
    assert archive.requests == [] and "TLS" in node.events("destination down")[0]["reason"]
    node.reload(destinations={"cloud": cloud | {"tls": {"ca": authority.certificate}}})
    assert node.settle() == [] and [request[2] for request in archive.requests] == [f"Bearer {SECRET}"]
