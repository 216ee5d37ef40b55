"""CPU time for one 512² slice: the default filter and its peers in one run, and whether its loops are vectorised."""

import os
import re
import tempfile
import tracemalloc
from functools import partial
from unittest import mock

# A kernel's machine code can be read only if it was compiled in this process, so start from an empty cache.
CACHE = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = CACHE.name

import numpy as np  # noqa: E402
from ct_scans import WHOLE_NOISE, bm3d_told_spectrum, pairs, parser, print_table, scikit_nlm, timed  # noqa: E402

from quietscan.filters.ct import denoise_slice, lc_nlm  # noqa: E402
from quietscan.filters.ct.adaptive import kernels, matmul, network, noise_map  # noqa: E402


def vector_use():
    for name, kernel in sorted((vars(kernels) | {"multiply": matmul.multiply}).items()):
        if hasattr(kernel, "signatures") and not name.startswith("_"):
            code = kernel.inspect_llvm(kernel.signatures[0])
            lanes = re.findall(r"(?:fadd|fsub|fmul|fdiv|call)[a-z ]* <(\d+) x float>", code)
            yield [name, str(len(lanes)), str(max(map(int, lanes), default=1))]


def with_numpy_matmul(hu):
    def multiply(left, right, out):
        np.matmul(left, right, out=out)

    with mock.patch.object(network, "multiply", multiply), mock.patch.object(noise_map, "multiply", multiply):
        return lc_nlm(hu)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--no-bm3d", action="store_true", help="it is licensed for non-commercial use only")
    options = arguments.parse_args()
    cases = list(pairs(options.data))[::3]
    hu, full, _ = cases[0]
    print(f"First call, compiling: {timed(denoise_slice, hu, padding=hu < -1000)[1]:.1f} s\n")
    contenders = {  # name: call, repeats on each slice
        "scikit-image NLM": (partial(scikit_nlm, sigma_hu=25.0), 1),
        "adaptive": (lc_nlm, 5),
        "adaptive, with the noise before and after": (denoise_slice, 5),
        "adaptive, with np.matmul": (with_numpy_matmul, 5),
        "adaptive, 1024²": (lambda hu: lc_nlm(np.tile(hu, (2, 2))), 1),
    }
    times = {name: [] for name in contenders}
    for low, _, _ in cases:
        for name, (call, repeats) in contenders.items():
            times[name] += [timed(call, low)[1] for _ in range(repeats)]
    if not options.no_bm3d:
        times["BM3D"] = [timed(bm3d_told_spectrum, hu, WHOLE_NOISE * (hu - full))[1]]
    seconds = {name: np.median(each) for name, each in times.items()}
    print_table(
        ["Filter", "CPU time, ms", "NLM's time ÷ this"],
        ([name, f"{1000 * each:,.1f}", f"{seconds['scikit-image NLM'] / each:.3g}"] for name, each in seconds.items()),
    )
    tracemalloc.start()
    lc_nlm(hu)
    print(f"Peak memory of one call: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB\n")
    print_table(["Kernel", "Vector operations", "Floats in the widest"], vector_use())


if __name__ == "__main__":
    main()
