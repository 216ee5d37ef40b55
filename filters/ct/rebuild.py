"""Rebuild the built-in databases from simulated scans: `python -m quietscan.filters.ct.rebuild`."""

import argparse
import zipfile
from pathlib import Path

from .database import METHODS, built_in_path
from .paper.method import PATCH_SIZE
from .sampling.adaptive import simulated_adaptive_database
from .sampling.paper import simulated_database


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
        database = simulated_database(PATCH_SIZE) if method == "paper" else simulated_adaptive_database()
        # The paper's is large. The default's must open in a Python that was built without LZMA.
        database.save(path, zipfile.ZIP_LZMA if method == "paper" else zipfile.ZIP_DEFLATED)
        print(f"{path}: {database.digest}")


if __name__ == "__main__":
    main()
