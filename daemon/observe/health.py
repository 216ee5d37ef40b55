"""Judges the facts about the node: each problem, with its cause and what to type next."""

import json
import re
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

from ..spool.records import FILTER_QUEUE, commitment_queue
from .refusals import Refused
from .snapshot import RESTARTS_S, DestinationState, Snapshot
from .trends import BACKLOG_AFTER_S
from .verdict import Kind, Level, Problem, command
from .wording import age, counted, derived_fault, duration

STALLED_AFTER_S = 1800
WARM_UP_S = 300
SLOW_S = 5
REPORT_LATE_S = 120
FILLING_WITHIN_S = 4 * 3600
RETURNS_S = 3600
MISSING_TOO_LONG_S = 3600
MAX_WORKER_RESTARTS = 6
MAX_UNCLEAN_EXITS = 2
_LOG = "journalctl -u quietscan"


def problems_in(now: Snapshot) -> list[Problem]:
    found = [*_node(now), *_spool(now), *_workers(now)]
    for destination in now.destinations:
        found += [*_delivery(now, destination), *_commitment(now, destination), *_catch_up(now, destination)]
    found += [*_queues(now, found), *_refusals(now, found), *_senders(now), *_derived_series(now), *_scanners(now)]
    return sorted(found, key=lambda problem: -problem.level)


def _node(now: Snapshot) -> Iterator[Problem]:
    if now.stuck_stages:
        summary = f"stage {', '.join(now.stuck_stages)} is stuck"
        yield Problem(Kind.STAGE_STUCK, Level.CRITICAL, summary, command="systemctl restart quietscan")
    exits = [moment for moment in now.run.unclean_exits if time.time() - moment < RESTARTS_S]
    if len(exits) > MAX_UNCLEAN_EXITS:
        cause = f"it crashed or was killed {len(exits)} times in half an hour"
        yield Problem(Kind.NODE_CRASHING, Level.WARNING, "the node keeps restarting", cause, min(exits), _LOG)
    if now.reload and not now.reload.is_applied:
        summary = "the last reload failed, so the node runs its old configuration"
        cause = now.reload.detail.splitlines()[0]
        yield Problem(Kind.BAD_CONFIG, Level.WARNING, summary, cause, now.reload.at, "systemctl reload quietscan")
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
    frozen = [worker.contact.busy_since or 0 for worker in now.workers if worker.is_frozen]
    jobs = [began for worker in now.workers if (began := worker.contact.busy_since)]
    if now.warming_since and not failing and time.time() - now.warming_since < WARM_UP_S:
        yield Problem(Kind.STARTING, Level.NOTICE, f"the workers are warming up{waiting}", since=now.warming_since)
    elif now.needs_workers and not now.warm_workers:
        cause, since = (failing.cause, failing.failing_since) if failing else ("none is warm yet", None)
        yield Problem(Kind.WORKERS_MISSING, Level.CRITICAL, f"no worker is running{waiting}", cause, since, _LOG)
    elif frozen:
        cause = "it uses no CPU, and will be replaced after limits.filter_timeout_s"
        yield Problem(Kind.FILTER_STALLED, Level.CRITICAL, f"a worker is frozen{waiting}", cause, min(frozen))
    elif failing and (waiting or now.warming_since):
        summary, listing = f"filtering is failing{waiting}", command(now, "queue", "list", "--queue", FILTER_QUEUE)
        yield Problem(Kind.FILTER_STALLED, Level.CRITICAL, summary, failing.cause, failing.failing_since, listing)
    elif jobs and time.time() - min(jobs) > SLOW_S:
        summary = f"a worker has spent {age(min(jobs))} on one object{waiting}"
        yield Problem(Kind.SLOW, Level.NOTICE, summary, "it is still computing", min(jobs), subject=FILTER_QUEUE)
    if now.trends.worker_restarts > MAX_WORKER_RESTARTS:
        cause = f"{now.trends.worker_restarts} were replaced in half an hour"
        yield Problem(Kind.WORKERS_CRASHING, Level.WARNING, "workers keep dying or hanging", cause, command=_LOG)


