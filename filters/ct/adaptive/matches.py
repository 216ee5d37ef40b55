"""LC-NLM on a slice's detail, in units of its noise, so that one small database serves every tissue and dose."""

import numpy as np

from ..arrays import Floats
from ..matching.blend import blend, margin
from ..matching.forest import Forest
from ..matching.search import nearest_patches
from .blur import TAPS, blur, gaussian

PATCH_SIZE, STRIDE, TREES = 7, 3, 1
STEPS_PER_SD = 8  # patches are stored as whole numbers of these steps
BACKGROUND = gaussian(1.3)  # with the taps 1 and then 3 pixels apart, an SD of 4 pixels
H = 1.0  # of Eq. 3, for distances in noise SDs
POOR_MATCH = 1.5  # a residual with more than this much of the noise's power holds anatomy
NEIGHBOURHOOD = np.full(TAPS, 1 / TAPS, np.float32)


def detail_of(hu: Floats, sigma_hu: Floats | float) -> Floats:
    """The slice less its background, in steps."""
    detail = blur(blur(hu, BACKGROUND, BACKGROUND, 1), BACKGROUND, BACKGROUND, 3)
    np.subtract(hu, detail, out=detail)
    detail *= STEPS_PER_SD
    detail /= sigma_hu
    return detail


def matched_estimate(hu: Floats, sigma_hu: Floats, detail: Floats, smoothed: Floats, forest: Forest) -> Floats:
    """The slice with its `detail` replaced by the blend of clean patches, as far as they match.

    The search is for the patches of `smoothed`, so that a match does not follow the finest noise.
    """
    size = forest.patches.shape[1]
    widths = [(margin(size, STRIDE), size - STRIDE + -length % STRIDE) for length in hu.shape]
    matches = nearest_patches(np.pad(smoothed, widths, "symmetric"), forest, STRIDE)
    blended = blend(np.pad(detail, widths, "symmetric"), forest.patches, matches, H * STEPS_PER_SD**0.5, STRIDE)
    residual = detail - blended[: hu.shape[0], : hu.shape[1]]
    del blended
    # Scale the residual down to what the noise could explain.
    limit = np.float32(POOR_MATCH * STEPS_PER_SD**2)
    excess = blur(np.square(residual), NEIGHBOURHOOD, NEIGHBOURHOOD, 1)
    np.sqrt(np.maximum(excess, limit, out=excess), out=excess)
    residual /= excess
    residual *= sigma_hu
    residual *= -np.sqrt(limit) / STEPS_PER_SD
    residual += hu
    return residual
