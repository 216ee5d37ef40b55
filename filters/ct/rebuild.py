"""Rebuild the built-in databases from simulated scans: `python -m quietscan.filters.ct.rebuild`."""

import argparse
from pathlib import Path

import numpy as np
from rich.progress import track

from .database import METHODS, Database, built_in_path
from .paper.method import PATCH_SIZE
from .phantom.scenes import simulated_example
from .training.examples import prepare
from .training.fit import first_guess, fit
from .training.paper_database import simulated_database

SEED, SCENES, STEPS, RATE = 0, 1000, 20_000, 5e-3


def adaptive_database(scenes: int = SCENES, steps: int = STEPS) -> Database:
    rng = np.random.default_rng(SEED)
    examples = [prepare(simulated_example(rng)) for _ in track(range(scenes), "Simulating")]
    return fit(first_guess(rng), examples, rng, track(np.arange(steps) / steps, "Fitting"), RATE)


def _in_half_precision(database: Database) -> Database:
    """For saving: it halves the file, and moves no pixel by more than a fraction of a HU."""
    return Database(database.method, {name: array.astype(np.float16) for name, array in database.arrays.items()})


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
        database = simulated_database(PATCH_SIZE) if method == "paper" else _in_half_precision(adaptive_database())
        database.save(path)
        print(f"{path}: {database.digest}")


if __name__ == "__main__":
    main()
