"""Fitting the adaptive method's database, by gradient descent on the error of the finished image."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft
from threadpoolctl import threadpool_limits

from ..adaptive import kernels
from ..adaptive.kernels import PATCH
from ..adaptive.method import Lookup
from ..arrays import Floats
from ..database import CONTEXT, Database
from .examples import BATCH_GRID, Batch, TrainingExample, draw_batch
from .roulette import patch_sd

CODEBOOK_ENTRIES, KEY_LENGTH = 32, 32
# A filter that treats a faint lesion better when the noise happens to favour it makes lesions harder to detect.
# So among patches with only faint detail, it costs this much to vary the share of a component that is removed,
# for components below about this frequency (cycles a pixel). The filter is then nearly linear on them.
LINEARITY_PENALTY, DETECTION_BAND = 2000.0, 0.15
# Each array's learning rate, relative to the others'.
RELATIVE_RATES = {
    "analysis": 0.3,
    "synthesis": 0.15,
    "embedding": 1.0,
    "embedding_noise": 2.0,
    "keys": 1.0,
    "spectra": 8.0,
    "spectra_noise": 2.0,
    "evidence": 1.0,
    "window": 1.0,
}


def first_guess(examples: list[TrainingExample], rng: np.random.Generator) -> Database:
    """Cosine components, and cells that hold the spectra of clean patches drawn by roulette wheel."""
    cosines = fft.dct(np.eye(PATCH), axis=0, norm="ortho")
    analysis = np.kron(cosines, cosines)
    spectra = []
    for index in rng.integers(len(examples), size=CODEBOOK_ENTRIES):
        example = examples[index]
        clean = (example.noisy - example.noise) / example.noise_map.sigma_hu.mean()
        wheel = np.minimum(patch_sd(clean, PATCH), 2) + 1e-6  # capped, or every cell would be an edge of bone or air
        corner = np.unravel_index(rng.choice(wheel.size, p=wheel.ravel() / wheel.sum()), wheel.shape)
        patch = sliding_window_view(clean, (PATCH, PATCH))[corner]
        spectra.append(np.log(0.03 + (analysis @ (patch - patch.mean()).ravel()) ** 2))
    taper = np.log(np.sin(np.pi * (np.arange(PATCH) + 0.5) / PATCH))
    arrays = {
        "analysis": analysis,
        "synthesis": analysis.T,
        "embedding": rng.normal(0, 0.7 / PATCH, (KEY_LENGTH, PATCH**2)),
        "embedding_noise": rng.normal(0, 0.1, (KEY_LENGTH, CONTEXT)),
        "keys": rng.normal(0, 0.5 / np.sqrt(KEY_LENGTH), (CODEBOOK_ENTRIES, KEY_LENGTH)),
        "spectra": np.transpose(spectra) - 1,
        "spectra_noise": np.zeros((PATCH**2, CONTEXT)),
        "evidence": np.full((PATCH**2, 1), 0.8),
        "window": (taper[:, None] + taper).reshape(-1, 1),
    }
    return Database("adaptive", {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()})


def fit(
    start: Database,
    examples: list[TrainingExample],
    rng: np.random.Generator,
    progress: Iterable[float],
    rate: float,
    linearity_penalty: float = LINEARITY_PENALTY,
) -> Database:
    """Take a step for each value of `progress`, which runs from 0 to 1. The rate warms up, then falls to nothing."""
    arrays = {name: array.copy() for name, array in start.arrays.items()}
    optimisers = {name: _Optimiser(array) for name, array in arrays.items()}
    lookup = Lookup(arrays, BATCH_GRID.patches)
    with threadpool_limits(1):
        for step, done in enumerate(progress, start=1):
            learning_rate = rate * min(step / 100, 1, 1.5 * (1 - done))
            for name, gradient in gradients(lookup, draw_batch(examples, rng), linearity_penalty)[1].items():
                arrays[name] -= float(learning_rate * RELATIVE_RATES[name]) * optimisers[name].direction(gradient)
    return Database("adaptive", arrays)


def gradients(lookup: Lookup, batch: Batch, linearity_penalty: float) -> tuple[float, dict[str, Floats]]:
    """The batch's mean cost, and its gradient for each array: `Lookup.match` and the blend, run backwards.

    The gradients include the cost of unsteadiness. The consistency weights are taken as given, but for their window.
    """
    arrays, grid = lookup.arrays, BATCH_GRID
    planes, starts, sigma_hu = grid.polyphase_split(batch.noisy), grid.starts(), batch.sigma_hu[: grid.patches]
    lookup.match(planes, starts, sigma_hu, batch.textures, np.arange(grid.patches))
    total, weight = np.zeros_like(planes), np.full_like(planes, 1e-20)
    kernels.scatter(lookup.removed, lookup.weights, sigma_hu, starts, total, weight)
    found = total / weight
    error, cost = found - grid.polyphase_split(batch.noise), grid.polyphase_split(batch.cost) / planes.size

    def at_patches(values: Floats) -> Floats:
        spare = len(batch.sigma_hu) - grid.patches
        return sliding_window_view(np.pad(values, (0, spare)), len(batch.sigma_hu))[starts]

    pull = at_patches(np.asarray(2 * cost * error / weight, np.float32))
    pull *= lookup.weights
    d_removed = pull * batch.sigma_hu
    d_window = np.einsum("pn,pn->p", d_removed, lookup.removed) - np.einsum("pn,pn->p", pull, at_patches(found))
    d_components = arrays["synthesis"].T @ d_removed
    d_ratio = _linearity_gradient(lookup, batch.faint, linearity_penalty)
    d_ratio += d_components * lookup.components
    d_ratio *= lookup.noise_share
    d_ratio *= lookup.noise_share - 1
    d_attention = arrays["spectra"].T @ d_ratio
    d_attention -= np.einsum("kn,kn->n", d_attention, lookup.attention)
    d_attention *= lookup.attention
    d_query = arrays["keys"].T @ d_attention
    d_query *= lookup.query > 0
    d_magnitudes = arrays["embedding"].T @ d_query
    d_magnitudes += arrays["evidence"] * d_ratio
    d_components *= lookup.noise_share
    d_components += 2 * d_magnitudes * lookup.components / (1 + lookup.components**2)
    return float(np.sum(cost * error**2, dtype=float)), {
        "analysis": d_components @ lookup.patches.T,
        "synthesis": d_removed @ lookup.noise.T,
        "embedding": d_query @ lookup.magnitudes.T,
        "embedding_noise": d_query @ lookup.context.T,
        "keys": d_attention @ lookup.query.T,
        "spectra": d_ratio @ lookup.attention.T,
        "spectra_noise": d_ratio @ lookup.context.T,
        "evidence": np.einsum("cn,cn->c", d_ratio, lookup.magnitudes)[:, None],
        "window": d_window[:, None],
    }


def _linearity_gradient(lookup: Lookup, faint: Floats, linearity_penalty: float) -> Floats:
    """Its cost's gradient for each noise share: the share's distance from the mean over the crop's faint patches."""
    arrays = lookup.arrays
    shapes = (arrays["synthesis"] * np.exp(arrays["window"] - arrays["window"].max())).T.reshape(-1, PATCH, PATCH)
    in_band = np.exp(-((fft.fftfreq(PATCH) / DETECTION_BAND) ** 2))
    power = np.abs(fft.fft2(shapes, norm="ortho")) ** 2 @ in_band @ in_band * np.sum(arrays["analysis"] ** 2, axis=1)

    share = lookup.noise_share.reshape(-1, *faint.shape)
    usual = np.einsum("cbn,bn->cb", share, faint) / (faint.sum(axis=1) + 1e-6)
    gradient: Floats = ((share - usual[..., None]) * faint).reshape(len(share), -1)
    gradient *= (linearity_penalty / (BATCH_GRID.height * BATCH_GRID.width) * power).astype(np.float32)[:, None]
    return gradient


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
