"""A simulated scanner: the blur of a reconstruction kernel, and the noise of filtered back-projection."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from ...cache import kernel as compiled
from ..arrays import Floats

RAYS_PER_PIXEL = 2  # so that a sharp kernel's noise aliases, as it does in a real image
UPSAMPLING = 4  # of each filtered view, in place of interpolating while back-projecting


@dataclass(frozen=True)
class Kernel:
    """A reconstruction kernel. The default is like a routine body kernel on 0.7 mm pixels."""

    cutoff: float = 0.33  # cycles a pixel at which the roll-off reaches 1/e
    steepness: float = 2.2
    boost: float = 0.0  # edge enhancement, as in lung and bone kernels
    ramp: float = 1.0  # below 1, the noise gains low frequencies, as iterative reconstruction's does; 0.5 is white

    def response(self, frequency: NDArray[Any]) -> Floats:
        relative = frequency / self.cutoff
        return np.asarray((1 + self.boost * relative**2) * np.exp(-(relative**self.steepness)), np.float32)

    def blur(self, hu: Floats) -> Floats:
        frequency = np.hypot(fft.fftfreq(hu.shape[0])[:, None], fft.rfftfreq(hu.shape[1]))
        return np.asarray(fft.irfft2(fft.rfft2(hu) * self.response(frequency), hu.shape), np.float32)


def fbp_noise(
    shape: tuple[int, ...],
    kernel: Kernel,
    rng: np.random.Generator,
    ray_sd: NDArray[Any] | None = None,
    views: int = 360,
) -> Floats:
    """Gaussian noise in a parallel-beam sinogram, reconstructed, and scaled to an SD of 1 over the image.

    `ray_sd` is the relative SD of each ray on any coarse grid: angles from 0 to 180° down it, and positions along
    the image's diagonal across it. Without it, all rays are equally noisy.
    """
    rays = fft.next_fast_len(int(np.hypot(shape[0], shape[1]) + 4) * RAYS_PER_PIXEL, real=True)
    sinogram = rng.standard_normal((views, rays), np.float32)
    if ray_sd is not None:
        by_view = ndimage.zoom(ray_sd, (views / ray_sd.shape[0], 1), order=1, mode="nearest")
        sinogram *= by_view[:, np.arange(rays) * ray_sd.shape[1] // rays]
    frequency = fft.rfftfreq(rays, 1 / RAYS_PER_PIXEL).astype(np.float32)
    filtered = fft.irfft(fft.rfft(sinogram) * frequency**kernel.ramp * kernel.response(frequency), rays * UPSAMPLING)
    noise = np.zeros(shape, np.float32)
    _back_project(filtered, RAYS_PER_PIXEL * UPSAMPLING, noise)
    noise /= noise.std() or 1
    return noise


@compiled(fastmath=True)
def _back_project(sinogram: Floats, samples_per_pixel: int, image: Floats) -> None:
    views, samples = sinogram.shape
    height, width = image.shape
    for view in range(views):
        angle = np.pi * view / views
        across, down = np.cos(angle) * samples_per_pixel, np.sin(angle) * samples_per_pixel
        values = sinogram[view]
        for row in range(height):
            first = np.float32(samples / 2 + (row - height / 2) * down - width / 2 * across)
            line, step = image[row], np.float32(across)
            for column in range(width):
                line[column] += values[np.uint32(first + np.float32(column) * step)]
