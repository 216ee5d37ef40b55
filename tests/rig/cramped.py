"""A node whose spool is on a real, small filesystem."""

import subprocess
from pathlib import Path

from needs import missing, program
from rig.node import Node
from rig.processes import QUIETSCAN


class CrampedNode(Node):
    """Its spool is a 40 MB tmpfs in a mount namespace of its own, which goes when the node does."""

    def command(self):
        private = [program("unshare"), "--map-root-user", "--mount"]
        if subprocess.run([*private, "mount", "-t", "tmpfs", "none", self.folder], capture_output=True).returncode:
            missing("needs permission to mount a tmpfs in a private namespace")
        self.spool.mkdir()
        script = 'mount -t tmpfs -o size=40m none "$0" && exec "$@"'
        return [*private, "sh", "-c", script, self.spool, *super().command()]

    @property
    def disk(self):
        return Path(f"/proc/{self.process.pid}/root{self.spool}")

    def drained(self):
        return not self.metric("queue_length") and not list((self.disk / "objects").iterdir())

    def beside(self, *arguments):
        """A quietscan command that sees the node's spool."""
        enter = [program("nsenter"), "--target", str(self.process.pid), "--user", "--mount", "--preserve-credentials"]
        return [*enter, QUIETSCAN, *map(str, arguments), "--config", str(self.config_path)]
