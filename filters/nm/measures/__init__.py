"""What a filter did to NM images: for `quietscan evaluate`, tests and benchmarks."""

from .counts import faint_change_pct, frame_change_pct, splitting_error
from .tomography import osem, project

__all__ = ["faint_change_pct", "frame_change_pct", "osem", "project", "splitting_error"]
