"""How long `quietscan evaluate` takes on one series of 300 slices, beside `quietscan denoise` on the same."""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import pydicom
from node_rig import DATA

from rig.processes import quietscan

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    files = sorted((parser.parse_args().data / "ct/series").iterdir())
    with tempfile.TemporaryDirectory() as scratch:
        for number, path in zip(range(300), itertools.cycle(files)):
            dataset = pydicom.dcmread(path)
            dataset.ImagePositionPatient[2] = number
            dataset.save_as(Path(scratch, f"{number}.dcm"))
        with tempfile.TemporaryDirectory() as out:
            for command in (["denoise", scratch, out], ["evaluate", scratch, "--report", Path(out, "report.html")]):
                started = time.monotonic()
                quietscan(*command, check=True)
                print(f"{command[0]}: {time.monotonic() - started:.0f} s")
