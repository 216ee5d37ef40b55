"""A real series from storescu to a stock storescp: through quietscan, and through Orthanc. Also latency and memory."""

import argparse
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

from node_rig import DATA, copies, stand

from rig.catalogue import ct
from rig.peers import storescu, storescu_command
from rig.processes import until
from rig.scripted import Scanner


def seconds_to_arrive(middle: Any, pacs: Any, series: Path, objects: int) -> float:
    expected, started = len(pacs.files()) + objects, time.monotonic()
    storescu(middle, series)
    until(lambda: len(pacs.files()) >= expected, 300, every_s=0.02)
    return time.monotonic() - started


def throughput(series: Path, rounds: int) -> None:
    slices = len(list(series.iterdir()))
    with stand() as made:
        ours, theirs = made.storescp().start(), made.storescp().start()
        node, orthanc = made.node(ours, workers=None).start().ready(), made.orthanc()
        orthanc.forward_everything_to("pacs", theirs)
        orthanc.start()
        rates: dict[str, list[float]] = {"quietscan, originals and derived": [], "Orthanc, originals alone": []}
        for copy in copies(series, rounds, made.folder):
            for found, (middle, pacs, each) in zip(
                rates.values(), ((node, ours, 2), (orthanc, theirs, 1)), strict=True
            ):
                found.append(slices / seconds_to_arrive(middle, pacs, copy, each * slices))
        # Orthanc's script opens an association for each image. A job for a whole series opens one.
        started = time.monotonic()
        orthanc.rest("/modalities/pacs/store", orthanc.rest("/series")[:1])
        rates["Orthanc, only sending a stored series"] = [slices / (time.monotonic() - started)]
    medians = {name: statistics.median(found) for name, found in rates.items()}
    for name, rate in medians.items():
        print(f"{name}: {rate:.1f} slices/s; quietscan is {next(iter(medians.values())) / rate:.2f} times that")


def start_and_latency() -> None:
    with stand() as made:
        pacs = made.storescp().start()
        node = made.node(pacs, workers=None).start().ready()
        node.stop()
        started = time.monotonic()
        node.start().ready()
        print(f"warm start: {time.monotonic() - started:.1f} s")
        waits = []
        for image in (ct(number, size=512) for number in range(7)):
            time.sleep(3)  # long enough for the node to hang up on the PACS
            expected, started = len(pacs.files()) + 2, time.monotonic()
            with Scanner(node) as scanner:
                scanner.send(image)
            until(lambda: len(pacs.files()) >= expected, every_s=0.002)  # noqa: B023
            waits.append(1000 * (time.monotonic() - started))
        print(f"one slice on an idle node: median {statistics.median(waits):.0f} ms, worst {max(waits):.0f} ms")


def memory(series: Path) -> None:
    with stand() as made:
        node = made.node(made.storescp("--ignore").start(), workers=None).start().ready()
        first, *rest = copies(series, 10, made.folder)
        for folders in ([first], rest):
            peak_mb = 0.0
            with subprocess.Popen(storescu_command(node, *folders)) as scanner:
                while scanner.poll() is None or node.metric("queue_length"):
                    peak_mb = max(peak_mb, node.resident_mb(with_workers=True))
                    time.sleep(0.1)
            print(f"node and workers, up to slice {node.metric('denoised_total'):,.0f}: peak {peak_mb:.0f} MB resident")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    throughput(arguments.data / "ct/series", arguments.rounds)
    start_and_latency()
    memory(arguments.data / "ct/series")
