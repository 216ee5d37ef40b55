"""Times, counts and header values as the page, the log and the commands all write them."""

import shlex
import time

from ..denoise.table import FILTERS
from ..dicom.modalities import MODALITIES
from ..spool.derived.review import Review
from ..spool.derived.series import Flag
from ..spool.history.records import Delivery, Series


def modality(written: str) -> str:
    """Only a defined term is repeated, since a header field can hold anything, a patient's name included."""
    return written if written in MODALITIES else "other"


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def age(moment: float | None) -> str:
    return duration(time.time() - (moment or 0))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def strength(series: Series) -> str:
    """Empty for a filter or a method that has none. Once there is an identity, that has the last word."""
    options = FILTERS[series.filter].options if series.filter in FILTERS else ()
    return series.strength if "strength" in (series.identity or options) else ""


def settings(series: Series) -> str:
    return " ".join(
        filter(None, (series.filter, series.method if series.method != "adaptive" else "", strength(series)))
    )


def noise_unit(series: Series) -> str:
    return FILTERS[series.filter].noise.unit if series.filter in FILTERS else ""


def noise(series: Series) -> str:
    if series.noise_before is None:
        return ""
    return f"{series.noise_before:.1f} to {series.noise_after:.1f}{noise_unit(series)}"


def derived_fault(review: Review) -> str:
    """Completes "the derived series …", if it needs a person."""
    if review.flag is Flag.NOT_WITHDRAWN:
        return "should be withdrawn, but a destination has had no rejection note for it"
    if review.flag is Flag.OUTDATED:
        return "cannot follow a correction of its source, since an earlier release made it"
    lacks = ", ".join(f"{counted(count, 'image')} at {name}" for name, count in review.lacking.items())
    return lacks and f"is partial: it lacks {lacks}"


def derived_advice(series: Series) -> str:
    """What is amiss with its derived series, and what to type. It holds a UID, so it is not for pages or logs."""
    fetch, withdraw = shlex.join(("quietscan", "fetch", "--series", series.series)), f"quietscan withdraw {series.id}"
    review, fault = series.review, derived_fault(series.review)
    if review.flag is Flag.NOT_WITHDRAWN:
        return f"the derived series {fault}; use `{withdraw}`"
    if fault:
        joint = "and then" if review.flag is Flag.OUTDATED else "or"
        return f"the derived series {fault}; use `{withdraw}`, {joint} `{fetch}` to make it again"
    if review.flag is Flag.NOT_REMADE and not review.is_withdrawn:
        why = "a destination has sent its source again too often, or has edited it"
        return f"the derived series was not made again, since {why}; if it is gone there, use `{fetch}`"
    if review.flag is Flag.REJECTED:
        return "images that a rejection note had cited have come again; they are not denoised, unless they get new UIDs"
    return ""


def outcome(delivery: Delivery) -> str:
    """With the counts of whatever has not been delivered."""
    rest = {
        key: getattr(delivery, key)
        for key in ("held", "waiting", "dropped", "moved", "not_needed", "not_denoised", "lacking")
    }
    notes = {key: f"{count:,} {key}" for key, count in rest.items() if count}
    words = list(notes.values()) if delivery.outcome in notes else [delivery.outcome, *notes.values()]
    return ", ".join(words).replace("_", " ")
