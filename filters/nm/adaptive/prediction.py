"""The adaptive autoregressive model: each pixel as a locally fitted linear combination of the means around it.

With m[k] the mean over neighbourhood k, the estimate is x + Σ a[k] (m[k] − x). Its expected squared error is least for

    (S / v + N) a = c

where S holds the local products of the noise-free m[k] − x, taken from the pilot; v is the local noise variance; N
holds the same products for unit white noise; and c[k] is the weight of the pixel itself in x − m[k]. Where structure
dwarfs the noise, `a` goes to zero and the pixel keeps its count. Where there is none, the widest means take over.
"""

from functools import cache

import numpy as np

from ...cache import kernel
from ..frames import Floats, Indices, Singles
from .blocks import add_blend, block_products, widen
from .pilot import pilot_estimate
from .smoothing import Step, line, means_over, square

_DIRECTIONS = (Step(0, 1), Step(1, 0), Step(1, 1), Step(1, -1))

PREDICTORS = (
    # Round, with a standard deviation from 0.7 to 6.6 pixels.
    *(square(*(1, 1, 2, 4, 8)[:count]) for count in range(1, 6)),
    # Along edges and lines: short and thin, long and thin, and long and wider.
    *(line(direction, 1) for direction in _DIRECTIONS),
    *(line(direction, 1, 2, 4) for direction in _DIRECTIONS),
    *(square(1) + line(direction, 2, 4, 8) for direction in _DIRECTIONS),
    *(square(1, 1) + line(direction, 2, 4) for direction in _DIRECTIONS),
)

_RIDGE = 3e-4  # the predictors overlap; this stops large coefficients that cancel each other
_RELATIVE_RIDGE = 4e-6  # keeps a system definite though its sums were taken in single precision
_BATCH = 128


def predict(image: Singles, live: Singles, variance: Singles | None = None, noise_factor: float = 1) -> Singles:
    """Fit the model to the pilot around each block, and apply it to the image.

    Counts are their own variance. An image of signed values, such as a difference between gates, needs `variance`.
    The noise is taken to be `noise_factor` times as strong as it is.
    """
    pilot = pilot_estimate(image, image if variance is None else variance, live)
    if variance is None:
        variance = pilot = np.maximum(pilot, 0)
    pairs, noise_products, own_weights = _white_noise_terms()
    sums = widen(block_products(_differences(pilot, live), pairs, noise_factor * variance, live), rounds=1)
    coefficients = np.empty((len(PREDICTORS), sums[0].size), np.float32)
    _fit(sums.reshape(len(sums), -1), noise_products, own_weights, coefficients)
    estimate = image.copy()
    add_blend(_differences(image, live), coefficients.reshape(-1, *sums.shape[1:]), estimate)
    return estimate


def _differences(image: Singles, live: Singles) -> Singles:
    means = means_over(image, live, PREDICTORS)
    means -= image
    return means


@cache
def _white_noise_terms() -> tuple[Indices, Floats, Floats]:
    """The pairs in a lower triangle; N for each, with the ridge; and c. Both follow from the response to one count."""
    point = np.zeros((48, 48), np.float32)
    point[24, 24] = 1
    weights = -_differences(point, np.ones_like(point)).reshape(len(PREDICTORS), -1).astype(np.float64)
    products = np.einsum("ip,jp->ij", weights, weights) + _RIDGE * np.eye(len(PREDICTORS))
    lower = np.tril_indices(len(PREDICTORS))
    return np.ascontiguousarray(np.transpose(lower)), products[lower], weights[:, point.argmax()].copy()


@kernel(error_model="numpy")
def _fit(sums: Singles, noise_products: Floats, own_weights: Floats, out: Singles) -> None:
    """Solve every block's system by Cholesky's method, a batch at a time so that each operation is a vector one.

    `sums` has a column for each block: the lower triangle of S row by row, and then v.
    """
    unknowns, blocks = out.shape
    lower = np.empty((len(noise_products), _BATCH))
    right = np.empty((unknowns, _BATCH))
    precision = np.empty(_BATCH)
    for first in range(0, blocks, _BATCH):
        batch = min(_BATCH, blocks - first)
        for block in range(batch):
            precision[block] = 1 / (sums[-1, first + block] + 1e-9)
        for row in range(unknowns):
            start = row * (row + 1) // 2
            for block in range(batch):
                right[row, block] = own_weights[row]
            for column in range(row + 1):
                entry, above = start + column, column * (column + 1) // 2
                signal, boost = sums[entry, first:], 1 + _RELATIVE_RIDGE * (column == row)
                for block in range(batch):
                    lower[entry, block] = boost * signal[block] * precision[block] + noise_products[entry]
                for inner in range(column):
                    for block in range(batch):
                        lower[entry, block] -= lower[start + inner, block] * lower[above + inner, block]
                if column < row:
                    for block in range(batch):
                        lower[entry, block] *= lower[above + column, block]
                        right[row, block] -= lower[entry, block] * right[column, block]
            for block in range(batch):  # the diagonal is stored as its reciprocal
                lower[start + row, block] = 1 / np.sqrt(max(lower[start + row, block], _RIDGE))
                right[row, block] *= lower[start + row, block]
        for row in range(unknowns - 1, -1, -1):
            start = row * (row + 1) // 2
            for block in range(batch):
                right[row, block] *= lower[start + row, block]
                out[row, first + block] = right[row, block]
            for column in range(row):
                for block in range(batch):
                    right[column, block] -= lower[start + column, block] * right[row, block]
