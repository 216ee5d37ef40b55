"""The fine anatomy that a patient's own thin slices keep: which slices can show it, and what their slabs add up to."""

import math

import numpy as np

from quietscan.daemon.dicom.values import as_number
from quietscan.filters.contrast import Kept
from quietscan.filters.ct.measures.structure import SLAB_SLICES

from .frames import Frame, spread
from .records import Structure
from .versions import STRENGTHS

THICKEST_MM, FEWEST_TILES = 3, 20
_OWN_NOISE_MM = 2.4  # slices share no noise if they are this far apart, and do not overlap


def slabs_of(frames: list[Frame], most_slices: int) -> list[list[Frame]]:
    """Evenly spaced thin slices, each slab with those beyond its ends that it is compared with. Perhaps none."""
    steps = np.diff([frame.depth for frame in frames])
    thickness_mm = as_number(frames[0].technique.get("thickness_mm", "")) or 0
    pitch_mm = float(np.median(steps)) if len(steps) else 0
    if not 0.05 < pitch_mm <= THICKEST_MM + 0.05 or thickness_mm > THICKEST_MM:
        return []
    length = SLAB_SLICES + 2 * math.ceil(max(thickness_mm, _OWN_NOISE_MM) / pitch_mm - 0.05)
    starts = range(0, len(frames) - length + 1, SLAB_SLICES)
    even = [start for start in starts if np.allclose(steps[start : start + length - 1], pitch_mm, rtol=0.2)]
    return [frames[start : start + length] for start in spread(even, math.ceil(most_slices / SLAB_SLICES))]


def structure_figures(slabs: list[list[Frame]], results: list[dict[str, dict[str, Kept]]]) -> list[Structure]:
    """For each tissue that has enough tiles with anatomy in them."""
    rows = []
    for tissue in results[0] if results else ():
        pooled = {name: sum((result[tissue][name] for result in results), Kept()) for name in STRENGTHS}
        if (tiles := pooled[STRENGTHS[0]].count) >= FEWEST_TILES:
            row = Structure(
                tissue=tissue,
                tiles=tiles,
                slices=SLAB_SLICES * len(results),
                apart_mm=slabs[0][(len(slabs[0]) - SLAB_SLICES) // 2].depth - slabs[0][0].depth,
                median_kept={name: kept.quantile(0.5) for name, kept in pooled.items()},
                median_kept_interval={name: kept.quantile_interval(0.5) for name, kept in pooled.items()},
                worst_tenth_kept={name: kept.quantile(0.1) for name, kept in pooled.items()},
                worst_tenth_kept_interval={name: kept.quantile_interval(0.1) for name, kept in pooled.items()},
            )
            rows.append(row)
    return rows
