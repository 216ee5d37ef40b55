"""A node whose spool is on a real, small filesystem."""

import subprocess
from pathlib import Path

from needs import missing, program
from rig.node import Node
from rig.processes import QUIETSCAN

# As `unshare --map-root-user --mount` and `mount` would, but in the forked node's own process.
_MOUNT = """
import ctypes, os, pathlib
libc, user, group = ctypes.CDLL(None), os.getuid(), os.getgid()
assert libc.unshare(0x10000000 | 0x00020000) == 0
for name, line in dict(setgroups="deny", uid_map=f"0 {{user}} 1", gid_map=f"0 {{group}} 1").items():
    pathlib.Path("/proc/self", name).write_text(line)
assert libc.mount(b"none", {!r}, b"tmpfs", 0, b"size=40m") == 0
"""


class CrampedNode(Node):
    """Its spool is a 40 MB tmpfs in a mount namespace of its own, which goes when the node does."""

    spawned = False  # even in a benchmark, since only a forked node runs its prelude

    def launch(self):
        private = [program("unshare"), "--map-root-user", "--mount"]
        if subprocess.run([*private, "mount", "-t", "tmpfs", "none", self.folder], capture_output=True).returncode:
            missing("needs permission to mount a tmpfs in a private namespace")
        self.spool.mkdir()
        self.prelude += _MOUNT.format(bytes(self.spool))
        super().launch()

    @property
    def disk(self):
        return Path(f"/proc/{self.process.pid}/root{self.spool}")

    def drained(self):
        return not self.metric("queue_length") and not list((self.disk / "objects").iterdir())

    def beside(self, *arguments):
        """A quietscan command that sees the node's spool."""
        enter = [program("nsenter"), "--target", str(self.process.pid), "--user", "--mount", "--preserve-credentials"]
        return [*enter, QUIETSCAN, *map(str, arguments), "--config", str(self.config_path)]
