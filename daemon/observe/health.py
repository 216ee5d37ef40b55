"""The one verdict on the node's health. The status page, the metrics, the alerts and the dashboard all show it."""

import shlex
import time
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum, StrEnum

from ..spool.records import FILTER_QUEUE, commitment_queue
from .contact import PATIENCE_S
from .snapshot import DestinationState, Snapshot
from .wording import counted, duration

STALLED_AFTER_S = 1800
WARM_UP_S = 300
SLOW_S = 7
REPORT_LATE_S = 120
FILLING_WITHIN_S = 4 * 3600
RETURNS_S = 3600
MAX_WORKER_RESTARTS = 6
_LOG = "journalctl -u quietscan"


class Level(IntEnum):
    """The values are those of the metric `quietscan_verdict`."""

    WELL = 0
    NOTICE = 1  # nothing is known to be wrong, but not everything is flowing
    WARNING = 2
    CRITICAL = 3  # images are being kept waiting or turned away


class Kind(StrEnum):
    """The values are metric labels. Each kind that can be more than a notice has an alert."""

    STAGE_STUCK = "stage_stuck"
    SPOOL_UNUSABLE = "spool_unusable"
    SPOOL_FULL = "spool_full"
    SPOOL_FILLING = "spool_filling"
    WORKERS_MISSING = "workers_missing"
    WORKERS_CRASHING = "workers_crashing"
    FILTER_STALLED = "filter_stalled"
    DESTINATION_DOWN = "destination_down"
    DESTINATION_FULL = "destination_full"
    COMMITMENT_FAILING = "commitment_failing"
    COMMITMENT_UNANSWERED = "commitment_unanswered"
    QUEUE_STALLED = "queue_stalled"
    ITEMS_FAILING = "items_failing"
    ITEMS_HELD = "items_held"
    REFUSING = "refusing"
    OUTPUT_RETURNING = "output_returning"
    BAD_CONFIG = "bad_config"
    ERRORS = "errors"
    STARTING = "starting"
    STOPPING = "stopping"
    PAUSED = "paused"
    SLOW = "slow"
    AWAITING_COMMITMENT = "awaiting_commitment"


@dataclass(frozen=True)
class Problem:
    kind: Kind
    level: Level
    summary: str
    cause: str = ""
    since: float | None = None  # None leaves it to the monitor, which knows when it first saw the problem
    command: str = ""  # what to type next
    subject: str = ""  # a destination, a queue or a reason for refusing: never a peer's own text


@dataclass(frozen=True)
class Verdict:
    facts: Snapshot
    problems: list[Problem]  # the worst first

    @property
    def level(self) -> Level:
        return max((problem.level for problem in self.problems), default=Level.WELL)

    def has(self, kind: Kind, subject: str = "") -> bool:
        return any((problem.kind, problem.subject) == (kind, subject) for problem in self.problems)

    def is_up(self, destination: DestinationState) -> bool:
        return destination.delivery.checked_at is not None and not self.has(Kind.DESTINATION_DOWN, destination.name)


def command(now: Snapshot, *words: object) -> str:
    """Whole, so that it can be pasted in any folder."""
    config = ("--config", now.config_path) if now.config_path else ()
    return shlex.join(map(str, ("quietscan", *words, *config)))


def problems_in(now: Snapshot) -> list[Problem]:
    found = [*_node(now), *_spool(now), *_workers(now)]
    for destination in now.destinations:
        found += [*_delivery(now, destination), *_commitment(now, destination)]
    found += [*_queues(now, found), *_senders(now)]
    return sorted(found, key=lambda problem: -problem.level)


def _node(now: Snapshot) -> Iterator[Problem]:
    if now.stuck_stages:
        summary = f"stage {', '.join(now.stuck_stages)} is stuck"
        yield Problem(Kind.STAGE_STUCK, Level.CRITICAL, summary, command="systemctl restart quietscan")
    if now.reload_failed:
        cause = "the node runs its old configuration"
        yield Problem(Kind.BAD_CONFIG, Level.WARNING, "the last reload failed", cause, command=command(now, "check"))
    if now.trends.errors:
        summary = f"{counted(now.trends.errors, 'unexpected error')} lately"
        yield Problem(Kind.ERRORS, Level.WARNING, summary, command=f"{_LOG} --grep 'unexpected error'")
    if now.is_stopping:
        yield Problem(Kind.STOPPING, Level.NOTICE, "the node is stopping")


