"""A SPECT orbit as the filter needs it: arcs that can each be reconstructed alone."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from ..frames import Floats, Indices, Mask, Singles
from ..projector import Projector, disc

_LONGEST_ARC_DEG = 215
_SAME_ANGLE_DEG = 0.01
_FEWEST_ANGLES = 12
_MOST_VOXELS = 2**24


def sinogram(views: Singles, bins: int) -> Singles:
    """The same memory with the slices last, and without the padding beyond `bins`."""
    return views[..., :bins].swapaxes(-1, -2)


@dataclass(frozen=True, eq=False)
class Orbit:
    angles_deg: Floats
    bins: int
    offset: float = 0  # of the axis from the middle of the views, in pixels

    @property
    def field(self) -> Mask:
        """The voxels of a slice that stay in view."""
        return disc(self.bins, self.bins / 2)

    def projector(self, arc: Indices, voxels: Mask) -> Projector:
        return Projector(voxels, self.angles_deg[arc], self.bins, self.offset)

    def arcs(self) -> list[Indices]:
        """The views of each half of a full turn, or of a shorter orbit as a whole.

        Attenuation and blur make opposite views differ. One volume could not explain both, but one for each half can.
        """
        order, gaps = self._around()
        # Cut at the widest gap. In a full turn, cut where the first head starts, so that each half is one head's.
        start = int(np.flatnonzero(order == 0)[0])
        behind = start - 1 if order[(start + 1) % len(order)] == 1 else start
        cut = behind if gaps[behind] > 0.9 * gaps.max() else int(gaps.argmax())
        order = np.roll(order, -cut - 1)
        return np.array_split(order, 2) if 360 - gaps.max() > _LONGEST_ARC_DEG else [order]

    def ramp_filtered(self, sinogram: Singles) -> Singles:
        """Filtered so that an arc's back-projection is its reconstruction."""
        _, gaps = self._around()
        steps = gaps[gaps > _SAME_ANGLE_DEG]
        radians_per_view = np.radians(np.median(steps)) * len(steps) / len(gaps)
        length = fft.next_fast_len(self.bins * 3 // 2, real=True)
        frequency = fft.rfftfreq(length)[:, None]
        # Dividing by sinc² undoes the blur of the projector's linear interpolation.
        response = (radians_per_view * np.maximum(frequency, 0.25 / length) / np.sinc(frequency) ** 2).astype(
            np.float32
        )
        filtered: Singles = fft.irfft(fft.rfft(sinogram, length, axis=1) * response, length, axis=1)
        return filtered[:, : self.bins]

    def can_reconstruct(self, slices: int) -> bool:
        """Whether there are enough angles, and the volume is small enough to hold several of."""
        angles = np.count_nonzero(self._around()[1] > _SAME_ANGLE_DEG)
        return bool(angles >= _FEWEST_ANGLES) and self.bins**2 * slices <= _MOST_VOXELS

    def _around(self) -> tuple[Indices, Floats]:
        """The views in order of angle, and the gap from each to the next."""
        order = np.argsort(self.angles_deg % 360, kind="stable")
        angles = self.angles_deg[order] % 360
        return order, np.diff(angles, append=angles[0] + 360)
