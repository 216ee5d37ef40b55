"""The paper method in the node, with the built-in database and with 2 million patches: start, memory and rate."""

import statistics
import time
from contextlib import closing

import numpy as np
import psutil
from ct_scans import chest, parser, print_table, unpadded
from node_rig import copies, stand

from quietscan.daemon.denoise.job import JOB_TIMEOUT_S, Settings
from quietscan.daemon.process.worker import Worker
from quietscan.filters.ct import Database
from quietscan.filters.ct.training.roulette import sample_patches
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


def slices_per_second(made, folders, database):
    """For each copy of the series, from storescu's start until the PACS has the originals and the derived images."""
    pacs, rule = made.storescp().start(), CT_RULE | {"method": "paper"} | ({"database": database} if database else {})
    node, rates = made.node(pacs, workers=None, rules=[rule]).start().ready(), []
    for folder in folders:
        slices, before, started = len(list(folder.iterdir())), len(pacs.files()), time.monotonic()
        storescu(node, folder)
        until(lambda: len(pacs.files()) >= before + 2 * slices, 300, every_s=0.05)  # noqa: B023
        rates.append(slices / (time.monotonic() - started))
    node.stop()
    return rates


def main():
    options = parser(__doc__).parse_args()
    series, rows = options.data / "ct/series", []
    slices = [hu for patient in chest(options.data).values() for hu in patient]
    with stand() as made:
        large, folders = made.folder / "large.npz", copies(series, 2, made.folder)
        patches = sample_patches(unpadded(slices), np.random.default_rng(0), share=1)
        Database("paper", {"patches": patches}).save(large)
        for name, database in (("built-in", None), (f"{len(patches):,} patches", str(large))):
            # The median leaves out the start that compiles the kernels, which comes once after installation.
            starts = [first_slice(min(series.iterdir()), made.folder / "out.dcm", database) for _ in range(3)]
            seconds, resident_mb = map(statistics.median, zip(*starts, strict=True))
            rates = slices_per_second(made, folders, database)
            rows.append([name, f"{seconds:.1f}", f"{resident_mb:.0f}", *(f"{rate:.1f}" for rate in rates)])
    print_table(["Database", "First slice, s", "Worker, MB", "First series, slices/s", "Next series, slices/s"], rows)


if __name__ == "__main__":
    main()
