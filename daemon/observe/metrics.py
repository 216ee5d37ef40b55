"""The Prometheus metrics. No label's value comes from a peer, except a bounded number of stations and senders."""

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
from .stations import OTHER, Stations
from .verdict import Kind, Verdict

REFUSALS = (
    "unknown_sender",
    "called_ae_title",
    "too_many_associations",
    "tls",
    "protocol",
    "oversized",
    "commitment",
    "no_context",
    "damaged",
    "disk_full",
    "destination_full",
    "sender_full",
    "spool_error",
)
_NOT_NEEDED = ("has_later", "took_lately")
_SUBJECTS = {  # the label that names a problem's subject
    Kind.DESTINATION_DOWN: "destination",
    Kind.DESTINATION_FULL: "destination",
    Kind.COMMITMENT_FAILING: "destination",
    Kind.AWAITING_COMMITMENT: "destination",
    Kind.PAUSED: "destination",
    Kind.CATCH_UP_FAILING: "destination",
    Kind.CATCHING_UP: "destination",
    Kind.SLOW: "queue",
    Kind.BACKLOG: "queue",
    Kind.QUEUE_STALLED: "queue",
    Kind.ITEMS_FAILING: "queue",
    Kind.ITEMS_HELD: "queue",
    Kind.REFUSING: "reason",
    Kind.SENDER_REPEATING: "sender",
    Kind.SCANNER_DRIFTED: "station",
    Kind.SCANNER_SILENT: "station",
}
_KINDS = ("original", "derived")
_SECONDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 1800, 14400)
_NOISE = (1, 2, 3, 5, 7.5, 10, 15, 20, 30, 50, 75, 100, 200)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(namespace="quietscan", registry=self.registry)
        self._stations = Stations()
        self._received = self._by_station("received", "Objects acknowledged.", "modality", ("CT", "NM", "other"))
        self.associations = self._counter("associations", "Associations accepted.")
        self.refused = self._counter("refused", "Connections, associations and objects refused.", reason=REFUSALS)
        self._denoised = self._by_station("denoised", "Objects denoised.", "filter", FILTERS)
        self._passed = self._by_station("passed_through", "Objects passed through unfiltered.", "reason", SkipReason)
        self.held = self._counter("held", "Items that became held.", reason=Cause)
        self.delivered = self._counter("delivered", "Objects that a destination stored.", destination=(), kind=())
        self.delivery_failures = self._counter("delivery_failures", "Tries that met an outage.", destination=())
        self.commitments = self._counter("commitments", "Objects in destinations' reports.", destination=(), result=())
        self.caught_up = self._counter("catch_up_series", "Missed series that the node fetched.", destination=())
        self.not_needed = self._counter(
            "not_needed", "Objects not sent again, or not sent over a later version.", reason=_NOT_NEEDED
        )
        self.unknown_returns = self._counter("unknown_returns", "Our own output from a sender that is no destination.")
        self.worker_restarts = self._counter("worker_restarts", "Workers replaced after dying or hanging.")
        self.errors = self._counter("errors", "Unexpected errors: bugs, or a failing disk.")
        self.reloads = self._counter("config_reloads", "Reloads of the configuration.", result=("applied", "failed"))
        build = Gauge("quietscan_build_info", "Always 1.", ["version", "python"], registry=self.registry)
        build.labels(VERSION, platform.python_version()).set(1)
        self._filter_time = self._histogram("filter_seconds", "Time to decode, filter and derive.", _SECONDS, "filter")
        self._latency = self._histogram(
            "latency_seconds", "From received to delivered.", _SECONDS, "destination", "kind"
        )
        self._noise = {
            name: self._histogram(adapter.noise.metric, adapter.noise.meaning, _NOISE, "stage", "station")
            for name, adapter in FILTERS.items()
        }
        for name in FILTERS:
            self._filter_time.labels(name)
            for stage in ("before", "after"):
                self._noise[name].labels(stage, OTHER)

    def _counter(self, name: str, meaning: str, **labels: Iterable[str]) -> Counter:
        """Known label values start at zero, or `increase` would miss the first event."""
        counter = Counter(f"quietscan_{name}_total", meaning, list(labels), registry=self.registry)
        for values in labels.values():
            for value in values:
                counter.labels(value)
        return counter

    def _by_station(self, name: str, meaning: str, label: str, values: Iterable[str]) -> Counter:
        counter = Counter(f"quietscan_{name}_total", meaning, [label, "station"], registry=self.registry)
        for value in values:
            counter.labels(value, OTHER)
        return counter

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
        return Histogram(f"quietscan_{name}", meaning, labels, buckets=buckets, registry=self.registry)

    def add_destination(self, name: str) -> None:
        self.delivery_failures.labels(name)
        self.caught_up.labels(name)
        for kind in _KINDS:
            self.delivered.labels(name, kind)
            self._latency.labels(name, kind)
        for result in ("committed", "failed"):
            self.commitments.labels(name, result)

    def note_received(self, stored: Stored) -> None:
        modality = stored.modality if stored.modality in ("CT", "NM") else "other"
        self._stations.child(self._received, modality, stored.station).inc()

    def note_passed(self, stored: Stored, reason: SkipReason) -> None:
        self._stations.child(self._passed, reason, stored.station).inc()

    def note_denoised(self, source: Stored, name: str, seconds: float, result: Derived) -> None:
        self._stations.child(self._denoised, name, source.station).inc()
        self._filter_time.labels(name).observe(seconds)
        self._stations.child(self._noise[name], "before", source.station).observe(result.noise_before)
        self._stations.child(self._noise[name], "after", source.station).observe(result.noise_after)

    def note_delivered(self, destination: str, stored: Stored) -> None:
        self.delivered.labels(destination, _KINDS[stored.derived]).inc()
        self._latency.labels(destination, _KINDS[stored.derived]).observe(max(time.time() - stored.received_at, 0))

    def watch(self, verdict: Callable[[], Verdict]) -> None:
        self.registry.register(_Gauges(verdict))


