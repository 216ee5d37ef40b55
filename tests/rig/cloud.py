"""What stands between a hospital and a cloud archive: a token server and a forward proxy."""

import base64
import json
import select
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus, urlsplit

from rig.processes import HOST


class Served(ThreadingHTTPServer):
    def __init__(self):
        super().__init__((HOST, 0), self.Handler)
        self.url = f"http://{HOST}:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def kill(self):
        self.shutdown()
        self.server_close()


class Quiet(BaseHTTPRequestHandler):
    def reply(self, status, body=b"", *headers):
        self.send_response(status)
        for header in [("Content-Length", len(body)), *headers]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class TokenServer(Served):
    """Knows one client, which gives its secret in the form, or else by Basic authentication."""

    def __init__(self, secret, by_basic=False, lifetime_s=3600):
        self.secret, self.by_basic, self.lifetime_s, self.granted = secret, by_basic, lifetime_s, []
        super().__init__()

    class Handler(Quiet):
        def do_POST(self):
            server, form = self.server, dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            client = [form.get("client_id"), form.get("client_secret")]
            if server.by_basic:
                client = map(
                    unquote_plus, base64.b64decode(self.headers.get("Authorization", "")[6:]).decode().split(":")
                )
            if list(client) != ["node", server.secret] or form["grant_type"] != "client_credentials":
                return self.reply(401, json.dumps({"error": "invalid_client", "error_description": form}).encode())
            server.granted.append(form.get("scope"))
            grant = {"access_token": f"token{len(server.granted)}", "expires_in": str(server.lifetime_s)}
            return self.reply(200, json.dumps(grant).encode())


class Proxy(Served):
    """Tunnels https, and forwards plain http. It goes to loopback only."""

    def __init__(self, authorization=None):
        self.authorization, self.asked = authorization, []
        super().__init__()

    class Handler(Quiet):
        rbufsize = 0

        def relay(self):
            if self.headers["Proxy-Authorization"] != self.server.authorization:
                return self.reply(407)
            target = urlsplit(f"//{self.path}" if self.command == "CONNECT" else self.path)
            self.server.asked.append((self.command, target.port))
            with socket.create_connection((HOST, target.port)) as onward, suppress(OSError):
                if self.command == "CONNECT":
                    self.reply(200)
                else:
                    headers = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
                    onward.sendall(f"{self.command} {target.path or '/'} HTTP/1.1\r\n{headers}\r\n".encode())
                ends = {self.connection: onward, onward: self.connection}
                while (ready := select.select(ends, [], [], 30)[0]) and (data := ready[0].recv(65536)):
                    ends[ready[0]].sendall(data)
            return None

        do_CONNECT = do_POST = do_OPTIONS = relay
