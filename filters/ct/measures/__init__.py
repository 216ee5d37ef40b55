"""Measures of image quality, as a CT physicist takes them. Images are in HU; frequencies are in cycles per mm."""

from .fidelity import SOFT_TISSUE_WINDOW_HU, psnr_db, ssim
from .lesions import contrast_kept, disc, insert_lesions
from .search import ct_search
from .spectrum import NoiseSpectrum, noise_power_spectrum, uniform_regions
from .tissues import TISSUES_HU, hu_shifts, shows_brain, tissue_mask, tissue_masks
from .transfer import Transfer, task_transfer
from .types import Curve, Image, Range

__all__ = [
    "SOFT_TISSUE_WINDOW_HU",
    "TISSUES_HU",
    "Curve",
    "Image",
    "NoiseSpectrum",
    "Range",
    "Transfer",
    "contrast_kept",
    "ct_search",
    "disc",
    "hu_shifts",
    "insert_lesions",
    "noise_power_spectrum",
    "psnr_db",
    "shows_brain",
    "ssim",
    "task_transfer",
    "tissue_mask",
    "tissue_masks",
    "uniform_regions",
]
