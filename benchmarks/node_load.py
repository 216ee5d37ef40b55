"""Five scanners at once, a backlog of 6,000 items, and the cost of a claim among resends."""

import argparse
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from node_rig import DATA, copies, stand

from quietscan.daemon.spool.queue.scheduler import Capacity
from rig.catalogue import ct_series, other
from rig.peers import storescu_command
from rig.processes import until
from rig.scripted import Scanner, encoded, send
from rig.simulation import Simulation
from rig.simulation import series as series_of


def scanners(series: Path, count: int) -> None:
    rates = {}
    for at_once in (1, count):
        with stand() as made:
            node = made.node(made.storescp("--ignore").start(), workers=None).start().ready()
            folders = copies(series, at_once, made.folder)
            started, peak_mb = time.monotonic(), 0.0
            commands = [storescu_command(node, folder, calling=f"CT{number}") for number, folder in enumerate(folders)]
            sending = [subprocess.Popen(command) for command in commands]
            while any(scanner.poll() is None for scanner in sending) or node.metric("queue_length", state="waiting"):
                peak_mb = max(peak_mb, node.resident_mb(with_workers=True))
                time.sleep(0.1)
            rates[at_once] = node.metric("denoised_total") / (time.monotonic() - started)
            print(
                f"{at_once} at once: {rates[at_once]:.1f} slices/s ({rates[at_once] / rates[1]:.2f} of one scanner's), "
                f"{node.metric('delivered_total'):,.0f} delivered, {sum(bool(s.returncode) for s in sending)} senders "
                f"failed, peak {peak_mb:.0f} MB"
            )


def fill(node: Any, count: int) -> None:
    """Small objects, so that it is the queue that is measured and not the disk."""
    template, tenth = other(size=32, SOPInstanceUID="1.2.3.100000000"), count // 10
    data, first_ms = encoded(template), 0.0
    with Scanner(node) as scanner:
        for part in range(10):
            started = time.monotonic()
            for uid in (f"1.2.3.{100000000 + part * tenth + number}" for number in range(tenth)):
                own = data.replace(template.SOPInstanceUID.encode(), uid.encode())
                assert scanner.send_bytes(own, template.SOPClassUID, uid) == 0
            each_ms = 1000 * (time.monotonic() - started) / tenth
            first_ms = first_ms or each_ms
            if part in (0, 9):
                ratio, memory = each_ms / first_ms, node.resident_mb()
                print(f"receiving tenth {part + 1}: {each_ms:.2f} ms each, {ratio:.2f} of the first; {memory:.0f} MB")


def claims(slices: int, resends: int) -> None:
    """On the spool alone, in CPU time."""
    for count, times in ((200, 1), (slices, resends)):
        with tempfile.TemporaryDirectory() as folder, closing(Simulation(Path(folder))) as spool:
            for image in series_of("A", count) * times:
                spool.receive(image)
            spent_s = 0.0
            for _ in range(200):
                started = time.process_time()
                item = spool.queues.take("pacs", Capacity)
                spent_s += time.process_time() - started
                with spool.queues.holding(item):
                    spool.queues.delivered(item, archived=False)
            print(f"a claim with {count:,} slices waiting {times} times: {spent_s / 200 * 1000:.2f} ms")


def backlog(count: int) -> None:
    with stand() as made:
        pacs = made.storescp("--ignore")
        node = made.node(pacs, workers=None).start().ready()
        fill(node, count)
        node.kill()
        started = time.monotonic()
        node.start().ready()
        print(f"restart after kill -9 with the backlog: {time.monotonic() - started:.1f} s")
        pacs.start()

        def milliseconds_each(until_delivered: int) -> float:
            before, started = node.metric("delivered_total"), time.monotonic()
            until(lambda: node.metric("delivered_total") >= until_delivered, 900, every_s=0.25)
            return 1000 * (time.monotonic() - started) / (node.metric("delivered_total") - before)

        until(lambda: node.metric("delivered_total"))
        long_ms = milliseconds_each(count // 10)
        fresh, started = ct_series(20, "Fresh", size=512, StudyInstanceUID="1.2.99"), time.monotonic()
        send(node, fresh)
        until(lambda: all(item.filtering or item.stored.derived for item in node.items(study="1.2.99")), every_s=0.1)
        behind = node.metric("queue_length")
        print(
            f"20 fresh originals from the same sender: {time.monotonic() - started:.1f} s, with {behind:,.0f} waiting"
        )
        milliseconds_each(count * 8 // 10)
        short_ms = milliseconds_each(count * 9 // 10)
        print(f"delivering: {long_ms:.2f} ms each with the queue long, {long_ms / short_ms:.2f} of that with it short")
        held = node.settle(900)
        print(f"afterwards: {len(held)} held, {len(node.files())} files left, node {node.resident_mb():.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--scanners", type=int, default=5)
    parser.add_argument("--backlog", type=int, default=6000)
    parser.add_argument("--only", choices=["scanners", "backlog", "claims"])
    arguments = parser.parse_args()
    if arguments.only in (None, "scanners"):
        scanners(arguments.data / "ct/series", arguments.scanners)
    if arguments.only in (None, "backlog"):
        backlog(arguments.backlog)
    if arguments.only in (None, "claims"):
        claims(5000, 5)
