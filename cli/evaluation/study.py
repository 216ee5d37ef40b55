"""A whole run: read the files, measure each series on every core, and judge the figures."""

import platform
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from importlib import metadata
from pathlib import Path

from quietscan.daemon import VERSION
from quietscan.daemon.denoise.ct import patch_database
from quietscan.daemon.denoise.job import Settings
from quietscan.filters import ct as ct_filter
from quietscan.filters import nm as nm_filter
from quietscan.filters.ct.measures.detectability import Task

from ..terminal import CommandError, counted, warn
from ..workers import Failure, Workers
from . import baseline, inventory, references
from .checks import commission, joined, outcome
from .ct import CtSection, CtStudy
from .dose import dose_studies
from .inventory import File, Kind
from .nm import NmSection, measure_object
from .records import Measured, ReferenceFiles, Run
from .search import search_nm
from .survey import BODY, PHANTOM, subject_of
from .tolerances import Tolerances


@dataclass(frozen=True)
class Request:
    source: Path
    reference: Path | None
    settings: Settings
    most_slices: int
    tasks: list[Task]
    tolerances: Tolerances
    baseline: Measured | None


@dataclass(frozen=True)
class Evaluation:
    figures: Run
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
            section.figures.search = search
            nm.append(([file], section))
    for file in (file for file in files if file.path in failures):
        file.leave_out(Kind.NOT_MEASURED, failures[file.path].cause)
    _require_any(bool(ct or nm), request.source, files)
    _warn_of(files)
    sections: dict[str, list[File]] = {}
    measured: dict[str, list[tuple[list[File], CtSection | NmSection]]] = {"CT": [*ct], "NM": [*nm]}
    for modality, parts in measured.items():
        for number, (own, part) in enumerate(parts, 1):
            part.figures.label = f"{modality} {number}"
            sections[part.figures.label] = own
            for file in own:
                file.is_used = file.kind == Kind.PASSED_THROUGH
    groups, libraries = inventory.by_series(files, sections), ("numpy", "scipy", "numba", "pydicom")
    figures = Run(
        date=datetime.now().astimezone().isoformat(" ", "minutes"),
        quietscan=VERSION,
        ct_method=request.settings.method,
        ct_algorithm=ct_filter.ALGORITHM_VERSION,
        ct_database=patch_database(request.settings.database, request.settings.method).digest,
        ct_database_is_built_in=request.settings.database is None,
        nm_algorithm=nm_filter.ALGORITHM_VERSION,
        libraries={"Python": platform.python_version()} | {name: metadata.version(name) for name in libraries},
        tolerances=request.tolerances.model_dump(),
        ct=[section.figures for _, section in ct],
        nm=[section.figures for _, section in nm],
        left_out=inventory.left_out(files),
        files=inventory.account(groups),
        reference_files=reference_files,
        dose_studies=dose_studies([section.figures for _, section in ct]),
    )
    _judge(figures, request, {modality: _unmeasured(files, modality) for modality in figures.by_modality})
    return Evaluation(
        figures, [section for _, section in ct], [section for _, section in nm], inventory.key(groups, sections)
    )


def _subjects(series: list[inventory.Part], workers: Workers) -> dict[inventory.Part, str]:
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
    request: Request, series: list[inventory.Part], workers: Workers
) -> tuple[list[references.Matches], ReferenceFiles | None]:
    if not request.reference:
        return [references.Matches() for _ in series], None
    files = inventory.take_inventory(request.reference, workers, True, request.settings.method)
    _warn_of(files)
    candidates, unusable = inventory.ct_series(files), inventory.left_out(files)
    matches = [references.match(one, candidates) for one in series]
    references.require_any(matches, request.source, request.reference, unusable)
    used = {frame.path for own in matches for frame in own.references.values()}
    unused = inventory.left_out([file for file in files if file.path not in used])
    return matches, ReferenceFiles(files=len(files), matched=len(used), left_out=unused)


def _judge(run: Run, request: Request, unmeasured: dict[str, list[str]]) -> None:
    """Commissioning and constancy are judged apart. The keys of earlier formats hold the worse of the two."""
    modalities = run.by_modality.items()
    if request.baseline:  # first, as it renumbers the inserts
        gaps = baseline.compare(run, request.baseline, request.tolerances)
        verdicts = {kind: {one.label: one.constancy for one in own if one.constancy} for kind, own in modalities}
        run.constancy = outcome(verdicts, {kind: unmeasured[kind] + gaps[kind] for kind in gaps})
    for series in run.series:
        commission(series, request.tolerances)
        both = series.verdicts.values()
        series.result, series.gaps = joined(one.result for one in both), [gap for one in both for gap in one.gaps]
        series.checks = [check for one in both for check in one.checks]
    run.commissioning = outcome({kind: {s.label: s.commissioning for s in own} for kind, own in modalities}, unmeasured)
    outcomes = run.outcomes.values()
    run.result = joined(one.result for one in outcomes)
    for kind in run.by_modality:
        run.gaps[kind] = list(dict.fromkeys(gap for one in outcomes for gap in one.gaps[kind]))
        if results := [one.result_by_modality[kind] for one in outcomes if kind in one.result_by_modality]:
            run.result_by_modality[kind] = joined(results)
