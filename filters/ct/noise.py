"""The noise in a slice, measured from the slice alone.

CT noise is correlated, streaks along the most attenuated rays, and changes across the body. So the filter is given
a map of it: the power in sixteen frequency bands, pooled over the flat blocks around each tile.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from quietscan.filters.ct.arrays import Floats, Indices, Mask

BLOCK = 8
BLOCK_STEP = 4
TILE = 16
RINGS, DIRECTIONS = 4, 4
BANDS = RINGS * DIRECTIONS
TEXTURE_FEATURES = BANDS + RINGS + 2
ROUNDING_VARIANCE = 1 / 12  # of whole HU: no scan is quieter
SOFT_TISSUE_HU = (-200, 300)
AIR_BELOW_HU = -930
REGION = 12  # side of the squares in which `soft_tissue_noise` measures


@dataclass(frozen=True)
class NoiseMap:
    """For each tile, the noise SD and a description of its texture."""

    sigma_hu: Floats  # (tile rows, tile columns)
    texture: Floats  # (TEXTURE_FEATURES, tile rows, tile columns)

    def tiles_at(self, rows: Indices, columns: Indices) -> Indices:
        """The flat tile index of each point of a grid of pixels; outside the slice, the nearest tile."""
        height, width = self.sigma_hu.shape
        tiles: Indices = np.clip(rows // TILE, 0, height - 1)[:, None] * width + np.clip(columns // TILE, 0, width - 1)
        return tiles.ravel()


def map_noise(hu: Floats, padding: Mask) -> NoiseMap:
    """Estimate the local noise spectrum, trusting each block as far as it looks like noise and nothing else."""
    power, trust = _block_spectra(hu, padding)
    typical = _typical_spectrum(power, trust)
    # Anatomy shows most in the bands where noise is weak, so each band is measured against its typical power.
    excess = np.tensordot(1 / (BANDS * typical + 0.1 * typical.sum()), power, 1)
    level = np.ones_like(excess)
    for _ in range(2):
        level = _pool(excess[None], trust * _flatness(excess / level), np.ones(1, np.float32), 1.5)[0]
        level = level.repeat(TILE // BLOCK_STEP, 0).repeat(TILE // BLOCK_STEP, 1)
    local = _pool(power, trust * _flatness(excess / level), typical, 1.2)

    variance = local.sum(axis=0)
    texture = np.empty((TEXTURE_FEATURES, *variance.shape), np.float32)
    texture[:BANDS] = 0.5 * np.log(BANDS * local / variance + 0.02)
    rings = typical.reshape(RINGS, DIRECTIONS).sum(axis=1) / typical.sum()
    texture[BANDS:-2] = 0.5 * np.log(RINGS * rings + 0.02)[:, None, None]
    texture[-2] = 0.5 * np.clip(np.log(variance / typical.sum()), -3, 3)
    texture[-1] = 0.25 * np.clip(np.log(variance / 25**2), -6, 4)
    return NoiseMap(np.sqrt(variance), texture)


def soft_tissue_noise(hu: Floats, padding: Mask) -> float:
    """The noise SD in HU as a physicist takes it, in small uniform regions of soft tissue (or of whatever there is)."""
    side = min(REGION, *hu.shape)
    if side < 3:
        return 0.0

    def regions(image: Floats | Mask) -> Floats:
        return sliding_window_view(image, (side, side))[::side, ::side].reshape(-1, side * side).astype(np.float32)

    pixels = regions(hu)[~regions(padding).any(axis=1)]
    mean = pixels.mean(axis=1)
    tissue = (mean > SOFT_TISSUE_HU[0]) & (mean < SOFT_TISSUE_HU[1])
    variance = pixels[tissue].var(axis=1, ddof=1) if tissue.any() else pixels.var(axis=1, ddof=1)
    if not len(variance):
        return 0.0
    # Climb from the quiet end to the first cluster of regions: those above it hold anatomy as well.
    level = np.quantile(variance, 0.15)
    for _ in range(6):
        level = np.median(variance[variance <= 1.8 * level])
    return float(np.sqrt(level))


def _block_spectra(hu: Floats, padding: Mask) -> tuple[Floats, Floats]:
    """Each block's power by band, and how far it can speak for the noise in tissue."""
    margin = (BLOCK - BLOCK_STEP) // 2
    border = [(margin, margin + -side % TILE) for side in hu.shape]
    blocks = sliding_window_view(np.pad(hu, border, "symmetric"), (BLOCK, BLOCK))[::BLOCK_STEP, ::BLOCK_STEP]
    grid = blocks.shape[:2]
    waves, bands = _band_filters()
    power, mean = np.empty((BANDS, *grid), np.float32), np.empty(grid, np.float32)
    for top in range(0, grid[0], 16):  # a strip at a time stays in the cache
        strip = slice(top, top + 16)
        spectra = waves @ blocks[strip].transpose(2, 3, 0, 1).reshape(BLOCK * BLOCK, -1)
        mean[strip] = spectra[0].reshape(-1, grid[1])
        power[:, strip] = (bands @ np.square(spectra, out=spectra)).reshape(BANDS, -1, grid[1])

    # Air is quieter than the body, and often clipped. A constant block says nothing about either.
    trust = np.where(mean < AIR_BELOW_HU, 0.03, np.where(mean < SOFT_TISSUE_HU[0], 0.3, 1)).astype(np.float32)
    trust[(mean < AIR_BELOW_HU) & (power.sum(axis=0) < ROUNDING_VARIANCE)] = 1e-6
    trust[
        np.pad(padding, border, "symmetric")[BLOCK // 2 :: BLOCK_STEP, BLOCK // 2 :: BLOCK_STEP][: grid[0], : grid[1]]
    ] = 1e-6
    return power + np.float32(ROUNDING_VARIANCE / BANDS), trust


@cache
def _band_filters() -> tuple[Floats, Floats]:
    """The block's mean and its windowed, detrended Fourier waves; and the matrix that sums their power by band."""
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
    return (
        np.vstack([np.full(BLOCK**2, 1 / BLOCK**2), waves]).astype(np.float32),
        np.hstack([np.zeros((BANDS, 1)), bands, bands]).astype(np.float32),
    )


def _typical_spectrum(power: Floats, trust: Floats) -> Floats:
    """The spectrum of the slice's flat blocks, reached by reweighting from its quietest fifth."""
    power, trust = power[:, ::2, ::2].reshape(BANDS, -1), trust[::2, ::2].ravel() ** 2
    total = power.sum(axis=0)
    weight = trust * (total <= np.quantile(total, 0.2, weights=trust, method="inverted_cdf"))
    typical: Floats = power @ weight / weight.sum()
    for _ in range(3):
        weight = trust * _flatness(1 / (BANDS * typical + 0.1 * typical.sum()) @ power)
        typical = power @ weight / weight.sum()
    return typical


def _flatness(excess: Floats) -> Floats:
    """Near 1 for a block with no more power than expected, falling fast past twice that."""
    ratio = np.square(np.minimum(excess, 1e4) / 1.8)
    flatness: Floats = 1 / (1 + ratio * ratio)
    return flatness


def _pool(values: Floats, weight: Floats, fallback: Floats, reach_tiles: float) -> Floats:
    """A weighted mean around each tile, which widens where the near blocks carry little weight."""
    sums = np.concatenate([values * weight, weight[None]])
    per_tile = TILE // BLOCK_STEP
    sums = np.add.reduce([sums[:, offset::per_tile] for offset in range(per_tile)])
    sums = np.add.reduce([sums[:, :, offset::per_tile] for offset in range(per_tile)])
    near = ndimage.gaussian_filter(sums, (0, reach_tiles, reach_tiles), truncate=2.5)
    near += 0.1 * ndimage.uniform_filter(near, (1, 9, 9))
    pooled: Floats = (near[:-1] + 0.01 * fallback[:, None, None]) / (near[-1] + 0.01)
    return pooled
