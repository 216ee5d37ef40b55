"""A spool on a real, small filesystem."""

import itertools
import subprocess
from pathlib import Path

import pytest

from needs import missing, program
from rig.catalogue import assert_twins, ct
from rig.node import Node
from rig.processes import until
from rig.scripted import Scanner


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


def send_until_refused(scanner, first=1):
    acknowledged = set()
    for number in range(first, first + 200):
        if status := scanner.send(image := ct(number, size=512)):
            assert status == 0xA700
            return acknowledged
        acknowledged.add(image.SOPInstanceUID)
    pytest.fail("it never refused")


def test_a700_comes_before_the_disk_is_full_nothing_is_evicted_and_it_recovers_unaided(stand):
    pacs = stand.storescp()
    node = stand.add(CrampedNode, pacs).start().ready()
    with Scanner(node) as scanner:
        acknowledged = send_until_refused(scanner)
        until(lambda: node.metric("denoised_total") > 10)
        assert len(acknowledged) > 20 and node.metric("spool_free_bytes") > 2**20
        assert node.get("/readyz") == (503, "the spool's disk is nearly full\n")
        assert node.metric("refused_total", reason="disk_full") == 1
        pacs.start()
        until(node.drained)
        late = ct(999)
        assert scanner.send(late) == 0
    until(node.ready().drained)
    assert_twins(pacs.datasets(), acknowledged | {late.SOPInstanceUID})


@pytest.mark.failing_disk
def test_a_disk_that_something_else_fills_to_the_last_byte_loses_nothing(stand):
    pacs = stand.storescp()
    node = stand.add(CrampedNode, pacs).start()
    with Scanner(node) as scanner:
        images = [ct(number, size=512) for number in range(1, 9)]
        assert [scanner.send(image) for image in images] == [0] * 8
        with (node.disk / "ballast").open("wb", buffering=0) as ballast, pytest.raises(OSError, match="No space"):
            for _ in itertools.repeat(None, 20000):
                ballast.write(bytes(4096))
        assert scanner.send(ct(50)) == 0xA700
    pacs.start()
    until(pacs.files)
    assert node.get("/healthz")[0] == 200
    (node.disk / "ballast").unlink()
    until(node.drained)
    assert_twins(pacs.datasets(), {image.SOPInstanceUID for image in images})
