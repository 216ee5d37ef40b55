"""The noise in a slice, measured from the slice alone.

CT noise is correlated, streaks along the most attenuated rays, and changes across the body. So the filter is given
a map of it: the power in each of a block's cosines, for each tile. The kernel sets one shape of spectrum for the whole
slice, which is taken from its flattest blocks. Each tile scales that, direction by direction, to the fine bands of the
blocks around it, where anatomy is weakest.
"""

from dataclasses import dataclass

import numpy as np

from ...cache import kernel
from ..arrays import Floats, Indices, Mask
from ..matching.intrinsics import U
from ..vectors import LANES, load, store, zeros
from .blocks import ACROSS, BLOCKS_PER_TILE, DOWN, SIDE, STRIDE, by_block, split, transform_across, transform_down
from .blur import TAPS, blur, gaussian, local_range

ROUNDING_VARIANCE = 1 / 12  # of whole HU: no scan is quieter
AIR_BELOW_HU, TISSUE_ABOVE_HU, SOFT_TISSUE_BELOW_HU = -930, -200, 300
RINGS, DIRECTIONS = 4, 3
# The share of each coefficient that belongs to each direction: waves across, diagonal waves and waves down.
TURNS = np.maximum(1 - abs(np.arctan2(DOWN, ACROSS) / (np.pi / 4) - np.c_[:DIRECTIONS]), 0).astype(np.float32)
# A band is a ring in one direction. A block's mean and slope are in none, since they are mostly anatomy.
BANDS = (np.c_[:RINGS] == np.digitize(np.hypot(DOWN, ACROSS), [1.2, 3, 5, 7.4]) - 1)[:, None] * TURNS / SIDE**2
# How far each ring, from coarse to fine, speaks for the noise and for anatomy, whose power falls with frequency.
FINE_RINGS, COARSE_RINGS = (0.0, 0.3, 1.0, 1.0), (1.0, 0.5, 0.0, 0.0)
VESSEL_LEAK = 0.5
NEAR, FAR = gaussian(1.3), np.full(TAPS, 1 / TAPS, np.float32)  # in tiles
_EVERY_DIRECTION = BANDS.sum(axis=0) * BANDS.sum() / BANDS.sum(axis=(0, 2))[:, None]
# The bands as a sparse matrix: where each one's members end, and each member's coefficient and weight.
_MEMBERS = np.cumsum(np.count_nonzero(BANDS, axis=2)), np.nonzero(BANDS)[2].copy(), BANDS[BANDS > 0].astype(np.float32)


@dataclass(frozen=True)
class NoiseMap:
    """A tile's power in a coefficient is the `typical` power, times its level in that coefficient's direction."""

    phased: Floats  # the slice itself, `split`
    typical: Floats  # for each coefficient, in HU²
    levels: Floats  # (DIRECTIONS, tile rows, tile columns)
    sigma_hu: Floats  # for each tile
    block_hu: Floats  # each block's mean
    tissue: Mask  # whether it lies in the image, and is denser than lung
    flatness: Floats  # 1 where it holds noise and nothing else, falling to 0
    steps_hu: Floats  # the range of its neighbours' means

    @property
    def unstreaked_hu(self) -> Floats:
        """For each tile, the SD that it would have if every direction were as its weakest."""
        return np.asarray(np.sqrt(np.min(self.by_direction[:, None, None] * self.levels, axis=0)))

    @property
    def by_direction(self) -> Floats:
        """The variance that the typical noise would have, if it were in every direction as it is in each."""
        return np.asarray(np.einsum("dk,k->d", _EVERY_DIRECTION, self.typical), np.float32)