def _delivery(now: Snapshot, destination: DestinationState) -> Iterator[Problem]:
    name, contact, waiting = destination.name, destination.delivery, _waiting(now, destination.name)
    slowest_s = max(time.time() - (contact.busy_since or time.time()), contact.slowest_s if waiting else 0)
    if destination.paused:
        yield Problem(Kind.PAUSED, Level.NOTICE, f"{name} is paused{waiting}", subject=name)
    elif destination.fault:
        cause = contact.cause or f"a request has had no answer for {age(contact.unanswered_since)}"
        words = ["queue", "list", "--queue", name] if contact.is_reachable and waiting else ["check"]
        if contact.retry_at and contact.retry_at > time.time() and waiting:
            cause += f"; it has asked us to wait another {duration(contact.retry_at - time.time())}"
            words = ["queue", "retry", "--queue", name, "--state", "waiting"]
        level, since = Level.CRITICAL if waiting else Level.WARNING, contact.failing_since or contact.unanswered_since
        summary = f"{name} is {destination.fault}{waiting}"
        line = command(now, *words)
        yield Problem(Kind.DESTINATION_DOWN, level, summary, cause, since, line, name, absent_at=contact.succeeded_at)
    elif slowest_s > SLOW_S:
        cause = f"it has taken {duration(slowest_s)} over one object"
        yield Problem(Kind.SLOW, Level.NOTICE, f"{name} is slow{waiting}", cause, contact.busy_since, subject=name)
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
        cause = contact.cause or f"a commitment request has had no answer for {age(contact.unanswered_since)}"
        since = contact.failing_since or contact.unanswered_since
    elif silent_s > REPORT_LATE_S:
        cause = "no commitment report has come; it must know this node's AE title and port"
        since = destination.unreported_since
    else:
        if silent_s > SLOW_S:
            cause, since = "it has sent no commitment report yet", destination.unreported_since
            yield Problem(Kind.AWAITING_COMMITMENT, Level.NOTICE, summary, cause, since, subject=name)
        return
    listing = command(now, "queue", "list", "--queue", name)
    yield Problem(
        Kind.COMMITMENT_FAILING, Level.WARNING, summary, cause, since, listing, name, absent_at=contact.succeeded_at
    )


def _catch_up(now: Snapshot, destination: DestinationState) -> Iterator[Problem]:
    name, state = destination.name, destination.catch_up
    if state is None or destination.paused:
        return
    fetch = "fetch", "--from", name, "--missing", "--since"
    if state.uncovered:
        first, last = state.uncovered
        summary = f"catching up from {name} did not cover the studies of {first} to {last}"
        cause, by_hand = "it does not look back that far", command(now, *fetch, first, "--before", last + timedelta(1))
        yield Problem(Kind.CATCH_UP_FAILING, Level.WARNING, summary, cause, None, by_hand, name, party="uncovered")
    listing = command(now, *fetch, state.first_day or "3d", "--dry-run")
    is_overdue = state.missing_since and time.time() - state.missing_since > MISSING_TOO_LONG_S
    if state.cause or (state.missing and is_overdue):
        summary = f"catching up from {name} is failing" + (f", with {state.tally}" if state.missing else "")
        cause = state.cause or "series have been missing for over an hour"
        since = state.failing_since or state.missing_since
        yield Problem(Kind.CATCH_UP_FAILING, Level.WARNING, summary, cause, since, listing, name)
    elif state.missing:
        summary = f"catching up from {name}, with {state.tally}"
        yield Problem(Kind.CATCHING_UP, Level.NOTICE, summary, "", state.missing_since, listing, name)
    elif state.checked_at is None:
        yield Problem(Kind.STARTING, Level.NOTICE, f"{name} has not yet been asked what the node missed")


def _queues(now: Snapshot, known: list[Problem]) -> Iterator[Problem]:
    """`known` are the problems of the queues' destinations and workers, which explain their failing items."""
    paused = {
        queue for entry in now.destinations if entry.paused for queue in (entry.name, commitment_queue(entry.name))
    }
    explained = paused | {problem.subject for problem in known if problem.kind == Kind.DESTINATION_DOWN}
    explained |= {commitment_queue(entry.subject) for entry in known if entry.kind == Kind.COMMITMENT_FAILING}
    explained |= {FILTER_QUEUE for entry in known if entry.kind in (Kind.FILTER_STALLED, Kind.WORKERS_MISSING)}
    untried = {entry.name for entry in now.destinations if entry.delivery.checked_at is None and not entry.fault}
    untried |= {FILTER_QUEUE} - explained if now.warming_since or not now.needs_workers else set()
    for queue in now.spool.queues:
        name, listing = queue.name, command(now, "queue", "list", "--queue", queue.name)
        if queue.oldest_s > STALLED_AFTER_S and name not in {*paused, *untried, *now.drains}:
            summary = f"an image has waited {duration(queue.oldest_s)} in queue {name}"
            cause = queue.failure or "the queue is getting no shorter"
            yield Problem(Kind.QUEUE_STALLED, Level.CRITICAL, summary, cause, queue.oldest_at, listing, name)
        elif queue.oldest_s > BACKLOG_AFTER_S and name not in explained and queue.due > queue.failing:
            summary = f"queue {name} has a backlog of {counted(queue.due, 'image')}"
            cause = f"it is draining, with about {duration(now.drains[name])} to go" if name in now.drains else ""
            yield Problem(Kind.BACKLOG, Level.NOTICE, summary, cause, queue.oldest_at, subject=name)
        if queue.failing_at and time.time() - queue.failing_at > SLOW_S and name not in explained:
            summary = f"{counted(queue.failing, 'image')} in queue {name} failed and will be tried again"
            yield Problem(Kind.ITEMS_FAILING, Level.WARNING, summary, queue.failure, None, listing, name)
        if queue.held:
            summary = f"{counted(queue.held, 'item')} held in queue {name}"
            yield Problem(Kind.ITEMS_HELD, Level.WARNING, summary, subject=name)


