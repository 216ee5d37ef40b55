"""What the status page tells an operator to do about a group of held items."""

from ..spool.queue.overview import HeldGroup
from ..spool.records import Cause
from .snapshot import Snapshot
from .verdict import command

# By cause: what to do first, and then the verb to type.
_REMEDIES: dict[str, tuple[str, str]] = {
    Cause.REFUSED: ("Put it right at the destination, then retry.", "retry"),
    Cause.FILTER_FAILED: ("The original has been sent on. Retry if the cause is mended.", "retry"),
    Cause.NOT_COMMITTED: ("Check the destination's storage, then retry.", "retry"),
    Cause.DESTINATION_REMOVED: ("Restore the destination and reload, or send these to another.", "retry"),
    Cause.UNREADABLE: ("Check the disk and have the images sent again, then drop these.", "drop"),
    Cause.NO_ROOM: ("The original has been sent on. Make room on the disk, and these go on by themselves.", "retry"),
    Cause.SUPERSEDED: (
        "Sending it could undo a correction. Drop it, or if it is the right version, retry with --force.",
        "drop",
    ),
}


def remedy(group: HeldGroup, now: Snapshot) -> tuple[str, list[str]]:
    """The advice, and the commands to type. None of them can drop an item from outside the group."""
    advice, verb = _REMEDIES[Cause.SUPERSEDED if group.superseded else group.cause]
    whole_queue = "--queue", group.queue, "--state", "held"
    chosen: tuple[object, ...] = group.ids if len(group.ids) == group.count else whole_queue
    if verb == "drop" and chosen == whole_queue and group.count != now.spool.queue(group.queue).held:
        return f"{advice} Choose them by number.", [command(now, "queue", "list", *whole_queue, "--limit", 0)]
    elsewhere = ("--to", now.destinations[0].name if len(now.destinations) == 1 else "NAME")
    options = elsewhere if verb == "retry" and group.cause == Cause.DESTINATION_REMOVED else ()
    commands = [command(now, "queue", verb, *chosen, *options)]
    if group.cause == Cause.FILTER_FAILED and verb == "retry" and chosen != whole_queue:
        return f"{advice} Otherwise drop.", [*commands, command(now, "queue", "drop", *chosen)]
    return advice, commands
