"""What a filter did to NM images: for `quietscan evaluate`, tests and benchmarks."""

from .counts import faint_change_pct, frame_change_pct, splitting_error
from .search import planar_search, spect_search
from .tomography import osem, project

__all__ = [
    "faint_change_pct",
    "frame_change_pct",
    "osem",
    "planar_search",
    "project",
    "spect_search",
    "splitting_error",
]
