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

from .contrast import Kept

Array = NDArray[Any]

FWHM_PER_SD = 2.355
VISIBLE_SD = 5  # Rose's criterion, for a reader who does not know where to look
PLAIN_SD = 7
FALSE_SPOT_SD = 4.5
PIXELS_PER_FALSE_ALARM = 10_000
_SAMPLES_IN_AN_SD = 15  # independent ones from each image, in the blur that gives the SD at a place
_RESAMPLINGS, _STRIP_ROWS = 200, 16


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
class Spots:
    """What stands out in images without findings. Add these to pool trials of one scene into a whole series."""

    count: int  # of false spots
    images: int
    highest: Array  # at each place, in any of the images. It is zero where nobody searches.
    power: Array  # at each place, summed over the images

    def __add__(self, other: "Spots") -> "Spots":
        highest = np.maximum(self.highest, other.highest)
        return Spots(self.count + other.count, self.images + other.images, highest, self.power + other.power)

    @property
    def hottest(self) -> float:
        return float(np.max(self.highest / (_blurred(np.sqrt(self.power / self.images), 3) + 1e-9)))

    @property
    def hottest_margin(self) -> float:
        """Half of its 95% interval, from the error of the texture's SD. Another series has another hottest spot."""
        return 1.96 * self.hottest / float(np.sqrt(2 * _SAMPLES_IN_AN_SD * self.images))


@dataclass(frozen=True, eq=False)
class Reading:
    figures: SearchFigures
    resampled_found: (
        Array  # by the bootstrap. All readings of a trial draw the same samples, so their ratios are paired.
    )
    visible: Kept
    plain: Kept
    spots: Spots


@dataclass(frozen=True, eq=False)
class SearchTrial:
    """Filter `raw[0]` and `raw[1]`, and give both results to `figures`. A trial with no findings has only `raw[0]`."""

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
        return self.read(filtered).figures

    def read(self, filtered: ArrayLike | None = None) -> Reading:
        """`figures`, with what their intervals need."""
        views = self._unfiltered if filtered is None else self._viewed(filtered)
        response = spot_response(self._deviations(views), self.fwhm)
        contrasts = np.array([self._contrasts(self._unfiltered), self._contrasts(views)])
        visible, plain = (Kept(*map(tuple, contrasts[:, chosen].tolist())) for chosen in (self.visible, self.plain))
        # One observer goes by a spot's height, and the other by its height above the texture around it.
        found = np.minimum(self._found(response), self._found(response / self._texture(response[0])))
        spots = self._false_spots(views[0])
        shares = visible.quantile(0.5), visible.quantile(0.1), plain.quantile(0.1)
        figures = SearchFigures(float(found[0]), *shares, 1e5 * spots.count / self.pixels, spots.hottest)
        return Reading(figures, found[1:], visible, plain, spots)

    def false_spots(self, filtered: Array | None = None) -> Spots:
        """In `raw[0]`, or in a filter's result for it."""
        return self._false_spots(self._unfiltered[0] if filtered is None else self._viewed([filtered])[0])

    def _false_spots(self, images: Array) -> Spots:
        fine = _blurred((images - images.mean(axis=0)) / self._noise_sd, 0.5)
        count = int(np.sum(self._peaks(fine / self._texture(fine))[0] > FALSE_SPOT_SD))
        return Spots(count, len(fine), np.abs(fine).max(axis=0) * self.inside, np.sum(fine**2, axis=0))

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

    def _peaks(self, images: Array) -> tuple[Array, Array, Array]:
        """The heights of the hot and cold spots, and the image and row of each."""
        height = np.abs(images)
        highest = np.pad(height, ((0, 0), (2, 2), (2, 2)))
        for _ in range(4):  # over 5×5 pixels
            highest = np.maximum(highest[:, 1:], highest[:, :-1])
            highest = np.maximum(highest[:, :, 1:], highest[:, :, :-1])
        places = np.nonzero(self.inside & (height == highest))
        return height[places], places[0], places[1]

    @cached_property
    def _samples(self) -> Array:
        """How often each strip of each image is taken: once in the first sample, and at random in the others."""
        strips = len(self._unfiltered[0]), len(self.inside) // _STRIP_ROWS + 1
        return np.concatenate(
            [np.ones((1, *strips), int), np.random.default_rng(0).poisson(1, (_RESAMPLINGS, *strips))]
        )

    def _found(self, response: Array) -> Array:
        """In each of `_samples`."""
        (heights, images, rows), alarms = self._peaks(response[0]), max(self.pixels // PIXELS_PER_FALSE_ALARM, 1)
        top = np.argsort(-heights)[: 3 * alarms + 20]
        passed = self._samples[:, images[top], rows[top] // _STRIP_ROWS].cumsum(axis=1)
        thresholds = heights[top][(passed >= alarms).argmax(axis=1), None]
        image, row, column, sign = self.findings.T
        down, across = np.indices((3, 3)).reshape(2, 9, 1) - 1
        is_found = (sign * response[1, image, row + down, column + across]).max(axis=0) > thresholds
        taken = self._samples[:, image, row // _STRIP_ROWS]
        return np.asarray(np.sum(is_found * taken, axis=1) / np.maximum(taken.sum(axis=1), 1))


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
