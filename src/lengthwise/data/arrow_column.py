"""The column that holds its values: Arrow data in any number of chunks, in memory or mapped from a store."""

from bisect import bisect_right
from typing import Any, Self

import numpy as np
import pyarrow as pa

from lengthwise.base.cached import cached_property
from lengthwise.base.jit import kernel, prefetch
from lengthwise.data import arrays
from lengthwise.data.arrays import INT64
from lengthwise.data.column import Column, Values
from lengthwise.data.field import Field

_JOINED_BYTES = 32 << 20


class ArrowColumn(Column):
    """`fetch` copies nothing: it looks up where the rows lie, so shards and joined datasets cost no extra time."""

    _index: tuple[np.ndarray, np.ndarray] | None  # The address and the length of each row.

    def __init__(self, data: pa.Array | pa.ChunkedArray, field: Field | None = None) -> None:
        super().__init__(data.type, field)
        self.data = pa.chunked_array([data]) if isinstance(data, pa.Array) else data
        self._index = None

    def __len__(self) -> int:
        return len(self.data)

    def __copy__(self) -> Self:
        column = object.__new__(type(self))
        column.__dict__.update(self.__dict__)
        return column

    def __reduce__(self) -> tuple[object, ...]:
        # Addresses mean nothing in another process, and a pickled slice would carry all of its parent's values.
        return ArrowColumn, (arrays.copied(self.data), self.stated)

    @cached_property
    def chunks(self) -> list[tuple[np.ndarray, np.ndarray | None]]:
        """The values of each chunk of a numeric column and, for sequences, their offsets."""
        if self.is_sequence:
            return [(arrays.to_numpy(chunk.values), arrays.offsets_of(chunk)) for chunk in self.data.chunks]
        return [(arrays.to_numpy(chunk), None) for chunk in self.data.chunks]

    @cached_property
    def _firsts(self) -> list[int]:
        return arrays.starts_of([len(chunk) for chunk in self.data.chunks]).tolist()

    @cached_property
    def lengths(self) -> np.ndarray:  # type: ignore[override]
        """They are int32 where that is safe, to save memory."""
        spans = [(offsets, first) for (_, offsets), first in zip(self.chunks, self._firsts) if offsets is not None]
        long_chunks = [offsets for offsets, _ in spans if offsets[-1] - offsets[0] >= 1 << 30]
        has_huge_row = any(np.diff(offsets).max() >= 1 << 30 for offsets in long_chunks)
        lengths = np.ones(len(self), np.int64 if has_huge_row else np.int32)
        for offsets, first in spans:
            np.subtract(offsets[1:], offsets[:-1], out=lengths[first : first + len(offsets) - 1], casting="unsafe")
        return lengths

    def _make_index(self) -> tuple[np.ndarray, np.ndarray]:
        addresses = np.empty(len(self), np.int64)
        for (values, offsets), first, end in zip(self.chunks, self._firsts, self._firsts[1:]):
            steps = np.arange(end - first) if offsets is None else offsets[:-1]
            np.multiply(steps, self.step_bytes, out=addresses[first:end])
            addresses[first:end] += values.ctypes.data
        self._index = addresses, self.lengths
        return self._index

    def fetch(self, rows: np.ndarray) -> Values:
        addresses, lengths = np.empty(len(rows), INT64), np.empty(len(rows), INT64)
        all_addresses, all_lengths = self._index or self._make_index()
        return addresses, lengths, _look_up(all_addresses, all_lengths, rows, addresses, lengths), self

    def take(self, rows: np.ndarray) -> pa.Array:
        if not len(rows):
            return pa.nulls(0, self.type)
        firsts, chunks = self._to_take_from
        if len(chunks) == 1:
            return chunks[0].take(arrays.from_numpy(rows))
        if len(rows) >= len(self):  # Joining the chunks then costs less than sorting the rows.
            return arrays.copied(self.data).take(arrays.from_numpy(rows))
        return arrays.take(firsts, rows, lambda chunk, some: chunks[chunk].take(arrays.from_numpy(some)))

    @cached_property
    def _to_take_from(self) -> tuple[np.ndarray, list[pa.Array]]:
        """Each chunk that a batch takes from costs as much as a hundred rows, so a small column is joined."""
        is_small = not self.is_numeric and self.data.get_total_buffer_size() <= _JOINED_BYTES
        chunks = [arrays.whole_array(self.data)] if is_small else self.data.chunks
        return arrays.starts_of(list(map(len, chunks))), chunks

    def arrow(self, start: int = 0, stop: int | None = None) -> pa.ChunkedArray:
        return self.data[start:stop]

    def __getitem__(self, row: int) -> Any:
        chunk = bisect_right(self._firsts, row) - 1
        at = row - self._firsts[chunk]
        if not self.is_numeric or (self.data.null_count and not self.data.chunk(chunk)[at].is_valid):
            return self.data.chunk(chunk)[at].as_py()
        values, offsets = self.chunks[chunk]
        value = values[at] if offsets is None else values[offsets[at] : offsets[at + 1]]
        return value.astype(self.row_dtype) if value.ndim else value.item()

    def row_bytes(self) -> np.ndarray | int:
        return super().row_bytes() if self.is_sequence else self.data.nbytes // max(len(self), 1) + 1

    def missing(self) -> np.ndarray | None:
        return arrays.to_numpy(arrays.whole_array(self.data.is_null())) if self.data.null_count else None


@kernel
def _look_up(
    all_addresses: np.ndarray, all_lengths: np.ndarray, rows: np.ndarray, addresses: np.ndarray, lengths: np.ndarray
) -> int:
    longest = 0
    for at in range(len(rows)):
        row = np.uint64(rows[at])
        addresses[at] = all_addresses[row]
        lengths[at] = all_lengths[row]
        longest = max(longest, lengths[at])
        prefetch(addresses[at])  # Cache misses overlap here, and would not in the loop that copies.
    return longest
