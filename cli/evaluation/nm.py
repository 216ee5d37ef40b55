"""The NM measurements, for one object and with no reference."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from quietscan.daemon.denoise.job import Method
from quietscan.daemon.denoise.nm import filtered_counts
from quietscan.daemon.dicom.encoding import load, stored_frames
from quietscan.daemon.dicom.nm_layout import nm_type
from quietscan.filters.nm import measures

from .scans import technique

METHODS: tuple[Method, ...] = get_args(Method)
_FEWEST_TO_SPLIT = 1000


@dataclass(frozen=True)
class NmFindings:
    figures: dict[str, Any]
    images: dict[str, NDArray[Any]]  # the frame with the most counts: the input, and each method's result


def measure_object(path: Path) -> NmFindings:
    dataset = load(path)
    counts = stored_frames(dataset)
    total, shown = int(counts.sum(dtype=np.int64)), int(counts.sum(axis=(1, 2), dtype=np.int64).argmax())
    images, methods = {"input": counts[shown]}, {}
    for method in METHODS:
        denoise = partial(filtered_counts, dataset, method=method)
        result = denoise(counts)
        images[method] = result[shown]
        methods[method] = {
            "counts": int(result.sum(dtype=np.int64)),
            "worst_frame_change_pct": measures.frame_change_pct(counts, result),
            "faint_change_pct": measures.faint_change_pct(counts, result),
            "splitting_error": measures.splitting_error(counts, denoise) if total >= _FEWEST_TO_SPLIT else None,
        }
    hottest = ndimage.gaussian_filter(counts[shown].astype(float), 2).argmax()
    row, column = (int(index) for index in np.unravel_index(hottest, counts[shown].shape))
    layout = {"type": nm_type(dataset), "frames": str(len(counts)), "matrix": f"{dataset.Columns}×{dataset.Rows}"}
    figures = {
        "technique": technique(dataset, series="SeriesNumber", model="ManufacturerModelName") | layout,
        "counts": total,
        "methods": methods,
        "frame_shown": shown + 1,
        "profiles": {
            f"row {row + 1}": {name: image[row].tolist() for name, image in images.items()},
            f"column {column + 1}": {name: image[:, column].tolist() for name, image in images.items()},
        },
    }
    return NmFindings(figures, images)
