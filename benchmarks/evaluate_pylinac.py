"""The phantom measures of `quietscan evaluate` beside pylinac's, on real scans.

pylinac needs an older pydicom than the node does, so give it a virtual environment of its own. Run this with that
environment's Python, on the JSON that `quietscan evaluate` wrote for the folder of phantoms.

A whole Catphan 604 gets pylinac's whole analysis, which finds the modules and rods itself. That analysis needs every
module, so for three slices of another Catphan pylinac reads the rods where the maker's drawing puts them. It has no
circular-edge TTF, so its edge MTF is given rays across our circles.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pydicom
from pylinac import CatPhan604
from pylinac.core import nps
from pylinac.core.geometry import Point
from pylinac.core.mtf import EdgeSpreadFunctionMTF
from pylinac.core.roi import DiskROI
from pylinac.ct import CTP404CP504
from scipy import ndimage, signal

ROD_ANGLES = (-90, -60, 0, 60, 90, 120, 180, -120)  # clockwise from the top, as quietscan numbers them


def row(figure: str, ours: float, theirs: float, form: str = ".1f") -> None:
    print(f"| {figure} | {ours:{form}} | {theirs:{form}} |")


def read(folder: Path) -> tuple[np.ndarray, float]:
    datasets = sorted(map(pydicom.dcmread, folder.iterdir()), key=lambda one: float(one.ImagePositionPatient[2]))
    images = [one.pixel_array * float(one.RescaleSlope) + float(one.RescaleIntercept) for one in datasets]
    return np.array(images), float(datasets[0].PixelSpacing[0])


def whole_catphan(folder: Path, series: dict) -> None:
    started, analysis = time.process_time(), CatPhan604(folder)
    analysis.analyze()
    seconds, phantom, module = time.process_time() - started, series["phantom"], analysis.ctp404
    rods = [insert for insert in phantom["inserts"] if abs(insert["contrast_hu"]) > 30]
    faint = next(insert for insert in phantom["inserts"] if insert not in rods)
    for name, slices, theirs in (
        ("rods", rods[0]["slices"], module),
        ("low contrast", faint["slices"], analysis.ctp515),
        ("uniformity", phantom["noise_slices"], analysis.ctp486),
    ):
        row(f"604: middle slice of the {name} module", np.mean(slices), theirs.slice_num + 1)
    for name, roi in module.rois.items():
        x_mm, y_mm = ((getattr(roi.center, a) - getattr(module.phan_center, a)) * module.mm_per_pixel for a in "xy")
        ours = min(rods, key=lambda insert: np.hypot(insert["x_mm"] - x_mm, insert["y_mm"] - y_mm))
        row(f"604: {name} (HU)", ours["versions"]["input"]["hu"], roi.pixel_value)
    print(f"pylinac's analysis took {seconds:.0f} s of CPU.")


def three_slices(folder: Path, series: dict) -> None:
    (images, pixel_mm), inserts = read(folder), series["phantom"]["inserts"]
    mean, turns = images.mean(axis=0), np.radians(np.arange(360))[:, None]
    # The two air holes lie either side of the middle, which ties our places to the image's pixels.
    air = ndimage.binary_erosion(ndimage.binary_fill_holes(mean > -500) & (mean < -500), iterations=8)
    labels, count = ndimage.label(air)
    holes = [(one["y_mm"] / pixel_mm, one["x_mm"] / pixel_mm) for one in inserts if one["contrast_hu"] < -900]
    middle = np.mean(ndimage.center_of_mass(air, labels, range(1, count + 1)), axis=0) - np.mean(holes, axis=0)
    for insert, angle in zip(inserts, ROD_ANGLES, strict=True):
        distance, ours = CTP404CP504.roi_dist_mm / pixel_mm, insert["versions"]["input"]
        disc = DiskROI.from_phantom_center(mean, angle, 3.7 / pixel_mm, distance, Point(*middle[::-1]))
        radii = insert["diameter_mm"] / 2 / pixel_mm * (1 + np.arange(-0.85, 0.85, 0.01))
        y, x = middle + np.array([insert["y_mm"], insert["x_mm"]]) / pixel_mm
        edge = ndimage.map_coordinates(mean, [y + radii * np.sin(turns), x + radii * np.cos(turns)]).mean(axis=0)
        step_mm = (radii[1] - radii[0]) * pixel_mm
        theirs = EdgeSpreadFunctionMTF([edge], step_mm, num_samples=4096, windowing=signal.windows.tukey)
        around = np.argmax(theirs.mtf < 0.5) - np.arange(2)
        row(f"Rod at {angle}° (HU)", ours["hu"], disc.mean)
        row(f"Rod at {angle}°, f50", ours["f50_per_mm"], np.interp(0.5, theirs.mtf[around], theirs.freq[around]), ".3f")


def water(folder: Path, series: dict) -> None:
    """In nine squares of our size about the middle of each slice."""
    (images, pixel_mm), ours = read(folder), series["versions"]["input"]["spectrum"]
    side, middle = ours["side_pixels"], np.rint(ndimage.center_of_mass(abs(images.mean(axis=0)) < 30)).astype(int)
    corners = [middle - 3 * side // 2 + side * np.array(place) for place in np.ndindex(3, 3)]
    plane = nps.noise_power_spectrum_2d(pixel_mm, [hu[y : y + side, x : x + side] for hu in images for y, x in corners])
    frequency = np.array(ours["frequency_per_mm"])
    radial = nps.noise_power_spectrum_1d(plane)[: len(frequency)]
    row("Water: noise SD (HU)", ours["sd_hu"], plane.mean() ** 0.5 / pixel_mm, ".2f")
    middles = frequency + frequency[1] / 2  # pylinac's rings start at their frequency
    row("Water: NPS mean frequency (/mm)", ours["mean_frequency_per_mm"], np.average(middles, weights=radial), ".3f")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    arguments = parser.parse_args()
    comparisons = {"catphan604": whole_catphan, "catphan_rods": three_slices, "water": water}
    print("| Figure | quietscan | pylinac |\n|---|---|---|")
    for (name, compare), series in zip(
        comparisons.items(), json.loads(arguments.figures.read_text())["ct"], strict=True
    ):
        compare(arguments.data / "ct/phantoms" / name, series)
