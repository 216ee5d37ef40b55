"""The stage that gathers the facts about the node, has them judged, and answers on the metrics port."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from prometheus_client import generate_latest

from .commitment.scp import CommitmentScp
from .config.peers import asks_commitment
from .deliver.delivery import Delivery
from .observe import logs
from .observe.health import SLOW_S, problems_in
from .observe.metrics import total
from .observe.onsets import Onsets
from .observe.refusals import Refused
from .observe.runs import Runs
from .observe.snapshot import DestinationState, Reload, Run, Snapshot, SpoolState, WorkerState
from .observe.spool_watch import SpoolFault, SpoolWatch
from .observe.status import EVENTS_S, EVENTS_SHOWN, GROUPS_SHOWN, SERIES_SHOWN, Records, status_page
from .observe.trends import Backlogs, CpuWatch, Samples
from .observe.verdict import Verdict
from .observe.web import Answer, plain
from .process.stage import Processor
from .receive.listener import Listener
from .spool.history.records import Query
from .spool.records import FILTER_QUEUE, commitment_queue
from .spool.spool import Spool
from .stage import Shared, Stage

_STEP_S = 0.5
_DOUBT_S = 600  # for this long after a store has failed, each verdict tries the database
_JUDGE_EVERY_S = 5  # even if nobody asks, so that "since" is right when somebody does


@dataclass
class Watched:
    """The parts of the node that have a bearing on its health. The node keeps this up to date."""

    config_path: Path | None
    listener: Listener
    processors: Sequence[Processor]
    commitment_scp: CommitmentScp
    stuck_stages: Callable[[], list[str]]
    runs: Runs
    run: Run = field(default_factory=lambda: Run(time.time()))
    deliveries: Mapping[str, Delivery] = field(default_factory=dict)
    is_stopping: bool = False
    reload: Reload | None = None


class Monitor(Stage):
    def __init__(self, shared: Shared, watched: Watched) -> None:
        super().__init__("monitor", shared)
        self._watched = watched
        self._spool = SpoolWatch(
            shared.spool, lambda: tuple(filter(shared.is_over_its_share, shared.config.destinations))
        )
        self._cpu, self._samples, self._backlogs = CpuWatch(), Samples(), Backlogs()
        self._for_page = Spool.visit(shared.spool.files.root)  # its own connection, so that no stage waits for a page
        self._lock = threading.Lock()
        self._onsets = Onsets(shared.spool.files.root)
        self._uncommitted_since: dict[str, float] = {}
        self._judge_at, self._fault = 0.0, ""
        self._failing: set[str] = set()
        shared.refusals.load(shared.spool.files.root)
        shared.metrics.watch(self.verdict)

    @property
    def endpoints(self) -> dict[str, Callable[[], Answer]]:
        return {
            "/": self._page,
            "/metrics": lambda: (200, "text/plain; version=0.0.4", generate_latest(self.shared.metrics.registry)),
            "/healthz": lambda: plain(", ".join(f"stage {name} is stuck" for name in self._watched.stuck_stages())),
            "/readyz": lambda: plain(self.verdict().facts.not_ready_because),
        }

    def step(self) -> None:
        self._cpu.sample([pid for processor in self._watched.processors if (pid := processor.worker_pid)])
        failing = {name for name, delivery in self._watched.deliveries.items() if delivery.contact.state.cause}
        if time.monotonic() > self._judge_at or failing != self._failing:  # a restart must find no ended outage saved
            self._judge_at, self._failing = time.monotonic() + _JUDGE_EVERY_S, failing
            if not self.verdict().facts.spool.fault and not self._watched.is_stopping:
                with suppress(SpoolFault):
                    self._spool.ask(self._watched.runs.mark_alive)
        self._keep_refusals()
        self.stopping.wait(_STEP_S)

    def _keep_refusals(self) -> None:
        refusals = self.shared.refusals

        def keep() -> None:
            while refusals.ended:
                self._watched.runs.note("refusal", refusals.ended.popleft())
            refusals.save(self.shared.spool.files.root)

        if not refusals.is_saved:
            with suppress(SpoolFault):
                self._spool.ask(keep)

    def close(self) -> None:
        self._keep_refusals()
        self._for_page.close()

    def verdict(self) -> Verdict:
        """As of now. It raises nothing and takes a bounded time, whatever has become of the spool."""
        config = self.shared.config
        committing = [commitment_queue(name) for name, entry in config.destinations.items() if asks_commitment(entry)]
        refusals = self.shared.refusals.standing(config)
        doubted = any(one.reason == "spool_error" and time.time() - one.last_at < _DOUBT_S for one in refusals)
        spool = self._spool.state(
            [FILTER_QUEUE, *config.destinations, *committing], config.spool.min_free_mb, doubted or bool(self._fault)
        )
        with self._lock:
            self._log_fault(spool.fault)
            facts = self._snapshot(spool, refusals)
            problems = self._onsets.dated(problems_in(facts), not any(queue.waiting for queue in spool.queues))
            if not (self._onsets.is_saved or spool.fault or facts.is_stopping):
                with suppress(SpoolFault):
                    self._spool.ask(self._onsets.save)
            return Verdict(facts, problems)

    @contextmanager
    def replacing_stages(self) -> Iterator[None]:
        """Around a reload, so that standing problems keep their dates."""
        with self._lock:
            self._onsets.unsettle()
            yield

    def _log_fault(self, fault: str) -> None:
        if fault and fault != self._fault:
            logs.error("spool unusable", reason=fault)
        elif self._fault and not fault:
            logs.info("spool usable again")
        self._fault = fault

    def _snapshot(self, spool: SpoolState, refusals: list[Refused]) -> Snapshot:
        watched, metrics = self._watched, self.shared.metrics
        spare_bytes = spool.free_bytes - spool.reserve_bytes
        workers = list(map(self._worker, watched.processors))
        needed = {processor: since for processor in watched.processors if (since := processor.needed_since)}
        destinations = [self._destination(name, stage, spool) for name, stage in watched.deliveries.items()]
        blocked = {entry.name for entry in destinations if entry.paused or entry.fault}
        blocked |= {
            commitment_queue(entry.name) for entry in destinations if entry.commitment and entry.commitment.cause
        }
        blocked |= set() if any(worker.is_warm for worker in workers) else {FILTER_QUEUE}
        return Snapshot(
            ae_title=self.shared.config.listen.ae_title,
            config_path=watched.config_path,
            run=watched.run,
            is_stopping=watched.is_stopping,
            has_started=all(processor.has_started for processor in watched.processors),
            needs_workers=bool(needed),
            warming_since=min((since for one, since in needed.items() if not one.has_been_warm), default=None),
            stuck_stages=watched.stuck_stages(),
            reload=watched.reload,
            associations=watched.listener.open_associations,
            workers=workers,
            destinations=destinations,
            reports_to_senders=watched.commitment_scp.contact.state,
            refusals=refusals,
            unknown_returns=dict(self.shared.unknown_returns),
            scanners=self.shared.scanners,
            spool=spool,
            trends=self._samples.trends(
                time.monotonic(), total(metrics.errors), total(metrics.worker_restarts), spare_bytes
            ),
            drains=self._backlogs.drains(time.monotonic(), spool.queues, blocked),
        )

    def _worker(self, processor: Processor) -> WorkerState:
        contact = processor.contact.state
        is_overdue = contact.busy_since is not None and time.time() - contact.busy_since > SLOW_S
        return WorkerState(processor.is_warm, contact, is_overdue and self._cpu.is_idle(processor.worker_pid))

    def _destination(self, name: str, stage: Delivery, spool: SpoolState) -> DestinationState:
        destination, commitment, unreported_since = stage.destination, None, None
        if asks_commitment(destination):
            commitment = self.shared.commitment_contacts[name].state
        if commitment and spool.queue(commitment_queue(name)).waiting:
            unreported_since = max(self._uncommitted_since.setdefault(name, time.time()), commitment.checked_at or 0)
        else:
            self._uncommitted_since.pop(name, None)
        return DestinationState(
            name,
            destination.location,
            destination.paused,
            stage.backoff.limit.value,
            stage.contact.state,
            commitment,
            unreported_since,
            self.shared.catch_up.get(name),
        )

    def _page(self) -> Answer:
        verdict, records, spool = self.verdict(), Records(), self._for_page

        def read() -> Records:
            held = spool.overview.held(GROUPS_SHOWN) if any(queue.held for queue in verdict.facts.spool.queues) else []
            events = spool.history.events(Query(since=time.time() - EVENTS_S), EVENTS_SHOWN)
            return Records(True, held, spool.history.recent(SERIES_SHOWN), spool.history.per_minute(), events)

        with suppress(SpoolFault):
            records = self._spool.ask(read)
        return 200, "text/html; charset=utf-8", status_page(verdict, records).encode()
