"""A whole run: read the files, measure each series on every core, and judge the figures."""

import math
import platform
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from quietscan.daemon import VERSION
from quietscan.daemon.denoise.ct import patch_database
from quietscan.daemon.denoise.job import Settings
from quietscan.filters import ct as ct_filter
from quietscan.filters import nm as nm_filter
from quietscan.filters.ct.measures.detectability import Task

from ..terminal import CommandError, warn
from . import baseline, inventory, references
from .baseline import Baseline
from .ct import CtSection, CtStudy
from .dose import dose_studies
from .inventory import File, Kind
from .nm import NmSection, measure_object
from .technique import Figures
from .tolerances import Tolerances, ct_readings, judge, nm_readings, overall
from .workers import Failure, Workers


@dataclass(frozen=True)
class Request:
    source: Path
    reference: Path | None
    settings: Settings
    most_slices: int
    tasks: list[Task]
    tolerances: Tolerances
    baseline: Baseline | None


@dataclass(frozen=True)
class Evaluation:
    figures: Figures  # the JSON. Nothing in it names a patient or a path.
    ct: list[CtSection]
    nm: list[NmSection]
    key: dict[str, list[File]]  # by the report's labels, for the terminal


def evaluate(request: Request) -> Evaluation:
    with Workers() as workers:
        files = inventory.take_inventory(request.source, workers, sampled=bool(request.reference))
        series = inventory.ct_series(files)
        nm_files = [file for file in files if file.kind == Kind.ELIGIBLE and not file.frames]
        _require_any(bool(series or nm_files), request.source, files)
        matches, reference_files = _match(request, series, workers)
        studies = [
            CtStudy(one, own, request.most_slices, request.tasks, request.settings)
            for one, own in zip(series, matches, strict=True)
        ]
        nm_jobs = [partial(measure_object, file.path) for file in nm_files]
        nm_results, *first = workers.run("Measuring", nm_jobs, *(study.first_jobs for study in studies))
        jobs = [study.second_jobs(results) for study, results in zip(studies, first, strict=True)]
        second = workers.run("Adding findings", *jobs)
    ct = [
        (s.series.first, section) for s, results in zip(studies, second, strict=True) if (section := s.section(results))
    ]
    outcomes = list(zip(nm_files, nm_results, strict=True))
    nm = [(file, result) for file, result in outcomes if not isinstance(result, Failure)]
    failures = {path: failure for study in studies for path, failure in study.failures.items()}
    failures |= {file.path: result for file, result in outcomes if isinstance(result, Failure)}
    for file in (file for file in files if file.path in failures):
        file.leave_out(Kind.NOT_MEASURED, failures[file.path].cause)
    _require_any(bool(ct or nm), request.source, files)
    _warn_of(files)
    labelled = {
        kind: [(f"{kind.upper()} {number}", file, section) for number, (file, section) in enumerate(found, start=1)]
        for kind, found in (("ct", ct), ("nm", nm))
    }
    sections = [(label, file) for found in labelled.values() for label, file, _ in found]
    groups = inventory.by_series(files, sections)
    figures = _about(request) | {
        kind: [_plain({"label": label} | section.figures | {"baseline": None}) for label, _, section in found]
        for kind, found in labelled.items()
    }
    figures |= {
        "left_out": inventory.left_out(files),
        "files": inventory.account(groups),
        "reference_files": reference_files,
    }
    _judge(figures, request)
    return Evaluation(
        figures, [section for _, section in ct], [section for _, section in nm], inventory.key(groups, sections)
    )


def _warn_of(files: list[File]) -> None:
    for file in files:
        if file.cause:
            warn(f"{file.path}: left out: {file.reason} ({file.cause})")


def _require_any(found: bool, source: Path, files: list[File]) -> None:
    if not found:
        _warn_of(files)
        why = "".join(f"; {count} left out because {reason}" for reason, count in inventory.left_out(files).items())
        raise CommandError(f"{source}: no CT or NM image that a filter takes{why}")


def _match(
    request: Request, series: list[inventory.CtSeries], workers: Workers
) -> tuple[list[references.Matches], Figures | None]:
    if not request.reference:
        return [references.Matches() for _ in series], None
    files = inventory.take_inventory(request.reference, workers, sampled=True)
    _warn_of(files)
    candidates, unusable = inventory.ct_series(files), inventory.left_out(files)
    matches = [references.match(one, candidates) for one in series]
    references.require_any(matches, request.source, request.reference, unusable)
    used = {frame.path for own in matches for frame in own.references.values()}
    return matches, {"files": len(files), "matched": len(used), "left_out": unusable}


def _about(request: Request) -> Figures:
    libraries = {name: metadata.version(name) for name in ("numpy", "scipy", "numba", "pydicom")}
    return {
        "format": baseline.FORMAT,
        "date": datetime.now().astimezone().isoformat(" ", "minutes"),
        "quietscan": VERSION,
        "ct_method": request.settings.method,
        "ct_algorithm": ct_filter.ALGORITHM_VERSION,
        "ct_database": patch_database(request.settings.database, request.settings.method).digest,
        "ct_database_is_built_in": request.settings.database is None,
        "nm_algorithm": nm_filter.ALGORITHM_VERSION,
        "libraries": {"Python": platform.python_version()} | libraries,
        "tolerances": request.tolerances.model_dump(),
    }


def _judge(figures: Figures, request: Request) -> None:
    figures["dose_studies"] = _plain(dose_studies(figures["ct"]))
    figures["baseline"] = baseline.compare(figures, request.baseline, request.tolerances) if request.baseline else None
    for kind, readings in (("ct", ct_readings), ("nm", nm_readings)):
        for series in figures[kind]:
            series |= judge([*readings(series), *baseline.readings(series)], request.tolerances)
    has_gaps = figures["files"][Kind.NOT_MEASURED] or (figures["baseline"] and not figures["baseline"]["compared"])
    figures["result"] = overall(figures["ct"] + figures["nm"], bool(has_gaps))


def _plain(value: Any) -> Any:
    """In JSON's own types. It has no NaN, so a figure that could not be measured is null."""
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
