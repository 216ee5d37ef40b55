"""Overlapping squares of an image, laid out so that loops over them are vectorised."""

from dataclasses import dataclass

import numpy as np

from ...cache import kernel
from ..arrays import Floats, Indices
from ..matching.intrinsics import U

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

    @classmethod
    def covering(cls, shape: tuple[int, ...], side: int) -> "PatchGrid":
        """The grid of a slice that is mirrored far enough for every pixel to lie in a full set of patches."""
        height, width = (length + -length % STRIDE + 2 * (side - STRIDE) for length in shape)
        return cls(height, width, side)

    @property
    def margin(self) -> int:
        return self.side - STRIDE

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
        """The slice's row at the middle of each row of patches, and its column for each column."""
        first = self.side // 2 - self.margin
        return np.arange(self.rows) * STRIDE + first, np.arange(self.columns) * STRIDE + first

    def split(self, hu: Floats) -> Floats:
        """The planes of the slice that the grid covers."""
        after = (self.height - self.margin - hu.shape[0], self.width - self.margin - hu.shape[1])
        return polyphase_split(np.pad(hu, [(self.margin, length) for length in after], "symmetric"))

    def merged(self, planes: Floats, shape: tuple[int, ...]) -> Floats:
        """The reverse of `split`."""
        image = np.empty(shape, np.float32)
        polyphase_merge(planes, self.width, self.margin, image)
        return image


@kernel()
def polyphase_split(image: Floats) -> Floats:
    """The planes of an image whose sides are multiples of STRIDE."""
    rows, columns = image.shape[0] // STRIDE, image.shape[1] // STRIDE
    planes = np.empty((STRIDE, STRIDE, rows, columns), np.float32)
    for row, y in np.ndindex(rows, STRIDE):
        line = image[row * STRIDE + y]
        for column in range(columns):
            for x in range(STRIDE):
                planes[y, x, row, column] = line[U(column * STRIDE + x)]
    return planes.reshape(-1)


@kernel()
def polyphase_merge(planes: Floats, width: int, margin: int, image: Floats) -> None:
    """Fill `image` from the planes of one that is `width` wide, beginning `margin` pixels down and across."""
    by_phase = planes.reshape(STRIDE, STRIDE, -1, width // STRIDE)
    line = np.empty(width, np.float32)
    for top in range(len(image)):
        row, y = divmod(top + margin, STRIDE)
        for column in range(width // STRIDE):
            for x in range(STRIDE):
                line[U(column * STRIDE + x)] = by_phase[y, x, row, column]
        for column in range(image.shape[1]):
            image[top, column] = line[U(margin + column)]


@kernel()
def gather(planes: Floats, starts: Indices, first: int, count: int, patches: Floats) -> None:
    """Cut out `count` patches, one to a column."""
    for pixel, start in enumerate(starts):
        for n in range(count):
            patches[pixel, n] = planes[U(start + first + n)]


@kernel(fastmath=True)
def scatter(patches: Floats, scales: Floats, starts: Indices, first: int, planes: Floats) -> None:
    """Add one patch to the planes for each scale given, times that scale."""
    for pixel, start in enumerate(starts):
        for n in range(len(scales)):
            planes[U(start + first + n)] += patches[pixel, n] * scales[n]
