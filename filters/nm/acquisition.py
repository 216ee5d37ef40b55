"""What a stack of frames is, which tells the filter how a reader will combine them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

_FEWEST_ANGLES = 12
_LARGEST_SIDE = 256  # of a volume, several of which are held at once


@dataclass(frozen=True)
class Dynamic:
    """Frames in order of time, of any lengths: they are weighed by their counts."""


@dataclass(frozen=True)
class Gated:
    """The gates of a planar study, in order. The first follows the last."""


@dataclass(frozen=True)
class Spect:
    """Parallel-hole views from any number of heads, in any order, with the axis running down the middle column.

    The counts are (views, rows, columns), or (gates, views, rows, columns). `angles_deg` has a value for each view.
    """

    angles_deg: ArrayLike

    def obstacle(self, rows: int, columns: int) -> str:
        """Why such views cannot be searched in their reconstruction, and so are filtered gently. Empty if they can."""
        if len(np.unique(np.round(np.asarray(self.angles_deg, np.float64), 1) % 360)) < _FEWEST_ANGLES:
            return f"the views are from fewer than {_FEWEST_ANGLES} angles"
        if rows * columns**2 > _LARGEST_SIDE**3:
            return f"Rows and Columns make a volume of over {_LARGEST_SIDE} x {_LARGEST_SIDE} x {_LARGEST_SIDE} voxels"
        return ""


@dataclass(frozen=True)
class Unordered:
    """Frames that a reader may combine in any way, such as fan-beam or pinhole views. Each is filtered gently."""


Acquisition = Dynamic | Gated | Spect | Unordered
