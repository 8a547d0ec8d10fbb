"""Gather the rows that share a key into one row of sequences."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.data import arrays
from lengthwise.data.arrow_column import ArrowColumn
from lengthwise.data.column import Column
from lengthwise.data.field import Kind
from lengthwise.data.rows import Rows

# What a value for each row becomes when there is one for each step. With None, its type and its name decide.
_KIND_IN_A_ROW: dict[Kind | None, Kind | None] = {"value": None, "class": "tags"}


def grouped(rows: Rows, keys: list[str], codes: np.ndarray, order: list[str]) -> Rows:
    """`codes` are equal where the `keys` are. Groups come as they first appear, and ties in `order` keep theirs."""
    for name, column in rows.by_name.items():
        if column.is_numeric or name in keys + order:
            _refuse_missing(name, column, is_key=name in keys + order)
    groups = arrays.from_numpy(codes).dictionary_encode().indices
    ranks = [groups, *(_sortable(name, rows.column(name)) for name in order)]
    table = pa.table(ranks, list(map(str, range(len(ranks)))))
    chosen = pc.sort_indices(table, [(name, "ascending") for name in table.column_names])
    chosen = arrays.to_numpy(chosen).astype(np.int64)
    offsets = arrays.starts_of(np.bincount(arrays.to_numpy(groups)))
    columns: dict[str, Column] = {}
    for name, column in rows.by_name.items():
        if name in keys:
            columns[name] = ArrowColumn(column.take(chosen[offsets[:-1]]), column.stated)
        else:
            columns[name] = _in_a_row(column, chosen, offsets)
    return Rows(columns, rows.notes)


def _refuse_missing(name: str, column: Column, is_key: bool) -> None:
    missing = column.missing()
    if missing is None and is_key and column.dtype.kind == "f" and not column.is_sequence:
        missing = np.isnan(arrays.to_numpy(arrays.whole_array(column.arrow())))
    if missing is not None and missing.any():
        raise ValueError(
            f"Column {name!r}, row {missing.argmax()}: the value is missing. Leave out the row with `select`, or the "
            "column with `map`."
        )


def _sortable(name: str, column: Column) -> pa.ChunkedArray:
    if pa.types.is_nested(column.type):
        raise ValueError(f"Column {name!r} holds {column.type}. `order` needs a number, a time or a text for each row.")
    values = column.arrow()
    if column.type == pa.large_string():
        numbers = values.filter(pc.match_substring_regex(values, r"^-?\d+(\.\d+)?$"))
        if len(pc.unique(pc.utf8_length(numbers))) > 1:
            raise ValueError(f"Column {name!r} holds numbers as text, in which 10 sorts before 9. Make them numbers.")
    return values


def _in_a_row(column: Column, chosen: np.ndarray, offsets: np.ndarray) -> Column:
    """Values become sequences, and sequences are joined end to end."""
    values, field = column.take(chosen), column.stated
    if column.is_sequence:
        steps, starts = arrays.steps_of(values)
        return ArrowColumn(arrays.sequences(steps, starts[offsets]), field)
    kind = _KIND_IN_A_ROW.get(field.kind) if column.holds_ids else None
    return ArrowColumn(arrays.sequences(values, offsets), replace(field, kind=kind))
