"""The default method: predict each pixel from rings of neighbours, and keep what the noise cannot explain."""

import numpy as np
from scipy import ndimage

from quietscan.filters.nm.frames import Floats

_RING_SD_PIXELS = (0.8, 1.6, 3.2, 6.4)
_WINDOW_SD_PIXELS = 10


def filter_views(counts: Floats) -> Floats:
    """Filter each frame of a stack, keeping its total."""
    return np.stack([_filter_frame(frame) if frame.any() else frame for frame in counts])


def _blur(image: Floats, sd: float) -> Floats:
    blurred: Floats = ndimage.gaussian_filter(image, sd, mode="constant", axes=(0, 1))
    return blurred


def _filter_frame(frame: Floats) -> Floats:
    live = np.ones(frame.shape, bool)
    for down in (1, -1):
        for right in (1, -1):
            live &= (frame[::down, ::right].cumsum(0).cumsum(1) > 0)[::down, ::right]
    rings = []
    for sd in _RING_SD_PIXELS:
        centre = _blur(np.ones((1, 1)), sd).item()
        rings.append((_blur(frame, sd) - centre * frame) / np.maximum(_blur(live * 1.0, sd) - centre, 1e-6))
    weight = live / (np.maximum(rings[1], 0) + 0.3)
    steps = np.stack(rings, axis=-1) - frame[..., None]
    gram = _blur(weight[..., None, None] * steps[..., None] * steps[..., None, :], _WINDOW_SD_PIXELS)
    noise = _blur(weight * frame, _WINDOW_SD_PIXELS)[..., None, None]
    gram += (0.003 * noise + 1e-9) * np.eye(len(rings))
    coefficients = np.linalg.solve(gram, noise * np.ones((len(rings), 1)))[..., 0]
    filtered: Floats = live * np.maximum(frame + np.sum(coefficients * steps, axis=-1), 1e-3 * frame)
    filtered *= frame.sum() / filtered.sum()
    return filtered
