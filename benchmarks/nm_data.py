"""What the NM benchmarks share: real scans, the Zubal phantom, and the tests' simulators."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

from rig.nm.camera import Camera

DEFAULT_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
_VOXEL_MM = 4
_BONE_LABELS = (4, 5, 6, 7, 8, 26, 70, 71, 76, 81, 99)


def camera(views: int = 60, arc_deg: float = 360, **changes: object) -> Camera:
    angles_deg = np.arange(views) * arc_deg / views
    return replace(Camera(angles_deg, 80, 4.8, attenuation_per_cm=0.15, blur_fwhm_mm=(7, 16)), **changes)


def zubal_labels(data: Path) -> NDArray[np.uint8]:
    return np.fromfile(data / "nm/zubal/vox_man.dat", np.uint8).reshape(243, 128, 128)


def bone_scan(data: Path, pixel_mm: float, fwhm_mm: float) -> NDArray[np.float64]:
    """The phantom's chest from behind, with attenuation and this resolution. Its mean over the body is 1."""
    labels = zubal_labels(data)[70:150, ::-1, 18:110]
    activity = (labels > 0) + 12.0 * np.isin(labels, _BONE_LABELS)
    seen = np.sum(activity * np.exp(-0.012 * _VOXEL_MM * np.cumsum(labels > 0, axis=1)), axis=1)
    image = ndimage.gaussian_filter(ndimage.zoom(seen, _VOXEL_MM / pixel_mm, order=1), fwhm_mm / 2.355 / pixel_mm)
    return image / image[image > 0.1 * image.mean()].mean()
