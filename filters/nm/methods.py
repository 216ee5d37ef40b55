"""The filter's front door: check the input and hand it to one of the two methods."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from .adaptive import filter_views
from .frames import Floats, as_counts
from .paper import PaperSettings, Region, filter_frame

# Part of every derived UID: raise it whenever either method, or the rounding, gives different pixels.
ALGORITHM_VERSION = 1

Method = Literal["adaptive", "paper"]


def aar(
    counts: ArrayLike,
    *,
    method: Method = "adaptive",
    region: Region = PaperSettings.region,
    block_size: int = PaperSettings.block_size,
    overlap: float = PaperSettings.overlap,
    iterations: int = PaperSettings.iterations,
    error_term: bool = PaperSettings.error_term,
) -> Floats:
    """Remove Poisson noise from one frame, or from a stack of consecutive views of one detector and window.

    Returns floats of the same shape; `whole_counts` turns them back into counts. Views of a stack inform each other,
    so frames that differ in time (dynamic, gated) or in energy belong in separate calls.

    `method="adaptive"` has no parameters, keeps each frame's total and is never negative.

    `method="paper"` is the published filter, frame by frame. It keeps neither promise. Its parameters default to the
    paper's best:

    - `region`: the neighbours that predict a pixel: "cross" (the four orthogonal ones), "3x3" or "5x5".
    - `block_size`: the side, in pixels, of the blocks that each get a model.
    - `overlap`: the share of its side that a block has in common with the next.
    - `iterations`: how many times the prediction is filtered again after the first pass.
    - `error_term`: whether the predictable part of what was removed is added back.

    Raises ValueError for negative or non-finite counts, a shape that is not 2-D or 3-D, or a bad parameter.
    """
    stack = as_counts(counts)
    settings = PaperSettings(region, block_size, overlap, iterations, error_term)
    if method == "paper":
        filtered = np.stack([filter_frame(frame, settings) for frame in stack])
    elif method != "adaptive":
        raise ValueError(f'method must be "adaptive" or "paper", not {method!r}')
    elif settings != PaperSettings():
        raise ValueError('region, block_size, overlap, iterations and error_term need method="paper"')
    else:
        filtered = filter_views(stack)
    return filtered.reshape(np.shape(counts))
