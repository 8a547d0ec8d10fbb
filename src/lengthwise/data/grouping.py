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
    groups = arrays.to_numpy(arrays.from_numpy(codes).dictionary_encode().indices)
    chosen = np.arange(len(groups))
    for ranks in reversed([groups, *(_ranks(name, rows.column(name)) for name in order)]):
        chosen = chosen[_stable_order(ranks[chosen])]
    offsets = arrays.starts_of(np.bincount(groups))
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


def _stable_order(ranks: np.ndarray) -> np.ndarray:
    """NumPy sorts plain numbers many times as fast as it finds a stable order, so each number carries its place."""
    count = np.uint64(len(ranks))
    numbers = ranks.astype(np.uint64) * count + np.arange(count, dtype=np.uint64)
    numbers.sort()
    return (numbers % count).astype(np.int64)


def _ranks(name: str, column: Column) -> np.ndarray:
    """A number for each row, below the number of rows, that sorts as its value does."""
    if pa.types.is_nested(column.type):
        raise ValueError(f"Column {name!r} holds {column.type}. `order` needs a number, a time or a text for each row.")
    values = arrays.whole_array(column.arrow())
    if pa.types.is_temporal(column.type):
        values = values.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
    if arrays.is_number(values.type):
        return np.unique(arrays.to_numpy(values), return_inverse=True)[1]
    if column.type == pa.large_string():
        numbers = values.filter(pc.match_substring_regex(values, r"^-?\d+(\.\d+)?$"))
        if len(pc.unique(pc.utf8_length(numbers))) > 1:
            raise ValueError(f"Column {name!r} holds numbers as text, in which 10 sorts before 9. Make them numbers.")
    return arrays.to_numpy(pc.rank(values, tiebreaker="dense")) - 1


def _in_a_row(column: Column, chosen: np.ndarray, offsets: np.ndarray) -> Column:
    """Values become sequences, and sequences are joined end to end."""
    values, field = column.take(chosen), column.stated
    if column.is_sequence:
        steps, starts = arrays.steps_of(values)
        return ArrowColumn(arrays.sequences(steps, starts[offsets]), field)
    kind = _KIND_IN_A_ROW.get(field.kind) if column.holds_ids else None
    return ArrowColumn(arrays.sequences(values, offsets), replace(field, kind=kind))
