"""The adaptive method: look each patch up in a database of clean spectra, and blend the matches as Eq. 3 does."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from quietscan.filters.ct import kernels
from quietscan.filters.ct.arrays import Floats, Indices, Mask
from quietscan.filters.ct.database import Database
from quietscan.filters.ct.kernels import PATCH, STRIDE
from quietscan.filters.ct.noise import TEXTURE_FEATURES, map_noise

MARGIN = PATCH - STRIDE  # pixels nearer than this to the edge are covered by too few patches
BATCH = 256  # patches looked up at once: few enough that the work stays in the processor's cache


@dataclass(frozen=True)
class PatchGrid:
    """An image dealt into STRIDE² planes, by row and column modulo STRIDE, and flattened.

    Patch n has its corner at element n of the first plane. The last patches of a row wrap round into the next row,
    and touch only pixels in the margin.
    """

    rows: int
    columns: int

    @property
    def patches(self) -> int:
        overhang = MARGIN // STRIDE
        return (self.rows - overhang) * self.columns - overhang

    def starts(self) -> Indices:
        """Where each pixel of the first patch lies in the planes."""
        y, x = np.indices((PATCH, PATCH)).reshape(2, -1)
        plane = y % STRIDE * STRIDE + x % STRIDE
        starts: Indices = (plane * self.rows + y // STRIDE) * self.columns + x // STRIDE
        return starts

    def centres(self) -> tuple[Indices, Indices]:
        return np.arange(self.rows) * STRIDE + PATCH // 2, np.arange(self.columns) * STRIDE + PATCH // 2

    def deal(self, image: Floats) -> Floats:
        return image.reshape(self.rows, STRIDE, self.columns, STRIDE).transpose(1, 3, 0, 2).ravel()

    def collect(self, planes: Floats) -> Floats:
        dealt = planes.reshape(STRIDE, STRIDE, self.rows, self.columns)
        return dealt.transpose(2, 0, 3, 1).reshape(self.rows * STRIDE, self.columns * STRIDE)


class Lookup:
    """The steps from a batch of noisy patches to their matches. Each step's result is kept, for fitting to reuse."""

    def __init__(self, arrays: Mapping[str, Floats], count: int) -> None:
        self.arrays, self.count = arrays, count

        def rows(length: int) -> Floats:
            return np.ones((length, count), np.float32)

        self.patches, self.removed, self.weights = rows(PATCH**2), rows(PATCH**2), rows(PATCH**2)
        self.context = rows(TEXTURE_FEATURES + 2)  # the noise texture, how near air the patch is, and a constant
        components = len(arrays["analysis"])
        self.components, self.magnitudes = rows(components), rows(components)
        self.noise_share, self.noise = rows(components), rows(components)
        self.query, self.likeness = rows(len(arrays["embedding"])), rows(len(arrays["keys"]))

    def match(self, planes: Floats, starts: Indices, sigma_hu: Floats, texture: Floats) -> None:
        """Fill in `removed`, each patch less its match in noise SDs, and the `weights` of its pixels."""
        arrays, mean_hu = self.arrays, self.context[-2]
        kernels.gather(planes, starts, sigma_hu, self.patches, mean_hu)
        np.clip((mean_hu + 300) / -500, 0, 1.5, out=mean_hu)
        self.context[:-2] = texture

        # The query: how strong each component of the patch is, and what the noise there is like.
        np.matmul(arrays["analysis"], self.patches, out=self.components)
        np.square(self.components, out=self.magnitudes)
        self.magnitudes += 1
        np.log(self.magnitudes, out=self.magnitudes)
        np.matmul(arrays["embedding"], self.magnitudes, out=self.query)
        self.query += arrays["embedding_noise"] @ self.context
        np.maximum(self.query, 0, out=self.query)

        # Non-local means over the cells: each counts by the exponential of its key's likeness to the query.
        np.matmul(arrays["keys"], self.query, out=self.likeness)
        self.likeness -= self.likeness.max(axis=0)
        np.maximum(self.likeness, -30, out=self.likeness)  # smaller weights would be slow, subnormal numbers
        np.exp(self.likeness, out=self.likeness)
        self.likeness /= self.likeness.sum(axis=0)

        # The blended spectrum gives each component's log signal-to-noise ratio, and so Wiener's share of noise.
        ratio = np.matmul(arrays["spectra"], self.likeness, out=self.noise_share)
        ratio += np.matmul(arrays["spectra_noise"], self.context, out=self.noise)
        ratio += np.multiply(arrays["evidence"], self.magnitudes, out=self.noise)
        np.minimum(ratio, 30, out=ratio)
        np.exp(ratio, out=ratio)
        ratio += 1
        np.reciprocal(ratio, out=self.noise_share)
        np.multiply(self.noise_share, self.components, out=self.noise)
        np.matmul(arrays["synthesis"], self.noise, out=self.removed)
        kernels.consistency(self.removed, np.exp(arrays["window"][:, 0]), np.empty_like(self.removed), self.weights)


def find_noise(hu: Floats, padding: Mask, database: Database) -> Floats:
    """The part of a slice that is noise, in HU. The slice is mirrored at its border."""
    noise_map = map_noise(hu, padding)
    padded = np.pad(hu, [(MARGIN, MARGIN + -side % STRIDE) for side in hu.shape], "symmetric")
    grid = PatchGrid(padded.shape[0] // STRIDE, padded.shape[1] // STRIDE)
    planes, starts = grid.deal(padded), grid.starts()
    rows, columns = grid.centres()
    tiles = noise_map.tiles_at(rows - MARGIN, columns - MARGIN)[: grid.patches]
    textures = noise_map.texture.reshape(TEXTURE_FEATURES, -1)

    total, weight = np.zeros_like(planes), np.full_like(planes, 1e-20)
    lookup = Lookup(database.arrays, BATCH)
    for first in range(0, grid.patches, BATCH):
        batch = tiles[first : first + BATCH]
        if len(batch) < BATCH:
            lookup = Lookup(database.arrays, len(batch))
        sigma_hu = noise_map.sigma_hu.take(batch)
        lookup.match(planes, starts + first, sigma_hu, textures.take(batch, axis=1))
        kernels.scatter(lookup.removed, lookup.weights, sigma_hu, starts + first, total, weight)
    return grid.collect(total / weight)[MARGIN : MARGIN + hu.shape[0], MARGIN : MARGIN + hu.shape[1]]
