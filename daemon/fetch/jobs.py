"""What catch-up has its worker process do. A library that hangs or crashes there cannot stop the node."""

import time
from contextlib import closing

from ..config.schema import Config
from ..spool.spool import Spool
from .archive import Archive
from .retrieve import MustWait, Target, retrieve
from .search import Period, Study
from .selection import Contents, Series
from .source import Declined

_PATIENCE_S = 600  # for room to finish a series that has begun


def recent_studies(config: Config, name: str, period: Period) -> tuple[list[Study], bool]:
    """And whether the archive would not list them all."""
    with closing(Archive(config, name, None)) as archive:
        return archive.search.within(period), bool(archive.search.capped_days)


def contents(config: Config, name: str, studies: list[Study]) -> list[Contents | str]:
    """In place of a study's contents, why the archive declined to tell."""
    with closing(Spool.visit(config.spool.path)) as spool, closing(Archive(config, name, spool.history)) as archive:
        return [_contents(archive, study) for study in studies]


def _contents(archive: Archive, study: Study) -> Contents | str:
    try:
        return archive.selector.contents(study, only_missing=True)
    except Declined as error:
        return str(error)


def fetch(config: Config, name: str, series: Series) -> bool:
    """False if the spool has no room for it just now."""
    target, deadline = (
        Target(config.spool.path, name, config.destinations[name].timeout_s),
        time.monotonic() + _PATIENCE_S,
    )
    arrived: set[str] = set()
    with closing(Archive(config, name, None)) as archive:
        while True:
            try:
                retrieve(archive.source, series, target, arrived)
                return True
            except MustWait:
                if not arrived or time.monotonic() > deadline:
                    return False
                time.sleep(1)
