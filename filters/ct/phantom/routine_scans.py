"""Simulated routine-dose scans, from which the paper method's built-in database is sampled.

That method can only return patches that it holds, and it distorts any strong edge of a kind that it lacks. So these
scans add what `random_anatomy` has too little of: skin, pleura, lung, thin bone, the table, and plain material of every
density. They keep a routine scan's noise, as a site's own would.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np

from ..arrays import Floats
from .canvas import Canvas, coverage, depth_above, random_field
from .scanner import Kernel, fbp_noise
from .scenes import AIR_HU, LOWEST_HU, SIZE, random_anatomy

SIDE = SIZE // 2
MARGIN = 3  # a kernel's blur wraps around the image, so this much is cut from each side
HIGHEST_HU = 3071.0  # the top of CT's 12-bit scale


def routine_scans(rng: np.random.Generator) -> Iterator[Floats]:
    """Small scans in HU without end, under kernels from smooth to sharp."""
    for scene in _scenes(rng):
        kernel = Kernel(rng.uniform(0.28, 0.7), rng.uniform(2, 3.5), rng.uniform(0, 1.2) * (rng.random() < 0.15))
        noise = rng.uniform(2, 18) * fbp_noise(scene.shape, kernel, rng, views=SIDE)
        yield np.clip(kernel.blur(scene) + noise, LOWEST_HU, HIGHEST_HU)[MARGIN:-MARGIN, MARGIN:-MARGIN]


def _scenes(rng: np.random.Generator) -> Iterator[Floats]:
    for turn in count():
        for half in np.vsplit(random_anatomy(rng), 2):
            for quarter in np.hsplit(half, 2):
                yield _body(quarter, rng)
        if turn % 2 == 0:
            yield _table(rng)
        if turn % 6 == 0:
            yield _every_density(rng)


def _body(anatomy: Floats, rng: np.random.Generator) -> Floats:
    canvas = Canvas(SIDE, 0)
    canvas.hu[:] = anatomy
    for _ in range(20):  # calcifications, and vessels filled with contrast
        _add_speck(canvas, rng.uniform(0.7, 2.2), rng.uniform(120, 500), rng)
    for add, chance in ((_add_bones, 0.7), (_add_implants, 0.1), (_add_lung, 0.6), (_add_skin, 0.6)):
        if rng.random() < chance:
            add(canvas, rng)
    return canvas.hu


def _add_bones(canvas: Canvas, rng: np.random.Generator) -> None:
    """Ribs, plates and processes: a cortex of changing thickness and density, around marrow."""
    inside = depth_above(random_field(SIDE, rng.uniform(18, 40), rng, rng.uniform(1, 3)), 1.2)
    edge, trabeculae = _varying(0.7, 3, rng), rng.uniform(10, 60) * random_field(SIDE, 3, rng)
    canvas.blend(coverage((inside + 4) / edge), _varying(-40, 90, rng))
    canvas.blend(coverage(inside / edge), _varying(300, 1600, rng))
    canvas.blend(coverage((inside - _varying(1, 5, rng)) / edge), _varying(50, 400, rng) + trabeculae)


def _add_implants(canvas: Canvas, rng: np.random.Generator) -> None:
    """Metal, teeth, dense contrast and the rods of a test phantom."""
    for _ in range(4):
        _add_speck(canvas, rng.uniform(1, 6), rng.uniform(600, 1.2 * HIGHEST_HU), rng)


def _add_lung(canvas: Canvas, rng: np.random.Generator) -> None:
    """Lung with its pleura, fissures, vessels and small nodules."""
    lung = Canvas(SIDE, 0)
    lung.hu[:] = _varying(-950, -700, rng) + rng.uniform(4, 20) * random_field(SIDE, 3, rng)
    from_fissure = np.abs(depth_above(random_field(SIDE, 25, rng), 0))
    lung.hu += coverage(np.float32(0.7) - from_fissure) * _varying(20, 200, rng)
    for _ in range(140):
        radius = 0.6 + rng.exponential(0.5)
        _add_speck(lung, radius, min(-800 + rng.exponential(150) * radius, 200), rng)
    inside = depth_above(random_field(SIDE, 90, rng), 0)
    canvas.blend(coverage((inside + _varying(0, 8, rng)) / 2), _varying(-80, 130, rng))
    canvas.blend(coverage(inside / _varying(0.7, 5, rng)), lung.hu)


def _add_skin(canvas: Canvas, rng: np.random.Generator) -> None:
    """Air behind a winding surface, with skin and then fat beneath it."""
    outside, edge = depth_above(random_field(SIDE, 90, rng), 1), _varying(0.7, 3.5, rng)
    canvas.blend(coverage(outside + _varying(0, 14, rng)), _varying(-125, -80, rng))
    canvas.blend(coverage((outside + _varying(1, 4, rng)) / edge), _varying(-30, 110, rng))
    canvas.blend(coverage(outside / edge), AIR_HU)


def _add_speck(canvas: Canvas, radius: float, hu: float, rng: np.random.Generator) -> None:
    """Round, or drawn out like a vessel that runs in the slice's plane."""
    length = radius * (rng.uniform(1, 1.4) if rng.random() < 0.7 else rng.uniform(2, 6))
    centre = rng.uniform(0, SIDE), rng.uniform(0, SIDE)
    canvas.ellipse(centre, (length, radius), hu, angle=rng.uniform(0, np.pi), edge=rng.uniform(0.8, 2))


def _table(rng: np.random.Generator) -> Floats:
    """The shells of tables and head rests: thin arcs that open upwards, with air or foam between them."""
    centre, apart = np.reshape([rng.uniform(-2 * SIDE, 0), rng.uniform(0, SIDE)], (2, 1, 1)), 24
    radius = np.hypot(*(np.indices((SIDE, SIDE)) - centre)).astype(np.float32)
    canvas = Canvas(SIDE, 0)
    canvas.hu[:] = _varying(AIR_HU, -880, rng)
    from_shell = np.abs(radius % apart - apart / 2)
    canvas.blend(coverage(_varying(0.4, 2.8, rng) - from_shell), _varying(-400, 700, rng))
    return canvas.hu


def _every_density(rng: np.random.Generator) -> Floats:
    """A gentle slope through a wide range of HU. Without it, plain regions would drift to the nearest common tissue."""
    lowest, highest = (AIR_HU, 600) if rng.random() < 0.6 else (300, HIGHEST_HU)
    field = random_field(SIDE, 200, rng)
    return np.asarray(np.interp(field, (field.min(), field.max()), (lowest, highest)), np.float32)


def _varying(lowest: float, highest: float, rng: np.random.Generator) -> Floats:
    """A quantity that drifts across the image, between two limits."""
    return np.asarray(lowest + (highest - lowest) * (1 + np.tanh(0.8 * random_field(SIDE, 30, rng))) / 2, np.float32)
