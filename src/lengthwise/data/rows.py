"""Named columns of equal length: what readers make, and stores hold. `Dataset` adds what users do with them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from lengthwise.base.checks import brief, listed
from lengthwise.data import arrays, merge
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.column import Column
from lengthwise.data.notes import Notes

PIECE_BYTES = 8 << 20
COLUMN_BYTES = 4 << 10  # A piece costs time for each column, so that of a wide table must hold this much of each.


class Rows:
    def __init__(self, columns: Mapping[str, Column], notes: Notes | None = None) -> None:
        counts = {name: len(column) for name, column in columns.items()}
        if len(set(counts.values())) > 1:
            raise ValueError(f"The columns of a dataset must have as many rows each, got {brief(counts, 300)}.")
        self._count = max(counts.values(), default=0)
        self.by_name = dict(columns)
        self.notes = Notes() if notes is None else Notes().update(notes)

    def __len__(self) -> int:
        return self._count

    @property
    def columns(self) -> list[str]:
        """Their names."""
        return list(self.by_name)

    def column(self, name: str) -> Column:
        if name not in self.by_name:
            raise ValueError(f"There is no column {brief(name)}. The columns are {listed(self.columns)}.")
        return self.by_name[name]

    def piece(self, start: int, stop: int, held: set[int] | None = None) -> Rows:
        """A range of rows that stands alone. Only the first piece carries the notes.

        With `held`, audio stays encoded, and the pieces that share that set hold each recording once among them.
        """
        columns = {
            name: ArrowColumn(_range(each, start, stop, held), each.stated) for name, each in self.by_name.items()
        }
        return Rows(columns, None if start else self.notes)

    def spans(self, size: int = PIECE_BYTES) -> Iterator[slice]:
        """Ranges of rows of about `size` bytes; one, even if there are no rows."""
        return arrays.spans_of(sum(column.row_bytes() for column in self.by_name.values()), len(self), size)

    def pieces(self, size: int = PIECE_BYTES, held: set[int] | None = None) -> Iterator[Rows]:
        return (self.piece(part.start, part.stop, held) for part in self.spans(size))


def _range(column: Column, start: int, stop: int, held: set[int] | None) -> pa.Array | pa.ChunkedArray:
    if held is not None and column.is_encoded:
        return column.encoded(np.arange(start, min(stop, len(column))), held)
    return column.arrow(start, stop)


def join(parts: Sequence[Rows]) -> Rows:
    """The rows of all `parts`. A column that a part lacks is empty in its rows."""
    filled = [part for part in parts if len(part)] or [part for part in parts if part.columns]
    models = {name: column for part in filled for name, column in part.by_name.items()}
    columns = {
        name: merge.join(name, [merge.or_empty(part.by_name.get(name), model, len(part)) for part in filled])
        for name, model in models.items()
    }
    return Rows(columns, Notes().update(*(part.notes for part in parts)))
