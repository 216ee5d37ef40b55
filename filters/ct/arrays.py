"""Names for the array types that the CT modules pass to one another."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
Spacing = tuple[float, float]  # in mm: from one row to the next, and from one column to the next
