"""Columns that layouts make of other ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lengthwise.batch.key import Key
from lengthwise.data import arrays
from lengthwise.data.column import Column, Values
from lengthwise.data.field import Field


class Stretch(NamedTuple):
    """So many steps of each row of a key, from `starts` on or else from its first."""

    key: Key
    sizes: np.ndarray
    starts: np.ndarray | None = None


class Spliced(Column):
    """Each row is the same row of several stretches, end to end, as int64."""

    def __init__(self, stretches: Sequence[Stretch], field: Field) -> None:
        super().__init__(pa.large_list(pa.int64()), field)
        self._stretches = stretches
        self.lengths = np.sum([stretch.sizes for stretch in stretches], axis=0)

    def fetch(self, rows: np.ndarray) -> Values:
        lengths = self.lengths[rows].astype(np.int64)
        offsets = arrays.starts_of(lengths)
        out = np.empty((1, offsets[-1]), np.int64)
        spans = np.column_stack([offsets[:-1], offsets[:-1]])
        for key, sizes, starts in self._stretches:
            spans[:, 0] = spans[:, 1]
            spans[:, 1] += sizes[rows]
            key.write(rows, key.column.fetch(rows), None if starts is None else starts[rows], spans, out)
        return out.ctypes.data + offsets[:-1] * out.itemsize, lengths, int(lengths.max(initial=0)), out

    def excerpts(self, rows: np.ndarray) -> list[bytes]:
        of_stretches = [stretch.key.column.excerpts(rows) for stretch in self._stretches]
        return [b"".join(of_row) for of_row in zip(*of_stretches)]
