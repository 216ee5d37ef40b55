"""What a stack of frames is, which tells the filter how a reader will combine them."""

from dataclasses import dataclass

from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Dynamic:
    """Frames in order of time. `phases` has a number for each frame, and a change in it starts a new phase.

    Give it where frames differ in length: the phase's number, or the frame's duration.
    """

    phases: ArrayLike | None = None


@dataclass(frozen=True)
class Gated:
    """The gates of a planar study, in order. The first follows the last."""


@dataclass(frozen=True)
class Spect:
    """Parallel-hole views from any number of heads, in any order, with the axis running down the middle column.

    The counts are (views, rows, columns), or (gates, views, rows, columns). `angles_deg` has a value for each view.
    """

    angles_deg: ArrayLike


@dataclass(frozen=True)
class Unordered:
    """Frames that a reader may combine in any way, such as fan-beam or pinhole views. Each is filtered gently."""


Acquisition = Dynamic | Gated | Spect | Unordered
