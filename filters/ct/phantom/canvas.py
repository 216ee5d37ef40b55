"""Soft-edged shapes and random fields, from which the simulated images are painted. Lengths are in pixels."""

import numpy as np
from scipy import fft

from ..arrays import Floats

Point = tuple[float, float]  # row, column


def random_field(size: int, scale: float, rng: np.random.Generator, stretch: float = 1.0) -> Floats:
    """A smooth field of SD 1, with features about `scale` wide and `stretch` times longer in a random direction."""
    down, across = fft.fftfreq(size).astype(np.float32)[:, None], fft.rfftfreq(size).astype(np.float32)
    angle = rng.uniform(0, np.pi)
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    squared = (stretch * (down * cos + across * sin)) ** 2 + (across * cos - down * sin) ** 2
    amplitude = (1 + squared * float(2 * scale) ** 2) ** -3
    amplitude[0, 0] = 0
    spectrum = rng.standard_normal((*amplitude.shape, 2), np.float32).view(np.complex64)[..., 0]
    field: Floats = fft.irfft2(spectrum * amplitude, (size, size))
    field /= field.std() or 1
    return field


def coverage(depth: Floats, edge: float = 1.0) -> Floats:
    """How much of each pixel a shape covers, from the pixel's depth inside it; `edge` widens as partial volume does."""
    ramp = np.clip(0.5 + depth / float(1.5 * edge), 0, 1)
    covered: Floats = ramp * ramp * (3 - 2 * ramp)
    return covered


def depth_above(field: Floats, level: float) -> Floats:
    """Roughly how far each pixel lies inside the region where the field exceeds a level."""
    slope = np.hypot(*np.gradient(field))
    depth: Floats = (field - float(level)) / (slope + 0.2 * slope.mean())
    return depth


class Canvas:
    """A square image in HU. A warp bends whatever is painted, so that ellipses look like organs."""

    def __init__(self, size: int, hu: float, warp: Floats | None = None) -> None:
        self.hu = np.full((size, size), hu, np.float32)
        self._grid = np.indices((size, size), np.float32)
        self._slack = 0.0
        if warp is not None:
            self._grid += warp
            self._slack = float(np.abs(warp).max())

    def blend(self, covered: Floats, hu: float | Floats) -> None:
        self.hu += covered * (hu - self.hu)

    def ellipse(
        self,
        centre: Point,
        radii: Point,
        hu: float | Floats,
        *,
        angle: float = 0.0,
        edge: float = 1.0,
        within: Floats | None = None,
    ) -> None:
        """Paint an ellipse with one value or a whole image's texture, only as far as `within` covers."""
        reach = max(radii) + edge + self._slack + 1
        box = tuple(slice(max(int(middle - reach), 0), max(int(middle + reach) + 1, 0)) for middle in centre)
        covered = coverage(self.depth(centre, radii, angle, box), edge)
        if within is not None:
            covered *= within[box]
        self.hu[box] += covered * ((hu[box] if isinstance(hu, np.ndarray) else float(hu)) - self.hu[box])

    def depth(self, centre: Point, radii: Point, angle: float = 0.0, box: tuple[slice, ...] = ()) -> Floats:
        """Roughly how far each pixel lies inside an ellipse."""
        down, across = self._grid[0][box] - float(centre[0]), self._grid[1][box] - float(centre[1])
        cos, sin, first, second = float(np.cos(angle)), float(np.sin(angle)), float(radii[0]), float(radii[1])
        u, v = ((down * cos + across * sin) / first) ** 2 + 1e-9, ((across * cos - down * sin) / second) ** 2 + 1e-9
        radius = np.sqrt(u + v)
        depth: Floats = (1 - radius) * radius / np.sqrt(u / first**2 + v / second**2)
        return depth
