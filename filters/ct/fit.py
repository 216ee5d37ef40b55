"""Fitting the adaptive method's database, by gradient descent on the error of the finished image."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from quietscan.filters.ct import kernels
from quietscan.filters.ct.adaptive import MARGIN, Lookup, PatchGrid
from quietscan.filters.ct.arrays import Floats
from quietscan.filters.ct.database import Database
from quietscan.filters.ct.kernels import PATCH, STRIDE
from quietscan.filters.ct.matmul import COLUMN_MULTIPLE
from quietscan.filters.ct.noise import TEXTURE_FEATURES, NoiseMap, map_noise
from quietscan.filters.ct.roulette import patch_sd
from quietscan.filters.ct.scenes import Example

CELLS, KEY_LENGTH = 64, 64
CROP, CROPS_PER_STEP = 16 * STRIDE, 6
LESION_COST = 3.0  # how much more an error costs inside a lesion
MATRICES = ("analysis", "synthesis", "embedding", "keys", "spectra")


@dataclass(frozen=True)
class Lesson:
    """An example as the fit needs it."""

    noisy: Floats
    noise: Floats
    cost: Floats  # of a squared error at each pixel
    noise_map: NoiseMap


def prepare(examples: Iterable[Example]) -> list[Lesson]:
    lessons = []
    for example in examples:
        # Errors in air matter less, and those in quiet images, where there is little to gain, are not blown up.
        tissue = np.where(ndimage.uniform_filter(example.clean, 5) < -960, 0.3, 1)
        cost = tissue * (1 + LESION_COST * example.lesions) / (example.sigma_hu**2 + 8**2)
        noise_map = map_noise(example.noisy, np.zeros(example.noisy.shape, bool))
        lessons.append(Lesson(example.noisy, example.noisy - example.clean, cost.astype(np.float32), noise_map))
    return lessons


def first_guess(lessons: list[Lesson], rng: np.random.Generator) -> Database:
    """Cosine components, and cells that hold the spectra of clean patches drawn by roulette wheel."""
    cosines = fft.dct(np.eye(PATCH), axis=0, norm="ortho")
    analysis = np.kron(cosines, cosines)
    spectra = []
    for index in rng.integers(len(lessons), size=CELLS):
        lesson = lessons[index]
        clean = (lesson.noisy - lesson.noise) / lesson.noise_map.sigma_hu.mean()
        wheel = np.minimum(patch_sd(clean, PATCH), 2) + 1e-6
        corner = np.unravel_index(rng.choice(wheel.size, p=wheel.ravel() / wheel.sum()), wheel.shape)
        patch = sliding_window_view(clean, (PATCH, PATCH))[corner]
        spectra.append(np.log(0.03 + (analysis @ (patch - patch.mean()).ravel()) ** 2))
    taper = np.log(np.sin(np.pi * (np.arange(PATCH) + 0.5) / PATCH))
    arrays = {
        "analysis": analysis,
        "synthesis": analysis.T,
        "embedding": rng.normal(0, 0.7 / PATCH, (KEY_LENGTH, PATCH**2)),
        "embedding_noise": rng.normal(0, 0.1, (KEY_LENGTH, TEXTURE_FEATURES + 2)),
        "keys": rng.normal(0, 0.5 / np.sqrt(KEY_LENGTH), (CELLS, KEY_LENGTH)),
        "spectra": np.transpose(spectra) - 1,
        "spectra_noise": np.zeros((PATCH**2, TEXTURE_FEATURES + 2)),
        "evidence": np.full((PATCH**2, 1), 0.8),
        "window": (taper[:, None] + taper).reshape(-1, 1),
    }
    return Database("adaptive", {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()})


def fit(
    start: Database,
    lessons: list[Lesson],
    rng: np.random.Generator,
    steps: int,
    rate: float,
    on_step: Callable[[float], None] = lambda loss: None,
) -> Database:
    """Improve a database by Adam, with a learning rate that warms up and then falls to nothing."""
    arrays = {name: array.copy() for name, array in start.arrays.items()}
    optimisers = {name: _Adam(array.shape) for name, array in arrays.items()}
    grid = PatchGrid(CROPS_PER_STEP * CROP // STRIDE, CROP // STRIDE)
    lookup = Lookup(arrays, grid.patches)
    for step in range(steps):
        loss, slopes = gradients(lookup, grid, draw_batch(lessons, rng))
        pace = rate * min((step + 1) / 100, 1, 1.5 * (1 - step / steps))
        for name, slope in slopes.items():
            arrays[name] -= pace * PACES[name] * optimisers[name].direction(slope)
        on_step(loss)
    return Database("adaptive", arrays)


PACES = {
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


@dataclass(frozen=True)
class Batch:
    """Crops of lessons, one below another, with the noise map at each patch."""

    noisy: Floats
    noise: Floats
    cost: Floats
    sigma_hu: Floats
    texture: Floats


def draw_batch(lessons: list[Lesson], rng: np.random.Generator) -> Batch:
    rows, columns = PatchGrid(CROP // STRIDE, CROP // STRIDE).centres()
    noisy, noise, cost, sigma_hu, texture = [], [], [], [], []
    for index in rng.integers(len(lessons), size=CROPS_PER_STEP):
        lesson = lessons[index]
        top, left = (rng.integers(side - CROP + 1) for side in lesson.noisy.shape)
        crop = np.s_[top : top + CROP, left : left + CROP]
        tiles = lesson.noise_map.tiles_at(rows + top, columns + left)
        noisy.append(lesson.noisy[crop])
        noise.append(lesson.noise[crop])
        cost.append(np.zeros((CROP, CROP), np.float32))
        cost[-1][MARGIN:-MARGIN, MARGIN:-MARGIN] = lesson.cost[crop][MARGIN:-MARGIN, MARGIN:-MARGIN]
        sigma_hu.append(lesson.noise_map.sigma_hu.take(tiles))
        texture.append(lesson.noise_map.texture.reshape(TEXTURE_FEATURES, -1).take(tiles, axis=1))
    return Batch(np.vstack(noisy), np.vstack(noise), np.vstack(cost), np.hstack(sigma_hu), np.hstack(texture))


def gradients(lookup: Lookup, grid: PatchGrid, batch: Batch) -> tuple[float, Mapping[str, Floats]]:
    """The batch's mean cost and its slope for each array: `Lookup.match` and the blend, run backwards.

    The consistency weights are taken as given, apart from their window.
    """
    arrays, count, starts = lookup.arrays, grid.patches, grid.starts()
    planes, sigma_hu = grid.deal(batch.noisy), batch.sigma_hu[:count]
    lookup.match(planes, starts, sigma_hu, batch.texture[:, :count])
    total, weight = np.zeros_like(planes), np.full_like(planes, 1e-20)
    kernels.scatter(lookup.removed, lookup.weights, sigma_hu, starts, total, weight)
    found = total / weight
    error, cost = found - grid.deal(batch.noise), grid.deal(batch.cost) / np.float32(planes.size)

    def at_patches(values: Floats) -> Floats:
        return sliding_window_view(np.pad(values, (0, COLUMN_MULTIPLE)), lookup.patches.shape[1])[starts]

    pull = at_patches(2 * cost * error / weight)
    pull *= lookup.weights
    d_removed = pull * batch.sigma_hu
    d_window = np.einsum("pn,pn->p", d_removed, lookup.removed) - np.einsum("pn,pn->p", pull, at_patches(found))
    d_components = arrays["synthesis"].T @ d_removed
    d_ratio = lookup.noise_share - 1
    d_ratio *= lookup.noise
    d_ratio *= d_components
    d_likeness = arrays["spectra"].T @ d_ratio
    d_likeness -= np.einsum("kn,kn->n", d_likeness, lookup.likeness)
    d_likeness *= lookup.likeness
    d_query = arrays["keys"].T @ d_likeness
    d_query *= lookup.query > 0
    d_magnitudes = arrays["embedding"].T @ d_query
    d_magnitudes += arrays["evidence"] * d_ratio
    d_components *= lookup.noise_share
    d_components += 2 * d_magnitudes * lookup.components / (1 + lookup.components**2)
    return float(cost @ error**2), {
        "analysis": d_components @ lookup.patches.T,
        "synthesis": d_removed @ lookup.noise.T,
        "embedding": d_query @ lookup.magnitudes.T,
        "embedding_noise": d_query @ lookup.context.T,
        "keys": d_likeness @ lookup.query.T,
        "spectra": d_ratio @ lookup.likeness.T,
        "spectra_noise": d_ratio @ lookup.context.T,
        "evidence": np.einsum("cn,cn->c", d_ratio, lookup.magnitudes)[:, None],
        "window": d_window[:, None],
    }


class _Adam:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.mean, self.square, self.steps = np.zeros(shape, np.float32), np.zeros(shape, np.float32), 0

    def direction(self, slope: Floats) -> Floats:
        self.steps += 1
        self.mean += 0.1 * (slope - self.mean)
        self.square += max(0.01, 1 / self.steps) * (slope**2 - self.square)
        direction: Floats = self.mean / (np.sqrt(self.square) + 1e-12)
        return direction
