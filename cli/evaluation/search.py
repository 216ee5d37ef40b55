"""Search trials under a series' own noise: what a reader would find, lose and see falsely at each strength.

A real scan cannot show a false spot, since nobody knows what is truly in it. So the trial is simulated, with the scan's
noise spectrum or counts, and is filtered with the scan's header as the node would filter it.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
from scipy import ndimage

from quietscan.daemon.denoise.job import Settings, Strength
from quietscan.daemon.denoise.nm import filtered_counts
from quietscan.daemon.dicom.encoding import load, stored_frames, stored_range
from quietscan.daemon.dicom.nm_layout import Stack, read_layout
from quietscan.filters.ct.measures import NoiseSpectrum, ct_search
from quietscan.filters.nm.measures import osem, planar_search, spect_search
from quietscan.filters.search import Array, SearchTrial

from .ct_jobs import at_strength, source_of
from .frames import Frame
from .nm import pixel_mm_of
from .nm_findings import summed, width_pixels
from .records import Search, SearchVersion
from .versions import INPUT, STRENGTHS

# The sizes of the trials, in pixels searched.
CT_PIXELS, PLANAR_PIXELS, SPECT_PIXELS = 700_000, 400_000, 150_000
# A filter's worst spot shows only in as much noise as a whole series holds: this many more trials, without findings.
CT_TRIALS, PLANAR_TRIALS, SPECT_TRIALS = 14, 12, 20
_LEAST_NOISE_HU, _ORGAN_MM, _CT_SIDES = 2, 140, (192, 384)
_FEWEST_IMAGES, _MOST_IMAGES, _MOST_SIDE, _LONGEST_RUN, _FEWEST_INSIDE = 8, 96, 256, 24, 100
_SPECT_ROWS, _MOST_SCANS = 48, 3


def _searched(
    trial_of: Callable[..., SearchTrial], filter_half: Callable[[Array, str], Array], pixel_mm: float, empty: int
) -> Search | None:
    """`trial_of` takes a generator of random numbers, and `empty`."""
    trial = trial_of(np.random.default_rng(0))
    if len(trial.findings) == 0 or trial.visible.sum() < 10 or not trial.plain.any():
        return None
    readings = {INPUT: trial.read()} | {n: trial.read([filter_half(half, n) for half in trial.raw]) for n in STRENGTHS}
    spots = {name: reading.spots for name, reading in readings.items()}
    for seed in range(1, empty + 1):
        more = trial_of(np.random.default_rng(seed), empty=True)
        spots[INPUT] += more.false_spots()
        for name in STRENGTHS:
            spots[name] += more.false_spots(filter_half(more.raw[0], name))
    pixels, versions = trial.pixels * (empty + 1), {}
    for name, reading in readings.items():
        own, ratios = spots[name], reading.resampled_found / np.maximum(readings[INPUT].resampled_found, 1e-9)
        versions[name] = SearchVersion(
            **asdict(reading.figures) | {"false_spots": 1e5 * own.count / pixels, "hottest": own.hottest},
            hottest_margin=own.hottest_margin,
            found_ratio_interval=tuple(np.quantile(ratios, (0.025, 0.975))),
            worst_tenth_kept_interval=reading.visible.quantile_interval(0.1),
            plain_kept_interval=reading.plain.quantile_interval(0.1),
        )
    return Search(
        width_mm=trial.fwhm * pixel_mm,
        findings=len(trial.findings),
        plain_findings=int(trial.visible.sum()),
        pixels=trial.pixels,
        empty_pixels=pixels,
        versions=versions,
    )


def search_ct(frame: Frame, spectrum: NoiseSpectrum, is_head: bool, settings: Settings) -> Search | None:
    """None for a scan with next to no noise."""
    if spectrum.sd_hu < _LEAST_NOISE_HU:
        return None
    source, side = source_of(frame), int(np.clip(32 * round(_ORGAN_MM / frame.spacing_mm / 32), *_CT_SIDES))
    trial_of = partial(
        ct_search,
        spectrum.sd_hu,
        spectrum.power_at,
        frame.spacing_mm,
        level_hu=35 if is_head else 60,
        skull=is_head,
        slices=max(round(CT_PIXELS / (np.pi * (side / 2 - 24) ** 2)), _FEWEST_IMAGES),
        side=side,
    )

    def filter_half(slices: Array, strength: str) -> Array:
        sources = (replace(source, stored=pixels, declared_padding=None) for pixels in source.as_stored(slices))
        return np.array([at_strength(one, settings, strength).hu for one in sources])

    return _searched(trial_of, filter_half, frame.spacing_mm, CT_TRIALS)


def search_nm(path: Path) -> Search | None:
    """For the object's stack with most counts. None if it has too few for a finding."""
    dataset = load(path)
    counts, pixel_mm, maximum = stored_frames(dataset), pixel_mm_of(dataset), stored_range(dataset)[1]
    stack = max(read_layout(dataset), key=lambda one: counts[one.frames].sum(dtype=np.int64))

    def filtered(frames: Array, like: Stack, strength: str) -> Array:
        """The frames are acquisitions of `like`, one after another."""
        flat = np.minimum(frames, maximum).astype(counts.dtype).reshape(-1, *frames.shape[-2:])
        stacks = [replace(like, frames=like.frames + start) for start in range(0, len(flat), like.frames.size)]
        return filtered_counts(dataset, flat, "adaptive", cast(Strength, strength), stacks).reshape(frames.shape)

    search = _search_planar if stack.angles_deg is None else _search_spect
    return search(stack, counts, pixel_mm, filtered)


