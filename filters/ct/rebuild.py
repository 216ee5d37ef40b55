"""Rebuild the built-in databases from simulated scans: `python -m quietscan.filters.ct.rebuild`."""

import argparse
from pathlib import Path

import numpy as np
from rich.progress import track

from .database import METHODS, Database, built_in_path
from .paper.method import PATCH_SIZE
from .phantom.scenes import simulated_example
from .training.examples import prepare
from .training.fit import LINEARITY_PENALTY, first_guess, fit
from .training.paper_database import simulated_database

SEED, SCENES, STEPS, RATE = 0, 1000, 18_000, 3e-3


def adaptive_database(scenes: int = SCENES, steps: int = STEPS) -> Database:
    rng = np.random.default_rng(SEED)
    examples = [prepare(simulated_example(rng)) for _ in track(range(scenes), "Simulating")]
    # Full linearity_penalty from the start would hold back the learning of everything else.
    progress = np.arange(steps) / steps
    rough = fit(first_guess(examples, rng), examples, rng, track(progress, "Fitting"), RATE, LINEARITY_PENALTY / 15)
    return fit(rough, examples, rng, track(progress[::3], "Steadying"), RATE / 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=METHODS, help="only this one")
    parser.add_argument("--into", type=Path, metavar="FOLDER", help="write there, and not into the package")
    arguments = parser.parse_args()
    for method in [arguments.method] if arguments.method else METHODS:
        path = built_in_path(method)
        if arguments.into:
            arguments.into.mkdir(parents=True, exist_ok=True)
            path = arguments.into / f"{method}.npz"
        database = simulated_database(PATCH_SIZE) if method == "paper" else adaptive_database()
        database.save(path)
        print(f"{path}: {database.digest}")


if __name__ == "__main__":
    main()
