"""The `quietscan` program."""

import gc
import sqlite3
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from quietscan.daemon import VERSION
from quietscan.daemon.dicom.values import silence_pydicom

from .terminal import CommandError, say, warn

# Each command's module, and its function or its group of subcommands there.
_COMMANDS = {
    "run": (".run", "run"),
    "reload": (".reload", "reload"),
    "demo": (".demo.command", "demo"),
    "denoise": (".denoise", "denoise"),
    "check": (".check", "check"),
    "fetch": (".fetch.command", "fetch"),
    "history": (".history", "history"),
    "report": (".report.command", "report"),
    "withdraw": (".withdraw", "withdraw"),
    "evaluate": (".evaluate", "evaluate"),
    "queue": (".queue", "app"),
    "database": (".database", "app"),
    "sample": (".samples", "sample"),
}


def program(first_argument: str = "") -> typer.Typer:
    """If the first argument names a command, only that one is loaded: the others would slow its start."""
    help_options = {"help_option_names": ["-h", "--help"]}
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, context_settings=help_options)
    app.callback()(_quietscan)
    names = [first_argument] if first_argument in _COMMANDS else [] if first_argument == "--version" else _COMMANDS
    for name in names:
        module, attribute = _COMMANDS[name]
        command = getattr(import_module(module, __package__), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"quietscan {VERSION}")
        raise typer.Exit


def _quietscan(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """A DICOM node that denoises low-dose CT and nuclear-medicine images. Not a cleared medical device."""
    silence_pydicom()


def main() -> None:
    try:
        gc.disable()  # the imports live to the end, so looking through them for garbage is wasted time
        app = program(*sys.argv[1:2])
        gc.freeze()
        gc.enable()
        app()
    except Exception as error:
        for line in _explained(error).splitlines():
            warn(line)
        sys.exit(1)


def _explained(error: Exception) -> str:
    """Raises it again if it is a bug. The imports are here since not every command needs them."""
    from quietscan.daemon.config.load import ConfigError
    from quietscan.daemon.spool.records import SpoolError
    from quietscan.daemon.spool.store.database import damaged

    if isinstance(error, CommandError | ConfigError | SpoolError):
        return str(error)
    if isinstance(error, sqlite3.DatabaseError):
        return str(damaged(Path("spool.db"), error))
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    raise error
