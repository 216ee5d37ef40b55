"""What the node's benchmarks share. They borrow the tests' nodes and peers, and so need the `dev` extra."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import pydicom
from pydicom.uid import generate_uid

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

from quietscan.daemon.dicom.values import silence_pydicom
from rig.node import Node
from rig.stand import Stand

silence_pydicom()
Node.spawned = True
DATA = Path("../shared/data")


@contextmanager
def stand() -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as folder, closing(Stand(Path(folder))) as made:
        yield made


def copies(series: Path, count: int, folder: Path) -> list[Path]:
    """The series again and again under new UIDs, since the node would take the same bytes for repeats."""
    folders = [folder / f"copy{number}" for number in range(count)]
    for target in folders:
        target.mkdir()
        series_uid = generate_uid()
        for path in sorted(series.iterdir()):
            dataset = pydicom.dcmread(path)
            dataset.SeriesInstanceUID, dataset.SOPInstanceUID = series_uid, generate_uid()
            dataset.save_as(target / path.name, enforce_file_format=True)
    return folders
