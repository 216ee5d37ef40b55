"""The phantom measures of `quietscan evaluate` beside pylinac's, on real scans.

Install pylinac beside quietscan in a virtual environment of its own: it needs an older pydicom than the node does.
pylinac's whole Catphan analysis needs every module of the phantom, so its parts are called here. It reads the rods
where the maker's drawing puts them. It has no circular-edge TTF, so its edge MTF is given rays across each rod.
"""

import argparse
from pathlib import Path

import numpy as np
import pydicom
from pylinac.core import nps
from pylinac.core.geometry import Point
from pylinac.core.mtf import EdgeSpreadFunctionMTF
from pylinac.core.roi import DiskROI
from pylinac.ct import CTP404CP504
from scipy import ndimage, signal

from quietscan.filters.ct import measures
from quietscan.filters.ct.measures.inserts import find_layout
from quietscan.filters.ct.measures.section import phantom_section

ROD_ANGLES = (-90, -60, 0, 60, 90, 120, 180, -120)  # clockwise from the top, as quietscan numbers them


def compare(name: str, paths: list[Path]) -> None:
    datasets = [pydicom.dcmread(path) for path in paths]
    images = [d.pixel_array * float(d.RescaleSlope) + float(d.RescaleIntercept) for d in datasets]
    pixel_mm = float(datasets[0].PixelSpacing[0])
    sections = [phantom_section(hu, pixel_mm) for hu in images]
    layout, mean = find_layout(images, sections, pixel_mm, 5), np.mean(images, axis=0, dtype=float)
    squares = [images[index][square] for index, found in layout.squares.items() for square in found]
    ours, plane = measures.noise_power_spectrum(squares, pixel_mm), nps.noise_power_spectrum_2d(pixel_mm, squares)
    radial = nps.noise_power_spectrum_1d(plane)[: len(ours.frequency)]
    middles = ours.frequency + ours.frequency[1] / 2  # pylinac's rings start at their frequency
    print(f"| {name}: noise SD (HU) | {ours.sd_hu:.2f} | {plane.mean() ** 0.5 / pixel_mm:.2f} |")
    print(
        f"| {name}: NPS mean frequency (/mm) | {ours.mean_frequency:.3f} | {np.average(middles, weights=radial):.3f} |"
    )
    centre = Point(*sections[0].centre[::-1])
    for insert, angle in zip(layout.inserts, ROD_ANGLES, strict=False):
        disc = DiskROI.from_phantom_center(mean, angle, 3.7 / pixel_mm, CTP404CP504.roi_dist_mm / pixel_mm, centre)
        radii, turns = insert.radius + np.arange(-insert.reach, insert.reach, 0.25), np.radians(np.arange(360))[:, None]
        rays = [insert.centre[0] + radii * np.sin(turns), insert.centre[1] + radii * np.cos(turns)]
        edge = ndimage.map_coordinates(mean, rays).mean(axis=0)
        theirs = EdgeSpreadFunctionMTF([edge], 0.25 * pixel_mm, num_samples=4096, windowing=signal.windows.tukey)
        below = np.argmax(theirs.mtf < 0.5)
        their_f50 = np.interp(0.5, theirs.mtf[[below, below - 1]], theirs.freq[[below, below - 1]])
        f50 = measures.task_transfer(mean, insert.centre, insert.radius, pixel_mm, insert.reach).f50
        hu = mean[insert.box][insert.core(mean.shape)].mean()
        print(f"| {name}: rod at {angle}° (HU; f50) | {hu:.1f}; {f50:.3f} | {disc.mean:.1f}; {their_f50:.3f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    data = parser.parse_args().data / "ct"
    print("| Figure | quietscan | pylinac |\n|---|---|---|")
    compare("Water", sorted((data / "phantoms/water").iterdir()))
    compare("CTP486", [data / "variety/siemens/CTP486_005.dcm"])
    compare("CTP404", sorted((data / "phantoms/catphan_rods").iterdir()))
