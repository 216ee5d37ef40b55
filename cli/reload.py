"""`quietscan reload`: have the running node read its file again, and say what came of it."""

from quietscan.daemon.observe.control import NoAnswer, ask

from .terminal import DEFAULT_CONFIG, CommandError, ConfigOption, say


def reload(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Have the running node apply its configuration file. It prints the keys that changed, or why it was refused."""
    try:
        answer = ask(config, "reload")
    except NoAnswer as error:
        raise CommandError(f"{config}: {error}") from None
    if not answer["is_applied"]:
        raise CommandError(f"{answer['detail']}\nThe node keeps its old configuration.")
    say(f"{config}: applied; {answer['detail']}")
