"""The paper method in the node, with the built-in database and with 2 million patches: start, memory and rate."""

import statistics
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
from ct_scans import chest, parser, print_table, unpadded
from node_rig import stand

from quietscan.daemon.denoise.job import JOB_TIMEOUT_S, Settings
from quietscan.daemon.process.worker import Worker
from quietscan.filters.ct import Database
from quietscan.filters.ct.sampling.roulette import sample_patches
from rig.node import CT_RULE
from rig.peers import storescu
from rig.processes import until


def first_slice(source, target, database):
    """The seconds from a worker's start to its first filtered slice, and its resident MB then."""
    started = time.monotonic()
    with closing(Worker()) as worker:
        worker.warm_up()
        worker.denoise(source, target, Settings("lc-nlm", "paper", database=database), JOB_TIMEOUT_S)
        return time.monotonic() - started, psutil.Process(worker.pid).memory_info().rss / 1e6


def slices_per_second(made, series, database):
    """From storescu's start until the PACS has the originals and the derived images. The trees are built meanwhile."""
    pacs, rule = made.storescp().start(), CT_RULE | {"method": "paper"} | ({"database": database} if database else {})
    node = made.node(pacs, workers=None, rules=[rule]).start().ready()
    slices, started = len(list(series.iterdir())), time.monotonic()
    storescu(node, series)
    until(lambda: len(pacs.files()) >= 2 * slices, 300, every_s=0.05)
    rate = slices / (time.monotonic() - started)
    node.stop()
    return rate


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--database", type=Path, help="a site's database; by default, 2 million patches of ct/chest")
    options = arguments.parse_args()
    series = options.data / "ct/series"
    with stand() as made:
        site = options.database or made.folder / "site.npz"
        if not options.database:
            slices = unpadded(hu for patient in chest(options.data).values() for hu in patient)
            Database("paper", {"patches": sample_patches(slices, np.random.default_rng(0), share=1)}).save(site)

        def row(name, database):
            # The median leaves out the start that compiles the kernels, which comes once after installation.
            starts = [first_slice(min(series.iterdir()), made.folder / "out.dcm", database) for _ in range(3)]
            seconds, resident_mb = map(statistics.median, zip(*starts, strict=True))
            return [name, f"{seconds:.1f}", f"{resident_mb:.0f}", f"{slices_per_second(made, series, database):.1f}"]

        print_table(
            ["Database", "First slice, s", "Worker, MB", "Slices/s"],
            (row(*each) for each in (("built-in", None), ("site", str(site.resolve())))),
        )


if __name__ == "__main__":
    main()
