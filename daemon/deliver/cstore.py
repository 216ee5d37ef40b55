"""A destination that takes C-STORE."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from pydicom.uid import UID, ImplicitVRLittleEndian

from .. import MB
from ..config.peers import DicomDestination
from ..config.schema import Config
from ..dimse.association import VERIFICATION, Association, Service
from ..dimse.connection import DimseError, NetworkError
from ..dimse.negotiate import Congested, Peer, associate
from .channel import NeedsSyntax, OutgoingInstance, Refused, Unavailable, Unreachable
from .statuses import store_failure

_MAX_CONTEXTS = 128
_ECHO = (VERIFICATION, ImplicitVRLittleEndian)


def peer_of(destination: DicomDestination, config: Config) -> Peer:
    calling = config.calling_title(destination)
    return Peer(
        calling, destination.ae_title, destination.host, destination.port, destination.tls, destination.timeout_s
    )


class DimseChannel:
    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._association: Association | None = None
        self._pairs: list[tuple[str, str]] = []  # the classes and syntaxes wanted lately, to propose them all at once

    @property
    def is_open(self) -> bool:
        return self._association is not None

    def is_ready_for(self, instance: OutgoingInstance) -> bool:
        is_live = self._association is not None and not self._association.connection.has_input()
        return is_live and all(pair in self._pairs for pair in _pairs_for(instance))

    def prepare(self, instance: OutgoingInstance) -> None:
        self._open(_pairs_for(instance))

    def probe(self) -> None:
        association = self._open()
        # A destination that accepts the association but offers no C-ECHO has still answered.
        if context := association.context(*_ECHO):
            with self._discarding_on_error(association):
                association.request(context, Service.C_ECHO, AffectedSOPClassUID=VERIFICATION)
                association.response()

    def send(self, instance: OutgoingInstance) -> int:
        association = self._open(_pairs_for(instance))
        context = association.context(instance.sop_class, instance.syntax, *instance.other_syntaxes)
        if context is None:
            known = UID(instance.sop_class).name != instance.sop_class  # any other is a sender's text
            name = UID(instance.sop_class).name if known else "its private SOP class"
            raise Refused(f"it does not accept {name}, compressed or not")
        if context.syntax != instance.syntax:
            raise NeedsSyntax(context.syntax)
        with instance.path.open("rb", buffering=0) as file, self._discarding_on_error(association):
            file.seek(instance.offset)
            uids = {"AffectedSOPClassUID": instance.sop_class, "AffectedSOPInstanceUID": instance.sop_instance}
            association.request(context, Service.C_STORE, file, Priority=0, **uids)
            time_to_write = 1 + file.tell() / (64 * MB)
            association.connection.set_timeout(self._peer.timeout_s * time_to_write)
            response = association.response()
        if error := store_failure(response.status, response.command.text("ErrorComment")):
            raise error
        return response.status

    def close(self) -> None:
        if self._association:
            self._association.release()
            self._association = None

    def _open(self, wanted: Sequence[tuple[str, str]] = ()) -> Association:
        if self._association and self._association.connection.has_input():  # unasked, that can only be a goodbye
            self._association.connection.close()
            self._association = None
        if not all(pair in self._pairs for pair in wanted):
            self._pairs = [*(pair for pair in self._pairs if pair not in wanted), *wanted][1 - _MAX_CONTEXTS :]
            self.close()
        if self._association is None:
            try:
                self._association = associate(self._peer, [_ECHO, *self._pairs])
            except DimseError as error:
                raise self._diagnosed(error) from None
        self._association.connection.set_timeout(self._peer.timeout_s)
        return self._association

    def _diagnosed(self, error: DimseError) -> Unavailable:
        """Return Unreachable for a failed association, or Unavailable if one for an echo alone succeeds.

        Some archives reject a whole association over one class, which must not stop the images of other classes.
        """
        had_pairs, self._pairs = bool(self._pairs), []
        if had_pairs and not isinstance(error, NetworkError | Congested):
            with suppress(DimseError):
                associate(self._peer, [_ECHO]).release()
                return Unavailable(str(error))
        return Unreachable(str(error))

    @contextmanager
    def _discarding_on_error(self, association: Association) -> Iterator[None]:
        """Abort the association if the block raises, since the meaning of its next bytes is then unknown."""
        try:
            yield
        except Exception as error:
            association.connection.abort()
            self._association = None
            if isinstance(error, DimseError):
                raise Unavailable(str(error)) from None
            raise


def _pairs_for(instance: OutgoingInstance) -> list[tuple[str, str]]:
    return [(instance.sop_class, syntax) for syntax in (instance.syntax, *instance.other_syntaxes)]
