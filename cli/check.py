"""`quietscan check`: is the configuration valid, do the destinations answer, and what would become of a file?"""

import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, TypeVar

import typer
from pydicom.uid import CTImageStorage

from quietscan.daemon.config.advice import warnings_about
from quietscan.daemon.config.load import load_config
from quietscan.daemon.config.peers import Destination, has_title
from quietscan.daemon.config.rules import wildcard_matches
from quietscan.daemon.config.schema import Config
from quietscan.daemon.deliver.channel import Unavailable
from quietscan.daemon.deliver.delivery import open_channel
from quietscan.daemon.deliver.stow import StowChannel
from quietscan.daemon.denoise.eligibility import SkipReason
from quietscan.daemon.denoise.job import Derived, Settings
from quietscan.daemon.denoise.signs import explained
from quietscan.daemon.dicom.header import Damaged, Header, decoded_bytes
from quietscan.daemon.dicom.values import text
from quietscan.daemon.dimse.proxy import plain_address
from quietscan.daemon.fetch.archive import Archive
from quietscan.daemon.fetch.source import FetchError
from quietscan.daemon.observe.control import NoAnswer, ask
from quietscan.daemon.process.worker import JobFailed, Worker, WorkerLost, job_timeout_s
from quietscan.daemon.receive.admission import Refusal, identify
from quietscan.daemon.receive.admit import require_sendable
from quietscan.daemon.route import Filtering, Origin, Plan, route
from quietscan.daemon.spool.derived.decisions import is_same

from .folders import files_in, object_header
from .terminal import DEFAULT_CONFIG, CommandError, ConfigOption, counted, say
from .workers import Workers

_ALIKE = ("SOPClassUID", "SeriesInstanceUID", "Rows", "Columns", "PixelSpacing")
_COMPILING_S = 600
_Result = TypeVar("_Result")


def check(
    files: Annotated[list[Path] | None, typer.Argument(metavar="[FILE]...", help="DICOM files or folders.")] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    calling: Annotated[str, typer.Option(metavar="AE", help="The AE title that the files would come from.")] = "",
    called: Annotated[str, typer.Option(metavar="AE", help="The AE title that they would be sent to.")] = "",
    address: Annotated[str | None, typer.Option(metavar="IP", help="The address that they would come from.")] = None,
    echo: Annotated[bool, typer.Option(help="Contact each destination.")] = True,
) -> None:
    """Validate the configuration and its rules, echo each destination, and say what would happen to each FILE."""
    loaded = load_config(config)
    rules, destinations = counted(len(loaded.rules), "rule"), counted(len(loaded.destinations), "destination")
    say(f"{config}: valid, with {rules} and {destinations}")
    for warning in warnings_about(loaded):
        say(f"WARNING: {warning}")
    has_trouble = echo and not _echo_all(loaded, config)
    origin = _origin(loaded, calling, called or loaded.listen.ae_title, address)
    paths, trials = [path for source in files or () for path in files_in(source)], _Trials(loaded)
    decided = _decisions(paths, loaded, origin)
    with Workers() as workers:
        results = workers.map(lambda path, worker: _explain(path, loaded, origin, decided, trials, worker), paths)
        for path, (explanation, is_trouble) in zip(paths, results, strict=True):
            say(f"{path}: {explanation}")
            has_trouble |= is_trouble
    if has_trouble:
        raise typer.Exit(1)


def _echo_all(config: Config, path: Path) -> bool:
    """Whether all answer. A paused one need not, but is tried, so that an operator can tell when to resume it.

    A destination may answer an echo and yet fail every store, which only the running node can know.
    """
    with ThreadPoolExecutor() as pool:
        troubles = list(pool.map(lambda name: _echo(name, config) or _query(name, config), config.destinations))
    try:
        known = ask(path, "problems")
    except NoAnswer:
        known = {"not_storing": {}, "others": []}
    all_answer = True
    for (name, destination), trouble in zip(config.destinations.items(), troubles, strict=True):
        if not trouble and name in known["not_storing"]:
            trouble = f"STORES FAIL, although an echo succeeds. The running node says: {known['not_storing'][name]}"
        say(f"{name} ({destination.location}): {'paused; ' if destination.paused else ''}{trouble or 'answers'}")
        all_answer &= destination.paused or not trouble
    for words in known["others"]:
        say(f"The running node says: {words}")
    return all_answer


def _echo(name: str, config: Config) -> str:
    channel = open_channel(config.destinations[name], config)
    try:
        channel.probe()
        if isinstance(channel, StowChannel):
            channel.probe_store()
    except Unavailable as error:
        return f"UNAVAILABLE: {error}; check that it is running and that these settings are right"
    finally:
        channel.close()
    return ""


def _query(name: str, config: Config) -> str:
    if not config.destinations[name].catch_up:
        return ""
    try:
        with closing(Archive(config, name)) as archive:
            archive.check()
    except FetchError as error:
        return f"QUERIES FAIL, although an echo succeeds, so catch_up cannot work: {error}"
    return ""


