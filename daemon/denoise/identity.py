"""A filter's identity, from which the derived UIDs follow."""

from dataclasses import dataclass

from pydicom.uid import UID

from ..dicom.uids import hashed_uid
from .eligibility import MAKER, MARKER


@dataclass(frozen=True)
class Identity:
    """Everything that decides the filtered pixels, and with them the derived UIDs."""

    filter: str
    method: str
    algorithm_version: int
    strength: str | None = None
    database_digest: str | None = None
    is_network: bool = False  # that database holds a neural network's weights, and no patches

    def uid_for(self, source_uid: str) -> UID:
        parts = (MAKER, self.filter, self.method, self.algorithm_version, self.strength, self.database_digest)
        return hashed_uid("\n".join(map(str, (*parts, source_uid))))

    @property
    def name(self) -> str:
        """The filter, as a reader should know it."""
        return "neural network from a site database" if self.is_network else self.filter.upper()

    @property
    def description(self) -> str:
        strength = f", strength {self.strength}" if self.strength else ""
        database = f", database {self.database_digest[:12]}" if self.database_digest else ""
        return f"{MARKER}: {self.name}, {self.method} method v{self.algorithm_version}{strength}{database}"
