"""`quietscan check`: is the configuration valid, do the destinations answer, and what would become of a file?"""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer

from quietscan.cli.folders import files_in, object_header
from quietscan.cli.terminal import DEFAULT_CONFIG, ConfigOption, counted, say
from quietscan.daemon.config.load import load_config
from quietscan.daemon.config.peers import Destination
from quietscan.daemon.config.schema import Config
from quietscan.daemon.deliver.channel import Unavailable
from quietscan.daemon.deliver.courier import open_channel
from quietscan.daemon.image.encoding import load
from quietscan.daemon.image.fitness import Unfit, unfit_dataset
from quietscan.daemon.image.header import Damaged
from quietscan.daemon.route import Origin, route


def check(
    files: Annotated[list[Path] | None, typer.Argument(metavar="[FILE]...", help="DICOM files or folders.")] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    calling: Annotated[str, typer.Option(metavar="AE", help="The AE title that the files would come from.")] = "",
    called: Annotated[str, typer.Option(metavar="AE", help="The AE title that they would be sent to.")] = "",
    echo: Annotated[bool, typer.Option(help="Contact each destination.")] = True,
) -> None:
    """Validate the configuration, echo each destination, and explain what would happen to each FILE."""
    loaded = load_config(config)
    rules, destinations = counted(len(loaded.rules), "rule"), counted(len(loaded.destinations), "destination")
    say(f"{config}: valid, with {rules} and {destinations}")
    troubles = []
    if echo:
        with ThreadPoolExecutor() as pool:
            troubles = list(pool.map(lambda destination: _echo(destination, loaded), loaded.destinations.values()))
        for (name, destination), trouble in zip(loaded.destinations.items(), troubles, strict=True):
            say(f"{name} ({destination.location}): {trouble or 'answers'}")
    origin = Origin(calling, called or loaded.listen.ae_title)
    for path in (path for source in files or () for path in files_in(source)):
        try:
            say(f"{path}: {_explain(path, loaded, origin)}")
        except Damaged as error:
            troubles.append(str(error))
            say(f"{path}: would be refused: {error}")
    if any(troubles):
        raise typer.Exit(1)


def _echo(destination: Destination, config: Config) -> str:
    channel = open_channel(destination, config)
    try:
        channel.probe()
    except Unavailable as error:
        return f"UNAVAILABLE: {error}; check that it is running and that these settings are right"
    finally:
        channel.close()
    return ""


def _explain(path: Path, config: Config, origin: Origin) -> str:
    header = object_header(path)
    if header is None:
        return "not a DICOM image or report"
    plan = route(header, origin, config.rules, config.destinations)
    rule, treatment, original_to = f'rule "{plan.rule}": ' if plan.rule else "", plan.treatment, plan.original_to
    if not isinstance(treatment, Unfit):
        try:
            unfit = unfit_dataset(load(path), treatment.settings.filter)
        except Exception as error:  # a worker would meet the same
            raise Damaged(f"its sequences cannot be read ({type(error).__name__})") from None
        if unfit is None:
            settings = treatment.settings
            how = f"{settings.method}, {settings.strength}" if settings.filter == "lc-nlm" else settings.method
            original = f"original to {', '.join(original_to)}" if original_to else "original not forwarded"
            return f"{rule}denoised by {settings.filter} ({how}) to {', '.join(treatment.derived_to)}; {original}"
        original_to += treatment.fallback_to
        treatment = unfit
    return f"{rule}passed through unchanged to {', '.join(original_to)}, because {treatment.explanation}"
