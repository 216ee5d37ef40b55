"""Random anatomy-like images, from which the built-in databases are sampled."""

from typing import SupportsIndex

import numpy as np

from ..arrays import Floats
from .canvas import Canvas, Point, coverage, depth_above, random_field
from .scanner import Kernel

SIZE = 256
AIR_HU, LOWEST_HU = -1000.0, -1024.0


def random_kernel(rng: np.random.Generator) -> Kernel:
    """From a smooth head kernel on small pixels to a bone kernel on large ones."""
    cutoff = log_uniform(rng, 0.24, 0.75) if rng.random() < 0.8 else log_uniform(rng, 0.11, 0.24)
    boost = rng.uniform(0, 1.5) if rng.random() < 0.3 else 0.0
    return Kernel(
        cutoff, rng.uniform(1.8, 3.6), boost, ramp=max(rng.uniform(0.4, 1), 0.5) if rng.random() < 0.25 else 1.0
    )


def random_anatomy(rng: np.random.Generator, *, lung_detail: bool = False) -> Floats:
    """Fat, muscle, organs, vessels, lung, gas, bone and metal at random, with the blurred edges of a thick slice.

    With `lung_detail`, more scenes have lung, and it has fissures.
    """
    warp = np.stack([3 * random_field(SIZE, 50, rng) + 0.5 * random_field(SIZE, 12, rng) for _ in range(2)])
    canvas = Canvas(SIZE, 0, warp * np.float32(rng.uniform(0.3, 1.3)))
    grains = [random_field(SIZE, scale, rng, log_uniform(rng, 1, 3)) for scale in (2, 4, 10, 40)]
    softness = log_uniform(rng, 0.8, 2)

    def tissue(hu: float, roughness_hu: float) -> Floats:
        texture = sum(grain * float(roughness_hu * log_uniform(rng, 0.25, 1.2)) for grain in grains)
        return np.asarray(hu + texture, np.float32)

    def edge() -> float:
        return softness * log_uniform(rng, 0.7, 3.5)

    def specks(count: SupportsIndex, hu: tuple[float, float], largest: float, within: Floats | None = None) -> None:
        for _ in range(count):
            radius = log_uniform(rng, 0.6, largest)
            radii = radius * log_uniform(rng, 1, 2 if rng.random() < 0.6 else 9), radius
            canvas.ellipse(_place(rng), radii, rng.uniform(*hu), angle=rng.uniform(0, 4), edge=edge(), within=within)

    canvas.hu[:] = tissue(rng.uniform(-120, -85), 5)
    strands = depth_above(random_field(SIZE, 25, rng, log_uniform(rng, 1, 3)), 0)
    canvas.blend(
        coverage(-np.abs(strands) + np.float32(0.6), edge()) * np.clip(0.3 * grains[3] + 0.15 * grains[2], 0, 1), 40
    )
    specks(rng.integers(20, 140), (-70, 140), 3)

    for _ in range(rng.integers(2, 14)):  # muscles, marbled with fat, between planes of it
        marbling = random_field(SIZE, log_uniform(rng, 3, 9), rng, log_uniform(rng, 1, 5)) + 0.6 * grains[3]
        muscle = tissue(rng.uniform(35, 70), 4) - np.clip(35 * (marbling - rng.uniform(0.3, 2.5)), 0, 130)
        centre, radii, angle = _place(rng), (log_uniform(rng, 20, 90), log_uniform(rng, 5, 40)), rng.uniform(0, 4)
        gap = rng.uniform(0, 3)
        canvas.ellipse(centre, (radii[0] + gap, radii[1] + gap), rng.uniform(-100, -20), angle=angle, edge=edge())
        canvas.ellipse(centre, radii, muscle, angle=angle, edge=edge())

    for _ in range(rng.integers(1, 5)):  # solid organs, with their vessels and cortex
        hu = rng.uniform(20, 190)
        radii = log_uniform(rng, 25, 120), log_uniform(rng, 20, 80)
        organ = coverage(canvas.depth(_place(rng), radii, rng.uniform(0, 4)), edge())
        canvas.blend(organ, tissue(hu, log_uniform(rng, 1, 6)))
        specks(rng.integers(0, 60), (hu - 30, hu + 90), 5, organ)
        if rng.random() < 0.3:
            lobes = coverage(depth_above(random_field(SIZE, log_uniform(rng, 12, 40), rng), 0.3), 2 * edge())
            canvas.blend(organ * lobes, hu + rng.choice([-1, 1]) * log_uniform(rng, 8, 90))

    for _ in range(rng.integers(0, 16)):  # bowel and large vessels: a wall around fluid, contrast or gas
        centre, radius, angle = _place(rng), log_uniform(rng, 4, 20), rng.uniform(0, 4)
        radii, wall = (radius * log_uniform(rng, 1, 2.5), radius), rng.uniform(1, 3.5)
        canvas.ellipse(centre, radii, tissue(rng.uniform(30, 130), 8), angle=angle, edge=edge())
        lumen = tissue(rng.choice([AIR_HU, -200, 15, 40, 160, 260]), log_uniform(rng, 1, 30))
        canvas.ellipse(centre, (radii[0] - wall, radii[1] - wall), lumen, angle=angle, edge=edge())

    if rng.random() < (0.45 if lung_detail else 0.35):
        radii = log_uniform(rng, 50, 150), log_uniform(rng, 40, 100)
        lung = coverage(canvas.depth(_place(rng), radii, rng.uniform(0, 4)), edge())
        canvas.blend(lung, tissue(rng.uniform(-930, -740), log_uniform(rng, 6, 25)))
        specks(250, (-800, -450), 1.6, lung)
        specks(50, (-500, 150), 3.5, lung)
        if lung_detail:
            fissures = np.abs(depth_above(random_field(SIZE, log_uniform(rng, 40, 120), rng), 0))
            canvas.blend(lung * coverage(np.float32(0.5) - fissures, softness) * log_uniform(rng, 0.04, 0.4), 40)

    for _ in range(rng.integers(0, 6)):  # bone: a cortex around trabeculae
        centre, radius, angle = _place(rng), log_uniform(rng, 4, 28), rng.uniform(0, 4)
        radii, cortex = (radius * log_uniform(rng, 1, 3.5), radius), rng.uniform(1, 3.5)
        canvas.ellipse(centre, radii, tissue(rng.uniform(400, 1200), 80), angle=angle, edge=edge())
        marrow = tissue(rng.uniform(80, 350), log_uniform(rng, 15, 60))
        canvas.ellipse(centre, (radii[0] - cortex, radii[1] - cortex), marrow, angle=angle, edge=edge())
    specks(rng.integers(0, 4), (200, 3000 if rng.random() < 0.2 else 700), 3)

    if rng.random() < 0.45:  # the skin, the air and the table
        centre, radii = _place(rng), (log_uniform(rng, 110, 250), log_uniform(rng, 110, 250))
        depth = canvas.depth(centre, radii)
        canvas.blend(coverage(2.5 - depth, softness), rng.uniform(-20, 60))
        canvas.blend(coverage(-depth, softness), AIR_HU)
        canvas.blend(coverage(1 - np.abs(depth + rng.uniform(8, 50))), rng.uniform(-800, 200))
    return np.maximum(canvas.hu, AIR_HU)


def _place(rng: np.random.Generator) -> Point:
    return rng.uniform(0, SIZE), rng.uniform(0, SIZE)


def log_uniform(rng: np.random.Generator, lowest: float, highest: float) -> float:
    """A value drawn evenly on a logarithmic scale."""
    return float(lowest * (highest / lowest) ** rng.random())
