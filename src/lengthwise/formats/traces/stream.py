"""What every trace format is read into."""

from typing import NamedTuple

import numpy as np


class Labels(NamedTuple):
    codes: np.ndarray  # One for each sample.
    names: list[str]  # By code, with "" for no label.


class Stream(NamedTuple):
    """Channels that were sampled together. NaN marks a missing value."""

    path: str
    names: tuple[str, ...]
    values: np.ndarray  # (channels, samples)
    times: np.ndarray | None = None  # Seconds after `origin`, as float64.
    origin: int = 0  # In nanoseconds. It is an int, since a float of the epoch's size would lose them.
    whole: bool = True  # No value is missing.
    labels: Labels | None = None


class Take(NamedTuple):
    """One recording, which becomes a row, or one for each stretch between its pauses."""

    streams: list[Stream]
    fields: dict[str, str | int | float]
    where: str
