"""The options by which commands choose series from the history."""

import re
import time
from datetime import date, datetime, timedelta
from typing import Annotated, Any

import typer

from quietscan.daemon.spool.history.records import Query

from .terminal import CommandError

_UNITS = {"s": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600, "d": 86400, "day": 86400}
_UNITS |= {"w": 7 * 86400, "week": 7 * 86400}
WHEN = "A date, a date and time, today, yesterday, or an age such as 30d, 12h or 15m."

Ids = Annotated[
    list[int] | None,
    typer.Argument(metavar="[SERIES]...", help="Series numbers, as the log and the status page show them."),
]
Accession = Annotated[str | None, typer.Option(metavar="NUMBER", help="An accession number.")]
Study = Annotated[str | None, typer.Option(metavar="UID", help="A Study Instance UID.")]
Series = Annotated[str | None, typer.Option(metavar="UID", help="A source's Series Instance UID.")]
Rule = Annotated[str | None, typer.Option(metavar="NAME", help="The rule that matched.")]
Sender = Annotated[str | None, typer.Option(metavar="AE", help="The AE title that sent it.")]
Station = Annotated[str | None, typer.Option(metavar="NAME", help="The scanner's Station Name.")]
Identity = Annotated[
    str | None, typer.Option(metavar="TEXT", help='Any part of the filter\'s identity, such as "strength high".')
]
Since = Annotated[str | None, typer.Option(metavar="WHEN", help=f"Received since then. {WHEN}")]
Before = Annotated[str | None, typer.Option(metavar="WHEN", help="Received before then.")]


def query(ids: list[int] | None, *typed: str | None) -> Query:
    """From the options above, in their order."""
    *texts, since, before = typed
    stored: list[Any] = [text and text.strip().encode(errors="replace").decode() for text in texts]
    return Query(tuple(ids or ()), *stored, since=moment("--since", since), before=moment("--before", before))  # type: ignore[misc]


def moment(option: str, typed: str | None) -> float | None:
    """Times are local unless they name an offset."""
    if typed is None:
        return None
    words = typed.strip().lower()
    if words in ("today", "yesterday"):
        words = str(date.today() - timedelta(days=words == "yesterday"))
    if (age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]+?)s?(?: ago)?", words)) and age[2] in _UNITS:
        return time.time() - float(age[1]) * _UNITS[age[2]]
    try:
        return datetime.fromisoformat(
            f"{words}-01" if re.fullmatch(r"\d{4}-\d\d", words) else words.upper()
        ).timestamp()
    except (ValueError, OverflowError):
        fix = 'write it like 2026-12-31, "2026-12-31 14:30", yesterday, 30d or 12h'
        raise CommandError(f'{option}: "{typed}" is not a time; {fix}') from None
