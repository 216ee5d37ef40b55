"""Making a frame's estimate agree with its counts in the total of every region."""

import numpy as np

from ..frames import Singles
from .smoothing import Neighbourhood, mean_over, square

_NEARBY, _REGION = square(1, 2, 4), square(1, 2, 4, 8)
_SPARSE_SHARE = np.float32(0.06)  # where so much lies below zero, as a share of what lies above, the counts are kept
_TINY = np.float32(1e-12)


def keep_positive(estimate: Singles, live: Singles) -> None:
    """Take what lies below zero from the pixels nearby, in place. Clipping it would add counts to faint regions."""
    if estimate.min() < 0:
        signed = estimate.copy()
        np.maximum(estimate, 0, out=estimate)
        keep_regions(estimate, signed, live, _NEARBY)


def keep_sparse(estimate: Singles, counts: Singles, live: Singles) -> None:
    """Move the estimate back towards the counts where much of it lies below zero, in place.

    Counts that lie far apart ring below zero. `keep_positive` would take that from the counts' own pixels, and so
    from the curve of a narrow region such as a ureter.
    """
    if estimate.min() < 0:
        below, above = mean_over(np.maximum(np.stack([-estimate, estimate]), 0), live, _NEARBY)
        estimate += np.minimum(below / (_SPARSE_SHARE * above + _TINY), 1) * (counts - estimate)


def keep_regions(estimate: Singles, counts: Singles, live: Singles, region: Neighbourhood = _REGION) -> None:
    """Share the counts of each neighbourhood among its pixels in proportion to the estimate, in place.

    Every count lands near where it was measured, so totals hold for regions as they do for the frame.
    """
    np.maximum(estimate, 0.01 * counts, out=estimate)  # a product could not raise a zero
    measured, estimated = np.maximum(mean_over(np.stack([counts, estimate]), live, region), _TINY)
    estimate *= np.maximum(mean_over(measured / estimated, live, region[::-1]), 0)
