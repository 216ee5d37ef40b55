"""A STOW-RS server that answers as a test tells it to."""

import json
import ssl
import time
from io import BytesIO

import pydicom

from rig.cloud import Quiet, Served
from rig.processes import HOST


def receipt(instance, failure=None):
    entry = {"00081155": {"vr": "UI", "Value": [instance]}}
    if failure:
        entry["00081197"] = {"vr": "US", "Value": [failure]}
    return json.dumps({"00081198" if failure else "00081199": {"vr": "SQ", "Value": [entry]}}).encode()


class Archive(Served):
    """`answer(dataset)` gives a status, a body and headers, or None to hang up.

    `guard(request)` may give a status, with which the server answers and hangs up before it reads the body.
    """

    def __init__(self, answer, tls=None, guard=lambda request: None):
        self.answer, self.tls, self.guard, self.requests = answer, tls, guard, []
        super().__init__()
        self.url = f"http{'s' * bool(tls)}://{HOST}:{self.server_port}/dicom-web"

    def server_activate(self):
        super().server_activate()
        if self.tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.tls["certificate"], self.tls["key"])
            self.socket = context.wrap_socket(self.socket, server_side=True)

    class Handler(Quiet):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_OPTIONS(self):
            self.reply(self.server.guard(self) or 204)

        def do_POST(self):
            if status := self.server.guard(self):
                return self.reply(status, b"", ("Connection", "close"))
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if not (file := body.partition(b"\r\n\r\n")[2].rpartition(b"\r\n--")[0]):
                return self.reply(400)
            dataset = pydicom.dcmread(BytesIO(file))
            self.server.requests.append((time.monotonic(), self.path, self.headers["Authorization"], dataset))
            answer = self.server.answer(dataset)
            self.close_connection = answer is None
            return answer and self.reply(*answer)


def accepting(dataset):
    return 200, receipt(dataset.SOPInstanceUID)
