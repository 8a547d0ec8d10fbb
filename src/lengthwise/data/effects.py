"""Effects change a column's rows as they are fetched, and say ahead how long those will be."""

import copy
import inspect
import math
from abc import ABC, abstractmethod
from annotationlib import Format
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from lengthwise.base.cached import cached_property
from lengthwise.base.checks import brief
from lengthwise.base.shuffle import draw_below, key_of
from lengthwise.data import arrays
from lengthwise.data.column import Column, Computed, Draw, Origin, ReadStored, base_of
from lengthwise.data.field import Field

Function = Callable[..., ArrayLike]


@dataclass(frozen=True)
class Draws:
    """Random numbers for some rows. Those of a row depend on the seed, the epoch and the row alone."""

    rows: np.ndarray
    key: int
    choices: np.ndarray  # Which of the effect's `choices` each row gets.

    def uniform(self, number: int, low: float = 0, high: float = 1) -> np.ndarray:
        """One for each row. Another `number` gives other ones."""
        return low + (high - low) * (_below(1 << 53, self.rows, key_of(self.key, number)) / 2.0**53)

    def generator(self, at: int) -> np.random.Generator:
        return np.random.Generator(np.random.Philox(key=[self.key, int(self.rows[at])]))


def _below(bound: int, rows: np.ndarray, key: int) -> np.ndarray:
    return draw_below(np.full(len(rows), bound), rows.astype(np.int64), key)


class Effect(ABC):
    """What `Dataset.apply` takes. `field` is always that of the column before the effect."""

    is_random = True

    @property
    def choices(self) -> int:
        """The ways in which a row's length can come out. Each row goes through them all, one in each epoch."""
        return 1

    def result(self, column: Column) -> tuple[pa.DataType, Field]:
        """Check the column, and give the type and the field that it gets."""
        return column.type, column.stated

    def lengths(self, lengths: np.ndarray, choices: np.ndarray, field: Field) -> np.ndarray:
        """The new lengths. A longer row must not come out shorter."""
        return lengths

    def _read(self, column: Column, rows: np.ndarray, draws: Draws) -> list[np.ndarray]:
        """The values that `run` gets."""
        return column.arrays(rows)

    @abstractmethod
    def run(self, rows: list[np.ndarray], draws: Draws, field: Field) -> list[np.ndarray]:
        """The new values of some rows. It may change the given ones. Any thread may call this."""


def rate_of(column: Column, effect: Effect) -> float:
    """That of a column of mono samples, which the effect needs."""
    name = type(effect).__name__
    if column.shape or column.dtype.kind != "f":
        raise ValueError(f"{name} takes mono samples as floats, and gets {column.type}. Put it before any features.")
    if column.field.rate is None:
        raise ValueError(f"{name} needs the rate of the samples. State it in `with_fields`, as Field('audio', rate=).")
    return column.field.rate


class Applied(Computed):
    def __init__(self, base: Column, effect: Effect) -> None:
        super().__init__(*effect.result(base))
        self._base, self._effect, self._field = base, effect, base.field
        self._draw: Draw = 0, 0
        # A row draws by its number in the column that the effect was applied to, also within a part of that.
        self._total = len(base)
        self._numbers: np.ndarray | None = None
        self.period = math.lcm(base.period, effect.choices)
        below = base_of(base)
        self._depth: int = below._depth + 1 if isinstance(below, Applied) else 0  # Each effect draws for itself.

    def __len__(self) -> int:
        return len(self._base)

    def _key(self, *parts: int) -> int:
        return key_of("effect", self._depth, self._total, *parts)

    def _numbered(self, rows: np.ndarray) -> np.ndarray:
        return rows if self._numbers is None else self._numbers[rows]

    def _choices(self, rows: np.ndarray) -> np.ndarray:
        assert isinstance(self._draw, tuple)
        seed, epoch = self._draw
        if self._effect.choices == 1:
            return np.zeros(len(rows), np.int64)
        return (_below(self._effect.choices, self._numbered(rows), self._key(seed)) + epoch) % self._effect.choices

    @cached_property
    def lengths(self) -> np.ndarray:  # type: ignore[override]
        given, effect = self._base.lengths, self._effect
        if isinstance(self._draw, tuple):
            lengths = effect.lengths(given, self._choices(np.arange(len(self))), self._field)
        else:
            each = [effect.lengths(given, np.full(len(self), choice), self._field) for choice in range(effect.choices)]
            lengths = np.min(each, axis=0) if self._draw == "shortest" else np.max(each, axis=0)
        return lengths.astype(np.int32 if lengths.max(initial=0) < 1 << 30 else np.int64, copy=False)

    def arrays(self, rows: np.ndarray) -> list[np.ndarray]:
        assert isinstance(self._draw, tuple)
        draws = Draws(self._numbered(rows), self._key(*self._draw), self._choices(rows))
        return self._effect.run(self._effect._read(self._base, rows, draws), draws, self._field)

    def excerpts(self, rows: np.ndarray) -> list[bytes]:
        return self._base.excerpts(rows)

    def drawn(self, draw: Draw) -> Column:
        base = self._base.drawn(draw)
        if draw == self._draw or (base is self._base and not self._effect.is_random):
            return self
        return self._over(base, draw, self._numbers)

    def origin(self) -> Origin | None:
        return self._base.origin()

    def within(self, rows: np.ndarray, read: ReadStored) -> Column:
        return self._over(self._base.within(rows, read), self._draw, self._numbered(rows))

    def _over(self, base: Column, draw: Draw, numbers: np.ndarray | None) -> Applied:
        column = copy.copy(self)
        column._base, column._draw, column._numbers, column.is_blank = base, draw, numbers, base.is_blank
        vars(column).pop("lengths", None)
        return column


class OwnFunction(Effect):
    """A user's function, which is tried on the first row to learn the shape and the type of its steps."""

    def __init__(self, function: Function, column: Column) -> None:
        if not callable(function) or isinstance(function, type):
            raise TypeError(f"Give effects such as Speed(0.9, 1.1), or functions f(values, rng), not {brief(function)}")
        self._function = function
        self.is_random = _takes_generator(function)
        self._type = column.type
        if len(column):
            rows = np.zeros(1, np.int64)
            (found,) = self.run(column.arrays(rows), Draws(rows, 0, rows), column.field)
            # NumPy makes float64 of float32 at the least excuse.
            stays_narrow = found.dtype == np.float64 and column.dtype.kind == "f"
            self._type = pa.large_list(arrays.from_numpy(found.astype(column.dtype) if stays_narrow else found).type)

    def result(self, column: Column) -> tuple[pa.DataType, Field]:
        return self._type, column.stated

    def run(self, rows: list[np.ndarray], draws: Draws, field: Field) -> list[np.ndarray]:
        changed = []
        for at, values in enumerate(rows):
            found = np.asarray(
                self._function(values, draws.generator(at)) if self.is_random else self._function(values)
            )
            if found.shape[:1] != values.shape[:1]:
                raise ValueError(
                    f"Row {draws.rows[at]}: {brief(self._function)} made the shape {found.shape} of {values.shape}. A "
                    "function must keep the length. To change it, subclass `Effect` and define `lengths`."
                )
            changed.append(found)
        return changed


def _takes_generator(function: Function) -> bool:
    with suppress(TypeError, ValueError):  # Some built-in functions have no signature.
        # Annotations may hold names that only a type checker imports, so they are not evaluated.
        parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
        placed = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
        return len(placed) > 1 and (placed[1].default is placed[1].empty or placed[1].name == "rng")
    return False
