"""Whole counts from a filtered image, with none lost.

Rounding to the nearest count erases every region fainter than half a count a pixel. Here neighbours pool their
fractions instead, by the pivotal method of survey sampling run up a quadtree. Each pixel goes to the count just below
or just above its value, with the chance that leaves it unbiased, so there is no pattern; and every aligned square of
2, 4, 8... pixels a side keeps its total to within one count.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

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
    raised, last = _pool_fractions(_chances(frame - whole, owed), np.random.default_rng(total))
    whole.flat[raised] += 1
    whole.flat[last] += total - whole.sum()
    return whole


def _chances(fractions: Floats, owed: Floats) -> Floats:
    """Each pixel's chance of rounding up: its fraction, moved towards settling what it is owed. Their sum stays."""
    change = np.where(fractions > 0, np.clip(_REPAID_SHARE * owed, -fractions, 1 - fractions), 0)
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


def _pool_fractions(fractions: Floats, rng: np.random.Generator) -> tuple[Indices, int]:
    """The flat indices of the pixels that round up, and of the one left holding the frame's last fraction."""
    holders = np.arange(fractions.size).reshape(fractions.shape)
    raised = [np.empty(0, np.int64)]
    while fractions.size > 1:
        # Each square of four meets as two pairs, split at random by rows, columns or diagonals; then the two heirs.
        fractions, holders = _squares(fractions), _squares(holders)
        order = np.array([[0, 1, 2, 3], [0, 2, 1, 3], [0, 3, 1, 2]])[rng.integers(3, size=fractions.shape[:2])]
        fractions, holders = np.take_along_axis(fractions, order, -1), np.take_along_axis(holders, order, -1)
        for _ in range(2):
            fractions, holders, filled = _meet(fractions, holders, rng)
            raised.append(filled)
        fractions, holders = fractions[..., 0], holders[..., 0]
    return np.concatenate(raised), int(holders.item())


def _squares(image: NDArray[Any]) -> NDArray[Any]:
    """(rows, columns) to (rows / 2, columns / 2, 4), padded with zeros."""
    rows, columns = image.shape
    if rows % 2 or columns % 2:
        image = np.pad(image, ((0, rows % 2), (0, columns % 2)))
    return np.stack([image[::2, ::2], image[::2, 1::2], image[1::2, ::2], image[1::2, 1::2]], axis=-1)


def _meet(fractions: Floats, holders: Indices, rng: np.random.Generator) -> tuple[Floats, Indices, Indices]:
    """Pool each pair along the last axis: one pixel is settled at 0 or 1, and the other inherits what is left.

    Returns what is left, who holds it, and the pixels settled at 1.
    """
    first, second = fractions[..., ::2], fractions[..., 1::2]
    pooled = first + second
    full = pooled > 1
    draw = rng.random(pooled.shape)
    first_inherits = np.where(full, draw * (2 - pooled) < 1 - first, (draw * pooled < first) | (second == 0))
    heirs = np.where(first_inherits, holders[..., ::2], holders[..., 1::2])
    settled = np.where(first_inherits, holders[..., 1::2], holders[..., ::2])
    return pooled - full, heirs, settled[full]
