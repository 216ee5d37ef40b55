"""One incoming connection, from its first byte to the line that sums it up."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pydicom.uid import UID

from .. import MB
from ..commitment.messages import STORAGE_COMMITMENT
from ..commitment.scp import take_request
from ..commitment.scu import take_report
from ..config.peers import in_networks
from ..dimse.associate_pdus import Proposal, Request
from ..dimse.association import SUCCESS, VERIFICATION, Association, Message, Released, Service
from ..dimse.connection import Closed, Connection, DimseError, Oversized, TlsError
from ..dimse.negotiate import accept, read_request, reject
from ..dimse.proxy import read_source
from ..observe import logs
from ..retrievals import Originator
from ..route import Origin
from ..stage import Shared
from .admission import Caller, Refusal, identify
from .admit import CANNOT_UNDERSTAND, Incoming, NotStored
from .store import NotWanted, store

_UNRECOGNISED_OPERATION = 0x0211
_NEXT_IMAGE_S, _MOST_SPARE_FILES = 0.1, 16


class Session(threading.Thread):
    def __init__(
        self, shared: Shared, connection: Connection, address: str, tls: bool, take_slot: Callable[["Session"], bool]
    ) -> None:
        super().__init__(name="session", daemon=True)
        self.connection, self.opened_at = connection, time.monotonic()
        self.has_slot = False
        self._shared, self._address, self._tls, self._take_slot = shared, address, tls, take_slot
        self._cut_because = self._oversized = ""
        self._counts: Counter[str] = Counter()
        self._spare_files: list[Path] = []
        self._batch = 0

    def cut(self, because: str) -> None:
        """End it from another thread. Nothing that was acknowledged is lost."""
        self._cut_because = because
        self.connection.cut()

    @property
    def is_cut(self) -> bool:
        return bool(self._cut_because)

    def run(self) -> None:
        try:
            request = self._greet()
            if request and (caller := self._admit(request)):
                self._converse(request, caller)
        except Closed:
            pass  # a port probe
        except DimseError as error:
            label = (
                "oversized" if isinstance(error, Oversized) else "tls" if isinstance(error, TlsError) else "protocol"
            )
            ways = [] if label == "oversized" else [self._way(self._tls)]
            self._refused(label, self._cut_because or str(error), ways=ways)
            self.connection.abort()
        except Exception as error:
            self._shared.note_error("receive", error)
            self.connection.abort()
        finally:
            self.connection.close()

    def _greet(self) -> Request | None:
        listen = self._shared.config.listen
        self.connection.expect_input()
        if in_networks(self._address, listen.proxies):
            source = read_source(self.connection)
            if source is None:
                return None
            self._address = source
            self.connection.expect_input()
        if self._tls:
            assert listen.tls
            self.connection.start_tls(listen.tls.context)
        return read_request(self.connection)

    def _admit(self, request: Request) -> Caller | None:
        caller = identify(self._shared.config, request.calling, request.called, self._address)
        if isinstance(caller, Caller) and self._take_slot(self):
            if caller.may_store:
                self._shared.retrievals.note_call(caller.origin)
            else:
                self._note_turned_away(request, Refusal.UNKNOWN_SENDER)
            return caller
        refusal = caller if isinstance(caller, Refusal) else Refusal.TOO_MANY_ASSOCIATIONS
        explanation, *codes = refusal.value
        ways = [self._way(request.calling, request.called)] if refusal is Refusal.TOO_MANY_ASSOCIATIONS else []
        self._refused(refusal.name.lower(), explanation, ways=ways, calling=request.calling, called=request.called)
        self._note_turned_away(request, refusal)
        reject(self.connection, *codes)
        return None

    def _note_turned_away(self, request: Request, refusal: Refusal) -> None:
        words = f"meanwhile the node turned away {request.calling} at {self._address}, as {refusal.value[0]}"
        self._shared.retrievals.note_turned_away(words)

    def _way(self, *parts: object) -> str:
        """A way of sending from this address. A refusal that knows of no object ends when one is stored its way."""
        return f"{self._address} {parts}"

    def _refused(
        self, label: str, explanation: str, instance: str = "", ways: Iterable[str] = (), **titles: str
    ) -> None:
        self._shared.metrics.refused.labels(label).inc()
        called = titles["called"] if label == "called_ae_title" else ""
        self._shared.refusals.note(
            (self._address, titles.get("calling", ""), label, called), explanation, instance, ways
        )
        logs.warning("refused", address=self._address, **titles, reason=label, detail=explanation)

    def _converse(self, request: Request, caller: Caller) -> None:
        def choose(proposal: Proposal) -> str | int:
            choice = caller.choose(proposal)
            if not isinstance(choice, str):
                declined.add(proposal.sop_class)
            return choice

        declined: set[str] = set()
        association = accept(self.connection, request, choose, STORAGE_COMMITMENT)
        association.before_release = self._discard_spare_files
        if (classes := caller.declined_classes(request.proposals)) and not caller.may_store:
            explanation = f"{Refusal.UNKNOWN_SENDER.value[0]}, so it may only bring commitment reports"
            self._refused("unknown_sender", explanation, calling=request.calling)
        elif classes:
            explanation = f"it offered {UID(min(classes)).name} in no transfer syntax that the node takes"
            ways = [self._way(request.calling, sop_class) for sop_class in classes]
            self._refused("no_context", explanation, ways=ways, calling=request.calling)
        if STORAGE_COMMITMENT in declined and not (caller.may_ask_commitment or caller.may_report_for):
            self._refused("commitment", "its entry in senders has no commitment port", calling=request.calling)
        self.connection.set_timeout(self._shared.config.limits.idle_timeout_s)
        self._shared.metrics.associations.inc()
        ending = "an unexpected error"
        try:
            while True:
                self._serve(association, association.receive(), caller)
        except Released:
            ending = "released"
        except DimseError as error:
            ending = self._cut_because or str(error)
            if isinstance(error, Oversized):
                self._refused("oversized", ending, self._oversized, calling=request.calling)
            self.connection.abort()
        finally:
            self.has_slot = False
            self._discard_spare_files()
            (logs.info if ending == "released" else logs.warning)(
                "association ended",
                address=self._address,
                calling=request.calling,
                called=request.called,
                stored=self._counts["stored"],
                refused=self._counts["refused"],
                classes_declined=len(declined),
                seconds=round(time.monotonic() - self.opened_at, 2),
                ending=ending,
            )
        if ending == "released":
            self.connection.await_close()

    def _serve(self, association: Association, message: Message, caller: Caller) -> None:
        commitment = message.context.sop_class == STORAGE_COMMITMENT
        if message.service != Service.C_STORE:
            self._discard_spare_files()
        if message.service == Service.C_ECHO:
            association.respond(message, SUCCESS)
        elif message.service == Service.C_STORE and not commitment and message.context.sop_class != VERIFICATION:
            self._store(association, message, caller)
        elif message.service == Service.N_ACTION and commitment and caller.may_ask_commitment:
            take_request(self._shared, association, message, caller.origin, caller.address)
        elif message.service == Service.N_EVENT_REPORT and commitment and caller.may_report_for:
            take_report(self._shared, association, message, caller.may_report_for)
        else:
            explanation, calling = f"it asked for operation {message.service:04X}", caller.origin.calling
            self._refused("protocol", explanation, ways=[self._way(calling, caller.origin.called)], calling=calling)
            association.respond(message, _UNRECOGNISED_OPERATION)

    def _store(self, association: Association, message: Message, caller: Caller) -> None:
        spare = self._spare_files.pop() if self._spare_files else None
        instance, context = message.command.text("AffectedSOPInstanceUID"), message.context
        data = association.data(self._shared.config.limits.object_mb * MB)
        title = message.command.text("MoveOriginatorApplicationEntityTitle")
        originator = Originator(title, message.command.number("MoveOriginatorMessageID"))
        incoming = Incoming(
            context.sop_class, instance, context.syntax, data, caller.origin, caller.address, association
        )
        try:
            queues = store(self._shared, incoming, spare, originator)
        except NotStored as refusal:
            self._counts["refused"] += 1
            self._discard_spare_files()
            if not isinstance(refusal, NotWanted):
                self._refused(refusal.label, str(refusal), instance, calling=caller.origin.calling)
            association.respond(message, refusal.status, str(refusal))
        except Oversized as error:
            self._counts["refused"] += 1
            self._oversized = instance
            with suppress(DimseError):
                association.respond(message, CANNOT_UNDERSTAND, str(error))
            raise
        else:
            self._counts["stored"] += 1
            association.respond(message, SUCCESS)
            self._shared.spool.queues.wake(*queues)  # only now, or their threads would delay the answer
            self._shared.refusals.note_stored(instance, self._ways_of(caller.origin, context.sop_class))
            self._make_spare_files()

    def _ways_of(self, origin: Origin, sop_class: str) -> Iterator[str]:
        yield self._way(self._tls)
        yield self._way(origin.calling, origin.called)
        yield self._way(origin.calling, sop_class)

    def _make_spare_files(self) -> None:
        """While images follow each other closely, their files are made in growing batches, with one sync of names."""
        if not self._spare_files:
            self._batch = min(2 * self._batch or 1, _MOST_SPARE_FILES)
            try:
                self._spare_files.extend(self._shared.spool.files.new() for _ in range(self._batch))
                self._shared.spool.files.sync_names()
            except OSError:
                self._discard_spare_files()
        if not self.connection.has_input(_NEXT_IMAGE_S):
            self._discard_spare_files()

    def _discard_spare_files(self) -> None:
        self._batch = 0
        while self._spare_files:
            with suppress(OSError):
                self._spare_files.pop().unlink()
