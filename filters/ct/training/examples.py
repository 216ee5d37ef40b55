"""What the adaptive method is fitted to: examples, what each pixel's error costs, and batches of crops from them."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..adaptive.grid import PatchGrid
from ..adaptive.kernels import PATCH
from ..adaptive.method import MARGIN
from ..adaptive.noise_map import TEXTURE_FEATURES, NoiseMap, map_noise
from ..arrays import Floats, Mask
from ..phantom.scenes import Example

CROP, CROPS_PER_BATCH = 64, 6
BATCH_GRID = PatchGrid(CROPS_PER_BATCH * CROP, CROP, PATCH)
LESION_COST = 10.0  # how much more an error costs inside a lesion
FAINT_SD = 4.5  # detail that stands fewer SDs than this above the noise at its own scale is faint


@dataclass(frozen=True)
class TrainingExample:
    noisy: Floats
    noise: Floats
    cost: Floats  # of a squared error at each pixel
    faint: Mask  # where a patch holds nothing but noise and faint detail
    noise_map: NoiseMap


@dataclass(frozen=True)
class Batch:
    """Crops of examples, one below another. The last three fields have a value for each patch of BATCH_GRID."""

    noisy: Floats
    noise: Floats
    cost: Floats
    faint: Floats  # (crops, patches in a crop)
    sigma_hu: Floats
    textures: Floats


def prepare(example: Example) -> TrainingExample:
    noise = example.noisy - example.clean
    # Errors count in noise SDs, but less in air, and less in a quiet image, where there is little to gain.
    tissue = np.where(ndimage.uniform_filter(example.clean, 5) < -960, 0.3, 1)
    cost = tissue * (1 + LESION_COST * example.lesions) / (example.sigma_hu**2 + 5**2)

    faint = np.ones(noise.shape, bool)
    for scale in (1.4, 2.8):
        detail, grain = (
            ndimage.gaussian_filter(image, scale) - ndimage.gaussian_filter(image, 2 * scale)
            for image in (example.clean, noise)
        )
        faint &= np.abs(detail) * example.sigma_hu.mean() < FAINT_SD * grain.std() * example.sigma_hu
    faint = ndimage.minimum_filter(faint, PATCH - 3)
    return TrainingExample(
        example.noisy, noise, cost.astype(np.float32), faint, map_noise(example.noisy, np.zeros_like(faint))
    )


def draw_batch(examples: list[TrainingExample], rng: np.random.Generator) -> Batch:
    rows, columns = PatchGrid(CROP, CROP, PATCH).centres()
    whole = rows + PATCH // 2 <= CROP  # the other patches run over into the next crop
    noisy, noise, cost = np.zeros((3, CROPS_PER_BATCH, CROP, CROP), np.float32)
    faint = np.zeros((CROPS_PER_BATCH, len(rows), len(columns)), np.float32)
    sigma_hu, textures = [], []
    for index, choice in enumerate(rng.integers(len(examples), size=CROPS_PER_BATCH)):
        example = examples[choice]
        top, left = (rng.integers(side - CROP + 1) for side in example.noisy.shape)
        crop, inside = np.s_[top : top + CROP, left : left + CROP], np.s_[MARGIN:-MARGIN, MARGIN:-MARGIN]
        noisy[index], noise[index], cost[index][inside] = (
            example.noisy[crop],
            example.noise[crop],
            example.cost[crop][inside],
        )
        faint[index][np.ix_(whole, whole)] = example.faint[crop][np.ix_(rows[whole], columns[whole])]
        tiles = example.noise_map.tiles_at(rows + top, columns + left)
        sigma_hu.append(example.noise_map.sigma_hu.take(tiles))
        textures.append(example.noise_map.texture.reshape(TEXTURE_FEATURES, -1).take(tiles, axis=1))
    return Batch(noisy, noise, cost, faint.reshape(CROPS_PER_BATCH, -1), np.hstack(sigma_hu), np.hstack(textures))
