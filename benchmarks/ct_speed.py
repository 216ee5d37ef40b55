"""CPU time for one 512² slice: LC-NLM and its peers in one run, and whether its loops are vectorised."""

import argparse
import os
import re
import tempfile
import tracemalloc
from functools import partial

# A kernel's machine code can be read only if it was compiled in this process, so start from an empty cache.
CACHE = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = CACHE.name

import numpy as np  # noqa: E402
from ct_scans import bm3d_told_spectrum, print_table, scikit_nlm, timed  # noqa: E402

from quietscan.filters.ct import denoise_slice, lc_nlm  # noqa: E402
from quietscan.filters.ct.adaptive import kernels, matmul  # noqa: E402
from quietscan.filters.ct.phantom import simulated_chest  # noqa: E402


def vector_use():
    for name, kernel in sorted((vars(kernels) | {"multiply": matmul.multiply}).items()):
        if hasattr(kernel, "signatures") and not name.startswith("_"):
            code = kernel.inspect_llvm(kernel.signatures[0])
            lanes = re.findall(r"(?:fadd|fsub|fmul|fdiv|call)[a-z ]* <(\d+) x float>", code)
            yield [name, str(len(lanes)), str(max(map(int, lanes), default=1))]


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--no-bm3d", action="store_true", help="it is licensed for non-commercial use only")
    options = arguments.parse_args()
    hu = simulated_chest()
    print(f"First call, compiling: {timed(denoise_slice, hu, padding=hu < -1050)[1]:.1f} s\n")
    large = simulated_chest(size=1024)
    contenders = {  # name: call, repeats
        "scikit-image NLM": (partial(scikit_nlm, hu, 30.0), 9),
        "adaptive, medium": (partial(lc_nlm, hu), 99),
        "adaptive, low": (partial(lc_nlm, hu, strength="low"), 99),
        "adaptive, with the noise before and after": (partial(denoise_slice, hu), 99),
        "adaptive, 1024²": (partial(lc_nlm, large), 19),
        "paper, 2 iterations": (partial(lc_nlm, hu, method="paper"), 1),
    }
    if not options.no_bm3d:
        contenders["BM3D"] = partial(bm3d_told_spectrum, hu, hu - simulated_chest(noise_hu=0)), 1
    lc_nlm(hu[:16, :16], method="paper")
    seconds = {
        name: np.median([timed(call)[1] for _ in range(repeats)]) for name, (call, repeats) in contenders.items()
    }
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
