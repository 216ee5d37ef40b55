"""A simulated chest, for demonstrations and tests. It plays no part in fitting the filter."""

import numpy as np

from ..arrays import Floats
from .canvas import Canvas, Point, coverage, random_field
from .scanner import Kernel, fbp_noise

FIELD_OF_VIEW_MM = 360.0
AIR, LUNG, FAT, MUSCLE, BLOOD, MARROW, CORTEX = -1000.0, -850.0, -100.0, 50.0, 170.0, 210.0, 800.0
BODY_RADII_MM = (116.0, 164.0)


def simulated_chest(position: float = 0.5, *, size: int = 512, noise_hu: float = 30.0, seed: int = 0) -> Floats:
    """A contrast-enhanced chest slice in HU, with a 5 mm nodule in one lung and a faint lesion in the back muscle.

    `position` runs from 0, near the lung apex, to 1, near the diaphragm. `noise_hu` is the noise SD over the soft
    tissue, and `seed` picks the noise: the anatomy depends on `position` alone.
    """
    if not 0 <= position <= 1 or size < 8 or noise_hu < 0:
        raise ValueError(f"need position in 0..1, size >= 8 and noise_hu >= 0; got {position}, {size} and {noise_hu}")
    kernel = Kernel(cutoff=0.38)
    clean = kernel.blur(_Chest(position, size).paint())
    if noise_hu == 0:
        return clean
    noise = fbp_noise(clean.shape, kernel, np.random.default_rng(seed), _ray_sd(), views=240)
    noisy: Floats = clean + noise * np.float32(noise_hu / noise[clean > -300].std())
    return noisy


def _ray_sd() -> Floats:
    """Rays that cross more of the body are noisier."""
    angle = np.linspace(0, np.pi, 32)[:, None]
    offset_mm = np.linspace(-1, 1, 128) * FIELD_OF_VIEW_MM / np.sqrt(2)
    shadow_mm = np.hypot(BODY_RADII_MM[0] * np.sin(angle), BODY_RADII_MM[1] * np.cos(angle))
    path_mm = 2 * np.prod(BODY_RADII_MM) / shadow_mm * np.sqrt(np.clip(1 - (offset_mm / shadow_mm) ** 2, 0, 1))
    return np.asarray(np.exp(0.004 * path_mm), np.float32)


