"""The stages put together: start, reload and stop."""

import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from . import VERSION
from .commitment.scp import CommitmentScp
from .commitment.scu import CommitmentScu
from .config.changes import changes
from .config.load import ConfigError, load_config
from .config.peers import asks_commitment
from .config.schema import Config
from .deliver.connection import Connection
from .deliver.delivery import Delivery
from .fetch.arrivals import Arrivals
from .fetch.catch_up import CatchUpStage
from .housekeeping import Housekeeper, ScannerWatch, Syncer
from .monitor import Monitor, Watched
from .observe import logs, wording
from .observe.control import Control
from .observe.metrics import Metrics
from .observe.runs import Runs
from .observe.snapshot import Reload
from .observe.web import WebServer
from .process.stage import Processor
from .process.standby import Standby
from .process.worker import default_workers
from .receive.listener import Listener, listen_on
from .spool.catch_up import keep_only
from .spool.records import FILTER_QUEUE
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
    def __init__(self, config: Config, config_path: Path | None = None) -> None:
        """Takes the spool and the ports. Raises SpoolError or CannotListen."""
        self._shared = shared = Shared(config, Spool.take(config.spool.path), Metrics())
        self._listener = Listener(shared)
        self._processors = [Processor(number + 1, shared) for number in range(config.workers or default_workers())]
        self._housekeeper, scp = Housekeeper(shared), CommitmentScp(shared)
        self._runs = Runs(shared.spool)
        self._watched = Watched(
            config_path and config_path.absolute(), self._listener, self._processors, scp, self.stuck_stages, self._runs
        )
        self.monitor = monitor = Monitor(shared, self._watched)
        self._fixed: list[Stage] = [*self._processors, Standby(self._processors, shared), scp, self._housekeeper]
        self._fixed += [Syncer("sync", shared), ScannerWatch("scanners", shared), self._listener, monitor]
        self._outgoing: dict[str, tuple[Delivery, list[Stage]]] = {}
        self._web = WebServer(listen_on(config.metrics.host, config.metrics.port, "metrics"), monitor.endpoints)
        self.control = Control(config.spool.path, config_path)
        self.control.handlers["fetch"] = Arrivals(shared, self._listener.stopping).serve

    def start(self) -> None:
        self._watched.run = run = self._runs.begin(f"quietscan {VERSION}, with {self._summary()}")
        if run.died_at:
            logs.warning("the last run did not stop cleanly", last_seen=f"{wording.age(run.died_at)} ago")
        self._fit_destinations(self._shared.config)
        for stage in self._fixed:
            stage.start()
        self.control.start()
        self._web.start()

    @property
    def is_warm(self) -> bool:
        return all(processor.has_started for processor in self._processors)

    def stuck_stages(self) -> list[str]:
        return [stage.name for stage in self._stages() if not stage.is_healthy and not stage.stopping.is_set()]

    def reload(self, path: Path) -> Reload:
        """All or nothing. Open associations stay open, and their next object meets the new rules."""
        old = self._shared.config
        try:
            new = load_config(path)
            for key, value in _fixed_until_restart(new).items():
                if value != _fixed_until_restart(old)[key]:
                    raise ConfigError(f"{path}: {key}: changes only at a restart; restart, or change it back")
        except ConfigError as error:
            outcome = Reload(time.time(), False, str(error))
            logs.error("reload failed, keeping the old configuration", reason=error)
        else:
            outcome = Reload(time.time(), True, "; ".join(changes(old, new)) or "no key changed")
            with self.monitor.replacing_stages():
                self._shared.config = new
                logs.start_logging(new.log.format, new.log.level)
                self._shared.unknown_returns.clear()  # sends_from may now name them
                self._fit_destinations(old)
            logs.info("reloaded", rules=len(new.rules), destinations=len(new.destinations), changes=outcome.detail)
        self._watched.reload, result = outcome, "applied" if outcome.is_applied else "failed"
        self._runs.note("reload", f"{result}: {outcome.detail.splitlines()[0]}")
        self._shared.metrics.reloads.labels(result).inc()
        return outcome

    def stop(self) -> None:
        """Finish what can be finished in DRAIN_S. The rest is in the spool, and goes on at the next start."""
        self._watched.is_stopping, deadline = True, time.monotonic() + DRAIN_S
        self.control.stop()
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
        with suppress(sqlite3.Error, OSError):
            self._housekeeper.log_finished_series(quiet_s=0)
        self._web.shutdown()
        self._runs.end(f"after {wording.age(self._watched.run.started_at)}")
        self._shared.spool.close()

    def _summary(self) -> str:
        config = self._shared.config
        names = (f"{name} (paused)" if entry.paused else name for name, entry in config.destinations.items())
        return f"rules [{', '.join(rule.name for rule in config.rules)}] and destinations [{', '.join(names)}]"

    def _is_making_headway(self) -> bool:
        stages = (delivery for delivery, _ in self._outgoing.values())
        queues = [FILTER_QUEUE, *(s.queue for s in stages if not (s.contact.state.cause or s.destination.paused))]
        return any(map(self._shared.spool.queues.has_work, queues))

    def _stages(self) -> list[Stage]:
        return [*self._fixed, *(stage for _, stages in self._outgoing.values() for stage in stages)]

    def _fit_destinations(self, old: Config) -> None:
        """A replaced stage finishes the transfer that it has begun; its claim keeps the new one off that item."""
        new, outgoing = self._shared.config, {}
        for name, (delivery, stages) in self._outgoing.items():
            if new.destinations.get(name) == old.destinations[name] and new.listen.ae_title == old.listen.ae_title:
                outgoing[name] = delivery, stages
            else:
                for stage in stages:
                    stage.stop()
        for name, destination in new.destinations.items():
            if name not in outgoing:
                self._shared.metrics.add_destination(name)
                delivery = Delivery(name, self._shared)
                stages = [Connection(delivery, slot, self._shared) for slot in delivery.slots]
                if destination.catch_up:
                    stages.append(CatchUpStage(name, self._shared))
                if asks_commitment(destination):
                    stages.append(CommitmentScu(name, destination, self._shared))
                outgoing[name] = delivery, stages
                for stage in stages:
                    stage.start()
        self._outgoing = outgoing
        with suppress(sqlite3.Error, OSError):
            keep_only(self._shared.spool.database, [name for name, entry in new.destinations.items() if entry.catch_up])
        self._watched.deliveries = {name: outgoing[name][0] for name in new.destinations}
