"""The node as a Unix service: signals in, systemd notifications out."""

import os
import queue
import signal
import time
from contextlib import suppress
from pathlib import Path

from . import VERSION
from .config.load import load_config
from .node import Node
from .observe import logs, systemd

_TICK_S = 0.1


def serve(config_path: Path) -> None:
    """Returns after SIGTERM or SIGINT. Raises ConfigError, SpoolError or CannotListen if the node cannot start."""
    signals: queue.SimpleQueue[int] = queue.SimpleQueue()  # the one kind of queue that a signal handler may use
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _frame: signals.put(received))
    config = load_config(config_path)
    logs.start_logging(config.log.format, config.log.level)
    node = Node(config, config_path)
    node.start()
    listen = config.listen
    logs.info(
        "listening", ae_title=listen.ae_title, host=listen.host, port=listen.port, version=VERSION, pid=os.getpid()
    )
    _supervise(node, config_path, signals)
    systemd.notify("STOPPING=1")
    logs.info("stopping")
    node.stop()
    logs.info("stopped")


def _supervise(node: Node, config_path: Path, signals: queue.SimpleQueue[int]) -> None:
    feed_every_s, feed_at, announced = systemd.watchdog_interval_s(), 0.0, False
    stuck: list[str] = []
    while True:
        with suppress(queue.Empty):
            if signals.get(timeout=_TICK_S) != signal.SIGHUP:
                return
            if announced:
                systemd.notify_reloading()
            node.reload(config_path)
            if announced:
                systemd.notify("READY=1")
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
