"""The read-only status page. It shows no patient identifier, no description and no UID."""

import time

from .. import MB, VERSION
from ..denoise.table import FILTERS
from ..spool.records import Item
from .activity import MINUTES, Activity, Series
from .logs import printable
from .markup import Html, joined, page, table, tag
from .snapshot import Snapshot

HELD_SHOWN = 50
_ABOUT_REMARKS = "quietscan queue list adds each destination's own comment, which may name a patient."


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def _flag(words: object, good: bool) -> Html:
    return tag("span", words, class_="good" if good else "bad")


def _ago(moment: float) -> str:
    return f"{duration(time.time() - moment)} ago"


def _problems(now: Snapshot) -> list[str]:
    held = sum(queue.held for queue in now.queues)
    problems = [f"stage {name} is stuck" for name in now.stuck_stages]
    problems += [now.not_ready_because] * (not now.is_ready)
    problems += [f"{destination.name} is down" for destination in now.destinations if destination.trouble]
    problems += [f"{held:,} held"] * bool(held)
    return problems + ["the last reload failed"] * bool(now.config_error)


def _series_row(series: Series) -> list[object]:
    unit, count = FILTERS[series.filter].noise.unit if series.filter else "", series.denoised
    noise = [
        f"{total / count:.1f}{unit}" if count else "" for total in (series.noise_before_sum, series.noise_after_sum)
    ]
    notes = [series.filter.upper()] * bool(count)
    notes += [f"passed through: {series.passed_because.explanation}"] if series.passed_because else []
    sender, modality = printable(series.sender), printable(series.modality)
    return [_ago(series.first_at), sender, modality, f"{series.received:,}", f"{count:,}", *noise, "; ".join(notes)]


def _throughput(activity: Activity) -> Html:
    received, delivered = activity.per_minute("received"), activity.per_minute("delivered")
    peak, width, height = max(*received, *delivered, 1), 18, 80
    bars = [
        tag("rect", x=minute * width + 8 * side, y=16 + height - tall, width=7, height=tall, fill=f"var(--c{side})")
        for side, counts in enumerate((received, delivered))
        for minute, count in enumerate(counts)
        if (tall := round(max(height * count / peak, 1), 1) if count else 0)
    ]
    right, floor = MINUTES * width, 16 + height
    chart = tag(
        "svg",
        *bars,
        tag("line", x1=0, x2=right, y1=floor, y2=floor, stroke="var(--line)"),
        tag("text", f"top of scale: {peak:,} a minute", x=0, y=11),
        tag("text", "an hour ago", x=0, y=floor + 15),
        tag("text", "now", x=right, y=floor + 15, text_anchor="end"),
        viewBox=f"0 0 {right} {floor + 20}",
        role="img",
        aria_label="Objects received and delivered in each minute of the last hour",
    )
    totals = tag(
        "p",
        "In the last hour: ",
        tag("b", f"{sum(received):,} received", style="color: var(--c0)"),
        " and ",
        tag("b", f"{sum(delivered):,} delivered", style="color: var(--c1)"),
    )
    return joined([totals, chart])


def status_page(now: Snapshot, held: list[Item], activity: Activity) -> str:
    problems = _problems(now)
    destinations = [
        (entry.name, entry.location, _flag("up" if entry.is_up else "down", entry.is_up), printable(entry.trouble))
        for entry in now.destinations
    ]
    queues = [
        (
            q.name,
            f"{q.waiting:,}",
            _flag(f"{q.held:,}", False) if q.held else 0,
            duration(q.oldest_s) if q.waiting else "",
        )
        for q in now.queues
    ]
    items = [
        (item.id, item.queue, printable(item.stored.sender), _ago(item.stored.received_at), printable(item.reason))
        for item in held
    ]
    more = sum(queue.held for queue in now.queues) - len(held)
    facts = (
        f"{now.warm_workers} of {now.workers} workers warm · {now.associations} associations open · "
        f"{now.free_bytes / (1024 * MB):,.1f} GB free, refusing below {now.reserve_bytes / (1024 * MB):,.1f} GB"
    )
    series_headings = (
        "Began",
        "Sender",
        "Modality",
        "#Received",
        "#Denoised",
        "#Noise before",
        "#Noise after",
        "Filter",
    )
    return page(
        f"{now.ae_title}: quietscan",
        tag("h1", f"quietscan {now.ae_title}"),
        tag("p", _flag("Needs attention: " + "; ".join(problems), False) if problems else _flag("All is well", True)),
        tag("p", facts, class_="quiet"),
        tag("h2", "Destinations"),
        table(("Name", "Address", "State", "Cause"), destinations),
        tag("h2", "Queues"),
        table(("Queue", "#Waiting", "#Held", "#Oldest waiting"), queues),
        tag("h2", "Held items"),
        table(("#Item", "Queue", "Sender", "Received", "Reason"), items, "Nothing is held."),
        tag("p", f"And {more:,} more. " * (more > 0), _ABOUT_REMARKS * bool(held), class_="quiet"),
        tag("h2", "Recent series"),
        table(
            series_headings, map(_series_row, activity.recent_series()), "Nothing has arrived since the node started."
        ),
        tag("h2", "Throughput"),
        _throughput(activity),
        tag(
            "p", f"quietscan {VERSION} · {time.strftime('%Y-%m-%d %H:%M:%S %Z')} · refreshes every 10 s", class_="quiet"
        ),
        head=[tag("meta", http_equiv="refresh", content=10)],
    )
