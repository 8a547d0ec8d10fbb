"""A column: it knows the length of each row, and gives the values of some rows on request."""

import copy
import ctypes
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from lengthwise.base.cached import cached_property
from lengthwise.base.jit import copy_bytes, kernel
from lengthwise.data import arrays
from lengthwise.data.field import Field, Kind

# What `fetch` gives: the address and the length of each row, both int64; the longest of those lengths; and what keeps
# the addresses valid. It is a plain tuple because making a named one would add a twentieth to a small batch's time.
Values = tuple[np.ndarray, np.ndarray, int, object]
# The seed and the epoch that random effects draw by. Or the choices that make each row as short or as long as it gets.
Draw = tuple[int, int] | Literal["shortest", "longest"]
_SCAN_BYTES = 16 << 20
_SAMPLES = 16
EXCERPT_BYTES = 64
_UNSTATED = Field()
# It takes a column of a store and some of its rows, and gives a column of those alone.
ReadStored = Callable[[Any, np.ndarray], "Column"]


class Origin(NamedTuple):
    """Where the rows of a column are stored."""

    sources: list[Any]  # Each is a store, or a range that stands for so many rows in memory.
    rows: np.ndarray | None = None  # Their numbers in the sources end to end, unless they are all of those, in order.

    def chosen(self, rows: np.ndarray) -> Origin:
        return Origin(self.sources, rows if self.rows is None else self.rows[rows])

    @property
    def is_streamed(self) -> bool:
        return any(not isinstance(source, range) and source.is_streamed for source in self.sources)


