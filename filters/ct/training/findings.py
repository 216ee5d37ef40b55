"""Faint findings that are added to training examples: specks, lines and discs. Lengths are in pixels."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import fft

from ..arrays import Floats
from ..phantom.scenes import log_uniform

SIDE = 24
SHAPES = 4000
# How far a matched filter sees a finding above the noise, in SDs: from the limit of visibility to plain.
SIGNAL_TO_NOISE = (3.0, 7.0)


@dataclass(frozen=True)
class Shape:
    template: Floats  # SIDE × SIDE, of norm 1
    power: Floats  # its share at each frequency


def power_spectrum(squares: Floats) -> Floats:
    """Of each SIDE × SIDE square; for white noise, its variance at every frequency."""
    return np.asarray(np.abs(fft.fft2(squares, norm="ortho")) ** 2, np.float32)


def draw_finding(noise_power: Floats, rng: np.random.Generator) -> tuple[Floats, float]:
    """A template, and the multiple of it that is faintly to plainly visible in noise of this power spectrum."""
    shape = _shapes()[rng.integers(SHAPES)]
    return shape.template, log_uniform(rng, *SIGNAL_TO_NOISE) * float(np.vdot(shape.power, noise_power)) ** 0.5


@cache
def _shapes() -> list[Shape]:
    rng = np.random.default_rng(0)
    templates = (_random_template(rng) for _ in range(SHAPES))
    return [Shape(template, power_spectrum(template)) for template in templates]


def _random_template(rng: np.random.Generator) -> Floats:
    """Calcifications, nodules, fissures and vessels are nearly all bright. A larger lesion is as often dark."""
    down, across = np.indices((SIDE, SIDE)) - (SIDE - 1) / 2 - rng.uniform(-3, 3, (2, 1, 1))
    angle, kind = rng.uniform(0, np.pi), rng.random()
    along, aside = down * np.cos(angle) + across * np.sin(angle), across * np.cos(angle) - down * np.sin(angle)
    if kind < 0.52:
        distance, bright = np.hypot(along / log_uniform(rng, 1, 1.3), aside), 0.95
        profile = 0.5 ** np.square(2 * distance / log_uniform(rng, 1.8, 4.5))
    elif kind < 0.72:
        distance, bright = np.hypot(np.maximum(np.abs(along) - rng.uniform(3, 9), 0), aside), 0.9
        profile = 0.5 ** np.square(2 * distance / log_uniform(rng, 1.2, 3))
    else:
        distance, bright = np.hypot(along, aside), 0.5
        profile = 1 - np.tanh((distance - log_uniform(rng, 3.5, 14) / 2) / 0.9)
    profile[profile < 1e-6] = 0  # subnormal numbers are slow
    return np.asarray(profile / np.linalg.norm(profile) * (1 if rng.random() < bright else -1), np.float32)
