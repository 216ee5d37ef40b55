"""The NM measurements, which a worker takes of one object. They need no reference."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
from pydicom import Dataset
from scipy import ndimage

from quietscan.daemon.denoise.job import Strength
from quietscan.daemon.denoise.nm import caveat, filtered_counts
from quietscan.daemon.dicom.encoding import load, stored_frames, stored_range
from quietscan.daemon.dicom.nm_layout import Stack, nm_type, read_layout
from quietscan.daemon.dicom.nm_resolution import pixel_spacing_mm
from quietscan.filters.contrast import Kept, kept
from quietscan.filters.ct.measures.tissues import largest
from quietscan.filters.nm import measures
from quietscan.filters.search import Array

from .frames import digest_of, spread
from .nm_counts import poisson_figures
from .nm_findings import Group, add_findings, reconstructed, summed
from .records import Counts, Curve, NmFinding, NmObject
from .technique import equipment
from .versions import INPUT, STRENGTHS, Images, close_up

PAPER, DEFAULT = "paper", "medium"
CURVE_PARTS = 5
_FEWEST_TO_SPLIT = 1000
_MOST_STACKS = 8
_USUAL_FIELD_MM = 560  # for an object that gives no pixel size
_PIXELS_FOR_ROUNDS, _MOST_ROUNDS = 600_000, 3

Filters = dict[str, Callable[[Array], Array]]


@dataclass(frozen=True)
class NmView:
    title: str
    images: Images  # the input, each strength and the paper method
    is_counts: bool = True


@dataclass(frozen=True)
class NmSection:
    figures: NmObject
    views: list[NmView]
    examples: dict[str, Images]  # by finding


def pixel_mm_of(dataset: Dataset) -> float:
    return pixel_spacing_mm(dataset) or _USUAL_FIELD_MM / int(dataset.Columns)


def measure_object(path: Path) -> NmSection:
    dataset = load(path)
    counts, stacks, maximum = stored_frames(dataset), read_layout(dataset), stored_range(dataset)[1]
    filters: Filters = {
        name: partial(filtered_counts, dataset, method="adaptive", strength=name) for name in get_args(Strength)
    }
    filters[PAPER] = partial(filtered_counts, dataset, method="paper")
    results = {INPUT: counts} | {name: denoise(counts) for name, denoise in filters.items()}
    kind, spacing = nm_type(dataset), pixel_spacing_mm(dataset)
    shown = stacks if kind == "WHOLE BODY" else spread(stacks, _MOST_STACKS)
    findings, examples = _findings(spread(stacks, _MOST_STACKS), results, filters, pixel_mm_of(dataset), maximum)
    poisson = poisson_figures(counts, maximum)
    can_split = poisson.is_poisson and counts.sum(dtype=np.int64) >= _FEWEST_TO_SPLIT
    by_filter = {
        name: Counts(
            counts=int(results[name].sum(dtype=np.int64)),
            worst_frame_change_pct=measures.frame_change_pct(counts, results[name]),
            faint_change_pct=measures.faint_change_pct(counts, results[name]),
            # It is an estimate of a square, so a value below zero is only its own noise.
            splitting_error=max(measures.splitting_error(counts, denoise), 0) if can_split else None,
        )
        for name, denoise in filters.items()
    }
    layout = {"type": kind, "frames": str(len(counts)), "matrix": f"{dataset.Columns}×{dataset.Rows}"}
    busiest = int(counts.sum(axis=(1, 2), dtype=np.int64).argmax())
    figures = NmObject(
        pixels_digest=digest_of(counts),
        technique=equipment(dataset) | layout | ({"pixel_mm": f"{spacing:.3g}"} if spacing else {}),
        caveat=caveat(dataset) or None,
        counts=int(counts.sum(dtype=np.int64)),
        poisson=poisson,
        # It is largest with no filter, and grows as the counts gather in fewer pixels.
        splitting_error_sd=np.sqrt(8 * np.sum(counts.astype(float) ** 2)) / max(counts.sum(dtype=float), 1),
        methods={"adaptive": by_filter[DEFAULT], PAPER: by_filter[PAPER]},
        strengths={name: by_filter[name] for name in STRENGTHS},
        findings=findings,
        orbit_unknown="TOMO" in kind and any(stack.angles_deg is None for stack in stacks),
        curves=[curve for stack in shown if stack.kind in ("dynamic", "gated") for curve in _curves(stack, results)],
        stacks=len(stacks),
        stacks_shown=len(shown),
        frame_shown=busiest + 1,
        profiles=_profiles(
            {INPUT: counts[busiest], "adaptive": results[DEFAULT][busiest], PAPER: results[PAPER][busiest]}
        ),
    )
    return NmSection(figures, [view for stack in shown for view in _views(stack, results)], examples)


def _findings(
    stacks: list[Stack], results: Images, filters: Filters, pixel_mm: float, maximum: int
) -> tuple[list[NmFinding], dict[str, Images]]:
    """Also a close-up of one of each kind. A small object has room for few, so it gets several rounds of them."""
    counts, rng = results[INPUT], np.random.default_rng(0)
    measured: dict[str, list[tuple[Group, dict[str, Kept]]]] = {}
    examples: dict[str, Images] = {}
    for _ in range(np.clip(_PIXELS_FOR_ROUNDS // counts.size, 1, _MOST_ROUNDS)):
        raw = counts.astype(np.int64)
        groups = [group for stack in stacks for group in add_findings(stack, counts, raw, pixel_mm, rng)]
        if not groups:
            break
        raw = np.minimum(raw, maximum).astype(counts.dtype)
        marked = {INPUT: raw} | {name: denoise(raw) for name, denoise in filters.items()}
        for view in dict.fromkeys(group.view for group in groups):
            seen = {name: view(frames) for name, frames in marked.items()}
            change = {name: image - view(results[name]) for name, image in seen.items()}
            for group in (group for group in groups if group.view is view):
                by_filter = {name: kept(change[INPUT], change[name], group.core) for name in filters}
                measured.setdefault(group.name, []).append((group, by_filter))
                examples.setdefault(group.name, close_up(seen, group.core, round(3 * group.width_mm / pixel_mm)))
    return [row for found in measured.values() if (row := _pooled(found))], examples


def _pooled(found: list[tuple[Group, dict[str, Kept]]]) -> NmFinding | None:
    groups = [group for group, _ in found]
    pooled = {name: sum((by_filter[name] for _, by_filter in found), Kept()) for name in found[0][1]}
    if sum(pooled[DEFAULT].before) <= 0:
        return None
    radii = [group.radius_mm for group in groups if group.radius_mm is not None for _ in range(group.count)]
    return NmFinding(
        finding=groups[0].name,
        width_mm=groups[0].width_mm,
        z=groups[0].z,
        radius_mm=float(np.mean(radii)) if radii else None,
        count=sum(group.count for group in groups),
        contrast_kept={name: one.share for name, one in pooled.items()},
        contrast_kept_interval={name: one.interval for name, one in pooled.items()},
    )


def _source(stack: Stack) -> str:
    return f"detector {' and '.join(map(str, stack.heads))}, energy window {stack.window}"


def _curves(stack: Stack, results: Images) -> Iterator[Curve]:
    """Time-activity curves of two regions, drawn generously on the summed input as a technologist would."""
    frames = stack.frames[:, 0]
    smooth = ndimage.gaussian_filter(summed(frames, results[INPUT]), 1.5)
    hottest = ndimage.binary_dilation(largest(smooth > 0.5 * smooth.max()), iterations=2)
    rest = (smooth > 0.03 * smooth.max()) & ~ndimage.binary_dilation(hottest, iterations=2)
    axis, durations = "gate" if stack.kind == "gated" else "frame", np.ones(len(frames))
    x: Array = np.cumsum(durations)
    if stack.starts_s is not None and stack.durations_s is not None:
        axis, x, durations = "seconds", stack.starts_s + stack.durations_s / 2, stack.durations_s
    for name, region in (("hottest organ", hottest), ("rest of the body", rest)):
        sums = {version: counts[:, region][frames].sum(axis=1, dtype=float) for version, counts in results.items()}
        if len(frames) < 2 or sums[INPUT].sum() < _FEWEST_TO_SPLIT:
            continue
        parts = {v: np.array([part.sum() for part in np.array_split(curve, CURVE_PARTS)]) for v, curve in sums.items()}
        changes = {v: 100 * (found - parts[INPUT]) / parts[INPUT].max() for v, found in parts.items() if v != INPUT}
        yield Curve(
            region=name,
            source=_source(stack),
            axis=axis,
            x=x.tolist(),
            values={version: (curve / durations).tolist() for version, curve in sums.items()},
            area_change_pct={v: float(100 * (sums[v].sum() / sums[INPUT].sum() - 1)) for v in changes},
            worst_change_pct={v: float(max(change, key=abs)) for v, change in changes.items()},
        )


def _views(stack: Stack, results: Images) -> Iterator[NmView]:
    times = stack.frames[:, summed(stack.frames, results[INPUT]).sum(axis=(1, 2)).argmax()]
    frame = times[results[INPUT][times].sum(axis=(1, 2), dtype=np.int64).argmax()]
    yield NmView(f"Frame {frame + 1}: {_source(stack)}", {name: counts[frame] for name, counts in results.items()})
    if stack.angles_deg is not None:
        volumes = {name: reconstructed(stack, counts) for name, counts in results.items()}
        level = int(volumes[INPUT].sum(axis=(1, 2)).argmax())
        title = f"Slice {level + 1} after reconstruction{', gates summed' if len(times) > 1 else ''}: {_source(stack)}"
        yield NmView(title, {name: volume[level] for name, volume in volumes.items()}, is_counts=False)
    elif len(times) > 1:
        yield NmView(f"{len(times)} frames summed: {_source(stack)}", {n: summed(times, c) for n, c in results.items()})


def _profiles(images: Images) -> dict[str, dict[str, list[int]]]:
    hottest = ndimage.gaussian_filter(images[INPUT].astype(float), 2).argmax()
    row, column = (int(index) for index in np.unravel_index(hottest, images[INPUT].shape))
    return {
        f"row {row + 1}": {name: image[row].tolist() for name, image in images.items()},
        f"column {column + 1}": {name: image[:, column].tolist() for name, image in images.items()},
    }
