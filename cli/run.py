"""`quietscan run`: the node."""

from quietscan.daemon.receive.listener import CannotListen
from quietscan.daemon.service import serve

from .terminal import DEFAULT_CONFIG, CommandError, ConfigOption


def run(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Run the node. It logs to stderr; SIGTERM drains and stops it, and SIGHUP reloads the configuration."""
    try:
        serve(config)
    except CannotListen as error:
        raise CommandError(f"{config}: {error}") from None
