"""The node as a Unix service: signals and commands in, systemd notifications out."""

import os
import queue
import signal
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from . import VERSION
from .config.load import load_config
from .node import Node
from .observe import logs, systemd
from .observe.control import is_trusted, reply
from .observe.verdict import Kind, Level

_TICK_S = 0.1
_FORBIDDEN = {"is_applied": False, "detail": "only root or the node's own user may reload it"}
_Requests = queue.SimpleQueue[Future[object] | None]  # a reload, with a place for its outcome; or None, to stop


def serve(config_path: Path) -> None:
    """Returns after SIGTERM or SIGINT. Raises ConfigError, SpoolError or CannotListen if the node cannot start."""
    requests: _Requests = queue.SimpleQueue()  # the one kind of queue that a signal handler may use

    def reload() -> Future[object]:
        outcome: Future[object] = Future()
        requests.put(outcome)
        return outcome

    signal.signal(signal.SIGHUP, lambda *_: reload())
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: requests.put(None))
    config = load_config(config_path)
    logs.start_logging(config.log.format, config.log.level)
    node = Node(config, config_path)
    node.control.handlers["reload"] = lambda peer: reply(peer, reload().result() if is_trusted(peer) else _FORBIDDEN)
    node.control.handlers["problems"] = lambda peer: reply(peer, _problems(node))  # for anyone, like the status page
    node.start()
    listen = config.listen
    logs.info(
        "listening", ae_title=listen.ae_title, host=listen.host, port=listen.port, version=VERSION, pid=os.getpid()
    )
    _supervise(node, config_path, requests)
    systemd.notify("STOPPING=1")
    logs.info("stopping")
    node.stop()
    logs.info("stopped")


def _problems(node: Node) -> dict[str, object]:
    """For `quietscan check`. `not_storing` has the destinations whose trouble an echo would not show."""
    verdict = node.monitor.verdict()
    reached = {entry.name for entry in verdict.facts.destinations if entry.fault not in ("", "down")}
    not_storing, others = {}, []
    for problem in verdict.problems:
        words = ": ".join(filter(None, (problem.summary, problem.cause)))
        if problem.kind == Kind.DESTINATION_DOWN and problem.subject in reached:
            not_storing[problem.subject] = words
        elif problem.level >= Level.WARNING:
            others.append(words)
    return {"not_storing": not_storing, "others": others}


def _supervise(node: Node, config_path: Path, requests: _Requests) -> None:
    feed_every_s, feed_at, announced = systemd.watchdog_interval_s(), 0.0, False
    stuck: list[str] = []
    while True:
        with suppress(queue.Empty):
            if (outcome := requests.get(timeout=_TICK_S)) is None:
                return
            if announced:
                systemd.notify_reloading()
            reloaded = node.reload(config_path)
            if announced:
                systemd.notify("READY=1")
            outcome.set_result(asdict(reloaded))
        if node.is_warm and not announced:
            announced = True
            systemd.notify("READY=1")
            logs.info("ready")
        stuck, before = node.stuck_stages(), stuck
        if stuck and stuck != before:
            logs.error("stages stuck", stages=", ".join(stuck))
        if feed_every_s and not stuck and time.monotonic() >= feed_at:
            systemd.notify("WATCHDOG=1")
            feed_at = time.monotonic() + feed_every_s
