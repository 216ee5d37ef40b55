"""The filter's front door: check the input and hand it to one of the two methods."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .acquisition import Acquisition, Spect
from .adaptive.band import IN_AN_IMAGE_MM, IN_FRAMES_MM, finding_fwhm
from .adaptive.method import filter_stack
from .adaptive.strength import TUNINGS, Strength
from .frames import Floats, as_counts
from .paper import PaperSettings, Region, filter_frame

# Part of every derived UID: raise it whenever either method, or the rounding, gives different pixels.
ALGORITHM_VERSION = 4

Method = Literal["adaptive", "paper"]


def aar(
    counts: ArrayLike,
    *,
    method: Method = "adaptive",
    strength: Strength = "medium",
    acquisition: Acquisition | None = None,
    pixel_mm: float | Sequence[float] | None = None,
    resolution_mm: float | None = None,
    region: Region = PaperSettings.region,
    block_size: int = PaperSettings.block_size,
    overlap: float = PaperSettings.overlap,
    iterations: int = PaperSettings.iterations,
    error_term: bool = PaperSettings.error_term,
) -> Floats:
    """Remove Poisson noise from one frame, or from a stack of frames of one energy window.

    Returns floats of the same shape; `whole_counts` turns them back into counts.

    `method="adaptive"` keeps what a reader can see, keeps each frame's total and is never negative.

    - `strength`: "low" leaves more of the noise. "high" is smoother, and can weaken faint findings.
    - `acquisition`: what the stack is: `Dynamic`, `Gated`, `Spect` or `Unordered`. Without it, a stack of several
      frames is filtered gently, as `Unordered`.
    - `pixel_mm`: the pixel spacing, as one length or a pair. It sets the band of frequencies that is left alone for
      findings. Without it, the frame is taken to span a whole large camera. Give it for a padded or tiled image.
    - `resolution_mm`: the camera's FWHM at the organ. It widens the band, if that was for wider findings.

    `method="paper"` is the published filter, frame by frame. It keeps none of those promises, and ignores the options
    above. Its parameters default to the paper's best:

    - `region`: the neighbours that predict a pixel: "cross" (the four orthogonal ones), "3x3" or "5x5".
    - `block_size`: the side, in pixels, of the blocks that each get a model.
    - `overlap`: the share of its side that a block has in common with the next.
    - `iterations`: how many times the prediction is filtered again after the first pass.
    - `error_term`: whether the predictable part of what was removed is added back.

    Raises ValueError for negative or non-finite counts, a shape that does not fit the acquisition, or a bad parameter.
    """
    stack = _as_frames(np.asarray(counts), acquisition)
    settings = PaperSettings(region, block_size, overlap, iterations, error_term)
    lengths_mm = _length(pixel_mm, "pixel_mm"), _length(resolution_mm, "resolution_mm")
    fwhm = finding_fwhm(IN_FRAMES_MM if acquisition else IN_AN_IMAGE_MM, stack.shape[1:], *lengths_mm)
    if strength not in TUNINGS:
        raise ValueError(f'strength must be "low", "medium" or "high", not {strength!r}')
    if method == "paper":
        filtered = np.stack([filter_frame(frame, settings) for frame in stack])
    elif method != "adaptive":
        raise ValueError(f'method must be "adaptive" or "paper", not {method!r}')
    elif settings != PaperSettings():
        raise ValueError('region, block_size, overlap, iterations and error_term need method="paper"')
    else:
        filtered = filter_stack(stack, acquisition, fwhm, TUNINGS[strength])
    return filtered.reshape(np.shape(counts))


def _as_frames(counts: NDArray[Any], acquisition: Acquisition | None) -> Floats:
    if not isinstance(acquisition, Acquisition | None):
        raise ValueError(
            f"acquisition must be Dynamic(), Gated(), Spect(angles_deg) or Unordered(), not {acquisition!r}"
        )
    gated_spect = isinstance(acquisition, Spect) and counts.ndim == 4 and counts.size > 0
    stack = as_counts(counts.reshape(-1, *counts.shape[2:]) if gated_spect else counts)
    if isinstance(acquisition, Spect):
        angles, views = np.asarray(acquisition.angles_deg), counts.shape[1] if gated_spect else len(stack)
        if angles.shape != (views,) or angles.dtype.kind not in "uif" or not np.isfinite(angles).all():
            raise ValueError(
                f"angles_deg must hold one finite number for each view, {views} in all; its shape is {angles.shape}"
            )
    return stack


def _length(value: float | Sequence[float] | None, name: str) -> float | None:
    """Of a pair, the longer."""
    if value is None:
        return None
    with suppress(TypeError, ValueError):
        lengths = np.broadcast_to(np.asarray(value, np.float64), 2)
        if 0 < lengths.min() <= lengths.max() < np.inf:
            return float(lengths.max())
    raise ValueError(f"{name} must be one or two lengths in millimetres, above 0, not {value!r}")
