"""What the CT benchmarks share: the public scans, the peers, and a way to print a table."""

import argparse
import time
from pathlib import Path

import numpy as np
import pydicom
from scipy import ndimage

AIR_HU = -1024
# A quarter-dose slice holds the full-dose slice's noise, and three times as much variance again.
WHOLE_NOISE = np.sqrt(4 / 3)


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    arguments.add_argument("--data", type=Path, default=default, help="holds the folder ct")
    return arguments


def read(path):
    """A slice in HU, with its padding turned to air so that every peer can take it, and its pixel spacing."""
    image = pydicom.dcmread(path)
    hu = image.pixel_array * float(image.RescaleSlope) + float(image.RescaleIntercept)
    return np.maximum(hu, AIR_HU).astype(np.float32), float(image.PixelSpacing[0])


def chest(data):
    """For each patient, the routine-dose slices."""
    patients = sorted((data / "ct/chest").iterdir())
    return {patient.name: [read(path)[0] for path in sorted(patient.iterdir())] for patient in patients}


def pairs(data):
    """Quarter-dose slice, full-dose slice and pixel spacing."""
    for low in sorted((data / "ct/pairs").glob("*/low/*")):
        yield read(low)[0], *read(low.parent.with_name("full") / low.name)


def unpadded(slices):
    return ((hu, np.zeros(hu.shape, bool)) for hu in slices)


def as_site(slices):
    """For `build_database`. The public scans' pixels are all near the size that it assumes."""
    return ((*each, None) for each in unpadded(slices))


def scikit_nlm(hu, sigma_hu, patch_distance=6):
    from skimage.restoration import denoise_nl_means

    return denoise_nl_means(hu, patch_size=5, patch_distance=patch_distance, h=0.8 * sigma_hu, sigma=sigma_hu)


def bm3d_told_spectrum(hu, noise):
    """BM3D for correlated noise, given the smoothed power spectrum of the true noise."""
    import bm3d

    vars(np).setdefault("trapz", np.trapezoid)  # bm4d 4.2 still calls it by the name that NumPy 2.4 dropped
    spectrum = ndimage.gaussian_filter(np.abs(np.fft.fft2(noise)) ** 2, len(noise) / 64, mode="wrap")
    profile = bm3d.BM3DProfile()
    profile.num_threads = 1
    return bm3d.bm3d((hu - AIR_HU) / 2000, spectrum / 2000**2, profile) * 2000 + AIR_HU


def timed(function, *arguments, **options):
    """A function's result and its CPU time in seconds, over all threads."""
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def print_table(headings, rows):
    print(f"| {' | '.join(headings)} |\n" + "|---" * len(headings) + "|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()