def _origin(config: Config, calling: str, called: str, address: str | None) -> Origin:
    """Without an address, the sender is taken to be at the one that the configuration has for its title."""
    if not config.answers_to(called):
        raise CommandError(f"{called} would be rejected: {Refusal.CALLED_AE_TITLE.value[0]}")
    if address is None:
        if calling and config.senders and not any(wildcard_matches(s.ae_title, calling) for s in config.senders):
            raise CommandError(f"{calling} would be rejected: no entry in senders has this AE title")
        same = (name for name, entry in config.destinations.items() if _may_call_as(entry, calling))
        return Origin(calling, called, frozenset(same))
    try:
        caller = identify(config, calling, called, plain_address(address))
    except ValueError:
        raise CommandError(f'--address: "{address}" is not an IP address') from None
    if isinstance(caller, Refusal) or not caller.may_store:
        raise CommandError(f"{calling} at {address} would be rejected: {Refusal.UNKNOWN_SENDER.value[0]}")
    return caller.origin


def _may_call_as(destination: Destination, calling: str) -> bool:
    others = (identity.ae_title for identity in destination.sends_from)
    return has_title(destination, calling) or any(calling and wildcard_matches(title, calling) for title in others)


class _Trials:
    """Runs the filter, since only that tells for sure. Of a CT series' like slices, the rest need only be decoded."""

    def __init__(self, config: Config) -> None:
        self._timeout_s = config.limits.filter_timeout_s
        self._derived: dict[object, Derived] = {}

    def run(self, path: Path, header: Header, settings: Settings, worker: Worker) -> Derived | SkipReason:
        """Raises JobFailed or WorkerLost."""
        timeout_s = job_timeout_s(decoded_bytes(header.attributes), self._timeout_s)
        kind = settings, *(text(header.attributes, keyword) for keyword in _ALIKE)
        if derived := self._derived.get(kind):
            decode = partial(worker.call, "denoise.trial", "decode_if_eligible", (path, settings))
            reason = _once_compiled(decode, timeout_s)
            return reason if isinstance(reason, SkipReason) else derived
        with tempfile.TemporaryDirectory(prefix="quietscan-check-") as scratch:
            result = _once_compiled(partial(worker.denoise, path, Path(scratch, "derived.dcm"), settings), timeout_s)
        if isinstance(result, Derived) and text(header.attributes, "SOPClassUID") == CTImageStorage:
            self._derived[kind] = result
        return result


def _once_compiled(job: Callable[[float], _Result], timeout_s: float) -> _Result:
    """The result of a job that is given its timeout. A first try may compile kernels, so only a second is too slow."""
    began, result = time.monotonic(), job(timeout_s + _COMPILING_S)
    return result if time.monotonic() - began <= timeout_s else job(timeout_s)


def _decisions(paths: list[Path], config: Config, origin: Origin) -> dict[str, Plan]:
    """By series, the plan of the first file that a filter could take."""
    decided: dict[str, Plan] = {}
    for path in paths:
        with suppress(Damaged, OSError):
            header = object_header(path)
            is_open = header and (series := text(header.attributes, "SeriesInstanceUID")) not in decided
            if header and is_open and (plan := route(header, origin, config.rules, config.destinations)).is_eligible:
                decided[series] = plan
    return decided


def _explain(
    path: Path, config: Config, origin: Origin, decided: dict[str, Plan], trials: _Trials, worker: Worker
) -> tuple[str, bool]:
    """What would happen, and whether that is trouble."""
    try:
        header = object_header(path)
        if header is None:
            return "not a DICOM image or report", False
        require_sendable(*(text(header.attributes, keyword) for keyword in ("SOPClassUID", "SOPInstanceUID")))
    except Damaged as error:
        return f"would be refused: {error}", True
    except OSError as error:
        return f"cannot be read: {error.strerror}", True
    plan = route(header, origin, config.rules, config.destinations)
    rule, outcome, original_to = f'rule "{plan.rule}": ' if plan.rule else "", plan.treatment, plan.original_to
    first = decided[text(header.attributes, "SeriesInstanceUID")] if plan.is_eligible else plan
    if not is_same(first.treatment, outcome):
        original_to += outcome.fallback_to if isinstance(outcome, Filtering) else ()
        outcome = (
            replace(first.treatment, fallback_to=()) if isinstance(first.treatment, Filtering) else first.treatment
        )
        rule += "as the first file of its series decides, "
    if isinstance(outcome, Filtering):
        settings = outcome.settings
        try:
            result = trials.run(path, header, settings, worker)
        except (JobFailed, WorkerLost) as error:
            return f"{rule}would be held ({error}); original to {_listed(original_to + outcome.fallback_to)}", True
        if isinstance(result, Derived):
            has_strength = "strength" in result.identity
            how = f"{settings.method}, {settings.strength}" if has_strength else settings.method
            derived = f"denoised by {settings.filter} ({how}) to {_listed(outcome.derived_to)}"
            caveat = f"; {result.caveat}" if result.caveat else ""
            return f"{rule}{derived}; original to {_listed(original_to)}{caveat}", False
        original_to += outcome.fallback_to
        outcome = result
    return f"{rule}passed through unchanged to {_listed(original_to)}, because {explained(outcome, header)}", False


def _listed(destinations: tuple[str, ...]) -> str:
    return ", ".join(destinations) or "no destination"
