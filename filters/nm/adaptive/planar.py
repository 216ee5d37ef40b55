"""Restoring what shows in a planar image, or in the sum of any run of frames.

Where a sum shows a finding, each frame gets its own residual back, so the finding's time course stays as measured.
What is left is too faint to be significant, and is returned thinly spread over frames.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..frames import Floats, Singles
from .significance import Limits, evidence, mask_around, noise_variance, ramp
from .spectra import gaussian, inverse, low_pass, transform

_SCALES = (5.0, 3.2, 2.0, 1.25, 0.8)  # the SD of a spot, in pixels
# Added to the limits at each scale. The finer it is, the more chances noise has to look visible, and it would return
# as specks. The coarsest scales can lose more before a spot's contrast suffers.
_MARGINS = (Limits(-0.2, 0.4), Limits(-0.2, 0.1), Limits(-0.1, 0), Limits(0.5, 0.5), Limits(1.1, 1.1))
_SURROUNDINGS = 3.0  # contrast is judged against a blur this many times as wide as the spot
_CUTOFF = 0.36  # over a spot's SD: the frequency below which nearly all of its contrast lies
_CLEAR_LOSS_SD = 1.3  # beyond the limit
_MASK_GAIN = 6.0
_CARRY_FRAMES = 6  # the mean delay of what is carried forward
_LEAST_DECAY = 0.11  # in each frame: what faint frames do not take of a bright one's residual is dropped
_SUM_CUTOFF = 0.42
_TINY = np.float32(1e-6)
_STEPS_PER_SD = 32  # evidence is stored in bytes


class _Scale(NamedTuple):
    spot: Singles
    contrast: Singles  # scaled to pass as much noise as `spot`
    squared: Singles  # gives the variance of what `spot` passes
    variance_floor: float  # half a count within the spot


def restore_image(counts: Singles, smooth: Singles, estimate: Singles, live: Singles, limits: Limits) -> None:
    """Wherever `smooth` has lost something visible, add to the estimate, in place, whatever it lacks there."""
    _restore(counts, estimate, live, _evidence(counts, smooth, limits))


def restore_runs(counts: Singles, estimate: Singles, live: Singles, runs: dict[range, Limits]) -> None:
    """Add to each frame of the estimate, in place, what the sum of any run around it has lost."""
    found = np.zeros((len(counts), len(_SCALES), *live.shape), np.uint8)
    for run, limits in runs.items():
        wrapped = slice(max(run.stop - len(counts), 0))
        raw, left = (
            stack[run.start : run.stop].sum(axis=0) + stack[wrapped].sum(axis=0) for stack in (counts, estimate)
        )
        steps = np.minimum(_STEPS_PER_SD * _evidence(raw, left, limits) + 0.5, 255).astype(np.uint8)
        # The finding may begin before the run that shows it best, and end after it.
        for around in found[max(run.start - len(run) // 2, 0) : run.stop + len(run) // 2], found[wrapped]:
            np.maximum(around, steps, out=around)
    for measured, frame_estimate, steps in zip(counts, estimate, found, strict=True):
        _restore(measured, frame_estimate, live, steps / np.float32(_STEPS_PER_SD))


def carry_forward(counts: Singles, estimate: Singles, live: Singles) -> None:
    """Return what each frame has lost over the frames that follow it, in place. Nothing moves to an earlier frame.

    Spread so, the residual adds little noise to any one frame, yet a long sum gets nearly all of it back.
    """
    owed, recent = np.zeros_like(live), _CARRY_FRAMES * np.maximum(estimate[0], 0)
    for measured, frame in zip(counts, estimate, strict=True):
        owed += live * low_pass(measured - frame, _SUM_CUTOFF)
        level = np.maximum(
            frame, 0
        )  # a short or faint frame takes less, or it would drown in the noise of earlier ones
        recent += level
        share = level / (recent + _TINY)
        frame += np.maximum(owed * share, -level)
        owed *= 1 - np.maximum(share, np.float32(_LEAST_DECAY))
        recent *= np.float32(_CARRY_FRAMES / (_CARRY_FRAMES + 1))


def share_out(counts: Singles, estimate: Singles, live: Singles) -> None:
    """Return what the sum of the gates has lost, in place, to each gate in proportion to its counts."""
    owed = live * low_pass(counts.sum(axis=0) - estimate.sum(axis=0), _SUM_CUTOFF)
    np.maximum(estimate, 0, out=estimate)
    estimate += estimate / (estimate.sum(axis=0) + _TINY) * owed


def dynamic_runs(phases: Floats) -> set[range]:
    """Runs of the whole study, and of each phase: one long frame would swamp what several short ones show."""
    edges = [0, *(np.flatnonzero(np.diff(phases)) + 1).tolist(), len(phases)]
    return {run for first, stop in [(0, len(phases)), *pairwise(edges)] for run in _runs(first, stop)}


def gated_runs(gates: int) -> set[range]:
    """Runs of gates. Those that pass the last gate go on with the first."""
    runs = set(_runs(0, gates))
    return runs | {
        range(gates - length // 2, gates - length // 2 + length) for length in map(len, runs) if 1 < length < gates
    }


def _runs(first: int, stop: int) -> Iterator[range]:
    """All the frames, then runs half as long, and so on down to single frames. Neighbours overlap by half or more."""
    length = 2 * (stop - first)
    while length > 1:
        length = (length + 1) // 2
        count = -(-2 * (stop - first - length) // length) + 1
        yield from (range(start, start + length) for start in np.linspace(first, stop - length, count).astype(int))


def _evidence(counts: Singles, estimate: Singles, limits: Limits) -> Singles:
    """(scales, rows, columns)."""
    raw, residual, variance = transform(np.stack([counts, counts - estimate, noise_variance(counts, estimate)]))
    found = np.empty((len(_SCALES), *counts.shape), np.float32)
    inherited = np.zeros_like(counts)
    for index, (margin, scale) in enumerate(zip(_MARGINS, _scales(counts.shape), strict=True)):
        noise: Singles = np.sqrt(np.maximum(inverse(variance * scale.squared), 0) + np.float32(scale.variance_floor))
        lost, seen = inverse(residual * scale.spot) / noise, inverse(raw * scale.contrast) / noise
        own = evidence(lost, seen, Limits(limits.visible + margin.visible, limits.lost + margin.lost))
        found[index] = np.maximum(own, inherited)
        # A spot that was plainly lost needs the next scale too, though its share there is below the noise.
        inherited = np.minimum(own, ramp(np.abs(lost), limits.lost + _CLEAR_LOSS_SD))
    return found


def _restore(counts: Singles, estimate: Singles, live: Singles, found: Singles) -> None:
    for sd, at_scale in zip(_SCALES, found, strict=True):
        if at_scale.any():
            estimate += live * mask_around(at_scale, sd, _MASK_GAIN) * low_pass(counts - estimate, _CUTOFF / sd)


@lru_cache(maxsize=1)
def _scales(shape: tuple[int, ...]) -> list[_Scale]:
    scales = []
    for sd in _SCALES:
        spot = gaussian(shape, sd)
        contrast, gain = spot - gaussian(shape, _SURROUNDINGS * sd), float(np.mean(spot**2))
        contrast *= np.sqrt(gain / max(float(np.mean(contrast**2)), 1e-9))
        scales.append(_Scale(spot, contrast, gain * gaussian(shape, sd / 2**0.5), gain**2 / 2))
    return scales
