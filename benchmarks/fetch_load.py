"""A live study beside Orthanc, on a 40 MB spool: with the node idle, and behind a fetch of 500 studies."""

import argparse
import statistics
import subprocess
import time
from io import BytesIO
from pathlib import Path
from typing import Any

import pydicom
from node_rig import DATA, stand
from pydicom.uid import generate_uid

from rig.cramped import CrampedNode
from rig.processes import until
from rig.scripted import Scanner


def renamed(images: list[pydicom.Dataset], date: str) -> list[pydicom.Dataset]:
    study, series = generate_uid(), generate_uid()
    for image in images:
        image.StudyInstanceUID, image.SeriesInstanceUID, image.SOPInstanceUID = study, series, generate_uid()
        image.StudyDate = date
    return images


def live_study_s(node: Any, orthanc: Any, images: list[pydicom.Dataset]) -> float:
    """From its first slice until Orthanc has its last derived one."""
    query = {
        "Level": "Instance",
        "Query": {"StudyInstanceUID": renamed(images, time.strftime("%Y%m%d"))[0].StudyInstanceUID},
    }
    began = time.monotonic()
    with Scanner(node, calling=orthanc.ae_title) as scanner:
        assert not any(map(scanner.send, images))
    until(lambda: len(orthanc.rest("/tools/find", query)) == len(images), every_s=0.05)
    return time.monotonic() - began


def main(series: Path, studies: int, rounds: int) -> None:
    images = [pydicom.dcmread(path) for path in sorted(series.iterdir())[:20]]
    with stand() as made:
        orthanc = made.orthanc(SyncStorageArea=False, SaveJobs=False)
        orthanc.environment["TCP_NODELAY"] = "1"
        node = made.add(CrampedNode, orthanc, workers=None)
        orthanc.know("quietscan", node)
        orthanc.start(), node.start()
        for _ in range(studies):
            for image in renamed(images[:2], "20200301"):
                image.save_as(file := BytesIO(), enforce_file_format=True)
                orthanc.rest("/instances", file.getvalue())
        node.ready()
        idle = [live_study_s(node, orthanc, images) for _ in range(rounds + 1)][1:]
        before = node.metric("received_total")
        with subprocess.Popen(node.beside("fetch", "--before", "2021-01"), stdout=subprocess.DEVNULL) as fetching:
            try:
                until(lambda: node.metric("received_total") > before + 20, every_s=0.2)
                busy = [time.sleep(1) or live_study_s(node, orthanc, images) for _ in range(rounds)]
                assert fetching.poll() is None
            finally:
                fetching.kill()
        idle_s, busy_s = statistics.median(idle), statistics.median(busy)
        print(
            f"20 live slices: {idle_s:.2f} s idle, {busy_s:.2f} s behind the fetch ({busy_s / idle_s:.2f} times; "
            f"the slowest {max(busy):.2f} s); {node.metric('refused_total'):.0f} refused; "
            f"{node.metric('received_total') - before - 20 * rounds:.0f} images fetched meanwhile"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--studies", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    main(arguments.data / "ct/series", arguments.studies, arguments.rounds)
