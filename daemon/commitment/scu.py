"""Asking a destination to commit. Our copy stays in the spool until its report says that it has."""

import statistics
import time
from collections.abc import Iterable
from contextlib import suppress

from pydicom.uid import generate_uid

from ..config.peers import DicomDestination, asks_commitment
from ..deliver.cstore import peer_of
from ..dimse.association import SUCCESS, Association, Message, Service
from ..dimse.connection import DimseError
from ..observe import logs
from ..spool.commitments import CANNOT_ASK, Outcome
from ..spool.records import Cause, Reference, commitment_queue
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

_GATHER_S = 0.5  # so that one request covers many images
_LINGER_S = 1.0  # for a report on the same association; after that the destination must call us


def take_report(shared: Shared, association: Association, message: Message, destinations: Iterable[str]) -> None:
    """A report counts only for a transaction that we opened with the destination that brings it."""
    report = read_transaction(association, message)
    if report is None:
        association.respond(message, INVALID_ARGUMENT, "the report is malformed")
        return
    for name in destinations:
        if (destination := shared.config.destinations.get(name)) and asks_commitment(destination):
            _apply(shared, name, report, destination.commitment_timeout_s)
    association.respond(message, SUCCESS)


def _apply(shared: Shared, name: str, report: Transaction, timeout_s: float) -> None:
    outcomes = shared.spool.commitments.reported(name, report.uid, set(report.references), report.failed, timeout_s)
    committed = len(outcomes[Outcome.COMMITTED])
    failed = sum(map(len, outcomes.values())) - committed
    shared.metrics.commitments.labels(name, "committed").inc(committed)
    shared.metrics.commitments.labels(name, "failed").inc(failed)
    resent = len(outcomes[Outcome.SEND_AGAIN])
    logs.info("commitment reported", destination=name, committed=committed, failed=failed, sent_again=resent)
    for item in outcomes[Outcome.HELD]:
        shared.note_held(Cause.NOT_COMMITTED, "the destination would not commit to it", item=item.id, queue=name)
    if failed:
        commonest = statistics.mode(report.failed.values())
        shared.commitment_contacts[name].failed(f"it reports images as not committed (reason {commonest:04X})")
    elif committed:
        shared.commitment_contacts[name].succeeded()


class CommitmentScu(Stage):
    def __init__(self, name: str, destination: DicomDestination, shared: Shared) -> None:
        super().__init__(f"commit-{name}", shared)
        self._queue, self._destination = name, destination
        self._contact = shared.commitment_contacts[name]
        self._failures = 0
        self._reports_due_at = time.monotonic() + destination.commitment_timeout_s  # a restart asks again sooner

    def step(self) -> None:
        spool = self.shared.spool
        items = [] if self._destination.paused else spool.commitments.due(self._queue)
        if not items:
            if self._contact.state.cause and not spool.queues.has_waiting(commitment_queue(self._queue)):
                self._contact.succeeded()  # whatever failed has since been resent, held or dropped
            self.stopping.wait(_GATHER_S)
            return
        references = dict.fromkeys(Reference(item.stored.sop_class, item.stored.sop_instance) for item in items)
        transaction = Transaction(generate_uid(prefix=None), list(references))
        if spool.commitments.asking(items, transaction.uid) and time.monotonic() > self._reports_due_at:
            self._contact.failed("no report has come in time; check that it can call this node's title and port")
        try:
            with self.waiting_on_another(), self._contact.attempt():
                self._ask(transaction)
        except DimseError as error:
            if self._contact.failed(f"{CANNOT_ASK}: {error}"):
                logs.warning(CANNOT_ASK, destination=self._queue, reason=error)
            self._failures += 1
            spool.commitments.could_not_ask(transaction.uid, str(error))
            with self.waiting_on_another():
                self.stopping.wait(min(2 ** min(self._failures, 30) / 4, self._destination.retry_max_s))
        else:
            self._failures = 0
            if self._contact.state.cause.startswith(CANNOT_ASK):
                self._contact.succeeded()
            spool.commitments.asked(transaction.uid, self._destination.commitment_timeout_s)

    def _ask(self, transaction: Transaction) -> None:
        association, context = open_association(peer_of(self._destination, self.shared.config), as_scp=False)
        try:
            association.request(
                context,
                Service.N_ACTION,
                encoded(transaction, context),
                RequestedSOPClassUID=STORAGE_COMMITMENT,
                RequestedSOPInstanceUID=WELL_KNOWN_INSTANCE,
                ActionTypeID=1,
            )
            reported = False
            while not association.is_response(message := association.receive()):
                reported = self._take(association, message)
            if message.status != SUCCESS:
                raise DimseError(f"it answered the request with status {message.status:04X}")
            with suppress(DimseError):  # the request stands, whatever becomes of this association
                if not reported and association.connection.has_input(_LINGER_S):
                    self._take(association, association.receive())
        finally:
            association.release()

    def _take(self, association: Association, message: Message) -> bool:
        if message.service != Service.N_EVENT_REPORT:
            raise DimseError("the peer sent something other than a report")
        take_report(self.shared, association, message, [self._queue])
        return True
