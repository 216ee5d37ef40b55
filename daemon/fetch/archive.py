"""A destination as something to fetch from: the front door for the command and for catch-up."""

from .. import MB
from ..config.peers import WebDestination
from ..config.schema import Config
from ..deliver.cstore import peer_of
from ..spool.history.reader import History
from .dimse_source import DimseSource
from .forecast import keys_at
from .search import Search
from .selection import Selector
from .source import Source
from .web_source import WebSource


class Archive:
    def __init__(self, config: Config, name: str, history: History | None) -> None:
        destination = config.destinations[name]
        self.source: Source = (
            WebSource(destination, config.limits.object_mb * MB)
            if isinstance(destination, WebDestination)
            else DimseSource(peer_of(destination, config))
        )
        self.search = Search(self.source, keys_at("STUDY", config))
        self.selector = Selector(self.source, config, name, history)

    def close(self) -> None:
        self.source.close()
