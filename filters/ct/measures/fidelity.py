"""How close an image is to a reference."""

import numpy as np
from scipy import ndimage

from .types import Curve, Image, Range

SOFT_TISSUE_WINDOW_HU = (-160.0, 240.0)


def psnr_db(image: Image, reference: Image, window_hu: Range = SOFT_TISSUE_WINDOW_HU) -> float:
    """Peak signal-to-noise ratio of what a display window shows; infinite if it shows no difference."""
    error = np.mean((_shown(image, window_hu) - _shown(reference, window_hu)) ** 2)
    return float(-10 * np.log10(error)) if error else np.inf


def ssim(image: Image, reference: Image, window_hu: Range = SOFT_TISSUE_WINDOW_HU, side: int = 7) -> float:
    """Mean structural similarity (Wang and others, 2004) of what a display window shows, over squares of a side."""
    first, second = _shown(image, window_hu), _shown(reference, window_hu)
    if min(first.shape) < side:
        raise ValueError(f"SSIM needs an image of at least {side}×{side} pixels; got {first.shape}")

    def mean(values: Curve) -> Curve:
        inside = tuple(slice(side // 2, length - side // 2) for length in values.shape)
        return np.asarray(ndimage.uniform_filter(values, side)[inside])

    mean_first, mean_second, unbiased = mean(first), mean(second), side**2 / (side**2 - 1)
    product, squares = mean_first * mean_second, mean_first**2 + mean_second**2
    covariance = unbiased * (mean(first * second) - product)
    variances = unbiased * (mean(first**2 + second**2) - squares)
    brightness = (2 * product + 0.01**2) / (squares + 0.01**2)
    return float(np.mean(brightness * (2 * covariance + 0.03**2) / (variances + 0.03**2)))


def _shown(hu: Image, window_hu: Range) -> Curve:
    """Clipped to the window, in units of its width. Water stays at 0, as is usual for SSIM on CT."""
    return np.asarray(np.clip(np.asarray(hu, float), *window_hu) / (window_hu[1] - window_hu[0]))
