"""LC-NLM on a slice's detail, in units of its noise, so that one small database serves every tissue and dose."""

import numpy as np

from ...cache import kernel
from ..arrays import Floats, Mask
from ..matching.blend import blend
from ..matching.forest import Forest
from ..matching.intrinsics import U
from ..matching.search import nearest_patches
from .blocks import STRIDE, TILE, mirrored
from .blur import TAPS, blur, gaussian, local_maximum
from .noise_map import NoiseMap

PATCH_SIZE, TREES = 7, 1
STEPS_PER_SD = 8  # patches are stored as whole numbers of these steps
SMOOTHING_SD, BACKGROUND_SD = (1.3, 1.3), (4.1, 4.1)  # in pixels: with the taps 1 pixel apart, and then 3 as well
BACKGROUND = gaussian(SMOOTHING_SD[0])
SMOOTHED_VARIANCE = 0.0354  # of the smoothed detail, in white noise of variance 1
H = 1.0  # of Eq. 3, for distances in noise SDs
# A residual with more than this much of the noise's power holds anatomy. Only the excess is believed, so the little
# that noise reaches past it stays well under the Wiener step's margin.
POOR_MATCH = 2.0
NEIGHBOURHOOD = np.full(TAPS, 1 / TAPS, np.float32)
OUTSIDE_BELOW_HU = -850


def detail_of(hu: Floats, sigma_hu: Floats) -> tuple[Floats, Floats, Floats]:
    """The slice less its background, in steps; the same, smoothed; and the slice smoothed. `sigma_hu` is by tile."""
    smooth_hu = blur(hu, BACKGROUND, BACKGROUND, 1)
    background = blur(smooth_hu, BACKGROUND, BACKGROUND, 3)
    scales = (np.float32(STEPS_PER_SD) / sigma_hu).repeat(TILE, 1)
    return _above(hu, background, scales), _above(smooth_hu, background, scales), smooth_hu


@kernel(fastmath=True)
def _above(hu: Floats, background: Floats, scales: Floats) -> Floats:
    result = np.empty_like(hu)
    for row in range(len(hu)):
        for column in range(hu.shape[1]):
            result[row, column] = (hu[row, column] - background[row, column]) * scales[row // TILE, column]
    return result


def matched_estimate(hu: Floats, noise_map: NoiseMap, detail: Floats, smoothed: Floats, forest: Forest) -> Floats:
    """The slice with its `detail` replaced by the blend of clean patches, as far as they match.

    There is a patch in each block. The search is for those of `smoothed`, so that a match does not follow the finest
    noise. The air around the patient is taken to match a flat patch, which is what a search there would find.
    """
    rows, columns = (-(-length // STRIDE) + 1 for length in hu.shape)
    size = STRIDE * (rows + 1), STRIDE * (columns + 1)
    wanted = _within_outline(noise_map.block_hu)[:rows, :columns]
    matches = nearest_patches(mirrored(smoothed, *size), forest, STRIDE, wanted)
    blended = blend(mirrored(detail, *size), forest.patches, matches, H * STEPS_PER_SD**0.5, STRIDE)
    residual = detail - blended[: hu.shape[0], : hu.shape[1]]
    power = blur(np.square(residual), NEIGHBOURHOOD, NEIGHBOURHOOD, 1)
    scales = (noise_map.sigma_hu / np.float32(STEPS_PER_SD)).repeat(TILE, 1)
    _subtract(hu, power, np.float32(POOR_MATCH * STEPS_PER_SD**2), scales, residual)
    return residual


def _within_outline(block_hu: Floats) -> Mask:
    """The blocks that have something denser than air on all four sides, or in them."""
    solid = local_maximum(block_hu) > OUTSIDE_BELOW_HU
    within = np.ones_like(solid)
    for lines, result in ((solid, within), (solid.T, within.T)):
        places = np.arange(lines.shape[1])
        first, last = lines.argmax(axis=1)[:, None], places[-1] - lines[:, ::-1].argmax(axis=1)[:, None]
        result &= (first <= places) & (places <= last) & lines.any(axis=1, keepdims=True)
    return within


@kernel(fastmath=True, error_model="numpy")
def _subtract(hu: Floats, power: Floats, limit: np.float32, scales: Floats, residual: Floats) -> None:
    """Turn the residual into the slice less as much of it as the noise could explain."""
    for row in range(len(hu)):
        for column in range(hu.shape[1]):
            scale = scales[row // TILE, U(column)] * np.sqrt(limit / max(power[row, column], limit))
            residual[row, column] = hu[row, column] - scale * residual[row, column]
