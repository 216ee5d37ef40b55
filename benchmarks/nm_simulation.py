"""A small SPECT system for the NM benchmarks: two phantoms, a parallel-hole camera and OSEM.

The camera blurs by a Gaussian that does not vary with depth. It has no attenuation and no scatter.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse

Volume = NDArray[np.float32]  # (slices, rows, columns)
Views = NDArray[np.float32]  # (views, slices, bins)

DEFAULT_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
BLUR_SD_PIXELS = 1.06  # 10 mm FWHM at 4 mm a pixel


def zubal_labels(data: Path) -> NDArray[np.uint8]:
    return np.fromfile(data / "nm/zubal/vox_man.dat", np.uint8).reshape(243, 128, 128)


def zubal_bone_scan(data: Path) -> Volume:
    """The Zubal phantom with the activities of a bone scan, from the first section of its table."""
    activities = np.zeros(256, np.float32)
    for line in (data / "nm/zubal/mdp_ect.zub").read_text().splitlines()[1:]:
        if line.startswith("="):
            break
        label, _density, activity = line.split()[-3:]
        activities[int(label)] = float(activity)
    return activities[zubal_labels(data)]


class Sphere(NamedTuple):
    centre: tuple[float, float, float]
    radius: float
    activity: float  # the cylinder around it has 1

    def distances(self) -> Volume:
        slices, rows, columns = np.indices(_SPHERES_SHAPE, sparse=True)
        depth, down, right = self.centre
        return np.sqrt((slices - depth) ** 2 + (rows - down) ** 2 + (columns - right) ** 2).astype(np.float32)


_SPHERES_SHAPE = (48, 64, 64)
SPHERES = [
    Sphere((depth, 31.5 + 16 * np.sin(angle), 31.5 + 16 * np.cos(angle)), radius, activity)
    for depth, activity in ((14, 4), (33, 0))
    for radius, angle in zip((2, 3, 4, 5, 6), np.arange(5) * 2 * np.pi / 5, strict=True)
]


def sphere_phantom() -> Volume:
    """A cylinder 22 cm wide with a ring of hot spheres (4:1) and a ring of cold ones."""
    volume = np.zeros(_SPHERES_SHAPE, np.float32)
    volume[3:-3] = np.clip(28 - _from_axis(), 0, 1)
    for sphere in SPHERES:
        volume += (sphere.activity - 1) * np.clip(sphere.radius + 0.5 - sphere.distances(), 0, 1)
    return volume


def sphere_contrasts(volume: Volume) -> NDArray[np.float64]:
    """The share of each sphere's true contrast that a reconstruction shows, from the mean within its radius."""
    background = np.zeros(_SPHERES_SHAPE, bool)
    background[6:-6] = _from_axis() < 24
    for sphere in SPHERES:
        background &= sphere.distances() > sphere.radius + 4
    means = np.array([volume[sphere.distances() <= sphere.radius].mean() for sphere in SPHERES], np.float64)
    return (means / volume[background].mean() - 1) / [sphere.activity - 1 for sphere in SPHERES]


def _from_axis() -> NDArray[np.float64]:
    return np.hypot(*(np.indices(_SPHERES_SHAPE[1:]) - 31.5))


class Camera:
    """Evenly spaced views over 360°, kept in interleaved subsets for OSEM."""

    def __init__(self, size: int, views: int = 120, subsets: int = 4) -> None:
        self.size, self.views = size, views
        rows, columns = np.indices((size, size)) - (size - 1) / 2
        self.field = np.hypot(rows, columns) < size / 2 - 2
        angles = np.linspace(0, 2 * np.pi, views, endpoint=False)
        each_view = [_view_matrix(rows[self.field], columns[self.field], angle, size) for angle in angles]
        self.subsets = [sparse.vstack(each_view[first::subsets], "csc") for first in range(subsets)]

    def project(self, volume: Volume) -> Views:
        voxels = volume[:, self.field].T
        views = np.empty((self.views, self.size, len(volume)), np.float32)
        for first, matrix in enumerate(self.subsets):
            views[first :: len(self.subsets)] = (matrix @ voxels).reshape(-1, self.size, len(volume))
        return np.ascontiguousarray(_blur(views, BLUR_SD_PIXELS).swapaxes(1, 2))

    def reconstruct(self, views: Views, *, recover_resolution: bool) -> Iterator[Volume]:
        """The volume after each iteration of OSEM, without end. Resolution recovery puts the blur in the model."""
        slices, blur_sd = views.shape[1], BLUR_SD_PIXELS if recover_resolution else 0
        measured = np.ascontiguousarray(views.swapaxes(1, 2), np.float32)
        voxels = np.ones((self.field.sum(), slices), np.float32)
        while True:
            for first, matrix in enumerate(self.subsets):
                expected = _blur((matrix @ voxels).reshape(-1, self.size, slices), blur_sd)
                ratio = _blur(measured[first :: len(self.subsets)] / (expected + 1e-6), blur_sd)
                voxels *= matrix.T @ ratio.reshape(-1, slices) / len(ratio)
                voxels[voxels < 1e-12] = 0  # on their way to zero they would turn denormal, and slow
            volume = np.zeros((slices, self.size, self.size), np.float32)
            volume[:, self.field] = voxels.T
            yield volume


def _blur(views: Views, sd: float) -> Views:
    return ndimage.gaussian_filter(views, sd, axes=(1, 2))


def _view_matrix(rows: NDArray[np.float64], columns: NDArray[np.float64], angle: float, size: int) -> sparse.csr_array:
    """Each voxel shares its counts among the three nearest bins, by a quadratic spline."""
    position = columns * np.cos(angle) + rows * np.sin(angle) + (size - 1) / 2
    nearest = np.rint(position).astype(int)
    offset = position - nearest
    shares = np.concatenate([(0.5 - offset) ** 2 / 2, 0.75 - offset**2, (0.5 + offset) ** 2 / 2])
    bins = np.concatenate([nearest - 1, nearest, nearest + 1])
    voxels = np.tile(np.arange(len(rows)), 3)
    return sparse.csr_array((shares.astype(np.float32), (bins, voxels)), shape=(size, len(rows)))