Filter = Callable[[Array, Stack, str], Array]


def _search_planar(stack: Stack, counts: Array, pixel_mm: float, filtered: Filter) -> Search | None:
    """In single frames like the stack's mean frame, or in sums of a few if one has too few counts to read."""
    frames, run = stack.frames.size, min(stack.frames.size, _LONGEST_RUN)
    expected = ndimage.gaussian_filter(summed(stack.frames.ravel(), counts) / frames, 1.5)
    if not (body := expected > 0.05 * np.percentile(expected, 99.5)).any():
        return None
    together = min(math.ceil(2 / np.median(expected[body])), frames)
    inside = ndimage.minimum_filter(body & (together * expected >= 1), 5, mode="constant")
    if inside.sum() < _FEWEST_INSIDE:
        return None
    box = _around(inside)
    inside = np.pad(inside[box][2:-2, 2:-2], 2)
    if inside.sum() < _FEWEST_INSIDE:
        return None
    images = run * math.ceil(np.clip(PLANAR_PIXELS / inside.sum(), _FEWEST_IMAGES, _MOST_IMAGES) / run)
    fwhm = width_pixels(10, pixel_mm, min(counts.shape[1:]))
    trial_of = partial(planar_search, together * expected[box], inside, fwhm, images=images)
    like = replace(stack, frames=np.arange(run).reshape((1, -1) if stack.kind == "tomo" else (-1, 1)), phases=None)
    found = _searched(trial_of, lambda half, strength: filtered(half, like, strength), pixel_mm, PLANAR_TRIALS)
    return found and found.model_copy(update={"frames_summed": together})


def _around(inside: Array) -> tuple[slice, ...]:
    """A box with a margin around the area, or around its middle if it is large."""
    places = np.argwhere(inside)
    starts = np.maximum(places.min(axis=0) - 12, np.median(places, axis=0).astype(int) - _MOST_SIDE // 2).clip(0)
    return tuple(map(slice, starts, np.minimum(places.max(axis=0) + 13, starts + _MOST_SIDE)))


def _search_spect(stack: Stack, counts: Array, pixel_mm: float, filtered: Filter) -> Search | None:
    """In the reconstruction of a body whose every slice is like the study's busiest one, with gates summed."""
    assert stack.angles_deg is not None
    views = ndimage.gaussian_filter(summed(stack.frames, counts), (0, 2, 1))
    sinogram = views[:, views.sum(axis=(0, 2)).argmax()]
    (image,), fwhm = (
        osem(sinogram[:, None], stack.angles_deg, blur_sd_pixels=2),
        width_pixels(8, pixel_mm, counts.shape[2], least=2),
    )
    inside = ndimage.minimum_filter(image > 0.08 * np.percentile(image, 99.5), 5, mode="constant")
    if inside.sum() < _FEWEST_INSIDE:
        return None
    scans = min(math.ceil(SPECT_PIXELS / _SPECT_ROWS / inside.sum()), _MOST_SCANS)
    trial_of = partial(spect_search, sinogram, stack.angles_deg, inside, fwhm, rows=_SPECT_ROWS, scans=scans)
    gates, like = len(stack.frames), replace(stack, frames=np.arange(stack.frames.size).reshape(stack.frames.shape))
    in_gates = partial(_in_gates, gates, lambda dealt, strength: filtered(dealt, like, strength))
    return _searched(trial_of, in_gates, pixel_mm, SPECT_TRIALS // gates)


def _in_gates(gates: int, filtered: Callable[[Array, str], Array], scans: Array, strength: str) -> Array:
    """Each pixel's counts are dealt out to the gates, filtered there, and summed again."""
    rng, shares = np.random.default_rng(0), np.full(gates, 1 / gates)
    return np.array(
        [filtered(np.moveaxis(rng.multinomial(scan, shares), -1, 0), strength).sum(axis=0) for scan in scans]
    )
