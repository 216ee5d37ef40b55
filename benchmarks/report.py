"""`quietscan report` on a spool that remembers a million series, against one query that only counts them."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import node_rig  # noqa: F401 (puts the tests' rig on the path)
import numpy as np

from quietscan.daemon.observe import scanners
from quietscan.daemon.spool.history.scans import read_scans
from quietscan.daemon.spool.spool import Spool
from rig.fleet import DAY_S, remember, scans_of
from rig.node import Node
from rig.scripted import Pacs


def seconds(node, *options):
    """The whole command, with Python's start."""
    command = [Path(sys.executable).with_name("quietscan"), "report", "--config", node.config_path, *options]
    started = time.monotonic()
    subprocess.run(command, check=True, capture_output=True, cwd=node.folder)
    return time.monotonic() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=1_000_000)
    parser.add_argument("--protocols", type=int, default=2000, help="40 to a scanner")
    arguments = parser.parse_args()
    rng, studies = np.random.default_rng(0), arguments.series // 2
    protocol, at = rng.integers(1, arguments.protocols + 1, studies), time.time() - rng.uniform(0, 89 * DAY_S, studies)
    scans = scans_of(rng, protocol, at, per_scanner=40)
    scans.denoised[scans.protocol % 3 == 0] = 0
    with tempfile.TemporaryDirectory() as scratch:
        node = Node(Path(scratch, "node"), Pacs(), rules=[])
        with closing(Spool.take(node.spool)) as spool:
            remember(spool, scans)
            began = time.monotonic()
            spool.database.read_beside("SELECT count(), total(ssde_mgy) FROM history GROUP BY protocol", {})
            bare_s, began = time.monotonic() - began, time.thread_time()
            scanners.review(read_scans(spool.database, time.time() - scanners.LOOK_BACK_S, time.time()), time.time())
            print(
                f"{len(scans.at):,} series; the node's review of its scanners takes {time.thread_time() - began:.1f} s"
            )
        try:
            for state in ("stopped", "running"):
                for options in ("", "--since 90d", "--since 90d --json --csv rows.csv --html report.html"):
                    taken = statistics.median(seconds(node, *options.split()) for _ in range(3))
                    print(f"{taken:.1f} s, {taken / bare_s:.1f} times the bare count, node {state}: report {options}")
                if state == "stopped":
                    node.start()
        finally:
            node.kill()
