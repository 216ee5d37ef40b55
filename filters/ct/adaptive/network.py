"""The small neural network of site databases in formats 1 and 2, whose estimate replaces the blended matches."""

from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from ...cache import kernel
from ..arrays import Floats
from .blocks import STRIDE, TILE
from .noise_map import BANDS, RINGS, NoiseMap

PATCH = 12
DIRECTIONS = 4  # it was trained with the two diagonals apart
CONTEXT = RINGS * DIRECTIONS + RINGS + 4  # the noise's texture and level, how near air the patch is, and a constant


def network_estimate(hu: Floats, noise_map: NoiseMap, weights: Mapping[str, Floats]) -> Floats:
    """The slice, less the sum of the noise that the network finds in a patch at every fourth row and column."""
    margin = PATCH - STRIDE
    padded = np.pad(hu, [(margin, margin + -length % STRIDE) for length in hu.shape], "symmetric")
    windows, noise = sliding_window_view(padded, (PATCH, PATCH))[::STRIDE, ::STRIDE], np.zeros_like(padded)
    tops, lefts = (
        np.maximum(np.arange(count) * STRIDE + PATCH // 2 - margin, 0) // TILE for count in windows.shape[:2]
    )
    textures = _textures(noise_map)

    def layer(name: str, inputs: Floats) -> Floats:
        return _product(weights[name], np.ascontiguousarray(inputs, np.float32))

    for row, top in enumerate(tops):
        patches = windows[row].reshape(-1, PATCH**2).T
        mean_hu, sigma_hu = patches.mean(axis=0), noise_map.sigma_hu[top, lefts]
        context = np.vstack([textures[:, top, lefts], np.clip((mean_hu + 300) / -500, 0, 1.5), np.ones_like(mean_hu)])
        components = layer("analysis", (patches - mean_hu) / sigma_hu)
        magnitudes = np.log(1 + np.square(components + weights["offsets"]))
        query = np.maximum(layer("embedding", magnitudes) + layer("embedding_noise", context), 0)
        log_snr = layer("spectra", special.softmax(layer("keys", query), axis=0)) + layer("spectra_noise", context)
        log_snr += weights["evidence"] * magnitudes
        found = layer("synthesis", components / (1 + np.exp(np.clip(log_snr, -30, 30)))) * sigma_hu
        for x, column in enumerate(found.reshape(PATCH, PATCH, -1).swapaxes(0, 1)):
            noise[STRIDE * row : STRIDE * row + PATCH, x::STRIDE][:, : len(lefts)] += column
    return hu - noise[margin : margin + hu.shape[0], margin : margin + hu.shape[1]]


@kernel(fastmath=True)
def _product(left: Floats, right: Floats) -> Floats:
    """`left @ right`. BLAS's can change with the number of its threads, which only a whole process can set."""
    result = np.zeros((len(left), right.shape[1]), np.float32)
    for row, depth in np.ndindex(left.shape):
        factor = left[row, depth]
        for column in range(right.shape[1]):
            result[row, column] += factor * right[depth, column]
    return result


def _textures(noise_map: NoiseMap) -> Floats:
    """Each tile's noise, described as it was in training."""
    directions, variance = [0, 1, 2, 1], noise_map.sigma_hu**2
    typical = ((BANDS * noise_map.typical).sum(axis=2)[:, directions] * [1, 0.5, 1, 0.5])[..., None, None]
    local = (typical * noise_map.levels[directions]).reshape(-1, *variance.shape)
    features = (
        0.5 * np.log(len(local) * local / variance + 0.02),
        0.5 * np.log(RINGS * typical.sum(axis=1) / typical.sum() + 0.02) * np.ones_like(variance),
        0.5 * np.clip(np.log(variance / typical.sum()), -3, 3)[None],
        0.25 * np.clip(np.log(variance / 25**2), -6, 4)[None],
    )
    return np.vstack(features, dtype=np.float32)
