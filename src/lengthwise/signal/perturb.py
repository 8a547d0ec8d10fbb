"""Jitter, scaling and time warping of sensor signals (Um et al., 2017). Padding stays as it is."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np

from lengthwise.base.aliases import Batch, Names, Transform
from lengthwise.base.checks import as_list, whole
from lengthwise.base.jit import kernel
from lengthwise.data.field import Field
from lengthwise.signal.batches import computable, features_of


def _floats_of(batch: Batch, column: str) -> tuple[np.ndarray, np.ndarray]:
    values, lengths = features_of(batch, column)
    if values.dtype.kind != "f":
        raise ValueError(f"{column!r} holds {values.dtype}, and this transform needs floats. Put `Normalize` first.")
    return values, lengths


def _inside(values: np.ndarray, lengths: np.ndarray) -> np.ndarray | bool:
    """Where `values` are not padding."""
    if (lengths == values.shape[1]).all():
        return True
    return np.expand_dims(np.arange(values.shape[1]) < lengths[:, None], tuple(range(2, values.ndim)))


def _check_std(std: float) -> None:
    if not 0 <= std < np.inf:
        raise ValueError(f"std must be 0 or more, got {std!r}")


def _normal_noise(rng: np.random.Generator, std: float, count: int) -> np.ndarray:
    """By the Box-Muller method, which vectorises. NumPy's own draws one number at a time."""
    noise = rng.random((2, (count + 1) // 2), np.float32)
    radii = np.sqrt(np.log(1 - noise[0]) * np.float32(-2 * std**2))
    angles = noise[1] * np.float32(2 * np.pi)
    np.sin(angles, out=noise[0])
    np.cos(angles, out=noise[1])
    noise *= radii
    return noise.ravel()[:count]


@dataclass(frozen=True)
class Jitter:
    """Add normal noise of this `std` to every value."""

    column: Names = "signal"
    std: float = 0.03

    def __post_init__(self) -> None:
        _check_std(self.std)

    def __call__(self, batch: Batch, rng: np.random.Generator) -> Batch:
        for column in as_list(self.column):
            values, lengths = _floats_of(batch, column)
            noise = _normal_noise(rng, self.std, values.size).reshape(values.shape)
            batch = batch | {column: np.add(values, noise, out=values, where=_inside(values, lengths))}
        return batch


@dataclass(frozen=True)
class Scale:
    """Multiply each channel of each row by a normal factor around 1, of this `std`. Columns share the factors."""

    column: Names = "signal"
    std: float = 0.1

    def __post_init__(self) -> None:
        _check_std(self.std)

    def __call__(self, batch: Batch, rng: np.random.Generator) -> Batch:
        drawn: dict[tuple[int, ...], np.ndarray] = {}
        for column in as_list(self.column):
            values, lengths = _floats_of(batch, column)
            steps = _as_steps(values)
            shape = len(steps), steps.shape[2]
            factors = drawn.setdefault(shape, rng.normal(1, self.std, shape).astype(np.float32))
            _scale(steps, lengths.astype(np.int64), factors)
            batch = batch | {column: steps.reshape(values.shape).astype(values.dtype, copy=False)}
        return batch


def _as_steps(values: np.ndarray) -> np.ndarray:
    """(B, T, channels), for a kernel."""
    return computable(values).reshape(*values.shape[:2], math.prod(values.shape[2:]))


@kernel
def _scale(values: np.ndarray, lengths: np.ndarray, factors: np.ndarray) -> None:
    for row in range(len(values)):
        for channel in range(values.shape[2]):
            factor = factors[row, channel]
            for step in range(lengths[row]):
                values[row, step, channel] *= factor


@dataclass(frozen=True)
class TimeWarp:
    """Play each row at a speed that drifts, and keep its length and both its ends.

    The speed is drawn at the ends and at `knots` even places between, and its logarithm has this `std`. Several columns
    are warped alike. In a loader, the tags and masks of the samples move with them.
    """

    column: Names = "signal"
    std: float = 0.2
    _: KW_ONLY
    knots: int = 4

    def __post_init__(self) -> None:
        _check_std(self.std)
        whole("knots", self.knots, 0)

    def for_keys(self, fields: Mapping[str, Field]) -> Transform:
        return partial(self._warp, [name for name, field in fields.items() if field.kind in ("tags", "mask")])

    def __call__(self, batch: Batch, rng: np.random.Generator) -> Batch:
        return self._warp([], batch, rng)

    def _warp(self, marks: list[str], batch: Batch, rng: np.random.Generator) -> Batch:
        signals = {column: _floats_of(batch, column) for column in as_list(self.column)}
        first, lengths = next(iter(signals.values()))
        lengths = lengths.astype(np.int64)
        places = np.empty(first.shape[:2])
        _places(np.exp(rng.normal(0, self.std, (len(first), self.knots + 2))), lengths, places)
        changed = {}
        for column, (values, own_lengths) in signals.items():
            if values.shape[1] != first.shape[1] or not np.array_equal(own_lengths, lengths):
                raise ValueError(f"{column!r} has other lengths than the first column, so they cannot be warped alike.")
            steps = _as_steps(values)
            _interpolate(steps, lengths, places)
            changed[column] = steps.reshape(values.shape).astype(values.dtype, copy=False)
        for name in marks:
            is_as_wide = name in batch and batch[name].shape[:2] == places.shape
            if is_as_wide and np.array_equal(features_of(batch, name)[1], lengths):
                changed[name] = batch[name][np.arange(len(places))[:, None], np.rint(places).astype(np.intp)]
        return batch | changed


@kernel
def _places(speeds: np.ndarray, lengths: np.ndarray, places: np.ndarray) -> None:
    """Where in its row each step is read from. Padding is read from itself."""
    for row in range(len(places)):
        last = lengths[row] - 1
        for step in range(places.shape[1]):
            places[row, step] = step
        for step in range(1, last + 1):
            between = (step - 0.5) / last * (speeds.shape[1] - 1)
            knot = int(between)
            speed = speeds[row, knot] + (speeds[row, knot + 1] - speeds[row, knot]) * (between - knot)
            places[row, step] = places[row, step - 1] + speed
        for step in range(1, last + 1):
            places[row, step] = places[row, step] / places[row, last] * last


@kernel
def _interpolate(values: np.ndarray, lengths: np.ndarray, places: np.ndarray) -> None:
    for row in range(len(values)):
        old = values[row, : lengths[row]].copy()
        for step in range(1, len(old) - 1):
            place = places[row, step]
            # A place that overflowed to NaN fails the comparison, and so stays in bounds.
            before = int(place) if place < len(old) - 2 else len(old) - 2
            for channel in range(old.shape[1]):
                rise = old[before + 1, channel] - old[before, channel]
                values[row, step, channel] = old[before, channel] + rise * (place - before)
