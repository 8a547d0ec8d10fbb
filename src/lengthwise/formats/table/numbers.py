"""Whole columns of numbers from delimited tables, for many small files in one call."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.base.checks import brief
from lengthwise.base.threads import on_threads_if_several
from lengthwise.data import arrays
from lengthwise.formats.lines import count_lines
from lengthwise.formats.table.delimited import DelimitedBlock
from lengthwise.formats.table.dialect import MISSING, is_number
from lengthwise.formats.table.table import Table

Types = dict[int, pa.DataType]
Cells = list[np.ndarray | pa.Array]  # Numbers are in NumPy, with NaN for what is missing, and text is in Arrow.


def cells_of(table: Table, types: Types, blocks: int | None = None, threads: int = 1) -> Cells:
    """Some columns, of all blocks or of the first few. Whole numbers may turn out to be floats."""
    parts = list(on_threads_if_several(partial(_cells, types=types), islice(table.delimited_blocks(), blocks), threads))
    if not any(len(part[0]) for part in parts):
        raise ValueError(f"{table.path} has a header but no rows.")
    return [(np.concatenate if isinstance(c[0], np.ndarray) else pa.concat_arrays)(c) for c in zip(*parts)]


def cells_of_each(tables: Sequence[Table], types: Types) -> list[Cells] | None:
    """The same for tables of one dialect, or None if any has a fault or a blank row."""
    with suppress(ValueError):
        each = [list(table.delimited_blocks()) for table in tables]
        blocks = [block for some in each for block in some]
        if all(each) and len({block.quoted for block in blocks}) == 1:
            joined = replace(blocks[0], lines=blocks[0].lines._replace(data=b"".join(b.lines.data for b in blocks)))
            edges = arrays.starts_of([sum(count_lines(block.lines.data) for block in some) for some in each]).tolist()
            columns = _parsed(joined, types)
            if columns and len(columns[0]) == edges[-1]:
                return [[column[start:stop] for column in columns] for start, stop in pairwise(edges)]
    return None


def _parsed(block: DelimitedBlock, types: Types) -> Cells | None:
    """The cells, if pyarrow takes them as they are and no row is blank."""
    with suppress(pa.ArrowInvalid):
        columns = block.parse(types)
        if not all(column.null_count or column.type == pa.large_string() for column in columns):
            return list(map(_plain, columns))
    return None


def _plain(column: pa.Array) -> np.ndarray | pa.Array:
    if column.type == pa.large_string():
        return column
    values = arrays.to_numpy(column)
    return np.where(arrays.to_numpy(column.is_valid()), values, np.nan) if column.null_count else values


def _cells(block: DelimitedBlock, types: Types) -> Cells:
    if columns := _parsed(block, types):
        return columns
    texts = block.texts(list(types))
    comma = block.dialect.decimal_comma or not any(pc.any(pc.match_substring(each, ".")).as_py() for each in texts)
    pairs = zip(texts, types.items())
    return [each if kind == each.type else _cast(block, each, at, kind, comma) for each, (at, kind) in pairs]


def _cast(block: DelimitedBlock, given: pa.Array, column: int, kind: pa.DataType, comma: bool) -> np.ndarray:
    texts = pc.if_else(pc.match_substring_regex(given, MISSING), None, given)
    texts = pc.replace_substring(pc.utf8_ltrim(texts, "+"), "\u2212", "-")
    if comma:
        texts = pc.replace_substring(pc.replace_substring(texts, ".", "?"), ",", ".")
    for each in (kind, pa.float64()):
        with suppress(pa.ArrowInvalid):
            return _plain(texts.cast(each))
    valid = [text is None or (is_number(text) and text.isascii() and "," not in text) for text in texts.to_pylist()]
    row, dialect = int(np.argmin(valid)), block.dialect
    name = dialect.names[column] if dialect.names else column
    mark = "comma" if dialect.decimal_comma else "point"
    raise ValueError(
        f"{block.where(row)}: {brief(given[row].as_py())} in column {name!r} is not a plain number with a decimal "
        f"{mark}. Fix the cell."
    )
