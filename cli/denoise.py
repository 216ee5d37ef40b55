"""`quietscan denoise`: the node's processing, for files."""

import filecmp
import shutil
import uuid
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from quietscan.daemon.denoise.ct import ADAPTER as CT
from quietscan.daemon.denoise.eligibility import SkipReason, is_own_output
from quietscan.daemon.denoise.job import Derived, Method, Settings, Strength
from quietscan.daemon.denoise.signs import explained
from quietscan.daemon.denoise.table import FILTERS, filter_for
from quietscan.daemon.dicom.header import Damaged, NotDicom, decoded_bytes, read_header
from quietscan.daemon.process.worker import JobFailed, Worker, WorkerLost, job_timeout_s

from .folders import files_in, object_header
from .terminal import CommandError, counted, progress_bar, say, warn
from .workers import Workers

_DENOISED, _SKIPPED, _FAILED = "denoised", "skipped: not a DICOM image or report", "failed"

DatabaseOption = Annotated[Path | None, typer.Option(help="A CT patch database from `quietscan database build`.")]


def checked_database(path: Path | None, method: Method) -> str | None:
    if path is None:
        return None
    from quietscan.daemon.config.rules import check_database  # brings in pydantic, a quarter of the start-up

    try:
        check_database(path, method)
    except ValueError as error:
        raise CommandError(str(error)) from None
    return str(path.resolve())


def denoise(
    source: Annotated[Path, typer.Argument(metavar="IN", help="A DICOM file, or a folder tree of them.")],
    target: Annotated[str, typer.Argument(metavar="OUT", help="Where the results go, under the same names.")],
    method: Annotated[Method, typer.Option(help="The filters' method.")] = "adaptive",
    strength: Annotated[Strength, typer.Option(help="How much noise to remove.")] = "medium",
    database: DatabaseOption = None,
    filter_measurements: Annotated[
        bool, typer.Option("--filter-measurements", help="Also filter what is taken for a measurement.")
    ] = False,
) -> None:
    """Denoise a file or a folder tree. What is not eligible for a filter is copied unchanged."""
    pairs = _pair_up(source, Path(target), into_folder=target.endswith("/") or Path(target).is_dir())
    settings = Settings(
        CT.name, method, strength, checked_database(database, method), filter_measurements=filter_measurements
    )
    outcomes = _process_all(pairs, settings)
    if outcomes.keys() <= {_SKIPPED}:
        raise CommandError(f"{source}: no DICOM objects found")
    for outcome, count in sorted(outcomes.items(), key=lambda entry: entry[0] != _DENOISED):
        say(f"{counted(count, 'file')} {outcome}")
    if outcomes[_FAILED]:
        raise typer.Exit(1)


def _pair_up(source: Path, target: Path, into_folder: bool) -> list[tuple[Path, Path]]:
    files = files_in(source)
    if source.is_file():
        pairs = [(source, target / source.name if into_folder else target)]
    elif target.is_file():
        raise CommandError(f"{target}: is a file; when IN is a folder, OUT must be a folder")
    else:
        if source.resolve() in target.resolve().parents:  # OUT lies within IN, and what it holds is no input
            files = [file for file in files if not file.resolve().is_relative_to(target.resolve())]
        pairs = [(file, target / file.relative_to(source)) for file in files]
    inputs = {file.resolve() for file in files}
    for _, result in pairs:
        if result.resolve() in inputs:
            raise CommandError(f"{result}: is an input and would be overwritten; choose an OUT outside IN")
    return pairs


def _process_all(pairs: list[tuple[Path, Path]], settings: Settings) -> Counter[str]:
    def process(pair: tuple[Path, Path], worker: Worker) -> str:
        try:
            return _process(*pair, settings, worker)
        except (CommandError, Damaged, OSError) as error:
            warn(f"{pair[0]}: not written: {error}")
            return _FAILED

    with Workers() as workers, progress_bar() as progress:
        return Counter(progress.track(workers.map(process, pairs), len(pairs), description="Denoising"))


def _process(source: Path, target: Path, settings: Settings, worker: Worker) -> str:
    header = object_header(source)
    if header is None:
        return _SKIPPED
    if target.exists() and not _may_replace(target, source):
        raise CommandError(f"{target} exists and is not a result of quietscan; move it or choose another OUT")
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    name = filter_for(header.attributes)
    result: Derived | SkipReason | None = FILTERS[name].skip_reason(header) if name else SkipReason.OTHER_CLASS
    try:
        try:
            timeout_s = job_timeout_s(decoded_bytes(header.attributes))
            if name and (not result or result in settings.despite):
                result = worker.denoise(source, partial, replace(settings, filter=name), timeout_s)
            outcome = f"copied unchanged: {explained(result, header)}" if isinstance(result, SkipReason) else _DENOISED
            if isinstance(result, Derived) and result.caveat:
                warn(f"{source}: {result.caveat}")
        except (JobFailed, WorkerLost) as error:
            warn(f"{source}: copied unchanged, because filtering failed: {error}")
            outcome = _FAILED
        if outcome != _DENOISED:
            shutil.copyfile(source, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    return outcome


def _may_replace(target: Path, source: Path) -> bool:
    """Only what an earlier run could have written, so that swapped arguments destroy no original."""
    try:
        return filecmp.cmp(source, target, shallow=False) or is_own_output(read_header(target).attributes)
    except (Damaged, NotDicom):
        return target.stat().st_size == 0
