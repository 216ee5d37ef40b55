"""In front of a PACS that takes 100 ms an image: three scanners at once, and fresh studies behind a backlog."""

import argparse
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from node_rig import DATA, copies, stand

from quietscan.daemon.dicom.header import read_header
from rig.catalogue import ct_series
from rig.peers import storescu_command
from rig.processes import until
from rig.scripted import Scanner, send


def slow_pacs(made: Any, store_s: float, associations: int = 10) -> tuple[Any, dict[str, float]]:
    """With when it stored each instance, in that order."""
    stored: dict[str, float] = {}

    def answer(event: Any) -> int:
        time.sleep(store_s)
        stored.setdefault(event.request.AffectedSOPInstanceUID, time.monotonic())
        return 0

    pacs = made.pacs(answer)
    pacs.ae.maximum_associations = associations
    return pacs, stored


def three_scanners(series: Path, slices: int, associations: int) -> None:
    seconds = {}
    for way in ("direct", "through the node"):
        with stand() as made:
            pacs, stored = slow_pacs(made, 0.1, associations)
            pacs.start()
            target = pacs if way == "direct" else made.node(pacs, workers=None).start().ready()
            files = [sorted(folder.iterdir())[:slices] for folder in copies(series, 3, made.folder)]
            uids = [[read_header(path).attributes.SOPInstanceUID for path in paths] for paths in files]
            commands = [storescu_command(target, *paths, calling=f"CT{n}") for n, paths in enumerate(files)]
            started = time.monotonic()
            if way == "direct" and associations < len(files):  # the scanners have to take turns
                for command in commands:
                    subprocess.run(command, check=True)
            else:
                assert not any(scanner.wait() for scanner in [subprocess.Popen(command) for command in commands])
            until(lambda: all(uid in stored for own in uids for uid in own), 120)  # noqa: B023
            times = [[stored[uid] for uid in own] for own in uids]
            seconds[way] = max(map(max, times)) - started
            in_order = all(own == sorted(own) for own in times)
    direct_s, node_s = seconds.values()
    print(
        f"three scanners, {associations} associations allowed: originals in {node_s:.1f} s, {node_s / direct_s:.2f} "
        f"times the {direct_s:.1f} s without the node; in order: {in_order}"
    )


def behind_a_backlog(connections: int, store_s: float, studies: int = 20, length: int = 20) -> None:
    with stand() as made:
        pacs, stored = slow_pacs(made, store_s)
        node = made.node(destinations={"pacs": pacs.entry(connections=connections)}, rules=[]).start().ready()
        for number in range(40):
            send(node, ct_series(length * 2, f"Old {number}", size=16, StudyInstanceUID=f"1.2.3.{number}"))
        fresh = [ct_series(length, f"New {n}", size=16, StudyInstanceUID=f"1.2.4.{n}") for n in range(studies)]
        pacs.start()
        until(lambda: len(stored) > 40)
        times = sorted(stored.values())
        every_s = 1.5 * (times[39] - times[7]) / 32  # two thirds of the pace that the PACS has shown
        sent_at, pace = defaultdict(float), threading.Event()
        with Scanner(node) as scanner:
            started = time.monotonic()
            for place, image in enumerate(image for study in fresh for image in study):
                pace.wait(started + place * every_s - time.monotonic())
                assert scanner.send(image) == 0
                sent_at[image.StudyInstanceUID] = time.monotonic()
        with suppress(AssertionError):
            until(lambda: all(image.SOPInstanceUID in stored for study in fresh for image in study), 10)
        whole = [study for study in fresh if all(image.SOPInstanceUID in stored for image in study)]
        late_s = [max(stored[i.SOPInstanceUID] for i in study) - sent_at[study[0].StudyInstanceUID] for study in whole]
        print(
            f"behind a backlog, {connections} connections: {len(whole)} of {studies} fresh studies whole, the slowest "
            f"{max(late_s, default=0):.1f} s after its last slice; {node.metric('queue_length'):.0f} still waiting"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--slices", type=int, default=60)
    arguments = parser.parse_args()
    three_scanners(arguments.data / "ct/series", arguments.slices, associations=10)
    three_scanners(arguments.data / "ct/series", arguments.slices // 2, associations=1)
    behind_a_backlog(connections=4, store_s=0.1)
