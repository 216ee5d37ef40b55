"""Headless Chromium, driven over its DevTools pipe. It can resolve no name, so it reaches loopback only."""

import base64
import itertools
import json
import os
import select
import subprocess

from needs import program
from rig.processes import HOST, until

PHONE, WALL = (390, 844), (1920, 1080)
_FLAGS = (
    *("--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-sync"),
    *("--disable-component-update", f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}"),
    "--remote-debugging-pipe",
)


class Browser:
    def __init__(self, folder):
        flags = [*_FLAGS, f"--user-data-dir={folder}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
        on_3_and_4 = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
        command = [*on_3_and_4, program("chromium"), *flags]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._numbers, self._unread, self._session = itertools.count(1), b"", {}
        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **target)

    def _call(self, method, **params):
        number = next(self._numbers)
        self.process.stdin.write(
            json.dumps({"id": number, "method": method, "params": params} | self._session).encode() + b"\0"
        )
        while True:
            while b"\0" not in self._unread:
                assert select.select([self.process.stdout], [], [], 90)[0], "Chromium does not answer"
                more = self.process.stdout.read(1 << 20)
                assert more, "Chromium has ended"
                self._unread += more
            message, _, self._unread = self._unread.partition(b"\0")
            if (answer := json.loads(message)).get("id") == number:
                assert "result" in answer, answer
                return answer["result"]

    def resize(self, size):
        self._call(
            "Emulation.setDeviceMetricsOverride", width=size[0], height=size[1], deviceScaleFactor=1, mobile=False
        )

    def show(self, node, size=PHONE):
        self.resize(size)
        self._call("Page.navigate", url=f"http://{HOST}:{node.web_port}/")
        until(lambda: self.value("document.readyState == 'complete' && !!document.querySelector('#banner')"))
        return self

    def value(self, script):
        return self._call("Runtime.evaluate", expression=script, returnByValue=True)["result"].get("value")

    def text(self, selector="body"):
        return self.value(f"document.querySelector({selector!r}).innerText")

    def picture(self, path):
        path.write_bytes(base64.b64decode(self._call("Page.captureScreenshot")["data"]))

    def kill(self):
        self.process.stdin.close()  # on which it ends its other processes, and then itself
        try:
            self.process.wait(10)
        finally:
            self.process.kill()
            self.process.stdout.close()
