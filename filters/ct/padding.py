"""Pixels outside the reconstructed field: finding them, and hiding them from the filter."""

import numpy as np

from ..cache import kernel
from .arrays import Floats, Mask

# Scanners pad with -1500, -2000, -2048 or -3024. No material is that far below air.
HIGHEST_PADDING_HU = -1500.0
_FEWEST_ENCLOSED_PIXELS = 16


def undeclared_padding(hu: Floats) -> Mask:
    """Padding that came without a mask: impossible values that reach a row's end, or a minimum that many pixels share.

    The two conditions spare the odd pixel that heavy noise or a metal streak has pushed as low.
    """
    impossible: Mask = hu <= HIGHEST_PADDING_HU
    if not impossible.any():
        return impossible
    found: Mask = hu == np.nanmin(hu)
    if (count := np.count_nonzero(found)) < _FEWEST_ENCLOSED_PIXELS:
        found[:] = False
    elif count == np.count_nonzero(impossible):  # as in most slices
        return found
    for ends in (np.s_[:], np.s_[:, ::-1]):
        found[ends] |= np.logical_and.accumulate(impossible[ends], axis=1)
    return found


def fill_padding(hu: Floats, padding: Mask) -> Floats:
    """A copy in which each padding pixel mirrors the image beside it. At least one pixel must be image."""
    filled = hu.copy()
    _mirror_along_rows(filled, padding)
    empty = np.asarray(padding.all(axis=1))
    if empty.any():
        rows = np.arange(len(hu), dtype=np.float32)[None]
        _mirror_along_rows(rows, empty[None])
        filled = filled[rows[0].astype(np.intp)]
    return filled


@kernel()
def _mirror_along_rows(values: Floats, padding: Mask) -> None:
    width = values.shape[1]
    for row in range(len(values)):
        start = 0
        while start < width:
            stop = start
            while stop < width and padding[row, stop]:
                stop += 1
            for column in range(start, stop):
                if start > 0 and (stop == width or column - start < stop - column):
                    edge, mirror = start - 1, 2 * start - 1 - column
                elif stop < width:
                    edge, mirror = stop, 2 * stop - 1 - column
                else:
                    break
                usable = 0 <= mirror < width and not padding[row, mirror]
                values[row, column] = values[row, mirror if usable else edge]
            start = stop + 1
