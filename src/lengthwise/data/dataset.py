"""The dataset: named columns of equal length."""

import json
import operator
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from lengthwise.base.checks import as_list, brief, listed, whole
from lengthwise.data import arrays, mapped, merge
from lengthwise.data.column import Column
from lengthwise.data.rows import arrays_of_rows
from lengthwise.data.split import split_rows, value_codes
from lengthwise.data.vocab import Vocab

PIECE_BYTES = 8 << 20
COLUMN_BYTES = 4 << 10  # a piece costs time for each column, so that of a wide table must hold this much of each
NOTES = b"lengthwise"  # in the metadata of an Arrow field: its vocabulary and settings


class Dataset:
    """Rows of sequences, numbers and strings, in memory or mapped from a store. It never changes.

    `left_out` counts, by reason, what the reader did not keep; `skipped` has a message for each bad file
    or record that it was asked to pass over.
    """

    # Writing belongs to later stages, which this one may not import. The package's top file plugs them in.
    writers: ClassVar[dict[str, Callable[..., Any]]] = {}

    def __init__(
        self, columns: Mapping[str, Column], left_out: Mapping[str, int] | None = None, skipped: Sequence[str] = ()
    ) -> None:
        self.by_name = dict(columns)
        self._count = len(next(iter(columns.values()), ()))
        if any(len(column) != self._count for column in columns.values()):
            counts = {name: len(column) for name, column in columns.items()}
            raise ValueError(f"The columns of a dataset must have as many rows each, got {brief(counts, 300)}.")
        self.left_out = {reason: int(count) for reason, count in (left_out or {}).items() if count}
        self.skipped = list(skipped)
        self.recipe: tuple[Callable[..., Dataset], tuple[Any, ...]] | None = None  # to open it again from disk

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"Dataset({len(self):,} rows, columns {listed(self.columns)})"

    def __getitem__(self, row: int) -> dict[str, Any]:
        if not hasattr(row, "__index__"):
            raise TypeError(f"A row is chosen by its number, not by {brief(row)}. For several, use `select`.")
        row = operator.index(row)
        if not -self._count <= row < self._count:
            raise IndexError(f"There is no row {row} in {self._count} rows.")
        row %= self._count
        return {name: column[row] for name, column in self.by_name.items()}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for piece in self.pieces(max(PIECE_BYTES // 32, COLUMN_BYTES * len(self.by_name))):
            values = [column.tolist() for column in piece.by_name.values()]
            yield from (dict(zip(self.by_name, row)) for row in zip(*values))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.recipe or (Dataset, (self.by_name, self.left_out, self.skipped))

    @property
    def columns(self) -> list[str]:
        return list(self.by_name)

    def column(self, name: str) -> Column:
        if name not in self.by_name:
            raise ValueError(f"There is no column {brief(name)}. The columns are {listed(self.columns)}.")
        return self.by_name[name]

    def sequence(self, name: str | None = None) -> Column:
        """A column of sequences; with no name, the first one."""
        if name is None:
            name = next((name for name, column in self.by_name.items() if column.is_sequence), None)
            if name is None:
                raise ValueError(f"None of the columns {listed(self.columns)} holds sequences of numbers.")
        column = self.column(name)
        if not column.is_sequence:
            hint = f" Read it with text={name!r} to tokenize it." if column.data.type == pa.large_string() else ""
            raise ValueError(f"Column {name!r} holds {column.data.type}, not sequences of numbers.{hint}")
        return column

    def lengths(self, column: str | None = None) -> np.ndarray:
        """The length of each row, as int64. No values are read."""
        return self.sequence(column).lengths.astype(np.int64)

    def vocab(self, column: str | None = None) -> Vocab:
        """The vocabulary of a column; with no name, of the first column that has one."""
        having = {name: each.vocab for name, each in self.by_name.items() if each.vocab is not None}
        vocab = next(iter(having.values()), None) if column is None else self.column(column).vocab
        if vocab is None:
            raise ValueError(f"Column {column!r} has no vocabulary. Columns that have one: {listed(having)}.")
        return vocab

    def settings(self, column: str) -> dict[str, Any]:
        """How a column was made: its sample rate, feature options or channel names."""
        return dict(self.column(column).settings)

    def select(self, rows: Any) -> "Dataset":
        """A view of some rows, given as numbers, a slice or a mask. No values are copied."""
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        if rows.dtype == bool and rows.shape == (len(self),):
            rows = np.flatnonzero(rows)
        if rows.ndim != 1 or (len(rows) and rows.dtype.kind not in "iu"):
            raise ValueError(f"Give a list of row numbers, or a mask of {len(self)} booleans.")
        low, high = (int(rows.min()), int(rows.max())) if len(rows) else (0, -1)
        if low < -len(self) or high >= len(self):
            raise IndexError(f"There is no row {high if high >= len(self) else low} in {len(self)} rows.")
        rows = rows.astype(np.int64)
        rows = rows % len(self) if low < 0 else rows
        indexes = {id(column.rows): column.rows for column in self.by_name.values()}  # mostly one, shared
        chosen = {key: rows if index is None else index[rows] for key, index in indexes.items()}
        columns = {name: column.view(chosen[id(column.rows)]) for name, column in self.by_name.items()}
        view = Dataset(columns, self.left_out, self.skipped)
        view.recipe = self.recipe and (Dataset.select, (self, rows))
        return view

    def split(self, *fractions: float, seed: int = 0, group: Any = None, stratify: Any = None) -> list["Dataset"]:
        """Random views with these fractions of the rows, and one more with the rest, if there is any.

        Rows that are equal in `group` stay on one side. Each class of `stratify` is split in the same
        proportions. Both take a column name, several names, or one value per row.
        """
        groups, strata = (None if by is None else self.codes(by) for by in (group, stratify))
        parts = split_rows(len(self), tuple(np.ravel(fractions).tolist()), whole("seed", seed, 0), groups, strata)
        return [self.select(rows) for rows in parts]

    def codes(self, by: Any) -> np.ndarray:
        """A number per row that is equal where rows agree in the columns `by`, or in the values given."""
        if isinstance(by, str):
            return value_codes(self.column(by))
        by = by if isinstance(by, np.ndarray) else as_list(by)
        if len(by) and all(isinstance(name, str) and name in self.by_name for name in by):
            codes = np.zeros(len(self), np.int64)
            for name in by:
                codes = np.unique(codes * len(self) + self.codes(name), return_inverse=True)[1]
            return codes
        if len(by) != len(self):
            raise ValueError(f"Give names among {listed(self.columns)}, or {len(self)} values; got {brief(by)}")
        return np.unique(by, return_inverse=True)[1]

    def map(
        self,
        function: Callable[[dict[str, Any]], Mapping[str, Any]],
        *,
        drop: str | Sequence[str] = (),
        out: str | PathLike[str] | None = None,
        overwrite: bool = False,
    ) -> "Dataset":
        """A dataset in which the keys that `function(row)` returns add or replace columns.

        The other columns stay, unless they are named in `drop`. With `out`, the result streams into a store.
        """
        for name in as_list(drop):
            self.column(name)
        pieces = self._mapped(function, as_list(drop))
        if out is not None:
            return self.writers["store"](pieces, out, overwrite=overwrite)
        return join(list(pieces))

    def _mapped(self, function: Callable[..., Any], drop: list[str]) -> Iterator["Dataset"]:
        first = 0
        origins: dict[str, str] = {}
        for new in map(of_arrays, arrays_of_rows(mapped.results(function, iter(self), origins))):
            old = self.piece(first, first + len(new))
            for name, column in new.by_name.items():
                before = self.by_name.get(origins.get(name, name))
                old.by_name[name] = column if before is None else mapped.inheriting(before, column, name)
            yield Dataset({name: c for name, c in old.by_name.items() if name not in drop}, old.left_out, old.skipped)
            first += len(new)
        if not first:
            yield self

    def piece(self, start: int, stop: int) -> "Dataset":
        """A range of rows that stands alone. Only the first piece carries what was left out."""
        columns = {name: Column(c.arrow(start, stop), c.vocab, c.settings) for name, c in self.by_name.items()}
        return Dataset(columns) if start else Dataset(columns, self.left_out, self.skipped)

    def pieces(self, size: int = PIECE_BYTES) -> Iterator["Dataset"]:
        """The rows in order, in datasets of about `size` bytes; one, even if there are no rows."""
        sizes = sum(column.row_bytes() for column in self.by_name.values())
        ends = np.cumsum(np.broadcast_to(sizes, len(self)))
        start = 0
        while True:
            stop = max(int(np.searchsorted(ends, (ends[start - 1] if start else 0) + size, "right")), start + 1)
            yield self.piece(start, stop)
            if (start := stop) >= len(self):
                return

    def to_arrow(self) -> pa.Table:
        """The rows as a pyarrow table; a copy only if this is a view. `from_arrow` finds the vocabularies in it."""
        fields = [pa.field(name, column.data.type, metadata=_notes(column)) for name, column in self.by_name.items()]
        return pa.Table.from_arrays([column.arrow() for column in self.by_name.values()], schema=pa.schema(fields))

    def save(self, path: str | PathLike[str], *, overwrite: bool = False, shard_bytes: int | None = None) -> "Dataset":
        """Write a store, in a folder or at a URL such as `s3://bucket/name`, and return it opened."""
        size = PIECE_BYTES if shard_bytes is None else min(whole("shard_bytes", shard_bytes) // 8 + 1, PIECE_BYTES)
        return self.writers["store"](self.pieces(size), path, overwrite=overwrite, shard_bytes=shard_bytes)

    def to_tfrecord(self, path: str | PathLike[str], **options: Any) -> list[str]:
        """Write TFRecord files and return their paths.

        The options are `columns`, `windows`, `one_hot`, `sequence_example`, `compression`, `shards` and
        `overwrite`.
        """
        return self.writers["tfrecord"](self, path, **options)


def _notes(column: Column) -> dict[bytes, str] | None:
    notes = [column.vocab and column.vocab.to_json(), column.settings]
    return {NOTES: json.dumps(notes)} if any(notes) else None


def of_arrays(columns: Mapping[str, Any], left_out: Any = None, skipped: Sequence[str] = ()) -> Dataset:
    """A dataset from columns, or from Arrow arrays of column types, each alone or as `(array, vocab, settings)`."""
    made = {}
    for name, part in columns.items():
        data, *rest = part if isinstance(part, tuple) else (part,)
        made[name] = data if isinstance(data, Column) else Column(pa.chunked_array([data]), *rest)
    return Dataset(made, left_out, skipped)


def join(parts: Sequence[Dataset]) -> Dataset:
    """The rows of all `parts`. A column that a part lacks is empty in its rows."""
    left_out: Counter[str] = Counter()
    for part in parts:
        left_out.update(part.left_out)
    columns, filled = {}, [part for part in parts if len(part)] or [part for part in parts if part.columns]
    models = {name: merge.Form.of(column) for part in filled for name, column in part.by_name.items()}
    for name, model in models.items():
        columns[name] = merge.join(name, [merge.or_empty(p.by_name.get(name), model, len(p)) for p in filled])
    return Dataset(columns, left_out, [message for part in parts for message in part.skipped])


def concat(*datasets: Any, source: str | None = None) -> Dataset:
    """A view of the rows of several datasets with the same columns, given one by one or as a list.

    Only a column whose type or vocabulary differs is copied, into one that holds both. `source` names a
    new column that says which dataset each row came from (0, 1, ...), for mixing them by weight.
    """
    parts = list(datasets[0] if len(datasets) == 1 and not isinstance(datasets[0], Dataset) else datasets)
    if not parts:
        raise ValueError("concat needs at least one dataset.")
    for part in parts:
        if set(part.columns) != set(parts[0].columns):
            raise ValueError(f"The datasets have other columns: {listed(parts[0].columns)} and {listed(part.columns)}.")
    joined = join(parts)
    if source is not None:
        if source in joined.columns:
            raise ValueError(f"There is a column {source!r} already. Give `source` another name.")
        numbers = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        joined.by_name[source] = Column(pa.chunked_array([arrays.from_numpy(numbers)]))
    if all(part.recipe for part in parts):
        joined.recipe = _concat_again, (parts, source)
    return joined


def _concat_again(parts: list[Dataset], source: str | None) -> Dataset:
    return concat(parts, source=source)
