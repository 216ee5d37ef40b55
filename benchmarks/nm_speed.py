"""The CPU time and memory that a worker takes for one NM object, from its file to the derived file."""

import argparse
import itertools
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from nm_peers import anscombe_bm3d
from pydicom.tag import Tag
from threadpoolctl import threadpool_limits

from quietscan.cli.demo.simulated import tomo_image
from quietscan.daemon.denoise.job import Derived, Settings
from quietscan.daemon.denoise.nm import ADAPTER
from quietscan.daemon.denoise.pipeline import denoise_file
from quietscan.filters.nm.phantom import expected_counts

# name: Image Type, times, views, matrix
STUDIES = {
    "static": ("STATIC", 1, 1, 256),
    "large-static": ("STATIC", 1, 1, 1024),
    "spect": ("TOMO", 1, 120, 128),
    "dynamic": ("DYNAMIC", 180, 1, 128),
    "gated-spect": ("GATED TOMO", 16, 64, 64),
    "dynamic-x10": ("DYNAMIC", 1800, 1, 128),
    "gated-spect-x10": ("GATED TOMO", 32, 320, 64),
}


def write_study(name: str, path: Path) -> None:
    """The torso, changing with time, over a background that leaves no empty border for the filter to skip."""
    kind, times, views, size = STUDIES[name]
    rng, torso = np.random.default_rng(0), expected_counts(views=views, size=size, counts_per_view=6 * size**2)
    shifts = np.rint(np.cos(2 * np.pi * np.arange(times) / times)).astype(int)
    counts = np.concatenate([rng.poisson(np.roll(torso, shift, axis=1) + 0.3).astype(np.uint16) for shift in shifts])
    dataset = tomo_image(counts, name)
    dataset.ImageType = ["ORIGINAL", "PRIMARY", kind, "EMISSION"]
    time_vector, view_vector = map(list, zip(*itertools.product(range(1, times + 1), range(1, views + 1)), strict=True))
    dataset.AngularViewVector = view_vector
    keyword = "TimeSliceVector" if kind == "DYNAMIC" else "TimeSlotVector"
    setattr(dataset, keyword, time_vector)
    dataset.FrameIncrementPointer.append(Tag(keyword))
    rotation = dataset.RotationInformationSequence[0]
    rotation.AngularStep, rotation.NumberOfFramesInRotation = 360 / views, views
    dataset.save_as(path, enforce_file_format=True)


def filter_file(path: Path) -> tuple[float, float]:
    """CPU seconds with the kernels loaded, and the process's peak resident memory in MB."""
    with threadpool_limits(1):
        ADAPTER.warm_up()
        start = time.process_time()
        outcome = denoise_file(path, path.with_name("derived.dcm"), Settings("aar"))
        assert isinstance(outcome, Derived), outcome
        return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def bm3d_seconds(name: str) -> float:
    """It works frame by frame, so one frame of at most 128² is timed, and scaled by the pixels."""
    _, times, views, size = STUDIES[name]
    frame = np.random.default_rng(0).poisson(expected_counts(views=1, size=min(size, 128)))
    anscombe_bm3d(frame[:16, :16])
    start = time.process_time()
    anscombe_bm3d(frame)
    return (time.process_time() - start) * times * views * size**2 / frame.size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES), help=f"any of {', '.join(STUDIES)}")
    print("| Study | Frames | CPU, s | Peak MB | BM3D's time over AAR's |\n|---|---|---|---|---|")
    for name in parser.parse_args().studies:
        _, times, views, size = STUDIES[name]
        # Each step gets a fresh process, so that the peak is the filter's own.
        fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
        with tempfile.TemporaryDirectory() as folder, fresh:
            fresh.submit(write_study, name, Path(folder, "in.dcm")).result()
            seconds, megabytes = fresh.submit(filter_file, Path(folder, "in.dcm")).result()
        cells = f"{seconds:.2g} | {megabytes:.0f} | {bm3d_seconds(name) / seconds:.0f}×"
        print(f"| {name} | {times} × {views} × {size}² | {cells} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
