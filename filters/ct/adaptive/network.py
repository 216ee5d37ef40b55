"""The small neural network that estimates the noise in a patch."""

from collections.abc import Mapping

from ..arrays import Floats, Indices
from . import kernels
from .kernels import PATCH
from .matmul import COLUMN_MULTIPLE, aligned, multiply
from .noise_map import TEXTURE_FEATURES

CONTEXT = TEXTURE_FEATURES + 2  # the noise texture, how near air the patch is, and a constant


class Network:
    """Runs on a batch of patches, one to a column. Each layer's output is kept, for training to reuse."""

    def __init__(self, weights: Mapping[str, Floats], count: int) -> None:
        self.weights = weights

        def rows(length: int) -> Floats:
            return aligned(length, count + -count % COLUMN_MULTIPLE)

        self.patches, self.noise = rows(PATCH**2), rows(PATCH**2)
        self.context = rows(CONTEXT)
        self.context[-1] = 1  # the constant input, whose weights are the biases
        components = len(weights["analysis"])
        self.components, self.magnitudes = rows(components), rows(components)
        self.noise_share, self.noise_components = rows(components), rows(components)
        self.query, self.attention = rows(len(weights["embedding"])), rows(len(weights["keys"]))
        self._query_noise, self._scratch = rows(len(self.query)), rows(2)

    def run(self, planes: Floats, starts: Indices, sigma_hu: Floats, textures: Floats, tiles: Indices) -> None:
        """Fill in `noise`, in noise SDs. It is tapered, so that overlapping patches sum to the slice's noise."""
        weights = self.weights
        kernels.gather(planes, starts, sigma_hu, self.patches, self.context[-2])
        kernels.describe(textures, tiles, self.context)

        # The query: how strong each component of the patch is, and what the noise there is like.
        multiply(weights["analysis"], self.patches, self.components)
        kernels.magnitudes(self.components, weights["offsets"], self.magnitudes)
        multiply(weights["embedding"], self.magnitudes, self.query)
        multiply(weights["embedding_noise"], self.context, self._query_noise)
        kernels.rectify(self.query, self._query_noise)

        # Attention over a codebook of spectra, where LC-NLM searches its database of patches.
        multiply(weights["keys"], self.query, self.attention)
        kernels.softmax(self.attention, self._scratch)
        multiply(weights["spectra"], self.attention, self.noise_share)

        # That spectrum, against the noise's, says how much of each component is noise.
        multiply(weights["spectra_noise"], self.context, self.noise_components)
        kernels.wiener(self.noise_share, self.noise_components, weights["evidence"], self.magnitudes, self.components)
        multiply(weights["synthesis"], self.noise_components, self.noise)
