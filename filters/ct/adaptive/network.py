"""The small neural network of site databases in formats 1 and 2, whose estimate replaces the blended matches."""

from collections.abc import Mapping

import numpy as np
from scipy import special

from ..arrays import Floats
from .grid import PatchGrid, gather, scatter
from .matmul import multiply
from .noise_map import BANDS, RINGS, NoiseMap

PATCH = 12
CONTEXT = BANDS + RINGS + 4  # the noise's texture and level, how near air the patch is, and a constant
BATCH = 256


def network_estimate(hu: Floats, noise_map: NoiseMap, weights: Mapping[str, Floats]) -> Floats:
    """The slice, less the sum of the noise that the network finds in overlapping patches."""
    grid = PatchGrid.covering(hu.shape, PATCH)
    planes, starts, textures = grid.split(hu), grid.starts(), _textures(noise_map)
    tiles = noise_map.tiles_at(*grid.centres())[: grid.patches]
    noise, patches = np.zeros_like(planes), np.zeros((PATCH**2, BATCH), np.float32)

    def layer(name: str, inputs: Floats) -> Floats:
        outputs = np.empty((len(weights[name]), BATCH), np.float32)
        multiply(weights[name], np.ascontiguousarray(inputs, np.float32), outputs)
        return outputs

    for first in range(0, grid.patches, BATCH):
        count, tile = min(BATCH, grid.patches - first), np.resize(tiles[first : first + BATCH], BATCH)
        gather(planes, starts, first, count, patches)
        mean_hu, sigma_hu = patches.mean(axis=0), noise_map.sigma_hu.take(tile)
        context = np.vstack([textures[:, tile], np.clip((mean_hu + 300) / -500, 0, 1.5), np.ones_like(mean_hu)])
        components = layer("analysis", (patches - mean_hu) / sigma_hu)
        magnitudes = np.log(1 + np.square(components + weights["offsets"]))
        query = np.maximum(layer("embedding", magnitudes) + layer("embedding_noise", context), 0)
        log_snr = layer("spectra", special.softmax(layer("keys", query), axis=0)) + layer("spectra_noise", context)
        log_snr += weights["evidence"] * magnitudes
        found = layer("synthesis", components / (1 + np.exp(np.clip(log_snr, -30, 30))))
        scatter(found, sigma_hu[:count], starts, first, noise)
    return hu - grid.merged(noise, hu.shape)


def _textures(noise_map: NoiseMap) -> Floats:
    """Each tile's noise, described as it was in training."""
    typical, variance = noise_map.typical, noise_map.sigma_hu.ravel() ** 2
    local = (typical[:, :, None] * noise_map.levels.reshape(len(noise_map.levels), -1)).reshape(BANDS, -1)
    rings = typical.sum(axis=1, keepdims=True).repeat(len(variance), 1) / typical.sum()
    features = (
        0.5 * np.log(BANDS * local / variance + 0.02),
        0.5 * np.log(RINGS * rings + 0.02),
        0.5 * np.clip(np.log(variance / typical.sum()), -3, 3),
        0.25 * np.clip(np.log(variance / 25**2), -6, 4),
    )
    return np.vstack(features, dtype=np.float32)
