"""What catch-up has its worker process do. A library that hangs or crashes there cannot stop the node.

A FetchError is returned in place of a result, so that its kind reaches the node.
"""

import time
from contextlib import closing

from ..config.schema import Config
from ..spool.spool import Spool
from .archive import Archive
from .inbox import MustWait, Target
from .search import Unlisted
from .selection import Contents, Series
from .source import FetchError, Unavailable
from .studies import Period, Study
from .transfer import Transfer

_TO_KEEP_OUT = ("PatientName", "PatientID")  # of the protocols' names, which the report shows
_PATIENCE_S = 600  # for room to finish a series that has begun
_BATCH_S = 60  # after which the node gets what is known so far


def recent_studies(config: Config, name: str, period: Period) -> tuple[list[Study], list[Unlisted]] | FetchError:
    with closing(Archive(config, name, study_keys=_TO_KEEP_OUT)) as archive:
        try:
            return archive.search.within(period), archive.search.unlisted
        except FetchError as error:
            return error


def contents(config: Config, name: str, studies: list[Study]) -> list[Contents | FetchError]:
    """Of the first studies: at least one, and none after the archive has proved Unavailable."""
    results: list[Contents | FetchError] = []
    deadline = time.monotonic() + _BATCH_S
    with closing(Spool.visit(config.spool.path)) as spool, closing(Archive(config, name, spool)) as archive:
        for study in studies:
            try:
                results.append(archive.selector.contents(study, counts=lambda _: True))
            except FetchError as error:
                results.append(error)
            if isinstance(results[-1], Unavailable) or time.monotonic() > deadline:
                break
    return results


def fetch(config: Config, name: str, series: Series) -> int | FetchError | None:
    """Fetch what the history lacks of a series. Returns how many images came, or None if it must wait for room."""
    target = Target(config.spool.path, name, config.destinations[name].timeout_s)
    deadline = time.monotonic() + _PATIENCE_S
    with closing(Spool.visit(config.spool.path)) as spool, closing(Archive(config, name, spool)) as archive:
        coverage = archive.selector.coverage(series.uid)
        transfer = Transfer(archive, series, target, coverage.instances, is_whole=not coverage.received)
        while True:
            try:
                transfer.run()
                return len(transfer.arrived)
            except FetchError as error:
                return error
            except MustWait:
                if not transfer.arrived or time.monotonic() > deadline:
                    return None
                time.sleep(1)
