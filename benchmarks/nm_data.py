"""Where the NM benchmarks find real scans and the Zubal phantom."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

DEFAULT_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def zubal_labels(data: Path) -> NDArray[np.uint8]:
    return np.fromfile(data / "nm/zubal/vox_man.dat", np.uint8).reshape(243, 128, 128)
