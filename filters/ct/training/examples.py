"""What the adaptive method is trained on: examples, what each pixel's error costs, and batches of crops from them."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..adaptive.grid import PatchGrid
from ..adaptive.kernels import PATCH
from ..adaptive.method import MARGIN
from ..adaptive.noise_map import TEXTURE_FEATURES, NoiseMap, map_noise
from ..arrays import Floats
from ..phantom.scenes import Example
from .findings import SIDE, draw_finding, power_spectrum

CELLS = 2  # each way: the middle of a crop is cut into squares, each with room for one finding
MIDDLE = CELLS * SIDE
CROP, CROPS_PER_BATCH = MIDDLE + 2 * MARGIN, 6
BATCH_GRID = PatchGrid(CROPS_PER_BATCH * CROP, CROP, PATCH)
CHANCE_OF_FINDING = 0.5
# An error costs most in soft tissue, which is read in the narrowest window. HU: the relative cost.
COST_BY_TISSUE = {-970: 0.15, -950: 0.35, -300: 0.35, -180: 1.0, 260: 1.0, 450: 0.35}
QUIET_HU = 5.0  # errors count in noise SDs, but for less below this noise, where there is little to gain


@dataclass(frozen=True)
class TrainingExample:
    noisy: Floats
    noise: Floats
    cost: Floats  # of a squared error at each pixel
    sigma_hu: Floats  # the true noise SD, at every SIDE-th pixel
    noise_power: Floats  # the spectrum of the noise divided by that
    noise_map: NoiseMap


@dataclass(frozen=True)
class Batch:
    """Crops of examples, one below another, with findings added."""

    noisy: Floats
    # For the middle of each crop:
    noise: Floats
    cost: Floats
    findings: Floats  # (crops, CELLS, SIDE, CELLS, SIDE): in each cell, a template whose norm is 1 / the noise SD
    # For each patch of BATCH_GRID:
    sigma_hu: Floats
    textures: Floats


def prepare(example: Example) -> TrainingExample:
    noise = example.noisy - example.clean
    by_tissue = np.interp(ndimage.uniform_filter(example.clean, 5), list(COST_BY_TISSUE), list(COST_BY_TISSUE.values()))
    rows, columns = (side // SIDE for side in noise.shape)
    levelled = (noise / example.sigma_hu)[: rows * SIDE, : columns * SIDE]
    return TrainingExample(
        example.noisy,
        noise,
        np.asarray(by_tissue / (example.sigma_hu**2 + QUIET_HU**2), np.float32),
        example.sigma_hu[SIDE // 2 :: SIDE, SIDE // 2 :: SIDE].copy(),
        power_spectrum(levelled.reshape(rows, SIDE, columns, SIDE).swapaxes(1, 2)).mean(axis=(0, 1)),
        map_noise(example.noisy, np.zeros(noise.shape, bool)),
    )


def draw_batch(examples: list[TrainingExample], rng: np.random.Generator) -> Batch:
    rows, columns = PatchGrid(CROP, CROP, PATCH).centres()
    noisy = np.empty((CROPS_PER_BATCH, CROP, CROP), np.float32)
    noise, cost = np.empty((2, CROPS_PER_BATCH, MIDDLE, MIDDLE), np.float32)
    findings = np.zeros((CROPS_PER_BATCH, CELLS, SIDE, CELLS, SIDE), np.float32)
    sigma_hu, textures = [], []
    for index, choice in enumerate(rng.integers(len(examples), size=CROPS_PER_BATCH)):
        example = examples[choice]
        top, left = (rng.integers(side - CROP + 1) for side in example.noisy.shape)
        middle = np.s_[top + MARGIN : top + MARGIN + MIDDLE, left + MARGIN : left + MARGIN + MIDDLE]
        noisy[index] = example.noisy[top : top + CROP, left : left + CROP]
        noise[index], cost[index] = example.noise[middle], example.cost[middle]
        for row, column in np.argwhere(rng.random((CELLS, CELLS)) < CHANCE_OF_FINDING):
            y, x = MARGIN + row * SIDE, MARGIN + column * SIDE
            local_hu = float(example.sigma_hu[(top + y + SIDE // 2) // SIDE, (left + x + SIDE // 2) // SIDE])
            template, size = draw_finding(example.noise_power, rng)
            noisy[index, y : y + SIDE, x : x + SIDE] += local_hu * size * template
            findings[index, row, :, column] = template / np.hypot(local_hu, QUIET_HU)
        tiles = example.noise_map.tiles_at(rows + top, columns + left)
        sigma_hu.append(example.noise_map.sigma_hu.take(tiles))
        textures.append(example.noise_map.texture.reshape(TEXTURE_FEATURES, -1).take(tiles, axis=1))
    return Batch(noisy, noise, cost, findings, np.hstack(sigma_hu), np.hstack(textures))
