"""Type aliases for numpy arrays."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# In quotes, since numpy 1.21 cannot subscript these types.
Floats: TypeAlias = NDArray["np.floating[Any]"]
Bools: TypeAlias = NDArray[np.bool_]
Ints: TypeAlias = NDArray["np.integer[Any]"]
