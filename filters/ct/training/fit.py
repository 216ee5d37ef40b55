"""Fitting the adaptive method's network by gradient descent."""

from collections.abc import Iterable

import numpy as np
from scipy import fft
from threadpoolctl import threadpool_limits

from ..adaptive.grid import STRIDE
from ..adaptive.kernels import PATCH
from ..adaptive.network import CONTEXT, Network
from ..arrays import Floats
from ..database import Database
from .examples import BATCH_GRID, TrainingExample, draw_batch
from .loss import loss_and_gradients

CODEBOOK_ENTRIES, KEY_LENGTH = 32, 48
SPECK_SD_PIXELS = (1.2, 2.0)
# Each array's learning rate, relative to the others'.
RELATIVE_RATES = {
    "analysis": 0.3,
    "synthesis": 0.1,
    "offsets": 2.0,
    "embedding": 1.0,
    "embedding_noise": 2.0,
    "keys": 1.0,
    "spectra": 8.0,
    "spectra_noise": 2.0,
    "evidence": 1.0,
}
# Without decay these grow for as long as the fit lasts, and the network gets worse.
DECAYING, WEIGHT_DECAY = ("embedding", "embedding_noise", "keys", "spectra"), 0.1


def _window() -> Floats:
    """A weight for each pixel of a patch, under which overlapping patches sum to one image."""
    taper = np.sin(np.pi * (np.arange(PATCH) + 0.5) / PATCH).reshape(-1, STRIDE)
    taper /= taper.sum(axis=0)
    return np.outer(taper, taper).ravel()


def first_guess(rng: np.random.Generator) -> Database:
    """The components start as a patch's cosines, and as specks at each of its central pixels."""
    basis = fft.dct(np.eye(PATCH), axis=0, norm="ortho")
    cosines = np.kron(basis, basis)
    pixels, middles = np.indices((PATCH, PATCH)).reshape(2, 1, -1), np.indices((STRIDE, STRIDE)).reshape(2, -1, 1)
    squared = np.square(pixels - middles - (PATCH - STRIDE) // 2).sum(axis=0)
    specks = np.vstack([np.exp(-0.5 * squared / sd**2) for sd in SPECK_SD_PIXELS])
    specks *= 0.7 / np.linalg.norm(specks, axis=1, keepdims=True)
    components = len(cosines) + len(specks)

    spectra_noise = np.zeros((components, CONTEXT))
    spectra_noise[:, -1] = -2  # most of a component is noise, until its size says otherwise
    arrays = {
        "analysis": np.vstack([cosines, specks]),
        "synthesis": np.vstack([cosines * _window(), -0.05 * specks]).T,
        "offsets": np.arange(components)[:, None] >= len(cosines),
        "embedding": rng.normal(0, 0.7 / np.sqrt(components), (KEY_LENGTH, components)),
        "embedding_noise": rng.normal(0, 0.1, (KEY_LENGTH, CONTEXT)),
        "keys": rng.normal(0, 1 / np.sqrt(KEY_LENGTH), (CODEBOOK_ENTRIES, KEY_LENGTH)),
        "spectra": rng.normal(0, 0.05, (components, CODEBOOK_ENTRIES)),
        "spectra_noise": spectra_noise,
        "evidence": np.full((components, 1), 0.8),
    }
    return Database("adaptive", {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()})


def fit(
    start: Database, examples: list[TrainingExample], rng: np.random.Generator, progress: Iterable[float], rate: float
) -> Database:
    """Take a step for each value of `progress`, which runs from 0 to 1. The rate warms up, then falls to nothing."""
    arrays = {name: array.copy() for name, array in start.arrays.items()}
    optimisers = {name: _Optimiser(array) for name, array in arrays.items()}
    network = Network(arrays, BATCH_GRID.patches)
    with threadpool_limits(1):
        for step, done in enumerate(progress, start=1):
            learning_rate = rate * min(step / 100, 1, 1.25 * (1 - done))
            for name, gradient in loss_and_gradients(network, draw_batch(examples, rng))[1].items():
                if name in DECAYING:
                    arrays[name] *= float(1 - learning_rate * WEIGHT_DECAY)
                arrays[name] -= float(learning_rate * RELATIVE_RATES[name]) * optimisers[name].direction(gradient)
    # Bright specks are kept more than dark ones, which would raise the mean HU unless every component summed to zero.
    arrays["synthesis"] -= np.outer(_window() / STRIDE**2, arrays["synthesis"].sum(axis=0))
    return Database("adaptive", arrays)


class _Optimiser:
    """Momentum, made orthogonal for a matrix (Muon) and scaled element by element for anything thinner (Adam)."""

    def __init__(self, like: Floats) -> None:
        self.mean, self.square, self.steps = np.zeros_like(like), np.zeros_like(like), 0

    def direction(self, gradient: Floats) -> Floats:
        self.steps += 1
        self.mean += 0.08 * (gradient - self.mean)
        if min(gradient.shape) < 32:
            self.square += max(0.01, 1 / self.steps) * (gradient**2 - self.square)
            return np.asarray(self.mean / (np.sqrt(self.square) + 1e-12), np.float32)
        tall = gradient.shape[0] > gradient.shape[1]
        wide = self.mean + 0.08 * (gradient - self.mean)
        wide = (wide.T if tall else wide) / (np.linalg.norm(wide) + 1e-20)
        for _ in range(5):  # Newton-Schulz steps, which take every singular value close to 1
            gram = wide @ wide.T
            wide = 3.4445 * wide + (2.0315 * gram @ gram - 4.775 * gram) @ wide
        return np.asarray((wide.T if tall else wide) * (0.25 * max(gradient.shape) ** 0.5), np.float32)