def _refusals(now: Snapshot, known: list[Problem]) -> Iterator[Problem]:
    is_full = any(problem.kind == Kind.SPOOL_FULL for problem in known)
    for refused in now.refusals:
        if refused.is_port_scan or (is_full and refused.reason == "disk_full"):
            continue
        times = "once" if refused.count == 1 else f"{refused.count:,} times, most recently {age(refused.last_at)} ago"
        cause = f"{refused.reason}: {refused.detail}"
        if refused.instances:
            cause += f"; it has yet to send {counted(refused.instances, 'image')} again"
        if line := _senders_line(refused):
            cause += "; if it is yours, add this line under senders, reload, and have it send again"
        summary = f"{refused.who} was refused {times}{refused.called and f' when it called {refused.called}'}"
        yield Problem(Kind.REFUSING, Level.WARNING, summary, cause, refused.first_at, line, refused.reason, refused.who)


def _senders_line(refused: Refused) -> str:
    values = refused.calling, refused.address
    title, address = (value if re.fullmatch(r"\w[\w.-]*", value) else json.dumps(value) for value in values)
    return f"- {{ae_title: {title}, address: {address}}}" if refused.reason == "unknown_sender" else ""


def _senders(now: Snapshot) -> Iterator[Problem]:
    for entry in now.spool.repeating:
        who = " at ".join(filter(None, (entry.sender, entry.address)))
        summary = f"{who} keeps sending the same images, so the next copies of {entry.images:,} are delayed"
        cause = "if it is a destination under another name, list it in that destination's sends_from; none is lost"
        listing = command(now, "queue", "list", "--sender", entry.sender)
        yield Problem(Kind.SENDER_REPEATING, Level.WARNING, summary, cause, entry.since, listing, entry.sender, who)
    for calling, (address, at) in now.unknown_returns.items():
        if time.time() - at < RETURNS_S:
            summary = f"derived images are coming back from {calling} at {address}"
            cause = "if that is a destination under another name, list it in the destination's sends_from"
            yield Problem(Kind.OUTPUT_RETURNING, Level.WARNING, summary, cause, party=calling)
    if (reports := now.reports_to_senders).cause and now.spool.commitment_requests:
        summary = "a sender is not getting its commitment report"
        yield Problem(Kind.COMMITMENT_UNANSWERED, Level.WARNING, summary, reports.cause, reports.failing_since)


def _derived_series(now: Snapshot) -> Iterator[Problem]:
    configured = {destination.name for destination in now.destinations}
    for one in now.spool.troubled:
        lacking = {name: count for name, count in one.review.lacking.items() if name in configured}
        if fault := derived_fault(replace(one.review, lacking=lacking)):
            summary, listing = f"the derived series of #{one.entry} {fault}", command(now, "history", one.entry)
            cause = "withdraw it, or fetch its source to make it again"
            yield Problem(
                Kind.SERIES_NOT_WHOLE, Level.WARNING, summary, cause, one.since, listing, party=str(one.entry)
            )


def _scanners(now: Snapshot) -> Iterator[Problem]:
    if now.scanners is None:
        yield Problem(Kind.STARTING, Level.NOTICE, "the scanners' recent series have not yet been reviewed")
        return
    for drift in now.scanners.drifted:
        summary = f"scanner {drift.station} has drifted: {drift.figure} {drift.ratio - 1:+.0%} in one of its protocols"
        cause = f"the last {counted(drift.days, 'day')} against the month before"
        report = command(now, "report", "--since", f"{drift.days}d", "--station", drift.station)
        yield Problem(Kind.SCANNER_DRIFTED, Level.WARNING, summary, cause, None, report, drift.station)
    for station, last_at in now.scanners.silent:
        summary, cause = f"nothing has come from scanner {station}", "it was busy at these hours in the weeks before"
        listing = command(now, "history", "--station", station)
        yield Problem(Kind.SCANNER_SILENT, Level.WARNING, summary, cause, last_at, listing, station)


def _waiting(now: Snapshot, queue: str) -> str:
    count = now.spool.queue(queue).waiting
    return f", with {counted(count, 'image')} waiting" if count else ""
