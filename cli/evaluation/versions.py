"""The versions of an image that the record compares: the input, and the result at each strength."""

from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from quietscan.daemon.denoise.job import Strength

INPUT = "input"
STRENGTHS: tuple[str, ...] = get_args(Strength)
VERSIONS: tuple[str, ...] = (INPUT, *STRENGTHS)

Images = dict[str, NDArray[Any]]  # by version


def close_up(images: Images, cores: NDArray[np.bool_], reach: int) -> Images:
    """A square around the finding whose surroundings are plainest. In a volume, it lies in that finding's slice."""
    labels, count = ndimage.label(cores, np.ones((3,) * cores.ndim))
    centres = np.rint(ndimage.center_of_mass(cores, labels, range(1, count + 1))).astype(int)

    def around(image: NDArray[Any], centre: NDArray[Any]) -> NDArray[Any]:
        *level, row, column = centre
        return np.pad(image[tuple(level)], reach, "edge")[row : row + 2 * reach + 1, column : column + 2 * reach + 1]

    # Its own pixels are left out of this, or the choice would fall on one that the noise had cancelled.
    rim = np.hypot(*(np.indices((2 * reach + 1,) * 2) - reach)) > reach / 2
    plainest = min(centres, key=lambda at: ndimage.gaussian_filter(around(images[INPUT], at), reach / 8)[rim].std())
    return {name: around(images[name], plainest).copy() for name in VERSIONS}
