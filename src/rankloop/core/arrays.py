"""Short names for the array types in signatures."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Block = NDArray[np.float32]
"""Features: a row per document, a column per feature, C-ordered, NaN where missing."""
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
