"""A whole run: read the files, measure each series on every core, and judge the figures."""

import math
import platform
from dataclasses import dataclass, replace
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

from ..terminal import CommandError, counted, warn
from . import baseline, inventory, references
from .baseline import Baseline
from .ct import CtSection, CtStudy
from .dose import dose_studies
from .inventory import File, Kind
from .nm import NmSection, measure_object
from .search import search_nm
from .survey import BODY, PHANTOM, subject_of
from .technique import Figures
from .tolerances import INCOMPLETE, MODALITIES, Tolerances, ct_readings, judge, nm_readings, overall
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
        files = inventory.take_inventory(request.source, workers, bool(request.reference), request.settings.method)
        subjects = _subjects(inventory.ct_series(files), workers)
        nm_files = [file for file in files if file.kind == Kind.ELIGIBLE and file.modality == "nm"]
        _require_any(bool(subjects or nm_files), request.source, files)
        matches, reference_files = _match(request, list(subjects), workers)
        studies = [
            CtStudy(series, subject, own, request.most_slices, request.tasks, request.settings)
            for (series, subject), own in zip(subjects.items(), matches, strict=True)
        ]
        nm_jobs = ([partial(job, file.path) for file in nm_files] for job in (search_nm, measure_object))
        searches, nm_results, *first = workers.run("Measuring", *nm_jobs, *(study.first_jobs for study in studies))
        jobs = [study.second_jobs(results) for study, results in zip(studies, first, strict=True)]
        second = workers.run("Adding findings", *jobs)
    ct = [(s.series.files, found) for s, results in zip(studies, second, strict=True) if (found := s.section(results))]
    failures = {path: failure for study in studies for path, failure in study.failures.items()}
    nm: list[tuple[list[File], NmSection]] = []
    for file, section, search in zip(nm_files, nm_results, searches, strict=True):
        if failure := next((result for result in (section, search) if isinstance(result, Failure)), None):
            failures[file.path] = failure
        else:
            nm.append(([file], replace(section, figures=section.figures | {"search": search, "gaps": []})))
    for file in (file for file in files if file.path in failures):
        file.leave_out(Kind.NOT_MEASURED, failures[file.path].cause)
    _require_any(bool(ct or nm), request.source, files)
    _warn_of(files)
    figures: Figures = _about(request) | {"ct": [], "nm": []}
    sections: dict[str, list[File]] = {}
    measured: list[tuple[list[File], CtSection | NmSection]] = [*ct, *nm]
    for own, part in measured:
        kind = own[0].modality
        sections[label := f"{kind.upper()} {len(figures[kind]) + 1}"] = own
        figures[kind].append(_plain({"label": label} | part.figures | {"baseline": None}))
    groups = inventory.by_series(files, sections)
    figures |= {
        "left_out": inventory.left_out(files),
        "files": inventory.account(groups),
        "reference_files": reference_files,
        "gaps": {kind: _unmeasured(files, kind) for kind in MODALITIES},
    }
    _judge(figures, request)
    return Evaluation(
        figures, [section for _, section in ct], [section for _, section in nm], inventory.key(groups, sections)
    )


def _subjects(series: list[inventory.CtSeries], workers: Workers) -> dict[inventory.CtSeries, str]:
    """What each series to be measured shows. A slice that cannot be looked at will fail again, and be named then."""
    jobs = [partial(subject_of, one.frames, one.files[0].body_part, one.files[0].window_width) for one in series]
    return {
        one: BODY if isinstance(subject, Failure) else subject
        for one, subject in zip(series, workers.run("Looking for phantoms", jobs)[0], strict=True)
        if subject == PHANTOM or not one.is_passed_through
    }


def _unmeasured(files: list[File], modality: str) -> list[str]:
    lost = sum(file.kind == Kind.NOT_MEASURED and file.modality == modality for file in files)
    return [f"{counted(lost, f'eligible {modality.upper()} file')} could not be measured"] if lost else []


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
    files = inventory.take_inventory(request.reference, workers, True, request.settings.method)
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
    results = figures["result_by_modality"] = {}
    for kind, readings in (("ct", ct_readings), ("nm", nm_readings)):
        for series in figures[kind]:
            series |= judge(series, [*readings(series), *baseline.readings(series)], request.tolerances)
            figures["gaps"][kind] += [f"{series['label']}: {gap}" for gap in series["gaps"]]
        if figures[kind] or figures["gaps"][kind]:
            results[kind] = overall([series["result"] for series in figures[kind]], bool(figures["gaps"][kind]))
    is_incomplete = any(INCOMPLETE in result.values() for result in results.values())
    figures["result"] = overall(list(results.values()), is_incomplete)


def _plain(value: Any) -> Any:
    """In JSON's own types. It has no NaN, so a figure that could not be measured is null."""
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
