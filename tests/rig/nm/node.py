"""Simulated counts, filtered by the function that the node calls."""

import numpy as np

from quietscan.daemon.denoise.nm import filtered_counts
from quietscan.daemon.dicom.nm_layout import Stack
from quietscan.daemon.dicom.values import new_item
from quietscan.filters.nm import Dynamic, Gated, Spect


def written(counts, acquisition, pixel_mm, strength="medium"):
    """The whole counts of the derived image, for an object whose header gives this acquisition and spacing."""
    frames = counts.reshape(-1, *counts.shape[-2:])
    header = new_item(PixelSpacing=[pixel_mm] * 2, BitsAllocated=16, BitsStored=16, PixelRepresentation=0)
    header.Rows, header.Columns = frames.shape[1:]
    times = np.arange(len(frames))[:, None]
    match acquisition:
        case None:
            stacks = [Stack("static", frame[None]) for frame in times]
        case Dynamic():
            stacks = [Stack("dynamic", times)]
        case Gated():
            stacks = [Stack("gated", times)]
        case Spect(angles_deg):
            stacks = [Stack("tomo", times.reshape(-1, len(angles_deg)), angles_deg=angles_deg)]
        case _:
            stacks = [Stack("tomo", times.T, fault="the orbit is unknown")]
    return filtered_counts(header, frames, "adaptive", strength, stacks).reshape(counts.shape)