def map_noise(hu: Floats, padding: Mask) -> NoiseMap:
    """Estimate the local noise spectrum, trusting each block as far as it looks like noise and nothing else."""
    phased = split(hu)
    power, block_hu = _band_powers(phased, *_MEMBERS)
    variance, steps_hu, inside = power.sum(axis=0), local_range(block_hu), np.zeros(block_hu.shape, bool)
    centres = ~padding[STRIDE:-2:STRIDE, STRIDE:-2:STRIDE]  # the outermost blocks are half reflection
    inside[1 : len(centres) + 1, 1 : centres.shape[1] + 1] = centres
    trust = _trust(variance, block_hu, steps_hu, inside)
    by_band = _typical_bands(power, variance, trust)
    levels = _mixed(_level_weights(by_band), power)
    excess = levels[:DIRECTIONS].sum(axis=0) / np.float32(2 * DIRECTIONS) + levels[DIRECTIONS] / np.float32(2)
    weight = trust * _flatness(excess)
    surest = np.asarray(weight * trust, np.float32)
    typical = _summed_power(phased, surest).sum(axis=1) / surest[1::2].sum() + ROUNDING_VARIANCE
    for _ in range(2):  # where the noise is stronger than is typical, a flat block may be so too
        weight = trust * _flatness(excess / by_block(pooled(excess[None], weight)[0]))
    *fine, coarse = pooled(levels, weight)
    # Lung has no flat blocks. The further its vessels lift the coarse bands, the more they add to the fine ones too.
    levels = fine * np.clip(np.mean(fine, axis=0) / coarse, 0.1, 1) ** VESSEL_LEAK
    sigma_hu = np.sqrt(np.einsum("d,dyx->yx", (BANDS * typical).sum(axis=(0, 2), dtype=np.float32), levels))
    tissue = inside & (block_hu > TISSUE_ABOVE_HU)
    return NoiseMap(phased, typical, levels, sigma_hu, block_hu, tissue, weight, steps_hu)


@kernel()
def _band_powers(phased: Floats, ends: Indices, coefficients: Indices, weights: Floats) -> tuple[Floats, Floats]:
    """Each block's power in each band, and its mean."""
    rows, columns = len(phased) // STRIDE - 1, phased.shape[2] - 1
    power, mean = np.empty((len(ends), rows, columns), np.float32), np.empty((rows, columns), np.float32)
    lines, squares = np.empty_like(phased[:SIDE]), np.empty((SIDE * SIDE, LANES), np.float32)
    for row in range(rows):
        transform_down(phased, row, lines)
        for column in range(0, columns, LANES):
            for down in range(SIDE):
                found = transform_across(lines, down, column)
                for across in range(SIDE):
                    store(squares, (down * SIDE + across) * LANES, found[across] * found[across] + ROUNDING_VARIANCE)
                if down == 0:
                    store(mean, row * columns + column, found[0] * (1 / SIDE))
            first = 0
            for band in range(len(ends)):
                total = zeros()
                for member in range(first, ends[band]):
                    total = total + load(squares, coefficients[U(member)] * LANES) * weights[U(member)]
                store(power, (band * rows + row) * columns + column, total)
                first = ends[band]
    return power, mean


@kernel()
def _summed_power(phased: Floats, weights: Floats) -> Floats:
    """Each coefficient's weighted sum of squares over every second row of blocks, in LANES parts."""
    lines, sums = np.empty_like(phased[:SIDE]), np.zeros((SIDE * SIDE, LANES), np.float32)
    for row in range(1, len(weights), 2):
        transform_down(phased, row, lines)
        for column in range(0, weights.shape[1], LANES):
            weight = load(weights, row * weights.shape[1] + column)
            for down in range(SIDE):
                found = transform_across(lines, down, column)
                for across in range(SIDE):
                    place = (down * SIDE + across) * LANES
                    store(sums, place, load(sums, place) + weight * found[across] * found[across])
    return sums


def _trust(variance: Floats, mean_hu: Floats, steps_hu: Floats, inside: Mask) -> Floats:
    """How far each block can speak for the noise in tissue. Lung is full of vessels, and air is often clipped."""
    trust = np.ones_like(mean_hu)
    trust[mean_hu < TISSUE_ABOVE_HU] = 0.5
    trust[mean_hu < AIR_BELOW_HU] = 0.03
    trust[(mean_hu < AIR_BELOW_HU) & (variance < 2 * ROUNDING_VARIANCE)] = 1e-6
    # Noise averages out over a block. Where the means step by more than it would explain, the power is an edge's.
    trust *= 1e-5 + _flatness(steps_hu * steps_hu / (2 * variance))
    trust[~inside] = 1e-11
    return trust


