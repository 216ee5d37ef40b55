"""A first, rough estimate of the noise-free counts, for the predictor to be fitted to.

The counts are split into bands by scale, by direction and by how fast they change from view to view. Each band is kept
only as far as its local energy exceeds what Poisson noise would give it.
"""

from functools import cache
from itertools import pairwise

import numpy as np

from .cells import add_blend, pooled_products, widen
from .frames import Singles
from .smoothing import Neighbourhood, Track, means_over, square

# Each scale's stride, and the rounds by which its energy is widened before it is judged.
_FRAME_SCALES = ((1, 1), (2, 1), (4, 2), (8, 5))
_STACK_SCALES = _FRAME_SCALES[:3]  # other views do the coarsest scale's work
_TRACKS = (Track(0), Track(1), Track(4))
# A band is dropped below this multiple of the noise's energy. At 1, half of all pure noise would leave a trace.
_THRESHOLD = 1.6


def pilot_estimate(counts: Singles, live: Singles) -> Singles:
    """Shrink every band of the counts, and add the bands up again."""
    across_views = len(counts) > 1
    scales = _STACK_SCALES if across_views else _FRAME_SCALES
    noise_gains = _noise_gains(across_views)
    squares = np.arange(noise_gains.size).repeat(2).reshape(-1, 2)
    pilot = np.zeros_like(counts)
    for views, bands, sums in pooled_products(counts, live, lambda views: _bands(counts, live, views), squares):
        cells = sums.shape[1:]
        energies = sums[:-1].reshape(*noise_gains.shape, *cells)
        shares = np.empty_like(energies)
        for scale, (_, rounds) in enumerate(scales):
            members = np.s_[:, 3 * scale : None if scale == len(scales) - 1 else 3 * scale + 3]
            wanted = np.concatenate([energies[members].reshape(-1, *cells), sums[-1:]])
            local = widen(wanted, rounds)
            noise = noise_gains[members][..., None, None] * local[-1]
            shares[members] = 1 - _THRESHOLD * noise / (local[:-1].reshape(noise.shape) + 1e-12)
        add_blend(bands, np.maximum(shares, 0).reshape(-1, *cells), pilot[views])
    return np.maximum(pilot, 0, out=pilot)


def _bands(counts: Singles, live: Singles, views: slice) -> Singles:
    """Images that add up to the counts. For each track: three directions at each scale, then what is left."""
    tracks, scales = (_TRACKS, _STACK_SCALES) if len(counts) > 1 else (_TRACKS[:1], _FRAME_SCALES)
    paths = [square()]
    for stride, _ in scales:
        start, (along_rows, along_columns) = paths[-1], square(stride)
        paths += [(*start, along_rows), (*start, along_columns), (*start, along_rows, along_columns)]
    means = means_over(counts, live, [Neighbourhood(steps, track) for track in tracks for steps in paths], views)
    bands = means.reshape(len(tracks), len(paths), *means.shape[1:])
    for faster, slower in pairwise(bands):
        faster -= slower
    for finest in range(0, len(paths) - 1, 3):
        for neither, rows_only, columns_only, both in bands[:, finest : finest + 4]:
            neither -= rows_only
            rows_only -= both
            columns_only -= both
            neither -= columns_only
    return means


@cache
def _noise_gains(across_views: bool) -> Singles:
    """The share of white noise's variance in each band, (tracks, bands); but 0 for the last, which is always kept."""
    views = 4 * _TRACKS[-1].reach + 1 if across_views else 1
    point = np.zeros((views, 48, 48), np.float32)
    point[views // 2, 24, 24] = 1
    gains: Singles = np.sum(_bands(point, np.ones_like(point[0]), slice(None)) ** 2, axis=(1, 2, 3))
    gains[-1] = 0
    return gains.reshape(len(_TRACKS) if across_views else 1, -1)
