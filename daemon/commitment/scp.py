"""Answering a sender. It deletes its copy on our word, so "committed" means that the archive holds the image."""

from ..dimse.association import SUCCESS, Association, Message, Service
from ..dimse.connection import DimseError
from ..dimse.negotiate import Peer
from ..observe import logs
from ..observe.contact import Contact
from ..route import Origin
from ..spool.records import CommitmentResult
from ..stage import Shared, Stage
from .messages import (
    INVALID_ARGUMENT,
    STORAGE_COMMITMENT,
    WELL_KNOWN_INSTANCE,
    Transaction,
    encoded,
    open_association,
    read_transaction,
)

_TIMEOUT_S = 10
_MAX_RETRY_S = 300


def take_request(shared: Shared, association: Association, message: Message, origin: Origin, address: str) -> None:
    request = read_transaction(association, message)
    if request is None or not request.references or message.command.number("ActionTypeID") != 1:
        association.respond(message, INVALID_ARGUMENT, "the request is malformed")
        return
    shared.spool.commitments.requested(request.uid, origin.calling, address, origin.called, request.references)
    logs.info("commitment requested", calling=origin.calling, instances=len(request.references))
    association.respond(message, SUCCESS)


class CommitmentScp(Stage):
    """Reports go on a new association, to the address that asked."""

    def __init__(self, shared: Shared) -> None:
        super().__init__("answer", shared)
        self.contact = Contact()
        self._retry_s: dict[tuple[str, str], float] = {}

    def step(self) -> None:
        commitments = self.shared.spool.commitments
        result = commitments.next_result(self.shared.config.archives)
        if result is None:
            if self._retry_s and not commitments.open_requests():  # they have expired
                self._retry_s.clear()
                self.contact.succeeded()
            self.stopping.wait(0.5)
            return
        sender = result.ae_title, result.address
        try:
            with self.waiting_on_another():
                status = self._report(result)
        except DimseError as error:
            if sender not in self._retry_s:
                logs.warning("cannot report commitment", calling=result.ae_title, address=result.address, reason=error)
            self.contact.failed(f"cannot report to {result.ae_title} at {result.address}: {error}")
            self._retry_s[sender] = min(2 * self._retry_s.get(sender, 0.5), _MAX_RETRY_S)
            commitments.defer_answers(result, self._retry_s[sender])
            return
        self._retry_s.pop(sender, None)
        if not self._retry_s:
            self.contact.succeeded()
        commitments.answered(result)  # whatever its status: a sender that has forgotten the transaction asks anew
        counts = {"committed": len(result.committed), "failed": len(result.failed)}
        logs.info("commitment answered", calling=result.ae_title, **counts, status=f"{status:04X}")

    def _report(self, result: CommitmentResult) -> int:
        callback = self.shared.config.callback(result.ae_title, result.address)
        if callback is None:
            raise DimseError("its entry in senders no longer has a commitment port")
        peer = Peer(result.called, result.ae_title, result.address, callback.port, callback.tls, _TIMEOUT_S)
        association, context = open_association(peer, as_scp=True)
        try:
            association.request(
                context,
                Service.N_EVENT_REPORT,
                encoded(Transaction(result.transaction, result.committed, result.failed), context),
                AffectedSOPClassUID=STORAGE_COMMITMENT,
                AffectedSOPInstanceUID=WELL_KNOWN_INSTANCE,
                EventTypeID=2 if result.failed else 1,
            )
            return association.response().status
        finally:
            association.release()
