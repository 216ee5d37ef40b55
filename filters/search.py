"""What a reader who searches filtered images finds, misses and sees falsely. One measure for CT and NM.

A trial is one scene, acquired many times. Each acquisition exists twice with the same noise: without findings, and
with hot and cold ones that range from barely visible to plain. `ct.measures` and `nm.measures` build the trials.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

Array = NDArray[Any]

FWHM_PER_SD = 2.355
VISIBLE_SD = 5  # Rose's criterion, for a reader who does not know where to look
PLAIN_SD = 7
FALSE_SPOT_SD = 4.5
PIXELS_PER_FALSE_ALARM = 10_000


@dataclass(frozen=True)
class SearchFigures:
    """A finding is visible if it stands 5 SDs above the unfiltered noise, and plain from 7 SDs."""

    found: float  # the share of all findings, at one false alarm in 10,000 pixels, for the worse of two observers
    median_kept: float  # the share of its contrast that the median visible finding keeps
    worst_tenth_kept: float  # the share that all but the worst tenth of the visible findings keep
    plain_kept: float  # the same, of the plain findings
    false_spots: float  # in 100,000 pixels without findings: spots 4.5 SDs above the texture around them
    hottest: float  # the worst spot of all the images without findings, in SDs of their texture


@dataclass(frozen=True, eq=False)
class SearchTrial:
    """Filter `raw[0]` and `raw[1]`, and give both results to `figures`."""

    raw: Array  # the data without findings, then with them
    findings: Array  # a row for each: its image, row, column and sign in the reader's view
    inside: Array  # where in an image the reader searches
    fwhm: float  # of a finding, in pixels
    view: Callable[[Array], Array] = np.asarray  # from one half of the data to the reader's images, (image, y, x)

    @property
    def pixels(self) -> int:
        """How many the reader searches."""
        return len(self._unfiltered[0]) * int(self.inside.sum())

    @property
    def visible(self) -> Array:
        """For each finding, whether it is visible before filtering."""
        return self._heights_sd > VISIBLE_SD

    @property
    def plain(self) -> Array:
        """For each finding, whether it is plain before filtering."""
        return self._heights_sd > PLAIN_SD

    def figures(self, filtered: ArrayLike | None = None) -> SearchFigures:
        """For no filter, if none is given. A share of contrast is NaN if no finding counts towards it."""
        views = self._unfiltered if filtered is None else self._viewed(filtered)
        deviations = self._deviations(views)
        response, fine = spot_response(deviations, self.fwhm), _blurred(deviations[0], 0.5)
        left, added = self._contrasts(views), self._contrasts(self._unfiltered)

        def kept(chosen: Array, quantile: float) -> float:
            return float(np.quantile(left[chosen] / added[chosen], quantile)) if chosen.any() else np.nan

        # One observer goes by a spot's height, and the other by its height above the texture around it.
        found = min(self._found(response), self._found(response / self._texture(response[0])))
        spots = np.sum(self._peaks(fine / self._texture(fine)) > FALSE_SPOT_SD)
        return SearchFigures(
            found=found,
            median_kept=kept(self.visible, 0.5),
            worst_tenth_kept=kept(self.visible, 0.1),
            plain_kept=kept(self.plain, 0.1),
            false_spots=float(1e5 * spots / self.pixels),
            hottest=float(np.abs(fine / (_blurred(fine.std(axis=0), 3) + 1e-9))[:, self.inside].max()),
        )

    @cached_property
    def _heights_sd(self) -> Array:
        image, row, column, sign = self.findings.T
        without, marked = spot_response(self._deviations(self._unfiltered), self.fwhm)
        return np.asarray(sign * marked[image, row, column] / without[:, self.inside].std())

    def _viewed(self, data: ArrayLike) -> Array:
        return np.array([self.view(half) for half in np.asarray(data)], np.float32)

    @cached_property
    def _unfiltered(self) -> Array:
        return self._viewed(self.raw)

    @cached_property
    def _noise_sd(self) -> Array:
        return _blurred(self._unfiltered[0].std(axis=0), 3) + np.float32(1e-3)

    def _deviations(self, views: Array) -> Array:
        """Less the normal anatomy, which a reader discounts, in SDs of the unfiltered noise."""
        return np.asarray((views - views[0].mean(axis=0)) / self._noise_sd)

    def _contrasts(self, views: Array) -> Array:
        return np.asarray(_blurred(views[1] - views[0], 0.4 * self.fwhm / FWHM_PER_SD)[tuple(self.findings.T[:3])])

    def _texture(self, images: Array) -> Array:
        """The RMS of the searched pixels around each place."""
        power, weight = (_blurred(part, 3 * self.fwhm) for part in (images**2 * self.inside, self.inside))
        return np.asarray(np.sqrt(power / (weight + 1e-9) + 1e-9))

    def _peaks(self, images: Array) -> Array:
        """The heights of the hot and cold spots."""
        height = np.abs(images)
        highest = np.pad(height, ((0, 0), (2, 2), (2, 2)))
        for _ in range(4):  # over 5×5 pixels
            highest = np.maximum(highest[:, 1:], highest[:, :-1])
            highest = np.maximum(highest[:, :, 1:], highest[:, :, :-1])
        return np.asarray(height[self.inside & (height == highest)])

    def _found(self, response: Array) -> float:
        threshold = np.sort(self._peaks(response[0]))[-max(self.pixels // PIXELS_PER_FALSE_ALARM, 1)]
        image, row, column, sign = self.findings.T
        down, across = np.indices((3, 3)).reshape(2, 9, 1) - 1
        return float(np.mean((sign * response[1, image, row + down, column + across]).max(axis=0) > threshold))


def _blurred(images: Array, sd: float) -> Array:
    """By a Gaussian. As a product of matrices, a wide one takes a fraction of SciPy's time."""
    down, across = (_blur_matrix(length, sd) for length in images.shape[-2:])
    return np.asarray(down @ np.asarray(images, np.float32) @ across.T)


@lru_cache(maxsize=16)
def _blur_matrix(length: int, sd: float) -> Array:
    return np.asarray(ndimage.gaussian_filter1d(np.eye(length, dtype=np.float32), sd, axis=0, truncate=3))


def spot_response(images: Array, fwhm: float) -> Array:
    """How much each place looks like a finding of this width: a centre less its surround."""
    return np.asarray(_blurred(images, 0.7 * fwhm / FWHM_PER_SD) - _blurred(images, 3 * fwhm / FWHM_PER_SD))


def blob(shape: tuple[int, ...], centre: ArrayLike, fwhm: float) -> Array:
    """A Gaussian of height 1, in any number of dimensions."""
    blobs = np.ones(())
    for length, at in zip(shape, np.asarray(centre), strict=True):
        blobs = np.multiply.outer(blobs, 0.5 ** np.minimum(4 * ((np.arange(length) - at) / fwhm) ** 2, 40))
    return blobs


def scattered(allowed: Array, apart: float, rng: np.random.Generator) -> Iterator[Array]:
    """Random places more than `apart` from each other, until there is room for no more."""
    places = np.argwhere(allowed)
    while len(places):
        yield (place := places[rng.integers(len(places))])
        places = places[sum((axis - at) ** 2 for axis, at in zip(places.T, place, strict=True)) > apart**2]
