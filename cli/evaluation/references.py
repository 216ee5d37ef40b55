"""Finding each slice's reference: another scan of the same patient, at the same place and on the same grid."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..terminal import CommandError, counted
from .frames import Frame, spread
from .inventory import Part
from .records import Reference, ReferenceSeries
from .technique import dose

OTHER_PATIENT = "it is another patient's, by its patient ID or birth date"
OTHER_ANATOMY = "it shows other anatomy, so it is another patient's or has moved"
COPY = "it is a copy of the input, with the same noise"

_SAME_PLACE_MM = 0.1
_MOST_DIFFERENCE_HU, _MOST_THAT_DIFFERS = 50, 0.15  # of a block's mean; of the body's blocks
_LEAST_OWN_NOISE = 0.2  # of the input's noise, in the difference. A reference at 4/3 of the dose has 0.5 or more.


@dataclass
class Matches:
    """For one series."""

    references: dict[Frame, Frame] = field(default_factory=dict)
    refused: Counter[str] = field(default_factory=Counter)  # slices, by the reason
    sources: list[Part] = field(default_factory=list)

    def choose(self, frames: list[Frame], most: int) -> list[Frame]:
        """Evenly spread, but at least half of them with a reference if so many have one."""
        matched = [frame for frame in frames if frame in self.references]
        others = [frame for frame in frames if frame not in self.references]
        wanted = max(-(-most // 2), most - len(others), round(most * len(matched) / len(frames)))
        chosen = spread(matched, wanted)
        taken = {*chosen, *spread(others, most - len(chosen))}
        return [frame for frame in frames if frame in taken]

    def figures(self, slices: int, noise_hu: float | None) -> Reference:
        used, matched = set(self.references.values()), len(self.references)
        described = [
            ReferenceSeries(
                technique=one.technique, dose=dose([frame.exposure for frame in one.frames if frame in used])
            )
            for one in self.sources
        ]
        return Reference(
            slices_matched=matched,
            slices_unmatched=slices - matched,
            refused=self.refused,
            series=described,
            noise_hu=noise_hu,
        )


def match(series: Part, candidates: list[Part]) -> Matches:
    placed = [(frame, source) for source in candidates for frame in source.frames if len(frame.position) == 3]
    positions = np.reshape([frame.position for frame, _ in placed], (-1, 3))
    matches = Matches()
    for frame in (frame for frame in series.frames if len(frame.position) == 3):
        near = np.flatnonzero(np.abs(positions - frame.position).max(axis=1) <= _SAME_PLACE_MM)
        there = dict(placed[index] for index in near if _has_same_grid(frame, placed[index][0]))
        refusals = {other: _refusal(frame, other) for other in there}
        if usable := [other for other, reason in refusals.items() if not reason]:
            reference = matches.references[frame] = _closest_kin(frame, usable)
            if there[reference] not in matches.sources:
                matches.sources.append(there[reference])
        else:
            matches.refused.update(dict.fromkeys(refusals.values(), 1))
    return matches


def require_any(all_matches: list[Matches], source: Path, reference: Path, unusable: dict[str, int]) -> None:
    if any(matches.references for matches in all_matches):
        return
    refused = sum((matches.refused for matches in all_matches), Counter[str]())
    causes = [f"the reference for {counted(count, 'slice')} is refused because {why}" for why, count in refused.items()]
    causes += [f"{counted(count, 'file')} left out because {why}" for why, count in unusable.items()]
    fix = "it must hold another scan of the same patient, with the same positions, orientation, matrix and pixel size"
    raise CommandError("; ".join([f"{reference}: no slice matches one in {source}", *causes, fix]))


def _has_same_grid(frame: Frame, other: Frame) -> bool:
    return (
        frame.shape == other.shape
        and abs(frame.spacing_mm - other.spacing_mm) * max(frame.shape) <= _SAME_PLACE_MM
        and len(frame.orientation) == len(other.orientation)
        and np.allclose(frame.orientation, other.orientation, rtol=0, atol=0.01)
    )


def _refusal(frame: Frame, other: Frame) -> str:
    """Headers alone cannot tell: anonymisers give many patients one ID, and give a copy new UIDs."""
    assert frame.sample and other.sample
    if any(ours and theirs and ours != theirs for ours, theirs in zip(frame.patient, other.patient, strict=True)):
        return OTHER_PATIENT
    if frame.digest == other.digest:
        return COPY
    ours, theirs = frame.sample.thumbnail.astype(float), other.sample.thumbnail.astype(float)
    body = np.maximum(ours, theirs) > -500
    if not body.any():
        return ""
    grain = frame.sample.grain[body].astype(float)
    noise = np.median(np.abs(grain))
    if np.mean(np.abs(ours - theirs)[body] > max(_MOST_DIFFERENCE_HU, 0.6 * noise)) > _MOST_THAT_DIFFERS:
        return OTHER_ANATOMY
    return COPY if np.median(np.abs(grain - other.sample.grain[body])) < _LEAST_OWN_NOISE * noise else ""


def _closest_kin(frame: Frame, found: list[Frame]) -> Frame:
    for index, value in enumerate(frame.kinship):
        found = [other for other in found if other.kinship[index] == value] or found
    if rivals := [other for other in found if other.digest != found[0].digest]:
        both = f"{found[0].path} and {rivals[0].path}"
        raise CommandError(f"{both} are both at the position of {frame.path}; keep one series in --reference")
    return found[0]
