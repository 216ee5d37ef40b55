"""`quietscan evaluate`: the commissioning record that a physicist signs before the node goes live."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from quietscan.daemon.denoise.ct import ADAPTER as CT
from quietscan.daemon.denoise.job import Method, Settings
from quietscan.daemon.dicom.values import as_number

from .denoise import DatabaseOption, checked_database
from .folders import require_writable
from .terminal import CommandError, counted, say

if TYPE_CHECKING:
    from .evaluation.inventory import File
    from .evaluation.records import Run

TASKS = ("8:-10", "5:-25", "2:100")
_MOST_TASKS = 6


def evaluate(
    source: Annotated[Path, typer.Argument(metavar="IN", help="A DICOM file, or a folder tree of them.")],
    report: Annotated[Path, typer.Option(metavar="FILE", help="The HTML report to write.")],
    reference: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The same CT slices at a higher dose, for PSNR and SSIM.")
    ] = None,
    figures: Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Write the figures here too.")] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An earlier run's JSON, to compare with.")
    ] = None,
    tolerances: Annotated[Path | None, typer.Option(metavar="FILE", help="Your own tolerances, in YAML.")] = None,
    task: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MM:HU", help=f"A disc to detect in a phantom. Repeat for more. Default: {' '.join(TASKS)}."
        ),
    ] = None,
    method: Annotated[Method, typer.Option(help="The CT filter's method. NM is measured with both.")] = "adaptive",
    database: DatabaseOption = None,
    slices: Annotated[
        int, typer.Option(min=1, help="The most slices to measure in a patient's CT series, evenly spread.")
    ] = 150,
) -> None:
    """Measure the filters on your own scans and phantoms, and write a record to sign. It names no patient."""
    # These bring in numba and SciPy, which other commands do without.
    from quietscan.filters.ct.measures.detectability import Task

    from .evaluation import study
    from .evaluation.baseline import load_baseline
    from .evaluation.report import as_html
    from .evaluation.tolerances import load_tolerances

    _require_outputs(
        {"the report": report, "the figures": figures}, {"the baseline": baseline, "the tolerances": tolerances}
    )
    request = study.Request(
        source,
        reference,
        Settings(CT.name, method, database=checked_database(database, method)),
        slices,
        [Task(*disc) for disc in _discs(task or list(TASKS))],
        load_tolerances(tolerances),
        load_baseline(baseline) if baseline else None,
    )
    evaluation = study.evaluate(request)
    report.write_text(as_html(evaluation), "utf-8")
    if figures:
        figures.write_text(evaluation.figures.model_dump_json(indent=1) + "\n", "utf-8")
    say("Key to the report, which names no patient and no file. Keep it with the record:")
    for label, files in evaluation.key.items():
        say(f"  {label}: {_whereabouts(files)}")
    for line in _results(evaluation.figures):
        say(line)
    say(f"Measured {len(evaluation.ct)} CT series and {counted(len(evaluation.nm), 'NM object')}: {report}")


def _results(run: "Run") -> Iterator[str]:
    from .evaluation.report.notices import doubts

    def worded(results: Mapping[str, str]) -> str:
        return ", ".join(f"{name} {result}" for name, result in results.items())

    for part, outcome in run.outcomes.items():
        yield f"{part.capitalize()}. Result by strength: {worded(outcome.result)}"
        for modality, results in outcome.result_by_modality.items():
            yield f"  {modality.upper()}: {worded(results)}"
            yield from (f"    Incomplete: {gap}" for gap in outcome.gaps[modality])
            for advice, figures in doubts(run, part, modality).items():
                yield f"    Incomplete: {'; '.join(figures)}. To settle it, {advice}"


def _require_outputs(outputs: dict[str, Path | None], inputs: dict[str, Path | None]) -> None:
    named = {path.resolve(): role for role, path in inputs.items() if path}
    for role, path in outputs.items():
        if path:
            require_writable(path)
            if (other := named.setdefault(path.resolve(), role)) != role:
                raise CommandError(f"{path}: named for both {other} and {role}; choose two names")


def _discs(written: list[str]) -> list[tuple[float, float]]:
    discs: dict[tuple[float, float], None] = {}
    for entry in written:
        diameter, contrast = (as_number(part) or 0 for part in entry.partition(":")[::2])
        if not (1 <= diameter <= 15 and 1 <= abs(contrast) <= 1000):
            raise CommandError(
                f"--task {entry}: write a diameter of 1 to 15 mm and a contrast of up to ±1000 HU, as in 5:-25"
            )
        discs[diameter, contrast] = None
    if len(discs) > _MOST_TASKS:
        raise CommandError(f"--task: give at most {_MOST_TASKS}")
    return list(discs)


def _whereabouts(files: list["File"]) -> str:
    first = files[0]
    place = os.path.commonpath([file.path for file in files]) or "."
    parts = [f"{counted(len(files), 'file')} in {place}" if len(files) > 1 else place]
    if first.series_uid:
        named = (
            first.technique.get("series"),
            f'"{first.description}"' if first.description else None,
            first.series_uid,
        )
        parts.append(f"series {' '.join(filter(None, named))}")
    return ", ".join(parts)
