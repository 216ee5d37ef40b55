"""A SPECT orbit as the filter needs it: sectors that can each be back-projected alone."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from ..frames import Floats, Indices, Mask, Singles
from ..projector import Projector, disc

_LONGEST_HALF_TURN_DEG = 215
_SAME_ANGLE_DEG = 0.01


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

    def projector(self, views: Indices, voxels: Mask) -> Projector:
        return Projector(voxels, self.angles_deg[views], self.bins, self.offset)

    def sectors(self) -> list[Indices]:
        """The views in order of angle, about 60° at a time.

        Attenuation changes a lesion's counts many times over along an orbit. One volume can explain only a sector.
        """
        order, gaps = self._around()
        count = 6 if 360 - gaps.max() > _LONGEST_HALF_TURN_DEG else 3
        return np.array_split(np.roll(order, -int(gaps.argmax()) - 1), count)

    def ramp_filtered(self, sinogram: Singles) -> Singles:
        """Filtered so that a half turn's back-projection is its reconstruction."""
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

    def _around(self) -> tuple[Indices, Floats]:
        """The views in order of angle, and the gap from each to the next."""
        order = np.argsort(self.angles_deg % 360, kind="stable")
        angles = self.angles_deg[order] % 360
        return order, np.diff(angles, append=angles[0] + 360)
