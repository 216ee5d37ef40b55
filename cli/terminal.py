"""What every command shares with the person at the terminal: errors, plain text and progress bars."""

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

ConfigOption = Annotated[
    Path, typer.Option("--config", "-c", envvar="QUIETSCAN_CONFIG", metavar="FILE", help="The configuration file.")
]
DEFAULT_CONFIG = Path("config.yaml")


class CommandError(Exception):
    """Ends a command with exit status 1 and this message, which says what happened, where, and what to do."""


def say(line: str) -> None:
    out.print(printable(line))


def warn(line: str) -> None:
    err.print(printable(line))


def progress_bar() -> Progress:
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    return Progress(*columns, console=err)
