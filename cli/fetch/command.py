"""`quietscan fetch`: its options, and the order of its steps."""

import signal
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from quietscan.daemon.config.fields import suggestion
from quietscan.daemon.config.load import load_config
from quietscan.daemon.config.peers import WebDestination
from quietscan.daemon.config.schema import Config
from quietscan.daemon.fetch.archive import Archive
from quietscan.daemon.fetch.retrieve import NodeDown, Target, connect
from quietscan.daemon.fetch.search import Period, period_between
from quietscan.daemon.fetch.source import FetchError
from quietscan.daemon.spool.records import SpoolError
from quietscan.daemon.spool.spool import Spool

from ..history import WHEN, moment
from ..terminal import DEFAULT_CONFIG, CommandError, ConfigOption, err, progress_bar, say
from .account import Account, summary
from .batch import Batch
from .folder import Folder, stand_in
from .study_list import ACCESSION, STUDY_UID, Wanted, read_list, wanted


def fetch(
    config: ConfigOption = DEFAULT_CONFIG,
    source: Annotated[str | None, typer.Option("--from", metavar="NAME", help="The destination to ask.")] = None,
    accession: Annotated[list[str] | None, typer.Option(metavar="NUMBER", help="An accession number.")] = None,
    study: Annotated[list[str] | None, typer.Option(metavar="UID", help="A Study Instance UID.")] = None,
    listed: Annotated[
        Path | None, typer.Option("--list", metavar="FILE", help="Accession numbers or study UIDs, as text or CSV.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help=f"Scanned since then. {WHEN}")] = None,
    before: Annotated[str | None, typer.Option(metavar="WHEN", help="Scanned before then.")] = None,
    missing: Annotated[bool, typer.Option("--missing", help="Only what the history lacks, or has in part.")] = False,
    into: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Save the files there instead.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the series.")] = False,
) -> None:
    """Ask a destination for studies' CT and NM series, to be denoised by the running node."""
    names = [wanted(ACCESSION, value, "--accession") for value in accession or ()]
    names += [wanted(STUDY_UID, value, "--study") for value in study or ()] + (read_list(listed) if listed else [])
    period = _period(since, before)
    if not names and not period:
        raise CommandError("say which studies to fetch, with --accession, --study, --list, --since or --before")
    loaded = load_config(config, check_databases=False)
    name = _source(loaded, source)
    folder = Folder(into, loaded, name) if into else None
    with ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        target = None
        if not dry_run:
            if into:
                into.mkdir(mode=0o700, parents=True, exist_ok=True)
            spool = _receiving_spool(loaded, name, bool(folder)) or stack.enter_context(stand_in(loaded, name))
            target = Target(spool, name, loaded.destinations[name].timeout_s, folder.save if folder else None)
        try:
            history = stack.enter_context(closing(Spool.visit(loaded.spool.path))).history
        except SpoolError:
            if missing and loaded.spool.path.exists():  # a node that has never run lacks everything
                raise
            history = None
        archive = stack.enter_context(closing(Archive(loaded, name, history)))
        verb = "would fetch" if dry_run else "saved" if into else "fetched"
        again = "run it again" + ("" if into or missing or dry_run else " with --missing") + " to go on"
        try:
            is_whole = _run(Batch(archive, target, folder, missing), list(dict.fromkeys(names)), period, verb, dry_run)
        except KeyboardInterrupt:
            raise CommandError(f"interrupted; {again}") from None
        except NodeDown:
            raise CommandError(f"the node has stopped; start it, and {again}") from None
        except FetchError as error:
            raise CommandError(f"{name} ({loaded.destinations[name].location}): {error}") from None
    if not is_whole:
        raise typer.Exit(1)


def _period(since: str | None, before: str | None) -> Period | None:
    if since is None and before is None:
        return None
    period = period_between(moment("--since", since), moment("--before", before))
    if period.first > period.last:
        raise CommandError("--since must be earlier than --before, and not in the future")
    return period


def _source(config: Config, typed: str | None) -> str:
    """Without --from: the only destination, or the only one with `catch_up`."""
    if typed is not None:
        if typed not in config.destinations:
            raise CommandError(f'--from: no destination "{typed}"; {suggestion(typed, config.destinations)}')
        return typed
    likely = [name for name, entry in config.destinations.items() if entry.catch_up] or list(config.destinations)
    if len(likely) > 1:
        raise CommandError(f"say which destination to ask, with --from: {', '.join(config.destinations)}")
    return likely[0]


def _receiving_spool(config: Config, source: str, is_for_folder: bool) -> Path | None:
    """The running node's. None if the files are for a folder, and need not or cannot come through a node."""
    if is_for_folder and isinstance(config.destinations[source], WebDestination):
        return None
    try:
        connect(config.spool.path).close()
    except PermissionError:
        raise CommandError(
            f"{config.spool.path}: the spool is private to the node's user; run this as that user"
        ) from None
    except NodeDown:
        if is_for_folder:
            return None
        raise CommandError("the node is not running; start it, or save the files with --into") from None
    return config.spool.path


def _run(batch: Batch, names: list[Wanted], period: Period | None, verb: str, with_series: bool) -> bool:
    """Each study is told as it ends, and those with trouble at the very end, however the run ends."""
    shown: set[Account] = set()
    try:
        progress = progress_bar()
        progress.disable, progress.live.transient = not err.is_terminal, True
        with progress:
            if names:
                batch.find_named(names, period, progress)
            elif period:
                batch.find_period(period)
            for account in progress.track([a for a in batch.accounts if not a.is_finished], description="Studies"):
                batch.take(account, progress)
                if not account.is_trouble:
                    progress.stop()  # or the line would land in the bar
                    account.show(verb, with_series)
                    progress.start()
                    shown.add(account)
    finally:
        for account in batch.accounts:
            if account not in shown:
                account.show(verb, with_series)
        if batch.accounts:
            say(summary(batch.accounts, verb))
    if not batch.accounts:
        say("No study matches.")
    return not any(account.is_trouble for account in batch.accounts)
