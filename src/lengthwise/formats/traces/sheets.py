"""Tables of samples that are not text: data frames, Parquet files and NumPy arrays."""

import zipfile
from collections.abc import Iterator, Mapping
from itertools import chain

import numpy as np
import pyarrow as pa

from lengthwise.base import limits
from lengthwise.base.aliases import Foreign
from lengthwise.data import arrays
from lengthwise.formats import files
from lengthwise.formats.objects import arrow
from lengthwise.formats.table.dialect import Dialect
from lengthwise.formats.table.numbers import CODED, Cells, Types, as_cells, numbers_of
from lengthwise.formats.table.table import Header

SUFFIXES = (".parquet", ".npy", ".npz")
Source = str | Foreign  # The path of a file, or a table or array in memory.
_SAMPLE_ROWS = 40


def name_of(source: Source) -> str:
    return source if isinstance(source, str) else "The table"


def arrays_in(source: Source) -> dict[str, np.ndarray] | None:
    """The arrays of a source that is one or several, by name. A lone one has none."""
    if isinstance(source, np.ndarray):
        return {"": source}
    if isinstance(source, Mapping) and all(isinstance(each, np.ndarray) for each in source.values()):
        return {str(name): array for name, array in source.items()}
    if not isinstance(source, str) or files.suffix(source) not in (".npy", ".npz"):
        return None
    try:
        loaded = np.load(source, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"": loaded}
        with loaded:
            packed, size = (
                sum(getattr(each, key) for each in loaded.zip.infolist()) for key in ("compress_size", "file_size")
            )
            if size > max(limits.UNPACKED_FREE_BYTES, limits.UNPACKED_RATIO * packed):
                raise ValueError(f"it unpacks to over {limits.UNPACKED_RATIO} times its size, which is the limit")
            return dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{source} cannot be read as arrays of numbers or text: {error}") from None


def _table_of(named: dict[str, np.ndarray]) -> pa.Table:
    """Each column of each array, which all have one row for each sample."""
    columns: dict[str, np.ndarray] = {}
    for name, array in named.items():
        if array.dtype.names:
            columns |= {field: array[field] for field in array.dtype.names}
        elif array.ndim == 2:
            columns |= {f"{name}.{at}" if name else str(at): array[:, at] for at in range(array.shape[1])}
        else:
            columns[name or "0"] = array
    if len({column.shape for column in columns.values()}) > 1 or not all(each.ndim == 1 for each in columns.values()):
        shapes = {name: array.shape for name, array in named.items()}
        raise ValueError(f"Arrays of the shapes {shapes} are not one table of samples. Load them, and give some.")
    return pa.table({name: np.asarray(column, column.dtype.newbyteorder("=")) for name, column in columns.items()})


class Sheet(Header):
    """It shows its first rows as text, so that its columns get their roles as those of a text file do."""

    def __init__(self, source: Source) -> None:
        named = arrays_in(source)
        self._tables = arrow.tables_of(source if named is None else _table_of(named), [], keeps_dates=True)
        first = next(self._tables, None)
        if first is None:
            raise ValueError(f"{name_of(source)} has no rows.")
        for column in first.schema:
            if pa.types.is_nested(column.type):
                raise ValueError(
                    f"{name_of(source)}: column {column.name!r} holds sequences. Read it with `from_arrow`."
                )
        self._tables = chain([first], self._tables)
        sample = zip(*(map(_shown, column.to_pylist()) for column in _readable(first[:_SAMPLE_ROWS]).columns))
        is_bare = named is not None and list(named) == [""] and not named[""].dtype.names
        names = () if is_bare else tuple(first.column_names)
        super().__init__(name_of(source), Dialect(names, first.num_columns, tuple(sample)))

    def where(self, row: int) -> str:
        return f"{self.path}, row {row}"

    def cells(self, types: Types) -> Iterator[Cells]:
        first = 0
        for table in self._tables:
            yield {at: self._cells(arrays.whole_array(table.column(at)), at, kind, first) for at, kind in types.items()}
            first += len(table)

    def _cells(self, column: pa.Array, at: int, kind: pa.DataType, first: int) -> np.ndarray | pa.Array:
        if kind == CODED:
            coded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode(null_encoding="encode")
            names = [_shown(value) for value in _readable(pa.table([coded.dictionary], ["name"]))[0].to_pylist()]
            codes = coded.indices.cast(pa.int32())
            codes = codes.fill_null(len(names)) if codes.null_count else codes
            return pa.DictionaryArray.from_arrays(codes, pa.array([*names, ""], pa.string()))
        if pa.types.is_temporal(column.type) and not pa.types.is_time(column.type):
            if column.null_count:
                raise ValueError(f"{self.where(first + arrays.first_true(column.is_null()))}: the time is missing.")
            unit = pa.duration("ns") if pa.types.is_duration(column.type) else pa.timestamp("ns")
            return arrays.to_numpy(column.cast(unit).view(pa.int64())).view("m8[ns]")
        if not arrays.is_number(kind):
            return column.cast(pa.large_string()).fill_null("")
        if arrays.is_number(column.type) or pa.types.is_decimal(column.type):
            is_exact = kind != pa.float32() and pa.types.is_integer(column.type)
            return as_cells(
                column.cast(pa.int64() if is_exact else pa.float64() if kind == pa.int64() else kind, safe=False)
            )
        return numbers_of(column.cast(pa.large_string()), kind, None, lambda row: self.where(first + row), at)


def _readable(table: pa.Table) -> pa.Table:
    """With times as text, since Python has no nanoseconds. A duration shows as the time of day after 1970 began."""
    for at, column in enumerate(table.columns):
        if pa.types.is_duration(column.type):
            column = column.cast(pa.duration("ns")).cast(pa.int64()).cast(pa.timestamp("ns"))
        if pa.types.is_temporal(column.type):
            table = table.set_column(at, table.column_names[at], column.cast(pa.string()))
    return table


def _shown(value: object) -> str:
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, bool) else value)
