"""Names for the types that several stages use."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Json = Any  # Whatever a JSON file holds.
Foreign = Any  # An object of a library that may not be installed, and so has no type here.
Batch = dict[str, Any]  # Arrays or tensors, lists and numbers.
Names = str | Sequence[str]
PathLike = str | os.PathLike[str]
Transform = Callable[[Batch, np.random.Generator], Batch]
