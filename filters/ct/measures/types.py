"""Names for what the measures take and give."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Image = NDArray[Any]
Curve = NDArray[np.float64]
Range = tuple[float, float]
Square = tuple[slice, slice]
