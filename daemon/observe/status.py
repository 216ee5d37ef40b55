"""The read-only status page. It shows no identifier, description or UID."""

import base64
import hashlib
import time
from dataclasses import dataclass, field
from importlib.resources import files

import jinja2

from .. import MB, VERSION
from ..spool.history.records import Event, Series
from ..spool.queue.overview import HeldGroup
from . import wording
from .held import remedy
from .logs import printable
from .verdict import Kind, Verdict, command

SERIES_SHOWN = 50
GROUPS_SHOWN = 20
EVENTS_SHOWN, EVENTS_S = 20, 7 * 86400

_SCRIPT = files(__package__).joinpath("refresh.js").read_text("utf-8")
SCRIPT_HASH = "sha256-" + base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()


@dataclass(frozen=True)
class Records:
    """What the page shows from the spool. It is empty while the spool cannot be read."""

    is_read: bool = False
    held: list[HeldGroup] = field(default_factory=list)
    series: list[Series] = field(default_factory=list)
    per_minute: list[tuple[int, int]] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)


def _clock(moment: float) -> str:
    is_today = time.localtime(moment)[:3] == time.localtime()[:3]
    return time.strftime("%H:%M:%S" if is_today else "%Y-%m-%d %H:%M", time.localtime(moment))


_environment = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.filters |= {
    "age": wording.age,
    "ago": lambda moment: f"{wording.age(moment)} ago",
    "clock": _clock,
    "count": "{:,}".format,
    "duration": wording.duration,
    "gigabytes": lambda size: f"{size / (1024 * MB):,.1f} GB",
    "printable": printable,
}
_environment.globals |= {"wording": wording, "remedy": remedy, "command": command, "Kind": Kind, "version": VERSION}


def status_page(verdict: Verdict, records: Records) -> str:
    stamp = time.strftime("%Y-%m-%d %H:%M:%S %Z")
    template = _environment.get_template("status.html")
    return template.render(verdict=verdict, now=verdict.facts, records=records, stamp=stamp, script=_SCRIPT)
