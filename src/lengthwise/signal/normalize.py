"""Give each channel zero mean and unit variance, by the statistics of a dataset."""

import json
import math
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from lengthwise.base.aliases import Batch, Foreign, PathLike, Transform
from lengthwise.base.checks import cores, listed
from lengthwise.base.jit import float_kernel
from lengthwise.base.threads import on_threads
from lengthwise.data import arrays
from lengthwise.data.column import Column
from lengthwise.data.dataset import Dataset
from lengthwise.data.field import Field
from lengthwise.data.rows import Rows
from lengthwise.signal.batches import computable, features_of

_LANES = 64  # few channels are repeated to at least this many, so that the loops vectorise


class Normalize:
    """A transform that scales a column by its `mean` and `std` in `dataset`, which should be the training side.

    Padding is not in the statistics and stays 0. `key` is the batch key, where it is not the column's name. In the
    batches of `Forecast`, both `past` and `future` are scaled. A loader refuses a dataset whose `channels` have other
    names.
    """

    channels: list[str] | None = None  # Their names, where the column has any.

    def __init__(self, dataset: Dataset, column: str | None = None, *, key: str | None = None) -> None:
        source = dataset.sequence(column)
        column = next(name for name in dataset.columns if dataset.column(name) is source)
        self.key, width = key or column, math.prod(source.shape)
        self.channels = source.field.settings.get("channels")
        parts = [
            each
            for each in on_threads(partial(_moments, source), Rows({"x": source}).spans(1 << 20), cores())
            if each[0]
        ]
        if not parts:
            raise ValueError(f"Column {column!r} has no values to take statistics from.")
        counts, means, squares = (np.array(each, np.float64).reshape(len(parts), -1) for each in zip(*parts))
        mean = (counts * means).sum(axis=0) / counts.sum()
        std = np.sqrt((squares + counts * (means - mean) ** 2).sum(axis=0).clip(min=0) / counts.sum())
        if not np.isfinite(std).all():
            raise ValueError(f"Column {column!r}, channel {np.isfinite(std).argmin()} of {width}: not all is finite.")
        constant = std <= 1e-12 * np.abs(mean)
        self.mean, self.std = mean.reshape(source.shape), np.where(constant, 1, std).reshape(source.shape)

    def undo(self, values: Foreign) -> Foreign:
        """Scaled values, such as a model's forecast, in their first units. It takes an array or a PyTorch tensor."""
        like = getattr(values, "new_tensor", np.asarray)
        return values * like(self.std) + like(self.mean)

    def save(self, path: PathLike) -> None:
        """Write the statistics as JSON, to keep beside a model."""
        saved = {"key": self.key, "channels": self.channels, "mean": self.mean.tolist(), "std": self.std.tolist()}
        Path(path).write_text(json.dumps(saved), encoding="utf-8")

    @classmethod
    def load(cls, path: PathLike) -> Normalize:
        """Read a file that `save` wrote."""
        loaded = cls.__new__(cls)
        try:
            saved = json.loads(Path(path).read_bytes())
            loaded.key, loaded.channels = saved["key"], saved["channels"]
            loaded.mean, loaded.std = np.array([saved["mean"], saved["std"]], np.float64)
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is not a file that `Normalize.save` wrote: {error}") from None
        return loaded

    def _keys_in(self, batch: Collection[str]) -> tuple[str, ...]:
        is_forecast = self.key not in batch and "past" in batch and "future" in batch
        return ("past", "future") if is_forecast else (self.key,)

    def for_keys(self, fields: Mapping[str, Field]) -> Transform:
        """Channels in another order would be scaled, and given to the model, as if they were the right ones."""
        found = fields.get(self._keys_in(fields)[0], Field()).settings.get("channels")
        if found and self.channels and list(map(str.casefold, found)) != list(map(str.casefold, self.channels)):
            raise ValueError(
                f"The statistics are those of the channels {listed(self.channels)}, and this dataset has "
                f"{listed(found)}. Give its columns those names, and read it with channels=normalize.channels."
            )
        return self

    def __call__(self, batch: Batch, rng: np.random.Generator | None = None) -> Batch:
        scaled = {key: self._scaled(batch, key) for key in self._keys_in(batch)}
        return batch | scaled

    def _scaled(self, batch: Batch, key: str) -> np.ndarray:
        given, lengths = features_of(batch, key)
        if given.shape[2:] != np.shape(self.mean):
            raise ValueError(
                f"The statistics are for {np.size(self.mean)} value(s) a step, and {key!r} has the shape "
                f"{given.shape}. Give this dataset the features or the channels of the one that they came from."
            )
        values, width = computable(given), np.size(self.mean)
        mean, scale = (_tiled(each).astype(values.dtype) for each in (self.mean, 1 / self.std))
        _scale(values.reshape(len(values), values.shape[1] * width), lengths.astype(np.int64) * width, mean, scale)
        return values.astype(given.dtype, copy=False) if given.dtype.kind == "f" else values


def _tiled(per_channel: np.ndarray) -> np.ndarray:
    return np.tile(np.ravel(per_channel), math.lcm(np.size(per_channel), _LANES) // np.size(per_channel))


def _moments(column: Column, rows: slice) -> tuple[int, np.ndarray | int, np.ndarray | int]:
    """The number of steps, and each channel's mean and summed squared distance from it."""
    values = computable(arrays.to_numpy(arrays.steps_of(arrays.whole_array(column.arrow(rows.start, rows.stop)))[0]))
    if not len(values):
        return 0, 0, 0
    shift = _tiled(values[0]).astype(np.float64)  # keeps the sums small where the mean is large
    totals = np.zeros((2, len(shift)))
    _add_up(values.ravel(), shift, totals[0], totals[1])
    sums, squares = totals.reshape(2, -1, values[0].size).sum(axis=1)
    return len(values), np.ravel(values[0]) + sums / len(values), squares - sums**2 / len(values)


@float_kernel
def _add_up(values: np.ndarray, shift: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> None:
    for start in range(0, len(values), len(shift)):
        part = values[start : start + len(shift)]
        for at in range(len(part)):
            distance = part[at] - shift[at]
            sums[at] += distance
            squares[at] += distance * distance


@float_kernel
def _scale(values: np.ndarray, sizes: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> None:
    for b in range(len(values)):
        for start in range(0, sizes[b], len(mean)):
            part = values[b, start : min(start + len(mean), sizes[b])]
            for at in range(len(part)):
                part[at] = (part[at] - mean[at]) * scale[at]
