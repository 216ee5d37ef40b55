"""The `quietscan` program."""

import sqlite3
import sys
from pathlib import Path
from typing import Annotated

import typer

from quietscan.daemon import VERSION
from quietscan.daemon.config.load import ConfigError
from quietscan.daemon.dicom.values import silence_pydicom
from quietscan.daemon.spool.database import damaged
from quietscan.daemon.spool.records import SpoolError

from . import check, database, denoise, evaluate, history, queue, run
from .demo.command import demo
from .terminal import CommandError, say, warn

app = typer.Typer(
    no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)
app.command()(run.run)
app.command()(demo)
app.command()(denoise.denoise)
app.command()(check.check)
app.command()(history.history)
app.command()(evaluate.evaluate)
app.add_typer(queue.app, name="queue")
app.add_typer(database.app, name="database")


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"quietscan {VERSION}")
        raise typer.Exit


@app.callback()
def _quietscan(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """A DICOM node that denoises low-dose CT and nuclear-medicine images. Not a cleared medical device."""
    silence_pydicom()


def main() -> None:
    try:
        app()
    except (CommandError, ConfigError, SpoolError) as error:
        for line in str(error).splitlines():
            warn(line)
        sys.exit(1)
    except sqlite3.DatabaseError as error:
        warn(str(damaged(Path("spool.db"), error)))
        sys.exit(1)
    except OSError as error:
        warn(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(1)
