"""CPU time for one slice: the default filter and its peers in one run."""

import tracemalloc
from functools import partial

import numpy as np
from ct_scans import WHOLE_NOISE, bm3d_told_spectrum, pairs, parser, print_table, read, scikit_nlm, timed
from scipy import ndimage

from quietscan.filters.ct import denoise_slice, lc_nlm


def peak_mb(call, hu):
    tracemalloc.start()
    call(hu)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--bm3d", action="store_true", help="time it too; it is licensed for non-commercial use")
    options = arguments.parse_args()
    cases, rows = list(pairs(options.data))[::3], []
    scans = [low for low, _, _ in cases] + [read(path)[0] for path in sorted(options.data.glob("ct/series/*"))[::20]]
    contenders = {  # name: the call, and by how much the slices are resampled first, or None to tile their middles
        "512², 0.7 mm": (partial(lc_nlm, pixel_mm=0.7), 1),
        "The same, with the noise before and after": (partial(denoise_slice, pixel_mm=0.7), 1),
        "512², 0.7 mm, with no air": (partial(lc_nlm, pixel_mm=0.7), None),
        "512², 0.45 mm": (partial(lc_nlm, pixel_mm=0.45), 1),
        "1024², 0.35 mm": (partial(lc_nlm, pixel_mm=0.35), 2),
        "256², 1.4 mm": (partial(lc_nlm, pixel_mm=1.4), 0.5),
    }
    for name, (call, zoom) in contenders.items():
        slices = [ndimage.zoom(hu, zoom, order=1) if zoom else np.tile(hu[192:320, 192:320], (4, 4)) for hu in scans]
        call(slices[0])
        times = [(timed(scikit_nlm, hu, 25.0)[1], np.median([timed(call, hu)[1] for _ in range(3)])) for hu in slices]
        nlm_s, ours_s = np.median(times, axis=0)
        cells = (
            f"{1000 * ours_s:.1f}",
            f"{1000 * nlm_s:.0f}",
            f"{nlm_s / ours_s:.1f}",
            f"{peak_mb(call, slices[0]):.0f}",
        )
        rows.append([name, *cells])
    print_table(["Slice", "adaptive, ms", "scikit-image NLM, ms", "NLM ÷ adaptive", "Memory, MB"], rows)
    if options.bm3d:
        low, full, _ = cases[0]
        print(f"BM3D: {timed(bm3d_told_spectrum, low, WHOLE_NOISE * (low - full))[1]:.1f} s")


if __name__ == "__main__":
    main()
