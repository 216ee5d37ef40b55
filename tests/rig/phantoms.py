"""CT phantoms whose transfer function, noise spectrum and detectability are known in closed form."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from quietscan.cli.demo.simulated import ct_image

from .catalogue import changed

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
        rng = np.random.default_rng(seed)
        images = [ct_image(np.rint(self.scan(rng, rods)).astype(np.int16), name, n) for n in range(1, slices + 1)]
        return [changed(image, PixelSpacing=[self.pixel_mm] * 2, **attributes) for image in images]
