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
from quietscan.daemon.fetch.inbox import NodeDown, Target, connect
from quietscan.daemon.fetch.source import FetchError
from quietscan.daemon.fetch.studies import Period, period_between
from quietscan.daemon.spool.catch_up import note_covered
from quietscan.daemon.spool.records import SpoolError
from quietscan.daemon.spool.spool import Spool

from ..selectors import WHEN, moment
from ..terminal import DEFAULT_CONFIG, CommandError, ConfigOption, counted, err, progress_bar, say, warn
from .account import Account, summary
from .batch import ArchiveDown, Batch
from .folder import Folder, stand_in
from .study_list import ACCESSION, SERIES_UID, STUDY_UID, Wanted, read_list, wanted


def fetch(
    config: ConfigOption = DEFAULT_CONFIG,
    source: Annotated[str | None, typer.Option("--from", metavar="NAME", help="The destination to ask.")] = None,
    accession: Annotated[list[str] | None, typer.Option(metavar="NUMBER", help="An accession number.")] = None,
    study: Annotated[list[str] | None, typer.Option(metavar="UID", help="A Study Instance UID.")] = None,
    series: Annotated[list[str] | None, typer.Option(metavar="UID", help="Only this source series.")] = None,
    listed: Annotated[
        Path | None, typer.Option("--list", metavar="FILE", help="Accession numbers or study UIDs, as text or CSV.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help=f"Scanned since then. {WHEN}")] = None,
    before: Annotated[str | None, typer.Option(metavar="WHEN", help="Scanned before then.")] = None,
    missing: Annotated[bool, typer.Option("--missing", help="Only what the history lacks, or never denoised.")] = False,
    into: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Save the files there instead.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the series.")] = False,
) -> None:
    """Ask a destination for studies' CT and NM series, to be denoised by the running node."""
    names = [wanted(ACCESSION, value, "--accession") for value in accession or ()]
    names += [wanted(STUDY_UID, value, "--study") for value in study or ()] + (read_list(listed) if listed else [])
    chosen = list(dict.fromkeys(wanted(SERIES_UID, value, "--series").value for value in series or ()))
    period = _period(since, before)
    if not (names or chosen or period):
        raise CommandError(
            "say which studies to fetch, with --accession, --study, --series, --list, --since or --before"
        )
    loaded = load_config(config, check_databases=False)
    name = _source(loaded, source)
    folder = Folder(into, loaded, name) if into else None
    with ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        target = None
        if not dry_run:
            if into:
                into.mkdir(mode=0o700, parents=True, exist_ok=True)
            root = _receiving_spool(loaded, name, bool(folder)) or stack.enter_context(stand_in(loaded, name))
            target = Target(root, name, loaded.destinations[name].timeout_s, folder.save if folder else None)
        try:
            spool = stack.enter_context(closing(Spool.visit(loaded.spool.path)))
        except SpoolError:
            if missing and loaded.spool.path.exists():  # a node that has never run lacks everything
                raise
            spool = None
        archive = stack.enter_context(closing(Archive(loaded, name, spool)))
        verb = "would fetch" if dry_run else "saved" if into else "fetched"
        again = "run it again" + ("" if into or missing or dry_run else " with --missing") + " to go on"
        batch = Batch(archive, target, folder, missing, period, chosen)
        try:
            is_whole = _run(batch, list(dict.fromkeys(names)), verb, dry_run)
        except KeyboardInterrupt:
            raise CommandError(f"interrupted; {again}") from None
        except NodeDown:
            raise CommandError(f"the node has stopped; start it, and {again}") from None
        except (ArchiveDown, FetchError) as error:
            raise CommandError(f"{name} ({loaded.destinations[name].location}): {error}") from None
        if batch.doubted:
            fate = (
                "also went through the node's rules" if root == loaded.spool.path else "were saved but not acknowledged"
            )
            doubt = f"{name} did not mark {counted(batch.doubted, 'image')} as answering this fetch"
            warn(f"{doubt}. They may have been routed, so they {fate}.")
        if is_whole and spool and period and not (names or chosen or into or dry_run):
            note_covered(spool.database, name, *period.whole_days)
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


def _run(batch: Batch, names: list[Wanted], verb: str, with_series: bool) -> bool:
    """Each study is told as it ends, and those with trouble at the very end, however the run ends."""
    shown: set[Account] = set()
    try:
        progress = progress_bar()
        progress.disable, progress.live.transient = not err.is_terminal, True
        with progress:
            batch.find(names, progress)
            for account in progress.track([a for a in batch.accounts if not a.is_finished], description="Studies"):
                batch.take(account, progress)
                if account.is_of_interest and not account.is_trouble:
                    progress.stop()  # or the line would land in the bar
                    account.show(verb, with_series)
                    progress.start()
                    shown.add(account)
            batch.finish()
    finally:
        accounts = [account for account in batch.accounts if account.is_of_interest]
        for account in accounts:
            if account not in shown:
                account.show(verb, with_series)
        if accounts:
            say(summary(accounts, verb))
    if not accounts:
        say("No study with a CT or NM series matches." if batch.accounts else "No study matches.")
    return not any(account.is_trouble for account in accounts)
