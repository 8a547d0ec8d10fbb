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


class Cuts(NamedTuple):
    """The length, the class and the place of each of some series that lie end to end."""

    lengths: np.ndarray
    labels: list[str | None]
    places: list[str]


class Series(NamedTuple):
    """Those of one file."""

    values: np.ndarray  # (channels, samples), with NaN for what is missing.
    cuts: Cuts
    faults: dict[str, ValueError]  # By the place of each series that cannot be read. Its values are NaN.


class Take(NamedTuple):
    """One recording, which becomes a row, or one for each stretch between its pauses."""

    streams: list[Stream]
    fields: dict[str, str | int | float]
    where: str
    cuts: Cuts | None = None  # With them, it is many series without a clock. One at a time, they would be slow.
