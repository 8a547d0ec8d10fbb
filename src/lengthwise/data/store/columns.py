"""The columns of a store: mapped whole, streamed, or as far as its outlines know them."""

from functools import partial

import numpy as np
import pyarrow as pa

from lengthwise.base.cached import cached_property
from lengthwise.data import arrays
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.audio.column import ENCODED, SAMPLES, EncodedAudio
from lengthwise.data.column import Column, Origin, ReadStored, Values, View
from lengthwise.data.field import Field
from lengthwise.data.store.outline import LENGTHS, TARGETS, VALUES
from lengthwise.data.store.shards import damaged
from lengthwise.data.store.store import Store


class Stored(Column):
    """A column that is fetched from its store as rows are asked for."""

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        self._stored_type = store.schema.field(name).type
        self.is_encoded = self.is_computed = self._stored_type == ENCODED
        Column.__init__(self, SAMPLES if self.is_encoded else self._stored_type, store.manifest.fields[name])

    def __len__(self) -> int:
        return len(self.store)

    def origin(self) -> Origin:
        return Origin([self.store])

    def within(self, rows: np.ndarray, read: ReadStored) -> Column:
        return read(self, rows).with_field(self.stated)

    def _copy(self, rows: np.ndarray) -> Column:
        if not len(rows):
            return column_of(self.store, self.name, pa.nulls(0, self._stored_type))
        # Values that a batch needs lie in its blocks anyway. Those that are read alone are often in the outlines.
        is_light = not self.is_sequence or self.field.kind in ("mask", "tags", "tokens")
        data = self.store.outlined(VALUES + self.name, rows, self._stored_type) if is_light else None
        return column_of(self.store, self.name, self.store.take(self.name, rows) if data is None else data)

    def lengths_of(self, rows: np.ndarray) -> np.ndarray:
        if not self.is_sequence:
            return np.ones(len(rows), np.int32)
        outlined = self.store.outlined(LENGTHS + self.name, rows, pa.int64())
        lengths = self._copy(rows).lengths if outlined is None else arrays.to_numpy(outlined)
        if lengths.min() < 0:  # Kernels would trust it.
            raise damaged(self.store.name, "an outline has a negative length")
        return lengths.astype(np.int32 if lengths.max() < 1 << 30 else np.int64)

    @cached_property
    def lengths(self) -> np.ndarray:  # type: ignore[override]
        return np.concatenate([np.empty(0, np.int32), *map(self.lengths_of, self.store.by_shard())])

    def fetch(self, rows: np.ndarray) -> Values:
        return self._copy(rows).fetch(np.arange(len(rows)))

    def stretches(self, rows: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
        distinct, places = np.unique(rows, return_inverse=True)
        return self._copy(distinct).stretches(places, starts, counts)

    def take(self, rows: np.ndarray) -> pa.Array:
        return arrays.whole_array(self._copy(rows).arrow())

    def encoded(self, rows: np.ndarray, held: set[int]) -> pa.Array:
        return self._copy(rows).encoded(np.arange(len(rows)), held)

    def __getitem__(self, row: int) -> object:
        return self._copy(np.array([row])).with_field(self.stated)[0]

    def row_bytes(self) -> np.ndarray | int:
        return super().row_bytes() if self.is_numeric else self.store.bytes // max(len(self), 1) + 1

    def missing(self) -> np.ndarray | None:
        lists = [shard.with_missing for shard in self.store.manifest.shards]
        if self.is_sequence or all(names is not None and self.name not in names for names in lists):
            return None
        return self._missing

    @cached_property
    def _missing(self) -> np.ndarray:
        return np.concatenate([arrays.to_numpy(self.take(rows).is_null()) for rows in self.store.by_shard()])


class MappedColumn(ArrowColumn):
    """A column of a local store, whose offsets are read and checked when it is first used as a whole."""

    def __init__(self, store: Store, name: str) -> None:
        self._stored = Stored(store, name)
        Column.__init__(self, store.schema.field(name).type, self._stored.stated)
        self._index = None

    @cached_property
    def data(self) -> pa.ChunkedArray:
        return self._stored.store.table[self._stored.name]

    def __len__(self) -> int:
        return len(self._stored)

    def origin(self) -> Origin:
        return self._stored.origin()

    def within(self, rows: np.ndarray, read: ReadStored) -> Column:
        return read(self._stored, rows).with_field(self.stated)


def column_of(store: Store, name: str, data: pa.Array | pa.ChunkedArray) -> Column:
    """From some rows as they are stored."""
    column = ArrowColumn(data, store.manifest.fields[name])
    return EncodedAudio(column, partial(store.recording, name)) if data.type == ENCODED else column


class Blank(Column):
    """Rows of known lengths, for planning. They fetch one number over and over; only `take` gives `real` values."""

    is_blank = True

    def __init__(self, type: pa.DataType, field: Field, lengths: np.ndarray, real: Column | None = None) -> None:
        super().__init__(type, field)
        self.lengths, self._real = lengths, real

    def fetch(self, rows: np.ndarray) -> Values:
        lengths = self.lengths[rows].astype(np.int64)
        longest = int(lengths.max(initial=0))
        values = np.ones((longest, *self.shape), self.dtype)
        return np.full(len(rows), values.ctypes.data), lengths, longest, values

    def take(self, rows: np.ndarray) -> pa.Array:
        if self._real is None:
            raise ValueError("These rows stand for others, and have no values.")
        return self._real.take(rows)


def outlined(column: Stored, rows: np.ndarray) -> Column:
    """Some rows for planning. Their classes, masks and tags are real, and so is which of their labels are -100."""
    real = View(column, rows, column.stated)
    if not column.is_sequence:
        real.lengths = column.lengths_of(rows)
        return real
    if column.field.kind not in ("mask", "tags"):
        return Blank(column.type, column.stated, column.lengths_of(rows), real)
    targets = column.store.outlined(TARGETS + column.name, rows, column.type)
    return ArrowColumn(column.take(rows) if targets is None else targets, column.stated)