class _Chest:
    """Lengths are in mm from the middle of the image, as (towards the back, towards the patient's left)."""

    def __init__(self, position: float, size: int) -> None:
        self.position, self.size, self.scale = position, size, size / FIELD_OF_VIEW_MM
        self.rng = np.random.default_rng(0)
        warp = np.stack([random_field(size, 45 * self.scale, self.rng) for _ in range(2)])
        self.canvas = Canvas(size, AIR, warp * np.float32(1.1 * self.scale))
        self.grain = random_field(size, 2.5 * self.scale, self.rng)

    def paint(self) -> Floats:
        self._wall()
        for side in (-1, 1):
            self._lung(side)
        self._mediastinum()
        self._bones()
        self._organ((87, 27), (5, 5), MUSCLE - 30)  # the faint lesion
        return self.canvas.hu

    def _pixel(self, point: Point) -> Point:
        return self.size / 2 + point[0] * self.scale, self.size / 2 + point[1] * self.scale

    def _organ(
        self, centre: Point, radii: Point, hu: float | Floats, angle: float = 0.0, within: Floats | None = None
    ) -> None:
        radii = radii[0] * self.scale, radii[1] * self.scale
        self.canvas.ellipse(self._pixel(centre), radii, hu, angle=angle, within=within)

    def _covered(self, centre: Point, radii: Point, angle: float = 0.0) -> Floats:
        return coverage(self.canvas.depth(self._pixel(centre), (radii[0] * self.scale, radii[1] * self.scale), angle))

    def _wall(self) -> None:
        fat, muscle = FAT + 4 * self.grain, MUSCLE + 3 * self.grain
        self._organ((0, 0), BODY_RADII_MM, 20)
        self._organ((0, 0), (BODY_RADII_MM[0] - 2, BODY_RADII_MM[1] - 2), fat)
        self._organ((2, 0), (102, 149), muscle)
        self._organ((0, 0), (93, 140), fat)
        self._organ((0, 0), (91, 138), muscle)
        for side in (-1, 1):
            self._organ((-85, side * 56), (11, 46), muscle, -side * 0.3)
            self._organ((86, side * 27), (19, 25), fat)
            self._organ((86, side * 27), (17, 23), muscle)

    def _lung(self, side: int) -> None:
        growth = 0.8 + 0.2 * np.sin(np.pi * (0.1 + 0.6 * self.position))
        lung = self._covered((0, 0), (80, 127)) * self._covered((2, side * 68), (84 * growth, 60 * growth))
        self.canvas.blend(lung, LUNG + 12 * self.grain)
        for heading in np.linspace(-1.5, 1.5, 6):
            self._vessel((8, side * 38), side * (np.pi / 2 + heading), 2.2, lung)
        for _ in range(45):  # vessels that cross the slice
            place = self.rng.uniform(-75, 75), side * self.rng.uniform(20, 125)
            radius = self.rng.uniform(0.5, 1.3)
            self._organ(place, (radius, radius), self.rng.uniform(-600, 0), within=lung)
        if side < 0:
            self._organ((-28, -96), (2.5, 2.5), 40)  # the nodule

    def _vessel(self, start: Point, heading: float, radius: float, lung: Floats) -> None:
        length = self.rng.uniform(15, 24)
        heading += 0.2 * np.sin(6 * self.position + self.rng.uniform(0, 7))
        end = start[0] + length * np.cos(heading), start[1] + length * np.sin(heading)
        middle = (start[0] + end[0]) / 2, (start[1] + end[1]) / 2
        in_plane = 0.6 + 0.4 * np.sin(9 * self.position + self.rng.uniform(0, 7))
        hu = LUNG + (BLOOD - LUNG) * in_plane * min(radius / 2, 1)
        self._organ(middle, (0.6 * length, radius), hu, heading, lung)
        if radius > 0.9:
            for turn in (-0.4, 0.4):
                self._vessel(end, heading + turn * self.rng.uniform(0.4, 1.4), 0.62 * radius, lung)

    def _mediastinum(self) -> None:
        heart = 0.55 + 0.45 * np.sin(np.pi * 0.75 * self.position)
        self._organ((-8, 0), (72, 20), FAT + 4 * self.grain)
        self._organ((-26, 12), (47 * heart + 3, 58 * heart + 3), FAT + 4 * self.grain, -0.5)
        self._organ((-26, 12), (47 * heart, 58 * heart), 85 + 2 * self.grain, -0.5)
        for down, across, radii, hu in [
            (0, 24, (17, 24), BLOOD + 20),
            (-25, -6, (13, 27), BLOOD - 25),
            (26, -4, (13, 22), BLOOD + 10),
            (2, -33, (17, 14), BLOOD - 15),
        ]:
            self._organ((-26 + down * heart, 12 + across * heart), (radii[0] * heart, radii[1] * heart), hu, -0.5)
        self._organ((36, 22), (13.5, 13.5), MUSCLE)
        self._organ((36, 22), (12, 12), BLOOD + 30)
        self._organ((27, -2), (5, 7), MUSCLE)
        self._organ((27, -2), (1.5, 3), AIR)

    def _bones(self) -> None:
        marrow = MARROW + 35 * self.grain
        bones: list[tuple[Point, Point, float]] = [
            ((-86, 0), (6, 15), 0),
            ((92, 0), (14, 3.5), 0),
            ((76, -17), (4.5, 15), 0.35),
            ((76, 17), (4.5, 15), -0.35),
            ((73, 0), (12, 13), 0),
            ((53, 0), (16, 18), 0),
        ]
        for around in 0.42 + 0.43 * (np.arange(6) + (3 * self.position) % 1 * 0.5):
            for side in (-1, 1):
                tangent = np.arctan2(side * 133 * np.cos(around), -86 * np.sin(around))
                bones.append(((86 * np.cos(around), side * 133 * np.sin(around)), (10, 4), tangent))
        for centre, radii, angle in bones:
            self._organ(centre, radii, CORTEX, angle)
            self._organ(centre, (radii[0] - 1.6, radii[1] - 1.6), marrow, angle)
        self._organ((74, 0), (7, 8), 30)  # the spinal canal
