"""What every trace format is read into."""

from typing import NamedTuple

import numpy as np


class Stream(NamedTuple):
    """Channels that were sampled together. NaN marks a missing value."""

    path: str
    names: tuple[str, ...]
    values: np.ndarray  # (channels, samples)
    times: np.ndarray | None = None  # float64 seconds after `origin`
    origin: int = 0  # nanoseconds; an int, since a float of the epoch's size would lose them
    whole: bool = True  # no value is missing
