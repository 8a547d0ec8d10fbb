"""One column: Arrow data in any number of chunks, seen through an optional list of rows."""

import ctypes
from bisect import bisect_right
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from lengthwise.data import arrays
from lengthwise.data.vocab import Vocab


@dataclass(frozen=True, eq=False)
class Column:
    """Kernels find a row by its address, so shards, splits and joined datasets all look alike to them.

    The addresses are valid for as long as the column lives.
    """

    data: pa.ChunkedArray
    vocab: Vocab | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    rows: np.ndarray | None = None
    base: "Column | None" = None  # the same data with all its rows, whose index the views share

    def __len__(self) -> int:
        return len(self.data if self.rows is None else self.rows)

    def __reduce__(self) -> tuple[Any, ...]:
        # Addresses mean nothing in another process, and a pickled slice would carry all of its parent's values.
        return Column, (pa.chunked_array([arrays.copied(self.arrow())]), self.vocab, self.settings)

    @cached_property
    def _form(self) -> tuple[bool, tuple[int, ...], np.dtype | None]:
        return arrays.describe(self.data.type)

    @property
    def is_numeric(self) -> bool:
        return self._form[2] is not None

    @property
    def is_sequence(self) -> bool:
        return self._form[0] and self.is_numeric

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one step of a sequence, or else of one row."""
        return self._form[1]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(object) if self._form[2] is None else self._form[2]

    @cached_property
    def step_bytes(self) -> int:
        return arrays.step_bytes(self.shape, self.dtype)

    def view(self, rows: np.ndarray) -> "Column":
        """The column at `rows` of its underlying data."""
        return replace(self, rows=rows, base=self if self.base is None else self.base)

    @cached_property
    def chunks(self) -> list[tuple[np.ndarray, np.ndarray | None]]:
        """The values of each chunk of a numeric column and, for sequences, their offsets."""
        if self.base is not None:
            return self.base.chunks
        if self.is_sequence:
            return [(arrays.to_numpy(chunk.values), arrays.offsets_of(chunk)) for chunk in self.data.chunks]
        return [(arrays.to_numpy(chunk), None) for chunk in self.data.chunks]

    @cached_property
    def _firsts(self) -> list[int]:
        return arrays.starts_of([len(chunk) for chunk in self.data.chunks]).tolist()

    @cached_property
    def lengths(self) -> np.ndarray:
        """The steps in each row; 1 where the column is not a sequence. int32 where that is safe, to save memory."""
        if self.base is not None:
            return self.base.lengths[self.rows]
        spans = [(offsets, first) for (_, offsets), first in zip(self.chunks, self._firsts) if offsets is not None]
        huge = any(o[-1] - o[0] >= 1 << 30 and np.diff(o).max() >= 1 << 30 for o, _ in spans)
        lengths = np.ones(len(self), np.int64 if huge else np.int32)
        for offsets, first in spans:
            np.subtract(offsets[1:], offsets[:-1], out=lengths[first : first + len(offsets) - 1], casting="unsafe")
        return lengths

    @cached_property
    def addresses(self) -> np.ndarray:
        """Where each row starts in memory."""
        if self.base is not None:
            return self.base.addresses[self.rows]
        addresses = np.empty(len(self), np.int64)
        for (values, offsets), first, end in zip(self.chunks, self._firsts, self._firsts[1:]):
            steps = np.arange(end - first) if offsets is None else offsets[:-1]
            np.multiply(steps, self.step_bytes, out=addresses[first:end])
            addresses[first:end] += values.ctypes.data
        return addresses

    def first_missing(self) -> int | None:
        """The first row that has no value."""
        if not self.data.null_count:
            return None
        missing = arrays.to_numpy(arrays.whole_array(self.data.is_null()))
        found = np.flatnonzero(missing if self.rows is None else missing[self.rows])
        return int(found[0]) if len(found) else None

    def __getitem__(self, row: int) -> Any:
        """One row: an array of the caller's own, or a Python value."""
        if self.base is not None:
            return self.base[self.rows[row]]  # type: ignore[index]
        chunk = bisect_right(self._firsts, row) - 1
        at = row - self._firsts[chunk]
        if not self.is_numeric or (self.data.null_count and not self.data.chunk(chunk)[at].is_valid):
            return self.data.chunk(chunk)[at].as_py()
        values, offsets = self.chunks[chunk]
        value = values[at] if offsets is None else values[offsets[at] : offsets[at + 1]]
        # Ids are widened, so that sums of them cannot wrap.
        return value.astype(self.dtype if self.vocab is None else np.int64) if value.ndim else value.item()

    def head(self, row: int, size: int) -> np.ndarray:
        """The first bytes of a numeric row."""
        size = min(size, int(self.lengths[row]) * self.step_bytes)
        return np.frombuffer(ctypes.string_at(int(self.addresses[row]), size), np.uint8)

    def tolist(self) -> list[Any]:
        """All rows, each as `column[row]` gives it."""
        if not self.is_numeric or not (self.is_sequence or self.shape):
            return self.arrow().to_pylist()
        if not self.is_sequence:
            return [self[row] for row in range(len(self))]
        steps, offsets = arrays.steps_of(arrays.whole_array(self.arrow()))
        values = arrays.to_numpy(steps).astype(self.dtype if self.vocab is None else np.int64)
        return [values[start:stop] for start, stop in pairwise(offsets.tolist())]

    def arrow(self, start: int = 0, stop: int | None = None) -> pa.ChunkedArray:
        """A range of rows; a copy only if this is a view."""
        if self.rows is None:
            return self.data[start:stop]
        return pa.chunked_array([arrays.take(self.data, self.rows[start:stop])])

    def row_bytes(self) -> np.ndarray | int:
        """About how much memory each row takes."""
        if self.is_sequence:
            return np.multiply(self.lengths, self.step_bytes, dtype=np.int64) + 8
        return self.data.nbytes // max(len(self.data), 1) + 1
