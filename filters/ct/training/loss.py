"""What training minimises, and its gradient.

Squared error alone would give up any finding that is little stronger than the noise, since such findings cover few
pixels. So two more terms charge for what the network calls noise: anything shaped like a finding, where one was added;
and anything coarse, anywhere. The last also keeps the filter nearly linear in the band where faint lesions are
detected. When it is weaker, d′ for a 3 mm disc falls by 2 to 5%.
"""

import numpy as np
from scipy import ndimage

from ..adaptive import kernels
from ..adaptive.kernels import PATCH
from ..adaptive.method import MARGIN
from ..adaptive.network import Network
from ..arrays import Floats
from .examples import BATCH_GRID, MIDDLE, Batch

FINDING_WEIGHT, COARSE_WEIGHT = 14.0, 9.0
COARSE_SD_PIXELS = 1.8
_BLUR = ndimage.gaussian_filter1d(np.eye(MIDDLE, dtype=np.float32), COARSE_SD_PIXELS, mode="constant")  # symmetric
_MIDDLES = np.s_[:, MARGIN:-MARGIN, MARGIN:-MARGIN]


def loss_and_gradients(network: Network, batch: Batch) -> tuple[float, dict[str, Floats]]:
    """The batch's loss, and its gradient for each array of weights."""
    grid = BATCH_GRID
    planes, starts, sigma_hu = grid.polyphase_split(batch.noisy), grid.starts(), batch.sigma_hu[: grid.patches]
    network.run(planes, starts, sigma_hu, batch.textures, np.arange(grid.patches))
    found = np.zeros_like(planes)
    kernels.scatter(network.noise, sigma_hu, starts, found)

    d_found = np.zeros_like(batch.noisy)
    loss, d_found[_MIDDLES] = _loss(grid.polyphase_merge(found).reshape(batch.noisy.shape)[_MIDDLES], batch)
    d_planes, d_noise = grid.polyphase_split(d_found), np.zeros((PATCH**2, len(batch.sigma_hu)), np.float32)
    for pixel, start in enumerate(starts):
        np.multiply(d_planes[start : start + grid.patches], sigma_hu, out=d_noise[pixel, : grid.patches])
    return loss, _backward(network, d_noise)


def _loss(found: Floats, batch: Batch) -> tuple[float, Floats]:
    """The loss for the noise found in the crops' middles, and its gradient for each of their pixels."""
    error, coarse = found - batch.noise, _BLUR @ found @ _BLUR
    lost = np.sum(found.reshape(batch.findings.shape) * batch.findings, axis=(2, 4), keepdims=True)
    loss = np.sum(batch.cost * (error**2 + COARSE_WEIGHT * coarse**2), dtype=float)
    loss += FINDING_WEIGHT * np.sum(lost**2, dtype=float)
    gradient = batch.cost * error + COARSE_WEIGHT * (_BLUR @ (batch.cost * coarse) @ _BLUR)
    gradient += FINDING_WEIGHT * (lost * batch.findings).reshape(found.shape)
    return float(loss / found.size), np.asarray(gradient * (2 / found.size), np.float32)


def _backward(network: Network, d_noise: Floats) -> dict[str, Floats]:
    """`Network.run`, backwards. Each d_ name is the loss's gradient for that layer."""
    weights = network.weights
    d_components = weights["synthesis"].T @ d_noise
    d_log_snr = d_components * network.noise_components
    d_log_snr *= network.noise_share - 1
    d_scores = weights["spectra"].T @ d_log_snr
    d_scores -= np.einsum("kn,kn->n", d_scores, network.attention)
    d_scores *= network.attention
    d_query = weights["keys"].T @ d_scores
    d_query *= network.query > 0
    d_shifted = weights["embedding"].T @ d_query
    d_shifted += weights["evidence"] * d_log_snr
    shifted = network.components + weights["offsets"]
    d_shifted *= shifted
    d_shifted /= 0.5 + 0.5 * np.square(shifted, out=shifted)
    d_components *= network.noise_share
    d_components += d_shifted
    return {
        "analysis": d_components @ network.patches.T,
        "synthesis": d_noise @ network.noise_components.T,
        "offsets": d_shifted.sum(axis=1, keepdims=True),
        "embedding": d_query @ network.magnitudes.T,
        "embedding_noise": d_query @ network.context.T,
        "keys": d_scores @ network.query.T,
        "spectra": d_log_snr @ network.attention.T,
        "spectra_noise": d_log_snr @ network.context.T,
        "evidence": np.einsum("cn,cn->c", d_log_snr, network.magnitudes)[:, None],
    }
