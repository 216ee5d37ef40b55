"""`quietscan evaluate`: the evidence that a physicist needs before the node goes live."""

import json
from pathlib import Path
from typing import Annotated

import typer

from quietscan.daemon.denoise.job import Method

from .denoise import DatabaseOption, checked_database
from .folders import require_writable
from .terminal import CommandError, counted, say


def evaluate(
    source: Annotated[Path, typer.Argument(metavar="IN", help="A DICOM file, or a folder tree of them.")],
    report: Annotated[Path, typer.Option(metavar="FILE", help="The HTML report to write.")],
    reference: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The same CT slices at a higher dose, for PSNR and SSIM.")
    ] = None,
    figures: Annotated[Path | None, typer.Option("--json", metavar="FILE", help="Write the figures here too.")] = None,
    method: Annotated[Method, typer.Option(help="The CT filter's method. NM is measured with both.")] = "adaptive",
    database: DatabaseOption = None,
    slices: Annotated[int, typer.Option(min=1, help="The most slices to measure in a CT series, evenly spread.")] = 150,
) -> None:
    """Measure the filters on your own scans, and write a self-contained report that names no patient."""
    # These bring in numba and SciPy, which other commands do without.
    from .evaluation.report import as_figures, as_html
    from .evaluation.study import measure

    for output in filter(None, (report, figures)):
        require_writable(output)
    if report == figures:
        raise CommandError(f"{report}: named for both the report and the figures; choose two names")
    findings = measure(source, reference, method, checked_database(database, method), slices)
    report.write_text(as_html(findings), "utf-8")
    if figures:
        figures.write_text(json.dumps(as_figures(findings), indent=1) + "\n", "utf-8")
    say(f"Measured {len(findings.ct)} CT series and {counted(len(findings.nm), 'NM object')}: {report}")
