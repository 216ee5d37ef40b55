"""A STOW-RS server that answers as a test tells it to."""

import json
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO

import pydicom

from rig.processes import HOST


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
        disable_nagle_algorithm = True

        def do_OPTIONS(self):
            self.send_response(204)
            self.end_headers()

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
