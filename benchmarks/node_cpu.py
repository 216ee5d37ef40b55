"""Where a slice's CPU time goes, and so how the rate would grow with cores. It needs py-spy."""

import argparse
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
from node_rig import DATA, copies, stand

from rig.peers import storescu
from rig.processes import until

SAMPLES_PER_S = 250


def cpu_s(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def measure(series: Path, count: int, filtered: bool, profile: Path | None) -> tuple[float, float, float]:
    """Milliseconds for each slice: the node's CPU time, the time for which it held the GIL, and the workers' CPU."""
    with stand() as made:
        pacs = made.storescp().start()
        node = made.node(pacs, workers=None, **({} if filtered else {"rules": []})).start().ready()
        folders, samples = copies(series, count, made.folder), profile or made.folder / "samples"
        slices, own, workers = count * len(list(series.iterdir())), [psutil.Process(node.process.pid)], node.workers()
        options = ["--gil", "--nonblocking", "-r", str(SAMPLES_PER_S), "-f", "raw", "-o", samples]
        command = [Path(sys.executable).with_name("py-spy"), "record", *options, "-p", str(node.process.pid)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as spy:
            time.sleep(0.3)
            own_s, workers_s = cpu_s(own), cpu_s(workers)
            storescu(node, *folders)
            until(lambda: len(os.listdir(pacs.received)) >= slices * (1 + filtered), 300, 0.1)  # noqa: PTH208
            own_s, workers_s = cpu_s(own) - own_s, cpu_s(workers) - workers_s
            spy.send_signal(signal.SIGINT)
        gil_s = sum(map(int, re.findall(r" (\d+)$", samples.read_text(errors="replace"), re.M))) / SAMPLES_PER_S
    return 1000 * own_s / slices, 1000 * gil_s / slices, 1000 * workers_s / slices


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--copies", type=int, default=3)
    parser.add_argument("--only", choices=["relay", "filter"])
    parser.add_argument("--profile", type=Path, help="keep the stacks that held the GIL in this file")
    arguments = parser.parse_args()
    os.environ["TCP_NODELAY"] = "1"
    for way in [arguments.only] if arguments.only else ["relay", "filter"]:
        own, gil, workers = measure(arguments.data / "ct/series", arguments.copies, way == "filter", arguments.profile)
        print(f"{way}: the node uses {own:.1f} ms a slice, {gil:.1f} of it under the GIL; the workers {workers:.1f} ms")
        if workers:
            rates = (f"{cores}: {1000 * min(cores / (own + workers), 1 / gil):.0f}" for cores in (2, 4, 8, 16))
            print(f"the most slices/s, by cores: {', '.join(rates)}")
