"""CT phantoms whose transfer function, noise spectrum and detectability are known in closed form."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from quietscan.cli.demo.simulated import ct_image

from .catalogue import changed, nm_layout

# Each is x and y in mm from the middle, a diameter in mm and a contrast in HU.
RODS = ((0, -45, 22, -900), (45, 0, 22, 120), (0, 45, 16, 700), (-45, 0, 25, -40))


@dataclass(frozen=True)
class Scanner:
    """Its blur is a Gaussian, and its noise has the ramp spectrum of filtered back-projection."""

    noise_hu: float = 10
    blur_mm: float = 0.7
    pixel_mm: float = 0.8
    side: int = 192

    @property
    def f50(self):
        return np.sqrt(np.log(2) / 2) / (np.pi * self.blur_mm)

    @property
    def frequency(self):
        axis = np.fft.fftfreq(self.side, self.pixel_mm)
        return np.hypot(axis[:, None], axis)

    def response(self, frequency, blur_mm=None):
        return np.exp(-2 * (np.pi * (self.blur_mm if blur_mm is None else blur_mm) * frequency) ** 2)

    def noise_power(self, frequency):
        height = (self.noise_hu * self.pixel_mm) ** 2 / np.mean(self.frequency * self.response(self.frequency) ** 2)
        return height * frequency * self.response(frequency) ** 2

    def d_prime(self, diameter_mm, contrast_hu, smoothing_mm=0):
        """For the non-prewhitening observer, after a Gaussian filter."""
        x = np.maximum(np.pi * diameter_mm * self.frequency, 1e-9)
        smoothing = self.response(self.frequency, smoothing_mm)
        disc = contrast_hu * np.pi * diameter_mm**2 / 2 * special.j1(x) / x * self.response(self.frequency) * smoothing
        variance = np.sum(disc**2 * self.noise_power(self.frequency) * smoothing**2)
        return np.sum(disc**2) / np.sqrt(variance) / (self.side * self.pixel_mm)

    def scan(self, rng, rods=RODS, level_hu=50, half_axes_mm=(70, 70), squareness=2, shift_mm=(1.3, -2.1)):
        y, x = (np.indices((self.side,) * 2) - (self.side - 1) / 2) * self.pixel_mm - np.reshape(shift_mm, (2, 1, 1))
        extent = (abs(x / half_axes_mm[0]) ** squareness + abs(y / half_axes_mm[1]) ** squareness) ** (1 / squareness)
        hu = -1000 + (1000 + level_hu) * special.ndtr((1 - extent) * min(half_axes_mm) / self.blur_mm)
        for across, down, diameter, contrast in rods:
            hu += contrast * special.ndtr((diameter / 2 - np.hypot(x - across, y - down)) / self.blur_mm)
        shaped = np.fft.fft2(rng.normal(size=hu.shape)) * np.sqrt(self.noise_power(self.frequency)) / self.pixel_mm
        return hu + np.fft.ifft2(shaped).real

    def series(self, name, slices=6, seed=0, rods=RODS, **attributes):
        return self.modules(name, [(slices, rods, 50)], seed, **attributes)

    def modules(self, name, modules, seed=0, **attributes):
        """Each module is its number of slices, its rods and its material's HU. The slices are 2 mm apart."""
        rng = np.random.default_rng(seed)
        scans = [self.scan(rng, rods, level_hu) for slices, rods, level_hu in modules for _ in range(slices)]
        images = [ct_image(np.rint(hu).astype(np.int16), name, len(scans) - n) for n, hu in enumerate(scans)]
        return [changed(image, PixelSpacing=[self.pixel_mm] * 2, **attributes) for image in images]


def limb(noise_hu, pixel_mm, rng, trabeculae_hu=55):
    """A bone kernel's slice of a limb, whose marrow is as dense as its muscle. Also its trabeculae, and its muscle."""
    side = 2 * round(62 / pixel_mm)
    scanner, cortex_and_marrow = Scanner(noise_hu, 0.22, pixel_mm, side), ((0, 0, 58, 900), (0, 0, 55, -900))
    hu = scanner.scan(rng, cortex_and_marrow, half_axes_mm=(58, 58), shift_mm=(0, 0))
    radius_mm, grain = pixel_mm * np.hypot(*(np.indices(hu.shape) - (side - 1) / 2)), rng.normal(size=hu.shape)
    grain = ndimage.gaussian_filter(grain, 0.35 / pixel_mm) - ndimage.gaussian_filter(grain, 0.9 / pixel_mm)
    trabeculae = trabeculae_hu / grain.std() * grain * (radius_mm < 27)
    return hu + trabeculae, trabeculae, (radius_mm > 37) & (radius_mm < 53)


def trabeculae_kept(filtered, noisy, trabeculae, pixel_mm):
    """The share that is left in each square of 9 mm that they fill."""
    side, smooth = round(9 / pixel_mm), ndimage.gaussian_filter(noisy, 2 / pixel_mm)
    after, before = (ndimage.uniform_filter((hu - smooth) * trabeculae, side) for hu in (filtered, noisy))
    filled = ndimage.minimum_filter(trabeculae != 0, side + 4)
    return after[filled] / before[filled]


def body(series, noise_hu, positions, seed=0, fat_at=20, **attributes):
    """A small patient. Each position has its own density, so a slice matched to the wrong reference scores badly."""
    y, x = np.indices((64, 64)) - 32
    clean = np.where(np.hypot(y, x) < 27, np.where(abs(x - fat_at) < 12, -100, 40), -1000)
    slices = [clean + 5 * at + np.random.default_rng([seed, at]).normal(0, noise_hu, clean.shape) for at in positions]
    images = [ct_image(np.rint(hu).astype(np.int16), series, at) for hu, at in zip(slices, positions, strict=True)]
    return [changed(image, **attributes) for image in images]


def planar(frames, mean, side=64):
    """NM counts of a body with one hot organ, which double from the first frame to the last."""
    shape = np.zeros((side, side))
    shape[4:-4, 8:-8], shape[20:30, 20:28] = 1, 5
    expected = np.multiply.outer(np.linspace(1, 2, frames), mean * shape)
    return np.random.default_rng(0).poisson(expected).astype(np.uint16)


def commissioning_scans():
    """What the earlier releases measured for the baselines in tests/cli/evaluation, with filters that did nothing."""
    rods = Scanner(side=160, pixel_mm=1).series("Rods", 4, SliceThickness="1.98849010467529", ConvolutionKernel="None")
    return [*rods, *body("Liver", 20, range(6)), nm_layout("STATIC", planar(1, 15, 128))]
