"""The dataset, and the ways to open and join them."""

import copy
import json
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, SupportsIndex

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from lengthwise.base.aliases import Json, Names, PathLike
from lengthwise.base.checks import as_list, brief, listed, whole
from lengthwise.data import arrays, mapping, merge
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.audio.column import decodable
from lengthwise.data.column import Column, Draw, View, base_of
from lengthwise.data.effects import Applied, Effect, Function, OwnFunction
from lengthwise.data.field import Field
from lengthwise.data.grouping import grouped
from lengthwise.data.names import translated
from lengthwise.data.notes import Notes
from lengthwise.data.rows import COLUMN_BYTES, PIECE_BYTES, Rows, join
from lengthwise.data.split import split_rows, value_codes
from lengthwise.data.store.reader import Opened, open_store, verify_store
from lengthwise.data.store.writer import write_store
from lengthwise.data.time_split import parts_in_time
from lengthwise.data.vocab import Vocab

FIELD_KEY = b"lengthwise.field"  # An Arrow table keeps each column's field under this key of its metadata.
Row = dict[str, Any]


class Cutter(Protocol):
    """`Windows` is one."""

    def as_rows(self, dataset: Dataset, others: list[str]) -> Dataset: ...


class Dataset(Rows):
    """Rows of sequences, numbers and strings, in memory or mapped from a store. It never changes."""

    def __init__(self, columns: Mapping[str, Column], notes: Notes | None = None) -> None:
        super().__init__({name: decodable(column) for name, column in columns.items()}, notes)
        self._reopen: partial[Dataset] | None = None  # What comes from stores or effects pickles as this call.

    @classmethod
    def of(cls, rows: Rows) -> Dataset:
        """From rows on their way in, which is where the names of other libraries become fields."""
        return cls(translated(rows.by_name), rows.notes)

    @classmethod
    def of_store(cls, store: Opened) -> Dataset:
        dataset = cls.of(store.rows)
        dataset._reopen = partial(_load_again, store.path, store.sha256, store.cache_bytes)
        return dataset

    def __reduce__(self) -> tuple[object, ...]:
        if self._reopen:
            return self._reopen, ()
        return Dataset, (self.piece(0, len(self), set()).by_name, self.notes)

    def __repr__(self) -> str:
        return f"Dataset({len(self):,} rows, columns {listed(self.columns)})"

    def __getitem__(self, row: SupportsIndex) -> Row:
        try:
            row = operator.index(row)
        except TypeError:
            way_out = (
                f"For a column, use to_arrow()[{brief(row)}]" if isinstance(row, str) else "For several, use `select`"
            )
            raise TypeError(f"A row is chosen by its number, not by {brief(row)}. {way_out}.") from None
        if not -self._count <= row < self._count:
            raise IndexError(f"There is no row {row} in {self._count} rows.")
        row %= self._count
        return {name: column[row] for name, column in self.by_name.items()}

    def __iter__(self) -> Iterator[Row]:
        for piece in self.pieces(max(PIECE_BYTES // 32, COLUMN_BYTES * len(self.by_name))):
            values = [column.tolist() for column in piece.by_name.values()]
            yield from (dict(zip(self.by_name, row)) for row in zip(*values))

    @property
    def left_out(self) -> dict[str, int]:
        """What the reader did not keep, by reason."""
        return dict(self.notes.left_out)

    @property
    def skipped(self) -> list[str]:
        """A message for each bad file or record that the reader was asked to pass over."""
        return list(self.notes.skipped)

    @property
    def settled(self) -> dict[str, Json]:
        """How the reader read the files: their delimiter, header, clock and so on. Where they differ, a tuple."""
        return {name: each[0] if len(each) == 1 else tuple(each) for name, each in self.notes.settled.items()}

    def sequence(self, name: str | None = None) -> Column:
        """A column of sequences; with no name, the first one."""
        if name is None:
            name = next((name for name, column in self.by_name.items() if column.is_sequence), None)
            if name is None:
                raise ValueError(f"None of the columns {listed(self.columns)} holds sequences of numbers.")
        column = self.column(name)
        if not column.is_sequence:
            hint = f" Read it with text={name!r} to tokenize it." if column.type == pa.large_string() else ""
            raise ValueError(f"Column {name!r} holds {column.type}, not sequences of numbers.{hint}")
        return column

    def lengths(self, column: str | None = None) -> np.ndarray:
        """The length of each row, as int64. No values are read."""
        return self.sequence(column).lengths.astype(np.int64)

    def seconds(self, column: str | None = None) -> np.ndarray:
        """The duration of each row, as in `dataset.select(dataset.seconds() <= 30)`. No values are read."""
        rate = self.sequence(column).field.step_rate
        if rate is None:
            raise ValueError("This column has no rate, so its rows have no duration. State one with `with_fields`.")
        return self.lengths(column) / rate

    def apply(self, column: str, *effects: Effect | Function) -> Dataset:
        """A view in which `effects` change a column, one after the other, whenever its rows are fetched.

        The lengths that come of them are known ahead. Loaders draw anew in each epoch, from their seed and the row;
        indexing and saving give the draws of seed 0 in epoch 0. A function is `f(values, rng)` or `f(values)`, and
        keeps the length of a row.
        """
        changed = self.sequence(column)
        for effect in effects:
            changed = Applied(changed, effect if isinstance(effect, Effect) else OwnFunction(effect, changed))
        view = Dataset(self.by_name | {column: changed}, self.notes)
        view._reopen = partial(Dataset.apply, self, column, *effects)
        return view

    def drawn(self, draw: Draw) -> Dataset:
        """The dataset as its random effects make it for a seed and an epoch."""
        columns = {name: column.drawn(draw) for name, column in self.by_name.items()}
        if all(columns[name] is column for name, column in self.by_name.items()):
            return self
        view = Dataset(columns, self.notes)
        view._reopen = partial(Dataset.drawn, self, draw)
        return view

    def field(self, column: str) -> Field:
        """What a column holds, how it is padded, and which of its positions are targets."""
        return self.column(column).field

    def with_fields(self, fields: Mapping[str, Field]) -> Dataset:
        """A view in which some columns have other fields. `dataclasses.replace` changes a part of one."""
        stated = {name: mapping.restated(name, self.column(name), field) for name, field in fields.items()}
        for field in fields.values():
            for name in (*field.targets, *as_list(field.attention)):
                self.column(name)
        view = Dataset(self.by_name | stated, self.notes)
        view._reopen = self._reopen and partial(Dataset.with_fields, self, dict(fields))
        return view

    def vocab(self, column: str | None = None) -> Vocab:
        """The vocabulary of a column; with no name, of the first column that has one."""
        having = [name for name, each in self.by_name.items() if each.stated.vocab is not None]
        name = having[0] if column is None and having else column
        vocab = None if name is None else self.field(name).vocab
        if vocab is None:
            raise ValueError(f"Column {column!r} has no vocabulary. Columns that have one: {listed(having)}.")
        return vocab

    def settings(self, column: str) -> dict[str, Json]:
        """How a column was made: its sample rate, feature options or channel names."""
        field = self.field(column)
        settings = copy.deepcopy(dict(field.settings))
        if field.rate is not None or "channels" in settings:
            settings["sample_rate" if field.kind == "audio" else "rate"] = field.rate
        return settings

    def select(self, rows: ArrayLike | slice) -> Dataset:
        """A view of some rows, given as numbers, a slice or a mask. No values are copied."""
        rows = _row_numbers(rows, len(self))
        composed: dict[int, np.ndarray] = {}  # The columns of a view mostly share one list of rows.
        columns = {}
        for name, column in self.by_name.items():
            chosen = rows
            if isinstance(column, View):
                if id(column.rows) not in composed:
                    composed[id(column.rows)] = column.rows[rows]
                chosen = composed[id(column.rows)]
            columns[name] = View(base_of(column), chosen, column.stated)
        view = Dataset(columns, self.notes)
        if self._reopen and self._reopen.func is Dataset.select:  # A long chain of calls could not be pickled.
            whole_set, earlier = self._reopen.args
            view._reopen = partial(Dataset.select, whole_set, earlier[rows])
        elif self._reopen:
            view._reopen = partial(Dataset.select, self, rows)
        return view

    def split(
        self, *fractions: float, seed: int = 0, group: ArrayLike | None = None, stratify: ArrayLike | None = None
    ) -> list[Dataset]:
        """Random views with these fractions of the rows, and one more with the rest, if there is any.

        Rows that are equal in `group` stay on one side. Each class of `stratify` is split in the same
        proportions. Both take a column name, one value per row, or several names, in all of which rows must agree.
        """
        groups = None if group is None else self.codes(group)
        strata = None if stratify is None else self.codes(stratify)
        parts = split_rows(len(self), tuple(np.ravel(fractions).tolist()), whole("seed", seed, 0), groups, strata)
        return [self.select(rows) for rows in parts]

    def split_time(self, *fractions: float, context: int = 0) -> list[Dataset]:
        """Views with these fractions of each row's samples, in order, and one more with the rest, if there is any.

        Later parts start `context` samples early, for the past of their first forecast. Those are never targets.
        """
        fractions = tuple(np.ravel(fractions).tolist())
        parts = parts_in_time(self, self.sequence(), fractions, whole("context", context, 0))
        views = [Dataset(columns, self.notes) for columns in parts]
        for number, view in enumerate(views):
            view._reopen = self._reopen and partial(_part_in_time, self, fractions, context, number)
        return views

    def group_by(self, key: Names, order: Names | None = None) -> Dataset:
        """One row for each value of `key`, in the order in which they first come. The other columns become sequences.

        `order` names the columns that sort the steps of a row. Classes become tags, and sequences are joined.
        """
        keys = as_list(key)
        for name in keys:
            self.column(name)
        return Dataset.of(grouped(self, keys, self.codes(keys[0] if len(keys) == 1 else keys), as_list(order)))

    def codes(self, by: ArrayLike) -> np.ndarray:
        """A number per row that is equal where rows agree in the columns `by`, or in the values given."""
        if isinstance(by, str):
            return value_codes(self.column(by))
        given = by if isinstance(by, np.ndarray) else as_list(by)
        if len(given) and all(isinstance(name, str) and name in self.by_name for name in given):
            codes = np.zeros(len(self), np.int64)
            for name in given:
                codes = np.unique(codes * len(self) + self.codes(name), return_inverse=True)[1]
            return codes
        if len(given) != len(self):
            raise ValueError(f"Give names among {listed(self.columns)}, or {len(self)} values; got {brief(given)}")
        return np.unique(given, return_inverse=True)[1]

    def map(
        self,
        function: Callable[[Row], Mapping[str, object]],
        *,
        drop: Names = (),
        fields: Mapping[str, Field] | None = None,
        out: PathLike | None = None,
        overwrite: bool = False,
    ) -> Dataset:
        """A dataset in which the keys that `function(row)` returns add or replace columns, less those in `drop`.

        A returned column keeps the field of the column that it repeats, whole or in part, or else of the one that it
        replaces; new values of another length lose the rate. `fields` states any other meaning. With `out`, the result
        streams into a store.
        """
        dropped = {name: self.column(name) for name in as_list(drop)}
        for name, column in self.by_name.items():
            if name not in dropped and column.drawn((0, 1)) is not column:
                raise ValueError(f"`map` would fix the random effects on {name!r} for good. Call it before `apply`.")
        pieces = mapping.mapped(self, (function(row) for row in self), dropped, fields or {})
        if out is None:
            return Dataset.of(join(list(pieces)))
        return Dataset.of_store(write_store(pieces, out, overwrite))

    def to_arrow(self) -> pa.Table:
        """The rows as a pyarrow table; a copy only if this is a view. `from_arrow` finds the fields in it."""
        schema = [
            pa.field(name, column.type, metadata={FIELD_KEY: json.dumps(column.field.to_json())})
            for name, column in self.by_name.items()
        ]
        return pa.Table.from_arrays([column.arrow() for column in self.by_name.values()], schema=pa.schema(schema))

    def save(self, path: PathLike, *, overwrite: bool = False, shard_bytes: int | None = None) -> Dataset:
        """Write a store, in a folder or at a URL such as `s3://bucket/name`, and return it opened."""
        size = PIECE_BYTES if shard_bytes is None else min(whole("shard_bytes", shard_bytes) // 8 + 1, PIECE_BYTES)
        return Dataset.of_store(write_store(self.pieces(size, set()), path, overwrite, shard_bytes))

    def to_tfrecord(
        self,
        path: PathLike,
        *,
        columns: Names | None = None,
        windows: Cutter | None = None,
        one_hot: Names | None = None,
        sequence_example: bool = False,
        compression: str | None = None,
        shards: int | None = None,
        overwrite: bool = False,
    ) -> list[str]:
        """Write the rows, or their `windows`, as TFRecord files, and return their paths."""
        # This shorthand is the one place where a stage names a later one.
        from lengthwise.formats.tfrecord import writer

        rows = writer.chosen(self, as_list(columns), windows, as_list(one_hot))
        return writer.write(rows, path, sequence_example, compression, shards, overwrite)


def _row_numbers(given: ArrayLike | slice, count: int) -> np.ndarray:
    rows = np.arange(*given.indices(count)) if isinstance(given, slice) else np.asarray(given)
    if rows.dtype == bool and rows.shape == (count,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or (len(rows) and rows.dtype.kind not in "iu"):
        raise ValueError(f"Give a list of row numbers, or a mask of {count} booleans.")
    low, high = (int(rows.min()), int(rows.max())) if len(rows) else (0, -1)
    if low < -count or high >= count:
        raise IndexError(f"There is no row {high if high >= count else low} in {count} rows.")
    return rows.astype(np.int64) % count if low < 0 else rows.astype(np.int64)


def _part_in_time(dataset: Dataset, fractions: tuple[float, ...], context: int, number: int) -> Dataset:
    return dataset.split_time(*fractions, context=context)[number]


def load(path: PathLike, *, cache_bytes: int | None = None) -> Dataset:
    """Open a store by memory map. One at a URL is first copied to local disk, unless it is streamed.

    With `cache_bytes`, only the manifest is read now. Loaders then fetch the blocks that they are about to use, through
    a cache of that size that the processes of a machine share. A folder is streamed too, as suits a network disk.
    """
    return Dataset.of_store(open_store(path, None if cache_bytes is None else whole("cache_bytes", cache_bytes)))


def verify(path: PathLike) -> Dataset:
    """Open a store, and check every byte of it against the checksums in its manifest."""
    return Dataset.of_store(verify_store(path))


def _load_again(path: str, sha256: str, cache_bytes: int | None) -> Dataset:
    store = open_store(path, cache_bytes)
    if store.sha256 != sha256:
        raise ValueError("The store was replaced after this dataset was opened. Load it again.")
    return Dataset.of_store(store)


def concat(*datasets: Dataset | Iterable[Dataset], source: str | None = None, columns: Names | None = None) -> Dataset:
    """A view of the rows of several datasets, given one by one or as a list; of all their columns, or of `columns`.

    Only a column whose type or vocabulary differs is copied, into one that holds both. Where a dataset lacks a column
    of single values, those are missing. `source` names a new column that says which dataset each row came from
    (0, 1, ...), for mixing them by weight.
    """
    parts = [part for given in datasets for part in ([given] if isinstance(given, Dataset) else given)]
    if not parts:
        raise ValueError("concat needs at least one dataset.")
    names = as_list(columns) or list({name: None for part in parts for name in part.columns})
    for name in set(names).difference(*(part.columns for part in parts)):
        parts[0].column(name)  # This raises.
    counts = list(map(len, parts))
    alike = {name: merge.alike(name, [part.by_name.get(name) for part in parts], counts) for name in names}
    rows = join([Rows({name: alike[name][at] for name in names}, part.notes) for at, part in enumerate(parts)])
    if source in rows.by_name:
        raise ValueError(f"There is a column {source!r} already. Give `source` another name.")
    if source is not None:
        numbers = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        rows.by_name[source] = ArrowColumn(arrays.from_numpy(numbers), Field("value"))
    joined = Dataset.of(rows) if columns else Dataset(rows.by_name, rows.notes)
    if any(part._reopen for part in parts):
        joined._reopen = partial(concat, parts if source else _flattened(parts), source=source, columns=columns)
    return joined


def _flattened(parts: Sequence[Dataset]) -> list[Dataset]:
    """With each part that is itself a plain `concat` replaced by its own parts."""
    flat: list[Dataset] = []
    for part in parts:
        call = part._reopen
        flat += call.args[0] if call and call.func is concat and not any(call.keywords.values()) else [part]
    return flat
