"""A destination that takes C-STORE."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian

from .. import MB
from ..config.peers import DicomDestination
from ..config.schema import Config
from ..dicom.values import text
from ..dimse.association import VERIFICATION, Association, Service
from ..dimse.connection import DimseError
from ..dimse.negotiate import Peer, associate
from .channel import NeedsSyntax, OutgoingInstance, Refused, Unavailable, failure

_FALLBACKS = (ExplicitVRLittleEndian, ImplicitVRLittleEndian)
_REMEMBERED_PAIRS = 42  # each takes up to three of the 128 presentation contexts, and C-ECHO takes one


def peer_of(destination: DicomDestination, config: Config) -> Peer:
    calling = config.calling_title(destination)
    return Peer(
        calling, destination.ae_title, destination.host, destination.port, destination.tls, destination.timeout_s
    )


class DimseChannel:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._association: Association | None = None
        self._pairs: list[tuple[str, str]] = []  # the classes and syntaxes sent lately, to propose them all at once

    def probe(self) -> None:
        association = self._open()
        # A destination that accepts the association but offers no C-ECHO has still answered.
        if context := association.context(VERIFICATION, ImplicitVRLittleEndian):
            with self._discarding_on_error(association):
                association.request(context, Service.C_ECHO, AffectedSOPClassUID=VERIFICATION)
                association.response()

    def send(self, instance: OutgoingInstance) -> int:
        if (pair := (instance.sop_class, instance.syntax)) not in self._pairs:
            self._pairs = [*self._pairs, pair][-_REMEMBERED_PAIRS:]
            self.close()
        association = self._open()
        context = association.context(instance.sop_class, instance.syntax, *_FALLBACKS)
        if context is None:
            raise Refused(f"it does not accept {UID(instance.sop_class).name}, compressed or not")
        if context.syntax != instance.syntax:
            raise NeedsSyntax(context.syntax)
        with instance.path.open("rb") as file, self._discarding_on_error(association):
            file.seek(instance.offset)
            uids = {"AffectedSOPClassUID": instance.sop_class, "AffectedSOPInstanceUID": instance.sop_instance}
            association.request(context, Service.C_STORE, file, Priority=0, **uids)
            association.connection.set_timeout(
                self._peer.timeout_s * (1 + file.tell() / (64 * MB))
            )  # it has more to write
            response = association.response()
        if error := failure(response.status, text(response.command, "ErrorComment")):
            raise error
        return response.status

    def close(self) -> None:
        if self._association:
            self._association.release()
            self._association = None

    def _open(self) -> Association:
        if self._association and self._association.connection.has_input():  # unasked, that can only be a goodbye
            self._association.connection.close()
            self._association = None
        if self._association is None:
            pairs = [(sop_class, syntax) for sop_class, own in self._pairs for syntax in (own, *_FALLBACKS)]
            try:
                self._association = associate(
                    self._peer, [(VERIFICATION, ImplicitVRLittleEndian), *dict.fromkeys(pairs)]
                )
            except DimseError as error:
                self._pairs = []  # some reject a whole association over one class, which must not then stop the rest
                raise Unavailable(str(error)) from None
        self._association.connection.set_timeout(self._peer.timeout_s)
        return self._association

    @contextmanager
    def _discarding_on_error(self, association: Association) -> Iterator[None]:
        """After a broken exchange nobody knows what the next bytes mean, so the association is not used again."""
        try:
            yield
        except Exception as error:
            association.connection.abort()
            self._association = None
            if isinstance(error, DimseError):
                raise Unavailable(str(error)) from None
            raise