def _spool(now: Snapshot) -> Iterator[Problem]:
    if now.spool.fault:
        yield Problem(Kind.SPOOL_UNUSABLE, Level.CRITICAL, "the spool is unusable", now.spool.fault, command="dmesg")
    elif now.spool.free_bytes < now.spool.reserve_bytes:
        yield Problem(Kind.SPOOL_FULL, Level.CRITICAL, "the spool's disk is nearly full", "images are being refused")
    elif now.spool.over_their_share:
        for name in now.spool.over_their_share:
            summary, cause = f"images for {name} are being refused", "its queue has its whole share of the spool"
            listing = command(now, "queue", "list", "--queue", name)
            yield Problem(Kind.DESTINATION_FULL, Level.CRITICAL, summary, cause, command=listing, subject=name)
    elif now.trends.full_in_s is not None and now.trends.full_in_s < FILLING_WITHIN_S:
        cause = f"at this rate, images are refused in {duration(now.trends.full_in_s)}"
        yield Problem(Kind.SPOOL_FILLING, Level.WARNING, "the spool is filling", cause)


def _workers(now: Snapshot) -> Iterator[Problem]:
    waiting = _waiting(now, FILTER_QUEUE)
    failing = next((worker.contact for worker in now.workers if worker.contact.cause), None)
    frozen = [worker.contact.unanswered_since or 0 for worker in now.workers if worker.is_frozen]
    jobs = [began for worker in now.workers if (began := worker.contact.busy_since)]
    if not now.has_been_warm and not failing and time.time() - now.started_at < WARM_UP_S:
        yield Problem(Kind.STARTING, Level.NOTICE, f"the workers are warming up{waiting}", since=now.started_at)
    elif not now.warm_workers:
        cause, since = (failing.cause, failing.failing_since) if failing else ("none is warm yet", None)
        yield Problem(Kind.WORKERS_MISSING, Level.CRITICAL, f"no worker is running{waiting}", cause, since, _LOG)
    elif frozen:
        cause = "it uses no CPU, and will be replaced after limits.filter_timeout_s"
        yield Problem(Kind.FILTER_STALLED, Level.CRITICAL, f"a worker is frozen{waiting}", cause, min(frozen))
    elif failing and (waiting or not now.has_been_warm):
        summary, listing = f"filtering is failing{waiting}", command(now, "queue", "list", "--queue", FILTER_QUEUE)
        yield Problem(Kind.FILTER_STALLED, Level.CRITICAL, summary, failing.cause, failing.failing_since, listing)
    elif jobs and time.time() - min(jobs) > SLOW_S:
        summary = f"a worker has spent {_age(min(jobs))} on one object{waiting}"
        yield Problem(Kind.SLOW, Level.NOTICE, summary, "it is still computing", min(jobs))
    if now.trends.worker_restarts > MAX_WORKER_RESTARTS:
        cause = f"{now.trends.worker_restarts} were replaced in half an hour"
        yield Problem(Kind.WORKERS_CRASHING, Level.WARNING, "workers keep dying or hanging", cause, command=_LOG)


def _delivery(now: Snapshot, destination: DestinationState) -> Iterator[Problem]:
    name, contact, waiting = destination.name, destination.delivery, _waiting(now, destination.name)
    level = Level.CRITICAL if waiting else Level.WARNING
    if destination.paused:
        yield Problem(Kind.PAUSED, Level.NOTICE, f"{name} is paused{waiting}", subject=name)
    elif contact.cause or contact.unanswered_since:
        summary = f"{name} is down" if contact.cause else f"{name} is not answering"
        cause = contact.cause or f"a request has had no answer for {_age(contact.unanswered_since)}"
        since = contact.failing_since or contact.unanswered_since
        yield Problem(Kind.DESTINATION_DOWN, level, summary + waiting, cause, since, command(now, "check"), name)
    elif contact.busy_since and time.time() - contact.busy_since > SLOW_S:
        summary = f"{name} has spent {_age(contact.busy_since)} on one object{waiting}"
        yield Problem(Kind.SLOW, Level.NOTICE, summary, "it is large, so this may be normal", contact.busy_since)
    elif contact.checked_at is None:
        yield Problem(Kind.STARTING, Level.NOTICE, f"{name} is being checked{waiting}")


