"""Who may associate, and which SOP classes and transfer syntaxes they get."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from pydicom import uid
from pynetdicom.presentation import AllStoragePresentationContexts, NonPatientObjectPresentationContexts

from ..commitment.messages import STORAGE_COMMITMENT, UNCOMPRESSED
from ..config.peers import asks_commitment, is_loopback
from ..config.schema import Config
from ..dimse.associate_pdus import Proposal
from ..dimse.association import VERIFICATION
from ..dimse.negotiate import CLASS_NOT_SUPPORTED, SYNTAXES_NOT_SUPPORTED
from ..route import Origin
from .recognition import Match, recognise

# Within a rank the sender's order holds, since its first choice is usually what it has on disk. Lossy syntaxes come
# last, so that no sender is ever made to compress lossily for us.
SYNTAX_RANKS: tuple[tuple[uid.UID, ...], ...] = (
    (
        uid.ExplicitVRLittleEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.JPEGLossless,
        uid.JPEGLosslessSV1,
        uid.JPEGLSLossless,
        uid.JPEG2000Lossless,
        uid.JPEG2000MCLossless,
        uid.HTJ2KLossless,
        uid.HTJ2KLosslessRPCL,
        uid.RLELossless,
    ),
    (uid.ImplicitVRLittleEndian,),
    (uid.ExplicitVRBigEndian,),
    (
        uid.JPEGBaseline8Bit,
        uid.JPEGExtended12Bit,
        uid.JPEGLSNearLossless,
        uid.JPEG2000,
        uid.JPEG2000MC,
        uid.HTJ2K,
        *uid.MPEGTransferSyntaxes,
    ),
)
STORAGE_ROOT = "1.2.840.10008.5.1.4.1.1."
STORAGE_CLASSES = frozenset(
    str(context.abstract_syntax) for context in (*AllStoragePresentationContexts, *NonPatientObjectPresentationContexts)
)


class Refusal(Enum):
    """An association's refusal: its explanation, then the A-ASSOCIATE-RJ result, source and reason."""

    UNKNOWN_SENDER = ("no entry in senders has this AE title and address", 1, 1, 3)
    CALLED_AE_TITLE = ("it called an AE title that is not ours", 1, 1, 7)
    TOO_MANY_ASSOCIATIONS = ("limits.associations is reached", 2, 3, 2)


@dataclass(frozen=True)
class Caller:
    origin: Origin
    address: str
    may_store: bool
    may_ask_commitment: bool
    may_report_for: tuple[str, ...]  # destinations whose commitment reports it may bring

    def choose(self, proposal: Proposal) -> str | int:
        """The syntax to accept, or the code that refuses the proposal."""
        ranks: tuple[tuple[str, ...], ...] = (UNCOMPRESSED,)
        if proposal.sop_class == STORAGE_COMMITMENT:
            allowed = self.may_ask_commitment or bool(self.may_report_for)
        elif proposal.sop_class == VERIFICATION:
            allowed, ranks = True, SYNTAX_RANKS[:3]
        else:
            allowed, ranks = self.may_store and is_storage(proposal.sop_class), SYNTAX_RANKS
        if not allowed:
            return CLASS_NOT_SUPPORTED
        offered = (syntax for rank in ranks for syntax in proposal.syntaxes if syntax in rank)
        return next(offered, SYNTAXES_NOT_SUPPORTED)

    def declined_classes(self, proposals: Iterable[Proposal]) -> set[str]:
        """The storage classes that it has proposed, and cannot store in any of its contexts."""
        storage = [proposal for proposal in proposals if is_storage(proposal.sop_class)]
        taken = {proposal.sop_class for proposal in storage if isinstance(self.choose(proposal), str)}
        return {proposal.sop_class for proposal in storage} - taken


def is_storage(sop_class: str) -> bool:
    """Known storage classes, later ones under the same root, and every private class."""
    if not (0 < len(sop_class) <= 64 and sop_class.isascii()):
        return False
    standard = sop_class.startswith("1.2.840.10008.")
    named = sop_class.startswith(STORAGE_ROOT) and "Information Model" not in uid.UID(sop_class).name
    return sop_class in STORAGE_CLASSES or named or not standard


def identify(config: Config, calling: str, called: str, address: str) -> Caller | Refusal:
    recognised = {name: recognise(entry, calling, address) for name, entry in config.destinations.items()}
    # Without `senders` the node listens on loopback only, but a reload can drop the list while the port stays open.
    known = config.sender(calling, address) is not None if config.senders else is_loopback(address)
    # A title alone is enough to keep a destination's objects from going back to it, but admits nobody.
    is_destination = [name for name, how in recognised.items() if how is Match.VERIFIED or (how and known)]
    reports = tuple(name for name in is_destination if asks_commitment(config.destinations[name]))
    if not known and not reports:
        return Refusal.UNKNOWN_SENDER
    if not config.answers_to(called):
        return Refusal.CALLED_AE_TITLE
    origin = Origin(calling, called, frozenset(is_destination))
    return Caller(origin, address, known, config.callback(calling, address) is not None, reports)
