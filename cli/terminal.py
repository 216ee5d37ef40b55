"""What every command shares with the person at the terminal: errors, plain text and progress bars."""

import itertools
import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from quietscan.daemon.observe.logs import printable
from quietscan.daemon.observe.wording import counted as counted

# No markup: file names and DICOM values must print as they are.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

DEFAULT_CONFIG = Path("config.yaml")
INSTALLED_CONFIG = Path("/etc/quietscan/config.yaml")


def _found(context: typer.Context, path: Path) -> Path:
    """Where no file is named and this folder has none, the installed one.

    Only its folder is looked for: a user who may not look inside should be told so, and not that there is no file.
    """
    source = context.get_parameter_source("config")
    is_default = source is not None and source.name == "DEFAULT"
    return INSTALLED_CONFIG if is_default and not os.path.lexists(path) and INSTALLED_CONFIG.parent.is_dir() else path


ConfigOption = Annotated[
    Path,
    typer.Option(
        "--config",
        "-c",
        envvar="QUIETSCAN_CONFIG",
        metavar="FILE",
        callback=_found,
        show_default=f"{DEFAULT_CONFIG}, else {INSTALLED_CONFIG}",
        help="The configuration file.",
    ),
]


class CommandError(Exception):
    """Ends a command with exit status 1 and this message, which says what happened, where, and what to do."""


def say(line: str) -> None:
    out.print(printable(line))


def warn(line: str) -> None:
    err.print(printable(line))


def local_time(at: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at)) if at else ""


def print_columns(rows: Iterable[Sequence[object]], least_widths: Sequence[int] = ()) -> list[int]:
    """Returns the widths that it used."""
    cells = [[printable(str(cell)) or "-" for cell in row] for row in rows]
    needed = (max(map(len, column)) for column in zip(*cells, strict=True))
    widths = list(map(max, itertools.zip_longest(needed, least_widths, fillvalue=0)))
    print("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))
    return widths


def progress_bar() -> Progress:
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    return Progress(*columns, console=err)
