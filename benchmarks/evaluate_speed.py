"""How long `quietscan evaluate` takes on one CT slice and on thousands, beside `quietscan denoise` on the same."""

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
    parser.add_argument("--slices", type=int, action="append", help="1 and 3000 by default")
    parser.add_argument("--series-length", type=int, default=750)
    arguments = parser.parse_args()
    chest = [pydicom.dcmread(path) for path in sorted((arguments.data / "ct/series").iterdir())]
    for count in arguments.slices or (1, 3000):
        with tempfile.TemporaryDirectory() as scans, tempfile.TemporaryDirectory() as out:
            for number, dataset in zip(range(count), itertools.cycle(chest[60:] + chest[:60])):
                dataset.ImagePositionPatient[2] = number
                dataset.SeriesInstanceUID = f"2.25.{1 + number // arguments.series_length}"
                dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = f"2.25.0.{number}"
                dataset.save_as(Path(scans, f"{number}.dcm"))
            for command in (["denoise", scans, out], ["evaluate", scans, "--report", Path(out, "report.html")]):
                started = time.monotonic()
                quietscan(*command, spawned=True, check=True)
                print(f"{command[0]}, {count} slices: {time.monotonic() - started:.1f} s", flush=True)
