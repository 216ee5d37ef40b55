"""The adaptive method: look each patch up in a database of clean spectra, and blend the matches as Eq. 3 does."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Indices, Mask
from ..database import CONTEXT, Database
from . import kernels
from .grid import STRIDE, PatchGrid
from .kernels import PATCH
from .matmul import COLUMN_MULTIPLE, aligned, multiply
from .noise_map import LEVEL_FEATURE, TEXTURE_FEATURES, map_noise

MARGIN = PATCH - STRIDE  # pixels nearer than this to the edge are covered by too few patches
BATCH = 320  # patches looked up at once: few enough that the work stays in the processor's cache


@dataclass(frozen=True)
class Strength:
    share: float  # of the noise found that is taken out
    # Above 0, coarse noise goes along with the fine, at any dose, which keeps the noise's texture: every log
    # signal-to-noise ratio is lowered by this much, and the lookup is not told how strong the noise is.
    log_snr_offset: float = 0.0
    # That would soften edges, so patches whose detail passes this many noise SDs are mostly left alone.
    edge_sd: float | None = None


STRENGTHS = {"low": Strength(0.45, log_snr_offset=2.35, edge_sd=2.5), "medium": Strength(0.73), "high": Strength(0.9)}


class Lookup:
    """The steps from a batch of noisy patches to their matches. Each step's result is kept, for fitting to reuse."""

    def __init__(self, arrays: Mapping[str, Floats], count: int) -> None:
        self.arrays = arrays

        def rows(length: int) -> Floats:
            return aligned(length, count + -count % COLUMN_MULTIPLE)

        self.patches, self.removed, self.weights = rows(PATCH**2), rows(PATCH**2), rows(PATCH**2)
        self.context = rows(CONTEXT)
        self.context[-1] = 1  # the constant input, whose weights are the biases
        components = len(arrays["analysis"])
        self.components, self.magnitudes = rows(components), rows(components)
        self.noise_share, self.noise = rows(components), rows(components)
        self.query, self.attention = rows(len(arrays["embedding"])), rows(len(arrays["keys"]))
        self._query_noise, self.scratch = rows(len(self.query)), rows(PATCH**2)

    def match(self, planes: Floats, starts: Indices, sigma_hu: Floats, textures: Floats, tiles: Indices) -> None:
        """Fill in `removed`, each patch less its match in noise SDs, and the `weights` of its pixels."""
        arrays = self.arrays
        kernels.gather(planes, starts, sigma_hu, self.patches, self.context[-2])
        kernels.describe(textures, tiles, self.context)

        # The query: how strong each component of the patch is, and what the noise there is like.
        multiply(arrays["analysis"], self.patches, self.components)
        kernels.magnitudes(self.components, self.magnitudes)
        multiply(arrays["embedding"], self.magnitudes, self.query)
        multiply(arrays["embedding_noise"], self.context, self._query_noise)
        kernels.rectify(self.query, self._query_noise)

        # Non-local means over the cells: each counts by the exponential of its key's attention to the query.
        multiply(arrays["keys"], self.query, self.attention)
        kernels.softmax(self.attention, self.scratch)
        multiply(arrays["spectra"], self.attention, self.noise_share)

        # That clean spectrum, against the noise's, says how much of each component is noise.
        multiply(arrays["spectra_noise"], self.context, self.noise)
        kernels.wiener(self.noise_share, self.noise, arrays["evidence"], self.magnitudes, self.components)
        multiply(arrays["synthesis"], self.noise, self.removed)
        kernels.consistency(self.removed, arrays["window"], self.scratch, self.weights)


def denoise(hu: Floats, padding: Mask, database: Database, strength: Strength) -> Floats:
    """Filter a slice whose padding has been filled. It is mirrored at its border, and keeps its range of values."""
    noise_map = map_noise(hu, padding)
    padded = np.pad(hu, [(MARGIN, MARGIN + -side % STRIDE) for side in hu.shape], "symmetric")
    grid = PatchGrid(padded.shape[0], padded.shape[1], PATCH)
    planes, starts = grid.polyphase_split(padded), grid.starts()
    rows, columns = grid.centres()
    tiles = noise_map.tiles_at(rows - MARGIN, columns - MARGIN)[: grid.patches]
    textures = noise_map.texture.reshape(TEXTURE_FEATURES, -1)
    if strength.log_snr_offset:
        textures[LEVEL_FEATURE] = 0

    total, weight = np.zeros_like(planes), np.full_like(planes, 1e-20)
    spectra = database.arrays["spectra"] - np.float32(strength.log_snr_offset)
    lookup = Lookup({**database.arrays, "spectra": spectra}, BATCH)
    for first in range(0, grid.patches, BATCH):
        batch = tiles[first : first + BATCH]
        sigma_hu = noise_map.sigma_hu.take(batch)
        lookup.match(planes, starts + first, sigma_hu, textures, batch)
        if strength.edge_sd:
            kernels.spare_edges(lookup.patches, strength.edge_sd, lookup.scratch, lookup.removed)
        kernels.scatter(lookup.removed, lookup.weights, sigma_hu, starts + first, total, weight)
    total /= weight
    total *= -strength.share
    total += planes
    result = grid.polyphase_merge(total)[MARGIN : MARGIN + hu.shape[0], MARGIN : MARGIN + hu.shape[1]]
    return np.asarray(result.clip(hu.min(), hu.max()), np.float32)
