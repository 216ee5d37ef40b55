"""`denoise`, `check`, `fetch` and the library, on one CT slice and on many, each beside a peer in the same run.

The peer of whatever filters is the bare filter in a warm process, and at start-up a Python that only imports what any
such program must. The peer of `fetch --into` is DCMTK's movescu, against the same Orthanc.
"""

import argparse
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pydicom
from node_rig import DATA, copies, stand
from threadpoolctl import threadpool_limits

from needs import program
from quietscan.daemon.library import denoise_dataset
from quietscan.daemon.process.worker import default_workers
from quietscan.filters import lc_nlm
from rig.peers import storescu
from rig.processes import HOST, QUIETSCAN

LIBRARY = "import sys, pydicom, quietscan.daemon.library as l; l.denoise_dataset(pydicom.dcmread(sys.argv[1]))"
IMPORTS = "import numba, pydicom"
PARTS = ("denoise", "check", "library", "fetch")


def cpu_s() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def timed(work: Callable[[], object], rounds: int = 1) -> tuple[float, float]:
    """The wall and CPU time of the quickest round."""
    found = []
    for _ in range(rounds):
        wall, cpu = time.monotonic(), cpu_s()
        work()
        found.append((time.monotonic() - wall, cpu_s() - cpu))
    return min(found)


def command(*words: object, rounds: int = 1) -> tuple[float, float]:
    return timed(partial(subprocess.run, list(map(str, words)), check=True, capture_output=True), rounds)


def row(name: str, times: tuple[float, float], peer: str, peer_s: float) -> None:
    print(f"| {name} | {times[0]:.2f} | {times[1]:.2f} | {times[0] / peer_s:.2f} × {peer} |", flush=True)


def fetching(made: Any, one: Path, many: Path, count: int) -> None:
    orthanc = made.orthanc(SyncStorageArea=False, SaveJobs=False)
    orthanc.environment["TCP_NODELAY"] = "1"
    node = made.node(orthanc)
    orthanc.know("quietscan", node)
    orthanc.start()
    study = pydicom.dcmread(one).StudyInstanceUID
    move = ["env", "TCP_NODELAY=1", program("movescu"), "-S", "+B", "-aet", node.ae_title, "-aec", orthanc.ae_title]
    move += ["+P", node.port, "-k", "QueryRetrieveLevel=STUDY", "-k", f"StudyInstanceUID={study}", HOST, orthanc.port]
    for source, name in ((one, "1"), (many, f"{count:,}")):
        storescu(orthanc, source)
        (theirs := made.folder / f"moved{name}").mkdir()
        peer_s = command("env", "-C", theirs, *move)[0]
        ours = QUIETSCAN, "fetch", "--config", node.config_path, "--study", study
        row(f"`fetch --dry-run`, {name}", command(*ours, "--dry-run"), "movescu", peer_s)
        row(f"`fetch --into`, {name}", command(*ours, "--into", made.folder / f"fetched{name}"), "movescu", peer_s)


def main(series: Path, repeats: int, parts: list[str]) -> None:
    with stand() as made, threadpool_limits(1):
        (many := made.folder / "many").mkdir()
        files = [path for folder in copies(series, repeats, many) for path in sorted(folder.iterdir())]
        one, count, config = files[0], len(files), made.node(made.pacs()).config_path
        images = [pydicom.dcmread(path) for path in files[:: count // 20]]
        slices = [(image.pixel_array * image.RescaleSlope + image.RescaleIntercept, image) for image in images]
        bare_s = timed(lambda: [lc_nlm(hu, pixel_mm=image.PixelSpacing) for hu, image in slices], 3)[0] / len(slices)
        imports_s = command(sys.executable, "-c", IMPORTS, rounds=3)[0]
        print(f"The bare filter takes {1000 * bare_s:.0f} ms a slice, and `{IMPORTS}` {imports_s:.2f} s.\n")
        print("| Command, slices | Wall, s | CPU, s | Wall, against the peer |\n|---|---|---|---|")
        commands = {
            "denoise": lambda source: (QUIETSCAN, "denoise", source, made.folder / f"denoised-{source.name}"),
            "check": lambda source: (QUIETSCAN, "check", "--no-echo", "--config", config, source),
        }
        for name in filter(commands.__contains__, parts):
            row(f"`{name}`, 1", command(*commands[name](one), rounds=3), "the imports", imports_s)
            on_all_cores_s = count * bare_s / default_workers()
            row(f"`{name}`, {count:,}", command(*commands[name](many)), "the filter on all cores", on_all_cores_s)
        if "library" in parts:
            row("`denoise_dataset`, 1", command(sys.executable, "-c", LIBRARY, one, rounds=3), "the imports", imports_s)
            each = timed(lambda: [denoise_dataset(image) for image in images], 3)
            row(f"`denoise_dataset`, {len(images)}, warm", each, "the filter", len(images) * bare_s)
        if "fetch" in parts:
            fetching(made, one, many, count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--copies", type=int, default=16, help="of the series of 133 slices")
    parser.add_argument("--only", choices=PARTS, action="append")
    arguments = parser.parse_args()
    main(arguments.data / "ct/series", arguments.copies, arguments.only or list(PARTS))
