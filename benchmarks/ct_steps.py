"""What each step of the default CT filter earns: the filter again, with that step left out or replaced."""

from contextlib import ExitStack
from functools import partial
from unittest import mock

import numpy as np
from ct_scans import pairs, parser, print_table
from ct_search import HEADINGS, cells, filtered, trial_of
from scipy import ndimage

from quietscan.filters.ct import Database, lc_nlm, measures
from quietscan.filters.ct.adaptive import matches, method, texture
from quietscan.filters.ct.sampling import adaptive


def variants():
    """For each, the names to replace, and the database."""
    with mock.patch.object(adaptive, "HIGHEST_RATE", 1e-3):
        uniform = adaptive.simulated_adaptive_database()
    blank = Database("adaptive", {"patches": np.zeros((1, 7, 7), np.int16)})
    return {
        "The whole filter": ([], None),
        "No database: every match is flat": ([], blank),
        "A Gaussian blur in place of the matches": (
            [(method, "matched_estimate", lambda hu, *_: ndimage.gaussian_filter(hu, 0.8))],
            None,
        ),
        "Patches drawn evenly, not by roulette": ([], uniform),
        "Three kd-trees": ([(method, "TREES", 3)], None),
        "Air is matched too": ([(matches, "OUTSIDE_BELOW_HU", -np.inf)], None),
        "Equal weights in place of Eq. 3": ([(matches, "H", 1e6)], None),
        "Poor matches are believed": ([(matches, "POOR_MATCH", 1e9)], None),
        "No Wiener gains: a linear filter": ([(method, "MATCHED_MARGIN", 1e9)], None),
        "No spared band": ([(method, "removable", lambda *_: np.float32(np.arange(64) > 0))], None),
        "Every noise treated as a standard kernel's": ([(method, "coarseness", lambda *_: 1.7)], None),
        "No texture spared": ([(texture, "SPARED", 0)], None),
        "No peaks given back": ([(method, "spare_peaks", lambda *_: None)], None),
    }


def main():
    cases, trial, rows = list(pairs(parser(__doc__).parse_args().data)), trial_of("Liver", 60), []
    for name, (replaced, database) in variants().items():
        with ExitStack() as stack:
            for each in replaced:
                stack.enter_context(mock.patch.object(*each))
            denoise = partial(lc_nlm, database=database)
            psnr_db = np.mean([measures.psnr_db(denoise(low, pixel_mm=mm), full) for low, full, mm in cases])
            results = filtered(trial, partial(denoise, pixel_mm=0.7))
            rows.append([name, f"{psnr_db:.2f}", *cells("Liver", trial, results)])
    print_table(["Filter", "PSNR, dB", *HEADINGS], rows)


if __name__ == "__main__":
    main()
