"""The Prometheus metrics. Every label takes its values from the code or the configuration, never from a peer."""

import platform
import time
from collections.abc import Callable, Iterable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from .. import VERSION
from ..denoise.eligibility import SkipReason
from ..denoise.job import Derived
from ..denoise.table import FILTERS
from ..spool.records import Cause, Stored
from .snapshot import Snapshot

REFUSALS = (
    "unknown_sender",
    "called_ae_title",
    "too_many_associations",
    "tls",
    "protocol",
    "oversized",
    "commitment",
    "damaged",
    "disk_full",
    "destination_full",
    "spool_error",
)
_NOT_NEEDED = ("has_later", "took_lately")
_KINDS = ("original", "derived")
_SECONDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 1800, 14400)
_NOISE = (1, 2, 3, 5, 7.5, 10, 15, 20, 30, 50, 75, 100, 200)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(namespace="quietscan", registry=self.registry)
        self.received = self._counter("received", "Objects acknowledged.", modality=("CT", "NM", "other"))
        self.associations = self._counter("associations", "Associations accepted.")
        self.refused = self._counter("refused", "Connections, associations and objects refused.", reason=REFUSALS)
        self.denoised = self._counter("denoised", "Objects denoised.", filter=FILTERS)
        self.passed_through = self._counter("passed_through", "Objects passed through unfiltered.", reason=SkipReason)
        self.held = self._counter("held", "Items that became held.", reason=Cause)
        self.delivered = self._counter("delivered", "Objects that a destination stored.", destination=(), kind=())
        self.delivery_failures = self._counter("delivery_failures", "Tries that met an outage.", destination=())
        self.commitments = self._counter("commitments", "Objects in destinations' reports.", destination=(), result=())
        self.not_needed = self._counter(
            "not_needed", "Objects not sent again, or not sent over a later version.", reason=_NOT_NEEDED
        )
        self.unknown_returns = self._counter("unknown_returns", "Our own output from a sender that is no destination.")
        self.worker_restarts = self._counter("worker_restarts", "Workers replaced after dying or hanging.")
        self.errors = self._counter("errors", "Unexpected errors: bugs, or a failing disk.")
        self.reloads = self._counter("config_reloads", "Reloads of the configuration.", result=("applied", "failed"))
        self.config_ok = Gauge("quietscan_config_ok", "0 while the last reload failed.", registry=self.registry)
        self.config_ok.set(1)
        build = Gauge("quietscan_build_info", "Always 1.", ["version", "python"], registry=self.registry)
        build.labels(VERSION, platform.python_version()).set(1)
        self._filter_time = self._histogram("filter_seconds", "Time to decode, filter and derive.", _SECONDS, "filter")
        self._latency = self._histogram(
            "latency_seconds", "From received to delivered.", _SECONDS, "destination", "kind"
        )
        self._noise = {
            name: self._histogram(adapter.noise.metric, adapter.noise.meaning, _NOISE, "stage")
            for name, adapter in FILTERS.items()
        }
        for name in FILTERS:
            self._filter_time.labels(name)
            for stage in ("before", "after"):
                self._noise[name].labels(stage)

    def _counter(self, name: str, meaning: str, **labels: Iterable[str]) -> Counter:
        """Known label values start at zero, or `increase` would miss the first event."""
        counter = Counter(f"quietscan_{name}_total", meaning, list(labels), registry=self.registry)
        for values in labels.values():
            for value in values:
                counter.labels(value)
        return counter

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
        return Histogram(f"quietscan_{name}", meaning, labels, buckets=buckets, registry=self.registry)

    def add_destination(self, name: str) -> None:
        self.delivery_failures.labels(name)
        for kind in _KINDS:
            self.delivered.labels(name, kind)
            self._latency.labels(name, kind)
        for result in ("committed", "failed"):
            self.commitments.labels(name, result)

    def note_denoised(self, name: str, seconds: float, result: Derived) -> None:
        self.denoised.labels(name).inc()
        self._filter_time.labels(name).observe(seconds)
        self._noise[name].labels("before").observe(result.noise_before)
        self._noise[name].labels("after").observe(result.noise_after)

    def note_delivered(self, destination: str, stored: Stored) -> None:
        self.delivered.labels(destination, _KINDS[stored.derived]).inc()
        self._latency.labels(destination, _KINDS[stored.derived]).observe(max(time.time() - stored.received_at, 0))

    def watch(self, snapshot: Callable[[], Snapshot]) -> None:
        self.registry.register(_Gauges(snapshot))


class _Gauges(Collector):
    def __init__(self, snapshot: Callable[[], Snapshot]) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[GaugeMetricFamily]:
        now = self._snapshot()
        for name, meaning, value in (
            ("healthy", "1 while every stage is alive.", now.is_healthy),
            ("ready", "1 while the node should be sent images.", now.is_ready),
            ("workers", "Workers configured.", now.workers),
            ("workers_warm", "Workers that are running and warm.", now.warm_workers),
            ("associations_open", "Incoming associations now open.", now.associations),
            ("commitment_requests_open", "Senders' commitment requests not yet answered.", now.commitment_requests),
            ("spool_free_bytes", "Free space on the spool's disk.", now.free_bytes),
            ("spool_reserve_bytes", "The free space below which images are refused.", now.reserve_bytes),
        ):
            yield GaugeMetricFamily(f"quietscan_{name}", meaning, value)
        up = GaugeMetricFamily("quietscan_destination_up", "1 if the last contact went well.", labels=["destination"])
        for destination in now.destinations:
            up.add_metric([destination.name], destination.is_up)
        length = GaugeMetricFamily("quietscan_queue_length", "Items in the spool.", labels=["queue", "state"])
        age = GaugeMetricFamily(
            "quietscan_queue_oldest_age_seconds", "Age of the oldest waiting item.", labels=["queue"]
        )
        for queue in now.queues:
            length.add_metric([queue.name, "waiting"], queue.waiting)
            length.add_metric([queue.name, "held"], queue.held)
            age.add_metric([queue.name], queue.oldest_s)
        yield from (up, length, age)