class Column(ABC):
    """Layouts read `lengths` to plan, and call `fetch` to fill a batch. A computed column defines these two.

    `type` is an Arrow type, such as `pa.large_list(pa.float32())` for sequences.
    """

    lengths: np.ndarray  # The steps in each row, or 1 where the column is not a sequence.
    period = 1  # Under random effects, the lengths come round again after so many epochs.
    is_computed = False  # Fetching a row takes work, so a part of one should be asked for by `stretches`.
    is_encoded = False  # It is stored as compressed audio, which `encoded` gives.
    is_blank = False  # Its lengths are real, and the values that it fetches are not.
    whole: Column | None = None  # The column that this is a group of. Samples of values come from that.

    def __init__(self, type: pa.DataType, field: Field | None = None) -> None:
        self.type = type
        self.stated = field or _UNSTATED
        is_list, self.shape, dtype = arrays.describe(type)  # The shape is that of one step, or else of one row.
        self.is_numeric = dtype is not None
        self.is_sequence = is_list and self.is_numeric
        self.dtype = np.dtype(object) if dtype is None else dtype
        self.step_bytes = math.prod(self.shape) * self.dtype.itemsize

    @abstractmethod
    def fetch(self, rows: np.ndarray) -> Values:
        """Where the values of some rows lie in memory, for as long as the result is held. Any thread may call this."""

    def hold(self, rows: np.ndarray, values: Iterable[ArrayLike]) -> Values:
        """The answer to `fetch`, from one array for each row. Kernels check no bounds, so the shapes are checked."""
        held = [np.ascontiguousarray(each, self.dtype) for each in values]
        lengths = self.lengths[rows].astype(np.int64)
        for row, length, array in zip(rows, lengths.tolist(), held, strict=True):
            if array.nbytes != length * self.step_bytes:
                raise ValueError(f"Row {row} has the shape {array.shape}, and its column said {(length, *self.shape)}.")
        addresses = np.array([array.ctypes.data for array in held], np.int64)
        return addresses, lengths, int(lengths.max(initial=0)), held

    def arrays(self, rows: np.ndarray) -> list[np.ndarray]:
        """The steps of some rows, in arrays that the caller may change."""
        addresses, lengths, _, _owner = self.fetch(rows)
        return _split(*self._copied(addresses, lengths))

    def stretches(self, rows: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
        """The same for so many steps of each row, which lie inside it."""
        addresses, _, _, _owner = self.fetch(rows)
        return _split(*self._copied(addresses + starts * self.step_bytes, counts))

    def fetch_between(self, rows: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> Values:
        """As `fetch`, for a caller that reads only these steps. The rest of each row is not there."""
        lengths = self.lengths[rows].astype(np.int64)
        starts = starts.clip(0, lengths)
        counts = stops.clip(starts, lengths) - starts
        held = [np.ascontiguousarray(each, self.dtype) for each in self.stretches(rows, starts, counts)]
        addresses = np.array([each.ctypes.data for each in held], np.int64) - starts * self.step_bytes
        return addresses, lengths, int(lengths.max(initial=0)), held

    def _copied(self, addresses: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        offsets = arrays.starts_of(lengths)
        steps = np.empty((offsets[-1], *self.shape), self.dtype)
        _copy_end_to_end(addresses, offsets * self.step_bytes, steps.ctypes.data)
        return steps, offsets

    def drawn(self, draw: Draw) -> Column:
        """The column as its random effects make it in one epoch. Without any, that is the column itself."""
        return self

    def origin(self) -> Origin | None:
        """None if no row is in a store."""
        return None

    def within(self, rows: np.ndarray, read: ReadStored) -> Column:
        """A column of some rows that takes no time or memory for the others. `read` gives those that are stored."""
        return View(self, rows, self.stated)

    def samples(self) -> Iterator[Any]:
        """A few rows to judge the column by. They are the same for all its groups, and cost one small download."""
        column = self if self.whole is None else self.whole
        origin = column.origin()
        is_remote = origin is not None and origin.is_streamed
        rows = range(min(len(column), _SAMPLES)) if is_remote else range(0, len(column), len(column) // _SAMPLES + 1)
        return (column[row] for row in rows)

    def excerpts(self, rows: np.ndarray) -> list[bytes]:
        """A few bytes to recognise each row by.

        They come from what a row is computed from, since its values can differ between processors and between runs.
        """
        addresses, lengths, _, _owner = self.fetch(rows)
        sizes = np.minimum(lengths * self.step_bytes, EXCERPT_BYTES)
        return list(map(ctypes.string_at, addresses.tolist(), sizes.tolist()))

    def encoded(self, rows: np.ndarray, held: set[int]) -> pa.Array:
        """Some rows as they are stored. `held` has the shared recordings that earlier rows hold, and is added to."""
        raise NotImplementedError

    def scan(self) -> Iterator[tuple[slice, Values]]:
        """Fetch all rows, some at a time."""
        for part in arrays.spans_of(self.row_bytes(), len(self), _SCAN_BYTES):
            yield part, self.fetch(np.arange(part.start, part.stop))

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def field(self) -> Field:
        """The stated field. If that has no kind, the type and the vocabulary give one."""
        return self.stated if self.stated.kind else replace(self.stated, kind=self._usual_kind())

    def _usual_kind(self) -> Kind:
        if self.stated.vocab is not None and self.stated.vocab.kind == "label":
            return "tags" if self.is_sequence and not self.shape else "class"
        if not self.is_sequence:
            return "value"
        if self.holds_ids:
            return "tokens"
        return "mask" if self.dtype == bool and not self.shape else "signal"

    @property
    def holds_ids(self) -> bool:
        """Whether each step is one whole number that int64 can hold."""
        return not self.shape and self.dtype.kind in "iu" and self.dtype != np.uint64

    def with_field(self, field: Field) -> Self:
        if field is self.stated:
            return self
        column = copy.copy(self)
        column.stated = field
        column.is_encoded = self.stays_encoded(field)
        return column

    def stays_encoded(self, field: Field) -> bool:
        """Encoded rows are decoded to the rate of their field, so under another rate they are stored as samples."""
        return self.is_encoded and field.rate == self.stated.rate

    def row_bytes(self) -> np.ndarray | int:
        """About how much memory each row takes."""
        if self.is_sequence:
            return np.multiply(self.lengths, self.step_bytes, dtype=np.int64) + 8
        return self.step_bytes

    def missing(self) -> np.ndarray | None:
        """A mask of the rows that have no value, if there can be any."""
        return None

    def take(self, rows: np.ndarray) -> pa.Array:
        """A copy of some rows."""
        addresses, lengths, _, _owner = self.fetch(rows)
        steps, offsets = self._copied(addresses, lengths)
        return arrays.sequences(steps, offsets) if self.is_sequence else arrays.from_numpy(steps)

    def arrow(self, start: int = 0, stop: int | None = None) -> pa.ChunkedArray:
        """A range of rows."""
        return pa.chunked_array([self.take(np.arange(*slice(start, stop).indices(len(self))))])

    def __getitem__(self, row: int) -> Any:
        """One row: an array of the caller's own, or a Python value."""
        return self.tolist(row, row + 1)[0]

    def tolist(self, start: int = 0, stop: int | None = None) -> list[Any]:
        data = arrays.whole_array(self.arrow(start, stop))
        if not self.is_numeric or not (self.is_sequence or self.shape):
            return data.to_pylist()
        if not self.is_sequence:
            return list(arrays.to_numpy(data).astype(self.row_dtype))
        steps, offsets = arrays.steps_of(data)
        values = arrays.to_numpy(steps).astype(self.row_dtype)
        return _split(values, offsets)

    @property
    def row_dtype(self) -> np.dtype:
        """The ids of a vocabulary are stored narrow and come out wide, so that sums of them cannot wrap."""
        return self.dtype if self.stated.vocab is None else arrays.INT64


def _split(steps: np.ndarray, offsets: np.ndarray) -> list[np.ndarray]:
    return [steps[start:stop] for start, stop in pairwise(offsets.tolist())]


@kernel
def _copy_end_to_end(addresses: np.ndarray, offsets: np.ndarray, out: int) -> None:
    for row in range(len(addresses)):
        copy_bytes(out + offsets[row], addresses[row], offsets[row + 1] - offsets[row])


class Computed(Column):
    """A column of sequences that makes an array for each row."""

    is_computed = True

    @abstractmethod
    def arrays(self, rows: np.ndarray) -> list[np.ndarray]: ...

    def fetch(self, rows: np.ndarray) -> Values:
        return self.hold(rows, self.arrays(rows))

    def stretches(self, rows: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
        distinct, places = np.unique(rows, return_inverse=True)
        addresses, _, _, _owner = self.fetch(distinct)
        return _split(*self._copied(addresses[places] + starts * self.step_bytes, counts))

    def __getitem__(self, row: int) -> Any:
        return self.arrays(np.array([row]))[0].astype(self.row_dtype, copy=False)


class View(Column):
    """Some rows of another column, which is not itself a view."""

    def __init__(self, base: Column, rows: np.ndarray, field: Field) -> None:
        super().__init__(base.type, field)
        self.base = base
        self.rows = rows
        self.period, self.is_computed, self.is_encoded = base.period, base.is_computed, base.stays_encoded(field)
        self.is_blank = base.is_blank

    @cached_property
    def lengths(self) -> np.ndarray:  # type: ignore[override]
        return self.base.lengths[self.rows]

    def __len__(self) -> int:
        return len(self.rows)

    def fetch(self, rows: np.ndarray) -> Values:
        return self.base.fetch(self.rows.take(rows))

    def take(self, rows: np.ndarray) -> pa.Array:
        return self.base.take(self.rows[rows])

    def arrays(self, rows: np.ndarray) -> list[np.ndarray]:
        return self.base.arrays(self.rows[rows])

    def stretches(self, rows: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
        return self.base.stretches(self.rows[rows], starts, counts)

    def excerpts(self, rows: np.ndarray) -> list[bytes]:
        return self.base.excerpts(self.rows[rows])

    def drawn(self, draw: Draw) -> Column:
        base = self.base.drawn(draw)
        return self if base is self.base else View(base, self.rows, self.stated)

    def origin(self) -> Origin | None:
        origin = self.base.origin()
        return origin and origin.chosen(self.rows)

    def within(self, rows: np.ndarray, read: ReadStored) -> Column:
        return self.base.within(self.rows[rows], read).with_field(self.stated)

    def encoded(self, rows: np.ndarray, held: set[int]) -> pa.Array:
        return self.base.encoded(self.rows[rows], held)

    def __getitem__(self, row: int) -> Any:
        value = self.base[self.rows[row]]
        return value.astype(self.row_dtype, copy=False) if isinstance(value, np.ndarray) else value

    def row_bytes(self) -> np.ndarray | int:
        return super().row_bytes() if self.is_numeric else self.base.row_bytes()

    def missing(self) -> np.ndarray | None:
        missing = self.base.missing()
        return None if missing is None else missing[self.rows]


def base_of(column: Column) -> Column:
    return column.base if isinstance(column, View) else column
