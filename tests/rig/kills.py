"""Send series while the node and its workers are killed at random, then count what is missing."""

import random
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

from quietscan.daemon.dimse.connection import DimseError
from rig.catalogue import ct, source_of
from rig.processes import until
from rig.scripted import Scanner


@dataclass
class Outcome:
    acknowledged: int
    lost_originals: int
    lost_derived_images: int
    derived_series: int
    held: int
    orphan_files: int
    orphan_processes: int


def _is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _scan(node, size, pause_s, acknowledged, stop):
    """As a scanner does, it sends a slice again until it is told success."""
    while not stop.is_set():
        try:
            with Scanner(node) as scanner:
                while not stop.wait(pause_s):
                    if scanner.send(image := ct(len(acknowledged) + 1, size=size)) == 0:
                        acknowledged.append(image.SOPInstanceUID)
        except DimseError:
            time.sleep(0.05)


def kill_at_random(stand, kills, seed, size=256, pause_s=0.03):
    # Each association to its own process, as a PACS would: one cut short must not hold up the next.
    pacs = stand.storescp("--fork").start()
    node = stand.node(pacs, workers=2).start().ready()
    rng, acknowledged, stop, workers = random.Random(seed), [], threading.Event(), set()
    scanner = threading.Thread(target=_scan, args=(node, size, pause_s, acknowledged, stop))
    scanner.start()
    try:
        for _ in range(kills):
            if rng.random() < 0.8:  # the rest fall in start-up and recovery
                node.ready()
            time.sleep(rng.uniform(0, 0.6))
            workers.update(running := node.workers())
            if running and rng.random() < 0.4:
                with suppress(psutil.NoSuchProcess):
                    rng.choice(running).kill()
            else:
                node.kill()
                node.launch()
    finally:
        stop.set()
        scanner.join()
    held = node.ready().settle(600)
    workers.update(node.workers())
    assert node.stop() == 0
    with suppress(AssertionError):
        until(lambda: all(map(_is_gone, workers)), 5)
    arrived = pacs.datasets()
    return Outcome(
        acknowledged=len(acknowledged),
        lost_originals=len(set(acknowledged) - {dataset.SOPInstanceUID for dataset in arrived}),
        lost_derived_images=len(set(acknowledged) - set(map(source_of, arrived))),
        derived_series=len({dataset.SeriesInstanceUID for dataset in arrived if source_of(dataset)}),
        held=len(held),
        orphan_files=len(set(node.files()) - {node.spool / "objects" / item.stored.file for item in held}),
        orphan_processes=sum(not _is_gone(process) for process in workers),
    )
