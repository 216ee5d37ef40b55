"""The filter as published: Takalo, Hytti and Ihalainen, J Nucl Med Technol 39:19 (2011).

The paper leaves three things open. Here every pixel of a block gives an equation, using neighbours outside the block
where it must; the frame is mirrored at its border; and a singular block takes its smallest solution.
"""

from dataclasses import dataclass
from numbers import Integral
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from .frames import Floats

Region = Literal["cross", "3x3", "5x5"]


def _half_square(radius: int) -> list[tuple[int, int]]:
    span = range(-radius, radius + 1)
    return [(down, right) for down in span for right in span if (down, right) > (0, 0)]


# One offset of each opposite pair. Fitting forward and backward at once gives both the same coefficient.
_OFFSETS = {"cross": [(0, 1), (1, 0)], "3x3": _half_square(1), "5x5": _half_square(2)}
_MARGIN = 2
# Relative to a block's energy: enough to pick the smallest solution of a singular block, too little to move any other.
_RIDGE = 1e-12


@dataclass(frozen=True)
class PaperSettings:
    """The paper's parameters, as `aar` describes them. The defaults are its best combination."""

    region: Region = "cross"
    block_size: int = 5
    overlap: float = 0.75
    iterations: int = 1
    error_term: bool = True

    def __post_init__(self) -> None:
        if self.region not in _OFFSETS:
            raise ValueError(f"region must be one of {', '.join(_OFFSETS)}, not {self.region!r}")
        for name, value, lowest in ("block_size", self.block_size, 2), ("iterations", self.iterations, 0):
            if not isinstance(value, Integral) or value < lowest:
                raise ValueError(f"{name} must be a whole number, {lowest} or more, not {value!r}")
        if not 0 <= self.overlap < 1:
            raise ValueError(f"overlap must be at least 0 and below 1, not {self.overlap!r}")

    @property
    def step(self) -> int:
        """Pixels from one block to the next."""
        return max(1, int(self.block_size * (1 - self.overlap) + 0.5))


def filter_frame(frame: Floats, settings: PaperSettings) -> Floats:
    """Predict the frame, iterate, and add back what can be predicted of the summed errors."""
    predictable = frame
    for _ in range(1 + settings.iterations):
        predictable = _predict(predictable, settings)
    if settings.error_term:
        return predictable + _predict(frame - predictable, settings)
    return predictable


def _predict(image: Floats, settings: PaperSettings) -> Floats:
    """One pass: fit each block, give each pixel the mean coefficients of its blocks, and return the prediction."""
    pairs = _pair_sums(image, settings.region)
    blocks = [_blocks(length, settings) for length in image.shape]
    gram = _block_sums(pairs[..., :, None] * pairs[..., None, :], blocks)
    moments = _block_sums(pairs * image[..., None], blocks)
    ridge = _RIDGE * np.trace(gram, axis1=2, axis2=3) + 1e-200
    gram += ridge[..., None, None] * np.eye(pairs.shape[-1])
    coefficients = np.asarray(np.linalg.solve(gram, moments[..., None])[..., 0], np.float64)
    prediction: Floats = np.sum(_pixel_means(coefficients, blocks) * pairs, axis=-1)
    return prediction


def _pair_sums(image: Floats, region: Region) -> Floats:
    """For each pixel, the sum of each pair of opposite neighbours: (rows, columns, pairs)."""
    rows, columns = image.shape
    padded = np.pad(image, _MARGIN, mode="reflect")

    def shifted(down: int, right: int) -> Floats:
        return padded[_MARGIN + down :, _MARGIN + right :][:rows, :columns]

    return np.stack([shifted(down, right) + shifted(-down, -right) for down, right in _OFFSETS[region]], axis=-1)


def _blocks(length: int, settings: PaperSettings) -> NDArray[np.intp]:
    """Along one axis, the pixels of each block: (block size, blocks). The last block ends at the border."""
    size = min(settings.block_size, length)
    starts = [*range(0, length - size, settings.step), length - size]
    return np.array([range(start, start + size) for start in starts]).T


def _block_sums(values: Floats, blocks: list[NDArray[np.intp]]) -> Floats:
    for members in blocks:
        sums = values[members[0]]
        for pixels in members[1:]:
            sums += values[pixels]
        values = sums.swapaxes(0, 1)
    return values


def _pixel_means(values: Floats, blocks: list[NDArray[np.intp]]) -> Floats:
    for members in blocks:
        covering = np.bincount(members.ravel())
        sums = np.zeros((len(covering), *values.shape[1:]))
        for pixels in members:
            sums[pixels] += values
        values = (sums / covering[:, None, None]).swapaxes(0, 1)
    return values
