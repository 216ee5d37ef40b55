"""Which series of the baseline is like which of this run, and which of its inserts is which."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from .records import CtSeries, Insert, NmObject, Phantom
from .technique import agree, is_same_scanner

SAME_IMAGES, SAME_PROTOCOL = "the same images", "the same protocol"
_PROTOCOL = {key: key for key in ("model", "kernel", "matrix", "type", "frames")}
_PROTOCOL |= {"thickness_mm": "thickness in mm", "kv": "kV", "pixel_mm": "pixel size in mm"}
_SAME_DOSE, _SAME_PLACE_MM, _MOST_INSERTS = 0.2, 6, 48

AnySeries = CtSeries | NmObject


def phantom_of(series: AnySeries) -> Phantom | None:
    return series.phantom if isinstance(series, CtSeries) else None


def inserts_of(series: AnySeries) -> list[Insert]:
    return phantom.inserts if (phantom := phantom_of(series)) else []


def doses_of(now: AnySeries, then: AnySeries) -> tuple[float, float] | None:
    """In a measure that both give."""
    ours, theirs = (series.dose.means if isinstance(series, CtSeries) else {} for series in (now, then))
    return next(((ours[measure], theirs[measure]) for measure in ours if theirs.get(measure, 0) > 0), None)


def paired_series(ours: list[AnySeries], theirs: list[AnySeries]) -> Iterator[tuple[AnySeries, AnySeries, str]]:
    """Each pair, and what the two share. The likest are paired first."""
    ranked = sorted(
        (likeness, one, other)
        for one, now in enumerate(ours)
        for other, then in enumerate(theirs)
        if (likeness := _likeness(now, then))
    )
    free_ours, free_theirs = set(range(len(ours))), set(range(len(theirs)))
    for likeness, one, other in ranked:
        if one in free_ours and other in free_theirs:
            free_ours.remove(one)
            free_theirs.remove(other)
            yield ours[one], theirs[other], SAME_PROTOCOL if likeness[0] else SAME_IMAGES


def differences(now: AnySeries, then: AnySeries) -> list[str]:
    """In words, all that keeps two series from being compared."""
    ours, theirs, found = now.technique, then.technique, []
    if is_same_scanner(ours, theirs) is False:
        found.append("it is from another scanner, by its serial number or station name")
    if _has_same_images(now, then):
        return found
    for key in (key for key in _PROTOCOL if key in theirs and not agree(ours, theirs, [key])):
        found.append(f"its {_PROTOCOL[key]} is {ours.get(key, 'unknown')}, not {theirs[key]}")
    if isinstance(now, CtSeries) and isinstance(then, CtSeries) and then.subject not in (None, now.subject):
        found.append(f"it shows a {now.subject}, not a {then.subject}")
    if (new := phantom_of(now)) and (old := phantom_of(then)):
        if not math.isclose(new.diameter_mm, old.diameter_mm, rel_tol=0.05):
            found.append(f"it is {new.diameter_mm:.0f} mm across, not {old.diameter_mm:.0f}")
        if not (new.inserts and old.inserts) and any(one.is_sure for one in new.inserts + old.inserts):
            found.append("only one of the two has inserts")
    return found


def _likeness(now: AnySeries, then: AnySeries) -> tuple[float, ...] | None:
    """Smaller is more alike. None for series that should not be compared."""
    ours, theirs = now.technique, then.technique
    if differences(now, then):
        return None
    if _has_same_images(now, then):
        return (0,)
    is_other_phantom = 2 * len(paired_inserts(now, then)) < sum(one.is_sure for one in inserts_of(then))
    apart = abs(math.log(doses[0] / doses[1])) if (doses := doses_of(now, then)) else 0
    return 1, is_other_phantom, apart > _SAME_DOSE, round(apart, 1), ours.get("series") != theirs.get("series")


def _has_same_images(now: AnySeries, then: AnySeries) -> bool:
    if then.pixels_digest:  # which format 1 lacks
        return now.pixels_digest == then.pixels_digest
    ours, theirs = (series.slices if isinstance(series, CtSeries) else series.counts for series in (now, then))
    return ours == theirs and agree(now.technique, then.technique, then.technique)


def paired_inserts(now: AnySeries, then: AnySeries) -> dict[int, int]:
    """For the number of each insert here that the baseline has too, its number there.

    They are paired by place and size, once the phantom is turned, or turned end for end, to fit best. Contrast only
    decides between turns, so an insert keeps its partner however far its CT number moved.
    """
    ours, theirs = inserts_of(now)[:_MOST_INSERTS], inserts_of(then)[:_MOST_INSERTS]
    if not ours or not theirs:
        return {}
    here, there = (np.array([complex(one.x_mm, one.y_mm) for one in found]) for found in (ours, theirs))

    def distances(figure: Callable[[Insert], float], least: float, share: float) -> np.ndarray:
        new, old = (np.array([figure(one) for one in found]) for found in (ours, theirs))
        return np.asarray(np.abs(new[:, None] - old) / (least + share * np.abs(old)))

    fits = distances(lambda one: one.diameter_mm, 1.5, 0.15) < 1
    worth = np.where(fits, 2 - np.minimum(distances(lambda one: one.contrast_hu, 10, 0.1), 1), 0)

    def scores(places: np.ndarray) -> np.ndarray:
        apart = np.abs(places[:, None] - there) / _SAME_PLACE_MM
        return np.where(apart < 1, worth * (1 - apart / 4), 0)

    could_be = fits & (np.abs(np.abs(here)[:, None] - np.abs(there)) < _SAME_PLACE_MM)
    poses = [here] + [
        side * np.exp(1j * turn)
        for side in (here, -here.conj())
        for turn in (np.angle(there) - np.angle(side)[:, None])[could_be]
    ]
    merits = np.array([scores(pose).max(axis=1).sum() for pose in poses])
    merits[0] *= 1.1  # a symmetric phantom is taken to lie as it did
    best, pairs = scores(poses[merits.argmax()]), {}
    while best.any():
        one, other = np.unravel_index(best.argmax(), best.shape)
        pairs[ours[one].insert] = theirs[other].insert
        best[one], best[:, other] = 0, 0
    return pairs