def _typical_bands(power: Floats, variance: Floats, trust: Floats) -> Floats:
    """The power of the slice's flat blocks by band, reached by reweighting from its quietest fifth."""
    sample = np.s_[..., 1::3, 1::3]
    power, variance, trust = power[sample].reshape(len(power), -1), variance[sample].ravel(), trust[sample].ravel() ** 2
    weight = trust * (variance <= weighted_quantile(variance, trust, 0.2))
    for _ in range(4):
        typical: Floats = np.einsum("bn,n->b", power, weight / weight.sum())
        # Anatomy shows most in the bands where the noise is weak.
        weight = trust * _flatness(np.einsum("b,bn->n", 1 / (len(power) * typical + 0.1 * typical.sum()), power))
    return typical


def weighted_quantile(values: Floats, weights: Floats, share: float) -> float:
    """np.quantile's takes five times as long."""
    order = values.argsort()
    below = weights[order].cumsum()
    return float(values[order[below.searchsorted(share * below[-1])]])


def _level_weights(typical: Floats) -> Floats:
    """What makes a block's bands a multiple of the typical: in the fine bands of each direction, then in the coarse."""
    by_ring = typical.reshape(RINGS, DIRECTIONS)
    fine, coarse = np.array([FINE_RINGS, COARSE_RINGS])[..., None] / (
        by_ring.sum(axis=1)[:, None] + 0.03 * by_ring.sum()
    )
    mixes = np.array([*(fine * np.eye(DIRECTIONS)[:, None]), coarse.repeat(DIRECTIONS, 1)]).reshape(DIRECTIONS + 1, -1)
    return np.asarray(mixes / (mixes * typical).sum(axis=1, keepdims=True), np.float32)


@kernel()
def _mixed(weights: Floats, layers: Floats) -> Floats:
    """Weighted sums of the layers. BLAS's would change with the number of its threads."""
    area, sums = layers[0].size, np.empty((len(weights), *layers.shape[1:]), np.float32)
    for place in range(0, area, LANES):
        for mix in range(len(weights)):
            total = zeros()
            for layer in range(len(layers)):
                total = total + load(layers, layer * area + place) * weights[mix, layer]
            store(sums, mix * area + place, total)
    return sums


def _flatness(excess: Floats) -> Floats:
    """Near 1 for a block with no more power than expected, falling fast past twice that."""
    ratio = np.square(np.square(np.minimum(excess, 1e4) / 1.8))
    flatness: Floats = 1 / (1 + ratio)
    return flatness


def pooled(layers: Floats, weight: Floats, near: Floats = NEAR, prior: float = 0.01) -> Floats:
    """Each layer's weighted mean around each tile. It widens where the near blocks weigh little, and at last is 1."""
    sums = [blur(each, near, near, 1) for each in _tile_sums(layers, weight)]
    wider = np.array([each + 0.1 * blur(each, FAR, FAR, 1) for each in sums]) + np.float32(prior)
    return np.asarray(wider[:-1] / wider[-1])


@kernel(fastmath=True)
def _tile_sums(layers: Floats, weight: Floats) -> Floats:
    """Each layer's weighted sum over each tile, and then the sum of the weights."""
    rows, columns = weight.shape
    sums = np.empty((len(layers) + 1, rows // BLOCKS_PER_TILE, columns // BLOCKS_PER_TILE), np.float32)
    line = np.empty(columns, np.float32)
    for layer in range(len(sums)):
        for top in range(sums.shape[1]):
            for column in range(0, columns, LANES):
                total = zeros()
                for row in range(BLOCKS_PER_TILE * top, BLOCKS_PER_TILE * (top + 1)):
                    part = load(weight, row * columns + column)
                    if layer < len(layers):
                        part = part * load(layers, (layer * rows + row) * columns + column)
                    total = total + part
                store(line, column, total)
            for tile in range(sums.shape[2]):
                left = U(BLOCKS_PER_TILE * tile)
                sums[layer, top, tile] = line[left] + line[left + U(1)] + line[left + U(2)] + line[left + U(3)]
    return sums
