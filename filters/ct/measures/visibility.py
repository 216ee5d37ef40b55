"""Whether a fine finding could be seen at all in a scan's noise."""

import math
from dataclasses import replace

import numpy as np

from ...search import FWHM_PER_SD, VISIBLE_SD
from .findings import Finding
from .spectrum import NoiseSpectrum


def finding_d_prime(finding: Finding, spectrum: NoiseSpectrum) -> float:
    """For the non-prewhitening observer, with noise but no anatomy around the finding. Infinite without noise."""
    axis = np.linspace(-1, 1, 201) * spectrum.frequency[-1]
    frequency, sd_mm = np.hypot(axis[:, None], axis), finding.width_mm / FWHM_PER_SD
    length_mm = finding.length_mm + np.sqrt(2 * np.pi) * sd_mm  # of a line of the same height and area
    signal = finding.contrast_hu * np.sqrt(2 * np.pi) * sd_mm * length_mm * np.sinc(finding.length_mm * axis)
    weight = (signal * np.exp(-2 * (np.pi * sd_mm * frequency) ** 2) * (axis[1] - axis[0])) ** 2
    variance = np.sum(weight * spectrum.power_at(frequency))
    return float(weight.sum() / np.sqrt(variance)) if variance else np.inf


def made_visible(finding: Finding, spectrum: NoiseSpectrum) -> Finding:
    """The finding itself if it meets Rose's criterion, and otherwise one dense enough to, to the next 10 HU."""
    shortfall = VISIBLE_SD / finding_d_prime(finding, spectrum)
    if shortfall <= 1:
        return finding
    return replace(
        finding, name=f"denser {finding.name}", contrast_hu=10 * math.ceil(finding.contrast_hu * shortfall / 10)
    )
