"""The stages put together: start, reload, report and stop."""

import time
from pathlib import Path

from prometheus_client import generate_latest

from .commitment.scp import CommitmentScp
from .commitment.scu import CommitmentScu
from .config.load import ConfigError, load_config
from .config.peers import asks_commitment
from .config.schema import Config
from .deliver.stage import DeliveryStage
from .housekeeping import Housekeeper
from .observe import logs
from .observe.activity import Activity
from .observe.metrics import Metrics
from .observe.snapshot import DestinationState, Snapshot, queue_states
from .observe.status import HELD_SHOWN, status_page
from .observe.web import Answer, WebServer, plain
from .process.stage import Processor
from .process.worker import default_workers
from .receive.listener import Listener, listen_on
from .spool.records import FILTER_QUEUE, Selection, commitment_queue
from .spool.spool import Spool
from .stage import Shared, Stage

DRAIN_S = 8


def _fixed_until_restart(config: Config) -> dict[str, object]:
    return {
        "listen.host": config.listen.host,
        "listen.port or listen.tls": config.listen.ports,
        "spool.path": config.spool.path,
        "metrics": config.metrics,
        "workers": config.workers,
    }


class Node:
    def __init__(self, config: Config) -> None:
        """Takes the spool and the ports. Raises SpoolError or CannotListen."""
        self._shared = shared = Shared(config, Spool.take(config.spool.path), Metrics())
        self._listener = Listener(shared)
        self._processors = [Processor(number + 1, shared) for number in range(config.workers or default_workers())]
        self._fixed: list[Stage] = [*self._processors, CommitmentScp(shared), Housekeeper(shared), self._listener]
        self._outgoing: dict[str, tuple[DeliveryStage, *tuple[Stage, ...]]] = {}
        self._stopping, self._config_error = False, ""
        self._web = WebServer(
            listen_on(config.metrics.host, config.metrics.port, "metrics"),
            {
                "/": self._status,
                "/metrics": lambda: (200, "text/plain; version=0.0.4", generate_latest(shared.metrics.registry)),
                "/healthz": lambda: plain(", ".join(f"stage {name} is stuck" for name in self.stuck_stages())),
                "/readyz": lambda: plain(self.not_ready_because()),
            },
        )
        shared.metrics.watch(self._snapshot)

    def start(self) -> None:
        for stage in self._fixed:
            stage.start()
        self._fit_destinations(self._shared.config)
        self._web.start()

    @property
    def is_warm(self) -> bool:
        return all(processor.has_been_warm for processor in self._processors)

    def stuck_stages(self) -> list[str]:
        return [stage.name for stage in self._stages() if not stage.is_healthy and not stage.stopping.is_set()]

    def not_ready_because(self) -> str:
        if self._stopping:
            return "the node is stopping"
        if not self.is_warm or not any(processor.is_warm for processor in self._processors):
            return "the workers are warming up"
        return "the spool's disk is nearly full" if self._shared.spare_bytes() < 0 else ""

    def reload(self, path: Path) -> None:
        """All or nothing. Open associations stay open, and their next object meets the new rules."""
        old, metrics = self._shared.config, self._shared.metrics
        try:
            new = load_config(path)
            for key, value in _fixed_until_restart(new).items():
                if value != _fixed_until_restart(old)[key]:
                    raise ConfigError(f"{path}: {key}: changes only at a restart; restart, or change it back")
        except ConfigError as error:
            self._config_error = str(error)
            logs.error("reload failed, keeping the old configuration", reason=error)
        else:
            self._shared.config, self._config_error = new, ""
            logs.start_logging(new.log.format, new.log.level)
            self._fit_destinations(old)
            logs.info("reloaded", rules=len(new.rules), destinations=len(new.destinations))
        metrics.reloads.labels("failed" if self._config_error else "applied").inc()
        metrics.config_ok.set(not self._config_error)

    def stop(self) -> None:
        """Finish what can be finished in DRAIN_S. The rest is in the spool, and goes on at the next start."""
        self._stopping, deadline = True, time.monotonic() + DRAIN_S
        self._listener.stop()
        self._listener.join(1)
        self._listener.drain(deadline)
        while self._is_making_headway() and time.monotonic() < deadline:
            time.sleep(0.05)
        for stage in self._stages():
            stage.stop()
        deadline = time.monotonic() + 1
        for stage in self._stages():
            stage.join(max(deadline - time.monotonic(), 0))
        self._web.shutdown()
        self._shared.spool.close()

    def _is_making_headway(self) -> bool:
        stages = (delivery for delivery, *_ in self._outgoing.values())
        queues = [FILTER_QUEUE, *(s.queue for s in stages if not (s.contact.state.cause or s.destination.paused))]
        return any(map(self._shared.spool.queues.has_work, queues))

    def _stages(self) -> list[Stage]:
        return [*self._fixed, *(stage for stages in self._outgoing.values() for stage in stages)]

    def _fit_destinations(self, old: Config) -> None:
        """A replaced stage finishes the transfer that it has begun; its claim keeps the new one off that item."""
        new, outgoing = self._shared.config, {}
        for name, stages in self._outgoing.items():
            if new.destinations.get(name) == old.destinations[name] and new.listen.ae_title == old.listen.ae_title:
                outgoing[name] = stages
            else:
                for stage in stages:
                    stage.stop()
        for name, destination in new.destinations.items():
            if name not in outgoing:
                self._shared.metrics.add_destination(name)
                scus = [CommitmentScu(name, destination, self._shared)] if asks_commitment(destination) else []
                outgoing[name] = (DeliveryStage(name, self._shared), *scus)
                for stage in outgoing[name]:
                    stage.start()
        self._outgoing = outgoing

    def _snapshot(self) -> Snapshot:
        config, spool = self._shared.config, self._shared.spool
        committing = [commitment_queue(name) for name, entry in config.destinations.items() if asks_commitment(entry)]
        return Snapshot(
            ae_title=config.listen.ae_title,
            stuck_stages=self.stuck_stages(),
            not_ready_because=self.not_ready_because(),
            config_error=self._config_error,
            workers=len(self._processors),
            warm_workers=sum(processor.is_warm for processor in self._processors),
            associations=self._listener.open_associations,
            commitment_requests=spool.commitments.open_requests(),
            free_bytes=spool.files.free_bytes(),
            reserve_bytes=spool.files.reserve_bytes(config.spool.min_free_mb),
            destinations=[
                DestinationState(name, delivery.destination.location, bool(now.checked_at and not now.cause), now.cause)
                for name, (delivery, *_) in self._outgoing.items()
                for now in [delivery.contact.state]
            ],
            queues=queue_states([FILTER_QUEUE, *config.destinations, *committing], spool.admin.tallies()),
        )

    def _status(self) -> Answer:
        held = self._shared.spool.admin.find(Selection(state="held"), HELD_SHOWN)
        return 200, "text/html; charset=utf-8", status_page(self._snapshot(), held, Activity()).encode()