def total(counter: Counter) -> int:
    return int(sum(sample.value for family in counter.collect() for sample in family.samples))


class _Gauges(Collector):
    def __init__(self, verdict: Callable[[], Verdict]) -> None:
        self._verdict = verdict

    def collect(self) -> Iterator[GaugeMetricFamily]:
        verdict = self._verdict()
        now, spool = verdict.facts, verdict.facts.spool
        for name, meaning, value in (
            ("verdict", "As on the status page: 0 well, 1 notice, 2 needs attention, 3 trouble.", verdict.level),
            ("healthy", "1 while every stage is alive.", not now.stuck_stages),
            ("ready", "1 while the node should be sent images.", not now.not_ready_because),
            ("config_ok", "0 while the last reload failed.", not now.reload or now.reload.is_applied),
            ("unclean_start", "1 if the run before this one did not stop cleanly.", bool(now.run.died_at)),
            ("workers", "Workers configured.", len(now.workers)),
            ("workers_warm", "Workers that are running and warm.", now.warm_workers),
            ("associations_open", "Incoming associations now open.", now.associations),
            ("commitment_requests_open", "Senders' commitment requests not yet answered.", spool.commitment_requests),
            ("spool_free_bytes", "Free space on the spool's disk.", spool.free_bytes),
            ("spool_reserve_bytes", "The free space below which images are refused.", spool.reserve_bytes),
        ):
            yield GaugeMetricFamily(f"quietscan_{name}", meaning, value)
        yield _problems(verdict)
        yield from _destinations(verdict)
        length = _gauge("queue_length", "Items in the spool.", "queue", "state")
        age = _gauge("queue_oldest_age_seconds", "Age of the oldest waiting item.", "queue")
        for queue in spool.queues:
            length.add_metric([queue.name, "waiting"], queue.waiting)
            length.add_metric([queue.name, "held"], queue.held)
            age.add_metric([queue.name], queue.oldest_s)
        yield from (length, age)


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"quietscan_{name}", meaning, labels=labels)


def _problems(verdict: Verdict) -> GaugeMetricFamily:
    """Every problem that there could be has a sample, so that an alert can ask what share of the time it was there."""
    subjects: dict[str | None, Iterable[str]] = {
        None: [""],
        "destination": [destination.name for destination in verdict.facts.destinations],
        "queue": [queue.name for queue in verdict.facts.spool.queues],
        "reason": REFUSALS,
        "station": {problem.subject for problem in verdict.problems if _SUBJECTS.get(problem.kind) == "station"}
        or [""],
        "sender": {entry.sender for entry in verdict.facts.spool.repeating} or [""],
    }
    family = _gauge("problem", "1 while the status page shows this problem.")
    for kind in Kind:
        label = _SUBJECTS.get(kind)
        for subject in subjects[label]:
            labels = {"problem": kind.value} | ({label: subject} if label else {})
            family.add_sample(family.name, labels, verdict.has(kind, subject))
    return family


def _destinations(verdict: Verdict) -> Iterator[GaugeMetricFamily]:
    up = _gauge("destination_up", "1 if it answers. Absent while it is paused.", "destination")
    checked = _gauge("destination_checked_timestamp_seconds", "When it was last contacted.", "destination")
    connections = _gauge("destination_connections", "The most connections that it is now given.", "destination")
    missing = _gauge("catch_up_missing_series", "Its recent series that the node lacks, whole or part.", "destination")
    compared = _gauge("catch_up_checked_timestamp_seconds", "When it was last compared in full.", "destination")
    for destination in verdict.facts.destinations:
        if destination.catch_up:
            missing.add_metric([destination.name], destination.catch_up.missing)
            compared.add_metric([destination.name], destination.catch_up.checked_at or 0)
        connections.add_metric([destination.name], destination.connections)
        if not destination.paused:
            up.add_metric([destination.name], verdict.is_up(destination))
        if destination.delivery.checked_at:
            checked.add_metric([destination.name], destination.delivery.checked_at)
    yield from (up, checked, connections, missing, compared)
