"""Whole counts from a filtered image, with none lost.

Rounding to the nearest count erases every region fainter than half a count a pixel. Here neighbours pool their
fractions instead, by the pivotal method of survey sampling run up a quadtree. Each pixel goes to the count just below
or just above its value, with the chance that leaves it unbiased, so there is no pattern; and every aligned square of
2, 4, 8... pixels a side keeps its total to within one count.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from ..cache import kernel
from .frames import Floats, Indices, as_stack

_NEGLIGIBLE_COUNTS = 1e-6
_REPAID_SHARE = 0.5  # in each frame; all at once would unsettle the totals of its regions


def whole_counts(filtered: ArrayLike, *, maximum: int, carry: bool = False) -> NDArray[np.int64]:
    """Round one frame, or each frame of a stack, to integers from 0 to `maximum`, keeping its rounded total.

    Zeros stay zero. What lies above `maximum` moves to the nearest pixels with room, and what lies below zero is taken
    from the nearest with counts. Only a total that the non-zero pixels cannot hold, or a negative one, is not kept.

    A frame's result depends on that frame alone, unless `carry` is set. A pixel that has been rounded down more than up
    is then likelier to go up in the next frame. Set it for frames that will be summed, in which rounding would add up.
    """
    if maximum < 1:
        raise ValueError(f"maximum must be 1 or more, not {maximum}")
    stack = as_stack(filtered, "filtered counts")
    rounded = np.empty(stack.shape, np.int64)
    owed = np.zeros(stack.shape[1:])
    for index, frame in enumerate(stack):
        rounded[index] = _round_frame(frame, maximum, owed)
        if carry:
            owed += frame - rounded[index]
    return rounded.reshape(np.shape(filtered))


def _round_frame(frame: Floats, maximum: int, owed: Floats) -> NDArray[np.int64]:
    ceiling = np.where(frame > 0, float(maximum), 0.0)
    total = int(np.clip(np.rint(frame.sum()), 0, ceiling.sum()))
    frame = -_spill(-frame, np.zeros_like(frame))
    frame = _spill(frame, ceiling)
    whole = np.floor(frame).astype(np.int64)
    # Seeded by the total: repeatable, yet different in each view, where a shared dither would reconstruct as rings.
    last = _pool_fractions(_chances(frame, owed), whole.reshape(-1), np.random.default_rng(total))
    whole.flat[last] += total - whole.sum()
    return whole


def _chances(frame: Floats, owed: Floats) -> Floats:
    """Each pixel's chance of rounding up: its fraction, moved towards settling what it is owed. Their sum stays.

    Where debts are carried, a chance also leans towards the nearer count, which adds a third less noise to the frame.
    Later frames repay that bias, though too slowly in pixels below one count, which therefore do not lean.
    """
    fractions = frame - np.floor(frame)
    if not owed.any():
        return fractions
    wanted = _REPAID_SHARE * owed + (frame >= 1) * (fractions - 0.5)
    change = np.where(fractions > 0, np.clip(wanted, -fractions, 1 - fractions), 0)
    up, down = np.maximum(change, 0), np.maximum(-change, 0)
    moved = min(up.sum(), down.sum())
    return fractions + up * (moved / up.sum()) - down * (moved / down.sum()) if moved else fractions


def _spill(frame: Floats, ceiling: Floats) -> Floats:
    """Move whatever exceeds the ceiling into the room below it, looking twice as far each round."""
    reach = 1
    while True:
        excess = np.maximum(frame - ceiling, 0)
        frame = np.minimum(frame, ceiling)
        if excess.sum() < _NEGLIGIBLE_COUNTS or reach >= 2 * max(frame.shape):
            return frame
        room = ceiling - frame
        room_nearby = _box_sums(room, reach)
        moved = np.minimum(excess, room_nearby)
        filled = _box_sums(moved / np.maximum(room_nearby, _NEGLIGIBLE_COUNTS**2), reach)
        frame = frame + room * filled + (excess - moved)
        reach *= 2


def _box_sums(image: Floats, reach: int) -> Floats:
    """Summed directly: a running sum would leave dust in pixels that must stay exactly as they are."""
    for axis in range(2):
        image = ndimage.correlate1d(image, np.ones(2 * reach + 1), axis, mode="constant")
    return image


@kernel()
def _pool_fractions(fractions: Floats, whole: Indices, rng: np.random.Generator) -> int:
    """Add 1 to the pixels of the flat image `whole` that round up. Returns the one left with the last fraction."""
    rows, columns = fractions.shape
    left, holders = fractions.ravel().copy(), np.arange(rows * columns)
    square = np.empty(4, np.int64)
    while rows * columns > 1:
        for down in range((rows + 1) // 2):
            for across in range((columns + 1) // 2):
                for corner in range(4):
                    row, column = 2 * down + corner // 2, 2 * across + corner % 2
                    square[corner] = holders[row * columns + column] if row < rows and column < columns else -1
                # The four meet as two pairs, split at random by rows, columns or diagonals; then the two heirs meet.
                partner = 1 + int(3 * rng.random())
                square[1], square[partner] = square[partner], square[1]
                for first, second in (0, 1), (2, 3), (0, 2):
                    one, other = max(square[first], square[second]), min(square[first], square[second])
                    square[first] = one
                    if other >= 0:  # one of the two is settled at 0 or 1, and the other inherits what is left
                        pooled, draw = left[one] + left[other], rng.random()
                        full = pooled > 1
                        inherits = draw * (2 - pooled) < 1 - left[one] if full else draw * pooled < left[one]
                        heir = one if inherits else other
                        whole[one + other - heir] += full
                        square[first], left[heir] = heir, pooled - full
                holders[down * ((columns + 1) // 2) + across] = square[0]
        rows, columns = (rows + 1) // 2, (columns + 1) // 2
    return int(holders[0])
