"""The paper method's CPU time beside FLANN and scikit-image, a large database's cost, and what is vectorised."""

import os
import re
import tempfile
import tracemalloc
from functools import partial

# A kernel's machine code can be read only if it was compiled in this process, so start from an empty cache.
SCRATCH = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = SCRATCH.name

import numpy as np  # noqa: E402
from ct_scans import chest, pairs, parser, print_table, scikit_nlm, timed, unpadded  # noqa: E402

from quietscan.filters.ct import Database, lc_nlm  # noqa: E402
from quietscan.filters.ct.matching import blend, search  # noqa: E402
from quietscan.filters.ct.sampling.roulette import sample_patches  # noqa: E402

ROUNDS = 11
HOT_KERNELS = (search.project, search.scan_leaves, blend.blend_strips)

paper = partial(lc_nlm, method="paper")


def vector_use(kernel):
    """How many arithmetic instructions of each width the x86-64 machine code holds."""
    code = kernel.inspect_asm(kernel.signatures[0])
    found = re.findall(r"\sv?(?:add|sub|mul|div|min|max|fn?madd\d+)([ps])s\s.*%([xyz])mm\d+", code)
    return [str(found.count(kind)) for kind in (("p", "z"), ("p", "y"), ("p", "x"), ("s", "x"))]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--no-flann", action="store_true", help="leave FLANN out")
    options = arguments.parse_args()
    hu = list(pairs(options.data))[11][0]
    slices = [each for patient in chest(options.data).values() for each in patient]
    large = Database("paper", {"patches": sample_patches(unpadded(slices), np.random.default_rng(0), share=1)})
    print(f"First call, compiling: {timed(paper, hu[:16, :16])[1]:.1f} s\n")

    four_slices = np.block([[hu, hu.T], [hu[::-1], hu[:, ::-1]]])
    contenders = {
        "scikit-image NLM": partial(scikit_nlm, hu, 30.0),
        "paper, 2 iterations": partial(paper, hu),
        "paper, 1 iteration": partial(paper, hu, iterations=1),
        f"paper, 2 iterations, {len(large.arrays['patches']):,} patches": partial(paper, hu, database=large),
        "paper, 2 iterations, 1024²": partial(paper, four_slices),
    }
    # The contenders take turns, so that none finds its own data in the cache. The median drops the first round.
    rounds = [[timed(call)[1] for call in contenders.values()] for _ in range(ROUNDS)]
    seconds = dict(zip(contenders, np.median(rounds, axis=0), strict=True))
    if not options.no_flann:
        paper(hu[:16, :16], search="flann")  # builds the trees, which is not timed
        seconds["paper, 2 iterations, FLANN"] = timed(paper, hu, search="flann")[1]
    print_table(
        ["Filter", "CPU time, ms", "÷ NLM's time"],
        ([name, f"{1000 * each:,.0f}", f"{each / seconds['scikit-image NLM']:.2f}"] for name, each in seconds.items()),
    )
    tracemalloc.start()
    paper(hu)
    print(f"Peak memory of one call: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB\n")
    print_table(
        ["Kernel", "16 floats", "8 floats", "4 floats", "Scalar"],
        ([kernel.__name__, *vector_use(kernel)] for kernel in HOT_KERNELS),
    )


if __name__ == "__main__":
    main()