def _commitment(now: Snapshot, destination: DestinationState) -> Iterator[Problem]:
    name, contact = destination.name, destination.commitment
    count = now.spool.queue(commitment_queue(name)).waiting
    if contact is None or destination.paused or not count:
        return
    summary = f"{name} has not committed {counted(count, 'image')}"
    silent_s = time.time() - destination.unreported_since if destination.unreported_since else 0
    if contact.cause or contact.unanswered_since:
        cause = contact.cause or f"a commitment request has had no answer for {_age(contact.unanswered_since)}"
        since = contact.failing_since or contact.unanswered_since
    elif silent_s > REPORT_LATE_S:
        cause = "no commitment report has come; it must know this node's AE title and port"
        since = destination.unreported_since
    else:
        if silent_s > PATIENCE_S:
            cause, since = "it has sent no commitment report yet", destination.unreported_since
            yield Problem(Kind.AWAITING_COMMITMENT, Level.NOTICE, summary, cause, since, subject=name)
        return
    listing = command(now, "queue", "list", "--queue", name)
    yield Problem(Kind.COMMITMENT_FAILING, Level.WARNING, summary, cause, since, listing, name)


def _queues(now: Snapshot, known: list[Problem]) -> Iterator[Problem]:
    """`known` are the problems of the queues' destinations and workers, which explain their failing items."""
    paused = {
        queue for entry in now.destinations if entry.paused for queue in (entry.name, commitment_queue(entry.name))
    }
    explained = paused | {problem.subject for problem in known if problem.kind == Kind.DESTINATION_DOWN}
    explained |= {commitment_queue(entry.subject) for entry in known if entry.kind == Kind.COMMITMENT_FAILING}
    explained |= {FILTER_QUEUE for entry in known if entry.kind in (Kind.FILTER_STALLED, Kind.WORKERS_MISSING)}
    for queue in now.spool.queues:
        name, listing = queue.name, command(now, "queue", "list", "--queue", queue.name)
        if queue.oldest_s > STALLED_AFTER_S and name not in paused:
            summary = f"an image has waited {duration(queue.oldest_s)} in queue {name}"
            yield Problem(Kind.QUEUE_STALLED, Level.CRITICAL, summary, queue.failure, queue.oldest_at, listing, name)
        if queue.failing_at and time.time() - queue.failing_at > PATIENCE_S and name not in explained:
            summary = f"{counted(queue.failing, 'image')} in queue {name} failed and will be tried again"
            yield Problem(Kind.ITEMS_FAILING, Level.WARNING, summary, queue.failure, None, listing, name)
        if queue.held:
            summary = f"{counted(queue.held, 'item')} held in queue {name}"
            yield Problem(Kind.ITEMS_HELD, Level.WARNING, summary, subject=name)


def _senders(now: Snapshot) -> Iterator[Problem]:
    for refused in now.refusals:
        # Any port scan is a protocol error, and a full spool is a problem of its own.
        if (refused.reason == "protocol" and not refused.calling) or refused.reason == "disk_full":
            continue
        who = f"{refused.calling} at {refused.address}" if refused.calling else refused.address
        times = "once" if refused.count == 1 else f"{refused.count:,} times, most recently {_age(refused.last_at)} ago"
        summary = f"{who} was refused {times}"
        cause = f"{refused.reason}: {refused.detail}"
        yield Problem(Kind.REFUSING, Level.WARNING, summary, cause, refused.first_at, subject=refused.reason)
    for calling, (address, at) in now.unknown_returns.items():
        if time.time() - at < RETURNS_S:
            summary = f"derived images are coming back from {calling} at {address}"
            cause = "if that is a destination under another name, list it in the destination's sends_from"
            yield Problem(Kind.OUTPUT_RETURNING, Level.WARNING, summary, cause)
    if (reports := now.reports_to_senders).cause and now.spool.commitment_requests:
        summary = "a sender is not getting its commitment report"
        yield Problem(Kind.COMMITMENT_UNANSWERED, Level.WARNING, summary, reports.cause, reports.failing_since)


def _waiting(now: Snapshot, queue: str) -> str:
    count = now.spool.queue(queue).waiting
    return f", with {counted(count, 'image')} waiting" if count else ""


def _age(moment: float | None) -> str:
    return duration(time.time() - (moment or 0))
