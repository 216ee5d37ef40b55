"""A destination as something to query and fetch from: the front door for the commands and for catch-up."""

from collections.abc import Collection
from datetime import date

from pydicom import Dataset

from .. import MB
from ..config.peers import WebDestination
from ..config.schema import Config
from ..deliver.cstore import peer_of
from ..dicom.values import number, text
from ..spool.spool import Spool
from .dimse_source import DimseSource
from .forecast import keys_at
from .listing import SERIES_SIZE, series_of
from .queries import Queries
from .retries import Retries
from .search import Search
from .selection import Selector
from .source import Declined, Source, lacking
from .web_source import WebSource


class Archive:
    """Its methods raise FetchError for any answer that cannot be trusted, so an empty result means "not there"."""

    def __init__(self, config: Config, name: str, spool: Spool | None = None, study_keys: Collection[str] = ()) -> None:
        destination = config.destinations[name]
        self.source: Source = (
            WebSource(destination, config.limits.object_mb * MB)
            if isinstance(destination, WebDestination)
            else DimseSource(peer_of(destination, config))
        )
        self.has_reached_node = isinstance(destination, WebDestination)  # which needs no address for it
        self.retries = Retries(destination.retry_max_s)
        self.queries = Queries(self.source, self.retries)
        self.search = Search(self.queries, [*keys_at("STUDY", config), *study_keys])
        self.selector = Selector(self.queries, config, name, spool.database if spool else None)

    def study(self, uid: str, keywords: Collection[str] = ()) -> Dataset | None:
        """Its date, time, accession number and Patient ID, and those of `keywords` that the archive will tell."""
        return next((study.attributes for study in self.search.named("StudyInstanceUID", uid, keywords)), None)

    def instances(self, study: str, series: str) -> dict[str, str]:
        """The SOP Instance UIDs that the archive shows in a series, each with its SOP class if the archive tells."""
        studies = self.search.named("StudyInstanceUID", study)
        found, doubt = series_of(self.queries, studies[0]) if studies else ({}, "")
        if series not in found:
            if doubt:
                raise Declined(doubt)
            return {}
        images = self.queries.find("IMAGE", {"StudyInstanceUID": study, "SeriesInstanceUID": series}, ["SOPClassUID"])
        count = number(found[series], SERIES_SIZE)
        if images.is_cut or images.nameless or len(images) < (1 if count is None else count):
            raise Declined("it shows the series, but does not list all its instances")
        return {uid: text(image, "SOPClassUID") for uid, image in images.found.items()}

    def check(self) -> None:
        """Try the query with which catch-up begins, and whatever else can be tried with no image being sent."""
        try:
            today = self.queries.find("STUDY", {"StudyDate": f"{date.today():%Y%m%d}"}, [], most_tries=1)
        except Declined:  # perhaps only for the number of matches
            self.queries.probe()
        else:
            if today.nameless:
                raise lacking("Study Instance UID")
        self.source.require_retrieval()

    def close(self) -> None:
        self.source.close()
