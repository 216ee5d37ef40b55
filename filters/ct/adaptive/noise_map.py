"""The noise in a slice, measured from the slice alone.

CT noise is correlated, streaks along the most attenuated rays, and changes across the body. So the filter is given
a map of it: the power in sixteen frequency bands, for each tile. The kernel sets one shape of spectrum for the whole
slice, which is taken from its flattest blocks. Each tile scales that, direction by direction, to the fine bands of the
blocks around it, where anatomy is weakest.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ...cache import kernel
from ..arrays import Floats, Indices, Mask
from ..noise import SOFT_TISSUE_HU
from .grid import STRIDE, PatchGrid, gather, polyphase_split
from .matmul import aligned, multiply

BLOCK = 8
TILE = 16
BLOCKS_PER_TILE = TILE // STRIDE  # each way
BATCH = 448
RINGS, DIRECTIONS = 4, 4
BANDS = RINGS * DIRECTIONS
ROUNDING_VARIANCE = 1 / 12  # of whole HU: no scan is quieter
AIR_BELOW_HU = -930
# How far each ring, from coarse to fine, speaks for the noise and for anatomy, whose power falls with frequency.
FINE_RINGS, COARSE_RINGS = (0.0, 0.3, 1.0, 1.0), (1.0, 0.5, 0.0, 0.0)
VESSEL_LEAK = 0.5
RING_CYCLES = (1.2, 2.1, 3.1, 4.3)  # the middle of each ring, in cycles a block


@dataclass(frozen=True)
class NoiseMap:
    """A tile's power in a band is the `typical` power of that ring and direction, times its level in that direction."""

    typical: Floats  # (RINGS, DIRECTIONS), in HU²
    levels: Floats  # (DIRECTIONS, tile rows, tile columns)
    sigma_hu: Floats  # (tile rows, tile columns)
    block_hu: Floats  # the mean around every STRIDE-th pixel; NaN in padding
    flatness: Floats  # for the same blocks: 1 where there is noise and nothing else, falling to 0
    steps_sd: Floats  # and the range of the neighbouring blocks' means, in noise SDs

    def by_pixel(self, shape: tuple[int, ...]) -> Floats:
        """The noise SD at each pixel."""
        return self.sigma_hu.repeat(TILE, 1)[:, : shape[1]].repeat(TILE, 0)[: shape[0]]

    def tiles_at(self, rows: Indices, columns: Indices) -> Indices:
        """The flat tile index of each point of a grid of pixels; outside the slice, the nearest tile."""
        return _nearest(rows // TILE, columns // TILE, self.sigma_hu.shape)

    def blocks_at(self, rows: Indices, columns: Indices) -> Indices:
        """The same for blocks."""
        return _nearest(rows // STRIDE, columns // STRIDE, self.block_hu.shape)


def _nearest(rows: Indices, columns: Indices, shape: tuple[int, ...]) -> Indices:
    return np.ravel_multi_index((rows[:, None], columns), shape, mode="clip").ravel()


def by_block(by_tile: Floats) -> Floats:
    return by_tile.repeat(BLOCKS_PER_TILE, 0).repeat(BLOCKS_PER_TILE, 1)


def map_noise(hu: Floats, padding: Mask) -> NoiseMap:
    """Estimate the local noise spectrum, trusting each block as far as it looks like noise and nothing else."""
    power, block_hu = _block_spectra(hu)
    outside = padding[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE]
    steps_hu = _ranges(block_hu)
    trust = _trust(power.sum(axis=0), block_hu, steps_hu)
    for values, unmeasured in ((trust, 1e-11), (block_hu, np.nan)):
        values[: outside.shape[0], : outside.shape[1]][outside] = unmeasured
    typical = _typical_spectrum(power, trust)
    levels = _levels(power, typical)
    excess = 0.5 * (levels[:DIRECTIONS].mean(axis=0) + levels[DIRECTIONS])
    weight = trust * _flatness(excess)
    for _ in range(2):  # where the noise is stronger than is typical, a flat block may be so too
        usual = _pool(excess[None], weight, 1.5)[0]
        weight = trust * _flatness(excess / by_block(usual))
    pooled = _pool(levels, weight, 1.2)
    fine, coarse = pooled[:DIRECTIONS], pooled[DIRECTIONS]
    # Lung has no flat blocks. The further its vessels lift the coarse bands, the more they add to the fine ones too.
    fine *= np.clip(fine.mean(axis=0) / coarse, 0.1, 1) ** VESSEL_LEAK
    typical = typical.reshape(RINGS, DIRECTIONS)
    sigma_hu = np.sqrt(np.einsum("rd,dyx->yx", typical, fine))
    return NoiseMap(typical, fine, sigma_hu, block_hu, weight, steps_hu / by_block(sigma_hu))


def _block_spectra(hu: Floats) -> tuple[Floats, Floats]:
    """Each block's power by band, and its mean."""
    margin = (BLOCK - STRIDE) // 2
    padded = np.pad(hu, [(margin, margin + -side % TILE) for side in hu.shape], "symmetric")
    grid = PatchGrid(padded.shape[0], padded.shape[1], BLOCK)
    planes, found = polyphase_split(padded), np.empty((BANDS + 1, grid.rows * grid.columns), np.float32)
    waves, bands = _band_filters()
    blocks, spectra, by_band = (aligned(rows, BATCH) for rows in (BLOCK**2, len(waves), BANDS))
    _measure_blocks(planes, grid.starts(), grid.patches, waves, bands, blocks, spectra, by_band, found)
    whole = found.reshape(-1, grid.rows, grid.columns)[:, :-1, :-1]
    return np.ascontiguousarray(whole[:-1]), whole[-1].copy()


@kernel(fastmath=True)
def _measure_blocks(
    planes: Floats,
    starts: Indices,
    total: int,
    waves: Floats,
    bands: Floats,
    blocks: Floats,
    spectra: Floats,
    by_band: Floats,
    found: Floats,
) -> None:
    """`blocks`, `spectra` and `by_band` are working space."""
    for first in range(0, total, BATCH):
        count = min(BATCH, total - first)
        gather(planes, starts, first, count, blocks)
        mean = found[BANDS, first : first + count]
        mean[:] = 0
        for pixel in range(BLOCK**2):
            for n in range(count):
                mean[n] += blocks[pixel, n] * np.float32(1 / BLOCK**2)
        multiply(waves, blocks, spectra)
        for wave in range(len(spectra)):
            for n in range(BATCH):
                spectra[wave, n] *= spectra[wave, n]
        multiply(bands, spectra, by_band)
        for band in range(BANDS):
            power = found[band, first : first + count]
            for n in range(count):
                power[n] = by_band[band, n] + np.float32(ROUNDING_VARIANCE / BANDS)


def _ranges(values: Floats) -> Floats:
    """The range of each value and its eight neighbours."""
    extremes = []
    for extreme in (np.maximum, np.minimum):
        around = np.pad(values, 1, "edge")
        around = extreme(extreme(around[:-2], around[1:-1]), around[2:])
        extremes.append(extreme(extreme(around[:, :-2], around[:, 1:-1]), around[:, 2:]))
    return np.asarray(extremes[0] - extremes[1])


def _trust(variance: Floats, mean_hu: Floats, steps_hu: Floats) -> Floats:
    """How far each block can speak for the noise in tissue. Lung is full of vessels, and air is often clipped."""
    trust = np.ones_like(mean_hu)
    trust[mean_hu < SOFT_TISSUE_HU[0]] = 0.5
    trust[mean_hu < AIR_BELOW_HU] = 0.03
    trust[(mean_hu < AIR_BELOW_HU) & (variance < 2 * ROUNDING_VARIANCE)] = 1e-6
    # Noise averages out over a block. Where the means step by more than it would explain, the power is an edge's.
    trust *= 1e-5 + _flatness(steps_hu * steps_hu / (2 * variance))
    return trust


@cache
def _band_filters() -> tuple[Floats, Floats]:
    """A block's windowed, detrended Fourier waves, and the matrix that sums their power by band."""
    y, x = (np.indices((BLOCK, BLOCK)) - (BLOCK - 1) / 2).reshape(2, -1)
    window = np.cos(np.pi * y / (BLOCK + 1)) * np.cos(np.pi * x / (BLOCK + 1))
    plane = np.stack([np.ones_like(x), y, x])
    detrend = np.eye(BLOCK**2) - plane.T @ np.linalg.solve(plane * window @ plane.T, plane * window)
    half = BLOCK // 2
    cycles = np.array([(v, u) for v in range(half + 1) for u in range(1 - half, half + 1) if v > 0 or u > 0])
    phase = 2 * np.pi / BLOCK * cycles @ [y, x]
    waves = np.concatenate([np.cos(phase), np.sin(phase)]) * window @ detrend / np.linalg.norm(window)
    ring = np.digitize(np.hypot(*cycles.T), [1.5, 2.5, 3.7])
    direction = np.rint(np.arctan2(*cycles.T) / np.pi * DIRECTIONS).astype(int) % DIRECTIONS
    copies = np.where(cycles[:, 0] == half, 1, 2)  # the other half of the spectrum mirrors this one
    bands = (np.arange(BANDS)[:, None] == ring * DIRECTIONS + direction) * copies / BLOCK**2
    return np.ascontiguousarray(waves, np.float32), np.hstack([bands, bands]).astype(np.float32)


def _typical_spectrum(power: Floats, trust: Floats) -> Floats:
    """The spectrum of the slice's flat blocks, reached by reweighting from its quietest fifth."""
    power, trust = power[:, ::2, ::2].reshape(BANDS, -1), trust[::2, ::2].ravel() ** 2
    total = power.sum(axis=0)
    weight = trust * (total <= np.quantile(total, 0.2, weights=trust, method="inverted_cdf"))
    for _ in range(4):
        typical: Floats = np.einsum("bn,n->b", power, weight) / weight.sum()
        weight = trust * _flatness(_excess(power, typical))
    return typical


def _levels(power: Floats, typical: Floats) -> Floats:
    """Each block's power as a multiple of the typical: in the fine bands of each direction, then in the coarse."""
    by_ring = typical.reshape(RINGS, DIRECTIONS)
    scale = 1 / (by_ring.sum(axis=1, keepdims=True) + 0.03 * typical.sum())
    fine, coarse = (np.array(rings, np.float32)[:, None] * scale for rings in (FINE_RINGS, COARSE_RINGS))
    mixes = [*(fine * direction for direction in np.eye(DIRECTIONS, dtype=np.float32)), coarse.repeat(DIRECTIONS, 1)]
    weights = np.array([mix.ravel() / (mix * by_ring).sum() for mix in mixes])
    levels: Floats = np.einsum("lb,bn->ln", weights, power.reshape(BANDS, -1)).reshape(-1, *power.shape[1:])
    return levels


def _excess(power: Floats, typical: Floats) -> Floats:
    """A block's power as a multiple of the typical, band by band: anatomy shows most where the noise is weak."""
    excess: Floats = np.einsum("b,b...->...", 1 / (BANDS * typical + 0.1 * typical.sum()), power)
    return excess


def _flatness(excess: Floats) -> Floats:
    """Near 1 for a block with no more power than expected, falling fast past twice that."""
    ratio = np.square(np.minimum(excess, 1e4) / 1.8)
    flatness: Floats = 1 / (1 + ratio * ratio)
    return flatness


def _pool(values: Floats, weight: Floats, reach_tiles: float) -> Floats:
    """A weighted mean around each tile, which widens where the near blocks carry little weight, and at last is 1."""
    sums = _tile_sums(np.ascontiguousarray(values), np.ascontiguousarray(weight))
    near = ndimage.gaussian_filter(sums, (0, reach_tiles, reach_tiles), truncate=2.5)
    near += 0.1 * ndimage.uniform_filter(near, (1, 9, 9))
    pooled: Floats = (near[:-1] + 0.01) / (near[-1] + 0.01)
    return pooled


@kernel()
def _tile_sums(values: Floats, weight: Floats) -> Floats:
    """Each layer's weighted sum over each tile, and then the sum of the weights."""
    layers, rows, columns = values.shape
    sums = np.zeros((layers + 1, rows // BLOCKS_PER_TILE, columns // BLOCKS_PER_TILE), np.float32)
    for layer in range(layers + 1):
        for row in range(rows):
            for tile in range(sums.shape[2]):
                total = np.float32(0)
                for column in range(tile * BLOCKS_PER_TILE, (tile + 1) * BLOCKS_PER_TILE):
                    total += weight[row, column] * values[layer, row, column] if layer < layers else weight[row, column]
                sums[layer, row // BLOCKS_PER_TILE, tile] += total
    return sums


def power_at(noise_map: NoiseMap, frequencies: NDArray[Any]) -> Floats:
    """The noise's power in each cosine of these frequencies down and across, for a level of 1 in each direction."""
    down, across = (axis.ravel() for axis in np.meshgrid(frequencies, frequencies, indexing="ij"))
    sizes = _band_filters()[1].sum(axis=1).reshape(RINGS, DIRECTIONS) / 2
    density = noise_map.typical / sizes
    radius, turn = BLOCK * np.hypot(down, across), np.arctan2(down, across) / (np.pi / DIRECTIONS)
    diagonal = (1 - abs(turn - 1)) / 2  # a cosine holds both diagonals
    shares = (np.maximum(1 - turn, 0), diagonal, np.maximum(turn - 1, 0), diagonal)
    by_direction = [share * np.interp(radius, RING_CYCLES, each) for share, each in zip(shares, density.T, strict=True)]
    return np.stack(by_direction, axis=1).astype(np.float32)
