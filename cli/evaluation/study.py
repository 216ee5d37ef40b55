"""Running the measurements on every core, with a progress bar."""

import multiprocessing
from collections import Counter
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from quietscan.daemon.denoise.ct import ADAPTER as CT
from quietscan.daemon.denoise.ct import patch_database
from quietscan.daemon.denoise.job import Method, Settings
from quietscan.daemon.dicom.values import silence_pydicom
from quietscan.daemon.process.worker import default_workers

from ..pictures import BONE, BRAIN, LUNG, SOFT_TISSUE, Window
from ..terminal import CommandError, err, progress_bar
from . import ct, nm
from .scans import CtSeries, Frame, gather, reference_for

LESION_SLICES = 6
_LEAST_LUNG_SHARE = 0.01
T = TypeVar("T")


@dataclass(frozen=True)
class CtFindings:
    figures: dict[str, Any]
    views: list[tuple[str, Window, ct.Images]]  # a slice for each window that suits the series


@dataclass(frozen=True)
class Findings:
    method: Method
    database_digest: str
    ct: list[CtFindings]
    nm: list[nm.NmFindings]
    left_out: Counter[str]


def _spread(frames: list[T], most: int) -> list[T]:
    """The middles of `most` equal parts."""
    count = min(most, len(frames))
    return [frames[int(place)] for place in (np.arange(count) + 0.5) * len(frames) / count]


def _start_worker() -> None:
    silence_pydicom()
    threadpool_limits(1)


class _CtJobs:
    def __init__(
        self, pool: ProcessPoolExecutor, series: CtSeries, pairs: list[tuple[Frame, Frame | None]], settings: Settings
    ) -> None:
        self._series, self._pairs, self._settings = series, pairs, settings
        self._lesions = {
            pool.submit(ct.measure_lesions, frame, tissue, seed, settings): frame.path
            for seed, (frame, _) in enumerate(_spread(pairs, LESION_SLICES))
            for tissue in ct.LESIONS
        }
        self._slices = {pool.submit(ct.measure_slice, *pair, settings): pair[0].path for pair in pairs}
        self.all: dict[Future[Any], Path] = {**self._lesions, **self._slices}

    def findings(self) -> CtFindings:
        frame, found = self._pairs[0][0], [job.result() for job in self._slices]
        layout = {"matrix": f"{frame.shape[1]}×{frame.shape[0]}", "pixel_mm": f"{frame.spacing_mm:.3g}"}
        figures = {
            "technique": self._series.technique | layout,
            "slices": len(self._series.frames),
            "slices_measured": len(self._pairs),
            "slices_with_reference": sum(reference is not None for _, reference in self._pairs),
        }
        lesions = [finding for job in self._lesions for finding in job.result()]
        figures |= ct.summarise(found, lesions, frame.spacing_mm)
        middle = ct.to_show(*_spread([pair for pair in self._pairs if pair[1]] or self._pairs, 1)[0], self._settings)
        if self._series.is_head:
            return CtFindings(figures, [("Brain", BRAIN, middle), ("Bone", BONE, middle)])
        views = [("Soft-tissue", SOFT_TISSUE, middle)]
        shares = [entry.lung_share for entry in found]
        if max(shares) > _LEAST_LUNG_SHARE:
            views.append(("Lung", LUNG, ct.to_show(*self._pairs[shares.index(max(shares))], self._settings)))
        return CtFindings(figures, views)


def measure(source: Path, reference: Path | None, method: Method, database: str | None, most_slices: int) -> Findings:
    with err.status("Reading"):
        scans = gather(source)
        references = [frame for series in gather(reference).ct for frame in series.frames] if reference else []
    if not scans.ct and not scans.nm:
        why = "".join(f"; {count} left out because {reason}" for reason, count in scans.left_out.items())
        raise CommandError(f"{source}: no CT or NM image that a filter takes{why}")
    pairs = [[(frame, reference_for(frame, references)) for frame in _spread(s.frames, most_slices)] for s in scans.ct]
    if reference and not any(match for series in pairs for _, match in series):
        fix = "it must hold other CT files with the same positions, orientation, matrix and pixel size"
        raise CommandError(f"{reference}: no slice matches one in {source}; {fix}")
    settings = Settings(CT.name, method, database=database)
    pool = ProcessPoolExecutor(default_workers(), multiprocessing.get_context("spawn"), _start_worker)
    try:
        ct_jobs = [_CtJobs(pool, series, chosen, settings) for series, chosen in zip(scans.ct, pairs, strict=True)]
        nm_jobs = {pool.submit(nm.measure_object, path): path for path in scans.nm}
        paths = {job: path for jobs in (nm_jobs, *(series.all for series in ct_jobs)) for job, path in jobs.items()}
        with progress_bar() as progress:
            for job in progress.track(as_completed(paths), len(paths), description="Measuring"):
                if error := job.exception():
                    cause = f"{type(error).__name__}: {error}"
                    raise CommandError(f"{paths[job]}: it or its reference cannot be measured ({cause}); move it away")
    finally:
        pool.shutdown(cancel_futures=True)
    digest = patch_database(database, method).digest
    return Findings(
        method, digest, [jobs.findings() for jobs in ct_jobs], [job.result() for job in nm_jobs], scans.left_out
    )
