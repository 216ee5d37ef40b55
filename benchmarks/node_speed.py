"""A real series from storescu to storescp: through quietscan, and through Orthanc. Also latency and memory."""

import argparse
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from node_rig import DATA, copies, stand

from rig.catalogue import ct
from rig.peers import storescu, storescu_command
from rig.processes import until
from rig.scripted import Scanner


def rate(series: Path, middle: str, count: int) -> float:
    """Slices a second, to the last file. Each run starts afresh, as Orthanc slows when its jobs pile up."""
    slices = count * len(list(series.iterdir()))
    with stand() as made:
        folders = copies(series, count, made.folder) if count > 1 else [series]
        pacs = made.storescp().start()
        if middle == "Orthanc":
            target = made.orthanc(SaveJobs=False)
            target.forward_everything_to("pacs", pacs)
            target.start()
        else:
            target = made.node(pacs, workers=None, **({"rules": []} if middle == "relay" else {})).start().ready()
        os.sync()  # or this run would pay for the last one's files
        time.sleep(2)
        started = time.monotonic()
        storescu(target, *folders)
        until(lambda: len(os.listdir(pacs.received)) >= slices * (2 if middle == "filter" else 1), 300, 0.02)  # noqa: PTH208
        return slices / (time.monotonic() - started)


def throughput(series: Path, rounds: int, count: int, no_delay: bool) -> None:
    """DCMTK, and so Orthanc, reads TCP_NODELAY from the environment. Without it each image waits 40 ms for TCP."""
    os.environ["TCP_NODELAY"] = str(int(no_delay))
    rates: dict[str, list[float]] = {"Orthanc": [], "relay": [], "filter": []}
    for _ in range(rounds):
        for middle, found in rates.items():
            found.append(rate(series, middle, count))
    del os.environ["TCP_NODELAY"]
    for middle, found in rates.items():
        ratios = sorted(ours / theirs for ours, theirs in zip(found, rates["Orthanc"], strict=True))
        print(
            f"{'TCP_NODELAY=1' if no_delay else 'stock'}, {middle}: {statistics.median(found):.1f} slices/s, "
            f"{statistics.median(ratios):.2f} times Orthanc ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        )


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
        first, *rest = copies(series, 5, made.folder)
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
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--copies", type=int, default=1, help="of the series, sent on one association")
    parser.add_argument("--only", choices=["stock", "nodelay", "idle", "memory"])
    arguments = parser.parse_args()
    series = arguments.data / "ct/series"
    parts: dict[str, Callable[[], None]] = {
        "stock": lambda: throughput(series, arguments.rounds, arguments.copies, no_delay=False),
        "nodelay": lambda: throughput(series, arguments.rounds, arguments.copies, no_delay=True),
        "idle": start_and_latency,
        "memory": lambda: memory(series),
    }
    for name in [arguments.only] if arguments.only else parts:
        parts[name]()
