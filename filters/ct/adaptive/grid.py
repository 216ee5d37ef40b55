"""Overlapping squares of an image, laid out so that loops over them are vectorised."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Indices

STRIDE = 4


@dataclass(frozen=True)
class PatchGrid:
    """An image split into STRIDE² planes, by row and column modulo STRIDE, and flattened.

    Patch n has its corner at element n of the first plane, so the same pixel of consecutive patches is consecutive
    in memory. The last patches of a row wrap round into the next; they touch only the image's outer margin.
    """

    height: int
    width: int
    side: int  # of a patch; all three are multiples of STRIDE

    @property
    def rows(self) -> int:
        return self.height // STRIDE

    @property
    def columns(self) -> int:
        return self.width // STRIDE

    @property
    def patches(self) -> int:
        overhang = self.side // STRIDE - 1
        return (self.rows - overhang) * self.columns - overhang

    def starts(self) -> Indices:
        """Where each pixel of the first patch lies in the planes."""
        y, x = np.indices((self.side, self.side)).reshape(2, -1)
        plane = y % STRIDE * STRIDE + x % STRIDE
        starts: Indices = (plane * self.rows + y // STRIDE) * self.columns + x // STRIDE
        return starts

    def centres(self) -> tuple[Indices, Indices]:
        """The pixel row of each row of patches, and the pixel column of each column."""
        return np.arange(self.rows) * STRIDE + self.side // 2, np.arange(self.columns) * STRIDE + self.side // 2

    def polyphase_split(self, image: Floats) -> Floats:
        return image.reshape(self.rows, STRIDE, self.columns, STRIDE).transpose(1, 3, 0, 2).flatten()

    def polyphase_merge(self, planes: Floats) -> Floats:
        image = np.empty((self.height, self.width), np.float32)
        for index, plane in enumerate(planes.reshape(-1, self.rows, self.columns)):
            image[index // STRIDE :: STRIDE, index % STRIDE :: STRIDE] = plane
        return image
