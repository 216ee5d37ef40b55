"""The adaptive autoregressive model: each pixel as a locally fitted linear combination of the means around it.

With m[k] the mean over neighbourhood k, the estimate is x + Σ a[k] (m[k] − x). Its expected squared error is least for

    (S / v + N) a = c

where S holds the local products of the noise-free m[k] − x, taken from the pilot; v is the local Poisson variance; N
holds the same products for unit white noise; and c[k] is the weight of the pixel itself in x − m[k]. Where structure
dwarfs the noise, `a` goes to zero and the pixel keeps its count. Where there is none, the widest means take over.
"""

from functools import cache

import numpy as np

from ..cache import kernel
from .cells import add_blend, pooled_products, widen
from .frames import Floats, Singles
from .smoothing import Neighbourhood, Step, Track, line, means_over, square

_DIRECTIONS = (Step(0, 1), Step(1, 0), Step(1, 1), Step(1, -1))

FRAME_PREDICTORS = (
    # Round, with a standard deviation from 0.7 to 6.6 pixels.
    *(Neighbourhood(square(*(1, 1, 2, 4, 8)[:count])) for count in range(1, 6)),
    # Along edges and lines: short and thin, long and thin, and long and wider.
    *(Neighbourhood(line(direction, 1)) for direction in _DIRECTIONS),
    *(Neighbourhood(line(direction, 1, 2, 4)) for direction in _DIRECTIONS),
    *(Neighbourhood(square(1) + line(direction, 2, 4, 8)) for direction in _DIRECTIONS),
    *(Neighbourhood(square(1, 1) + line(direction, 2, 4)) for direction in _DIRECTIONS),
)
STACK_PREDICTORS = (
    # The view alone, for what no other view shows.
    *FRAME_PREDICTORS[:3],
    # The same place in other views.
    *(Neighbourhood(steps, Track(1)) for steps in (square(1), square(1, 1, 2))),
    *(Neighbourhood(steps, Track(3)) for steps in (square(), square(1, 1, 2))),
    *(Neighbourhood(steps, Track(7)) for steps in (square(), square(1))),
    # Sources off the axis, which cross the detector as it turns.
    *(Neighbourhood(square(1), Track(3, drift)) for drift in (-2, -1, 1, 2)),
    # Along edges and lines.
    *(Neighbourhood(line(direction, 1, 2), Track(1)) for direction in _DIRECTIONS[:2]),
    *(Neighbourhood(square(1) + line(direction, 2), Track(3)) for direction in _DIRECTIONS),
)

_RIDGE = 3e-4  # the predictors overlap; this stops large coefficients that cancel each other
_RELATIVE_RIDGE = 4e-6  # keeps a system definite though its sums were taken in single precision
_BATCH = 128


def predict(counts: Singles, pilot: Singles, live: Singles) -> Singles:
    """Fit the model to the pilot around each cell, and apply it to the counts."""
    predictors = STACK_PREDICTORS if len(counts) > 1 else FRAME_PREDICTORS
    noise_products, own_weights = _white_noise_terms(predictors)
    pairs = np.ascontiguousarray(np.transpose(np.tril_indices(len(predictors))))

    def differences(stack: Singles, views: slice) -> Singles:
        means = means_over(stack, live, predictors, views)
        means -= stack[views]
        return means

    estimate = counts.copy()
    for views, _, sums in pooled_products(pilot, live, lambda views: differences(pilot, views), pairs):
        coefficients = np.empty((len(predictors), sums[0].size), np.float32)
        _fit(widen(sums, rounds=1).reshape(len(sums), -1), noise_products, own_weights, coefficients)
        add_blend(differences(counts, views), coefficients.reshape(-1, *sums.shape[1:]), estimate[views])
    return estimate


@cache
def _white_noise_terms(predictors: tuple[Neighbourhood, ...]) -> tuple[Floats, Floats]:
    """N, as its lower triangle and with the ridge, and c. Both follow from the response to a single count."""
    views = 2 * max(predictor.track.reach for predictor in predictors) + 1
    point = np.zeros((views, 48, 48), np.float32)
    point[views // 2, 24, 24] = 1
    responses = point - means_over(point, np.ones_like(point[0]), predictors, slice(None))
    weights = responses.reshape(len(predictors), -1).astype(np.float64)
    products = np.einsum("ip,jp->ij", weights, weights) + _RIDGE * np.eye(len(predictors))
    return products[np.tril_indices(len(predictors))], weights[:, point.argmax()].copy()


@kernel(fastmath=True, error_model="numpy")
def _fit(sums: Singles, noise_products: Floats, own_weights: Floats, out: Singles) -> None:
    """Solve every cell's system by Cholesky's method, a batch at a time so that each operation is a vector one.

    `sums` has a column for each cell: the lower triangle of S row by row, and then v.
    """
    unknowns, cells = out.shape
    lower = np.empty((len(noise_products), _BATCH))
    right = np.empty((unknowns, _BATCH))
    precision = np.empty(_BATCH)
    for first in range(0, cells, _BATCH):
        batch = min(_BATCH, cells - first)
        for cell in range(batch):
            precision[cell] = 1 / (sums[-1, first + cell] + 1e-9)
        for row in range(unknowns):
            start = row * (row + 1) // 2
            for cell in range(batch):
                right[row, cell] = own_weights[row]
            for column in range(row + 1):
                entry, above = start + column, column * (column + 1) // 2
                signal, boost = sums[entry, first:], 1 + _RELATIVE_RIDGE * (column == row)
                for cell in range(batch):
                    lower[entry, cell] = boost * signal[cell] * precision[cell] + noise_products[entry]
                for inner in range(column):
                    for cell in range(batch):
                        lower[entry, cell] -= lower[start + inner, cell] * lower[above + inner, cell]
                if column < row:
                    for cell in range(batch):
                        lower[entry, cell] *= lower[above + column, cell]
                        right[row, cell] -= lower[entry, cell] * right[column, cell]
            for cell in range(batch):  # the diagonal is stored as its reciprocal
                lower[start + row, cell] = 1 / np.sqrt(max(lower[start + row, cell], _RIDGE))
                right[row, cell] *= lower[start + row, cell]
        for row in range(unknowns - 1, -1, -1):
            start = row * (row + 1) // 2
            for cell in range(batch):
                right[row, cell] *= lower[start + row, cell]
                out[row, first + cell] = right[row, cell]
            for column in range(row):
                for cell in range(batch):
                    right[column, cell] -= lower[start + column, cell] * right[row, cell]
