"""Whole columns of numbers and labels from delimited tables, for many small files in one call."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.base.checks import brief
from lengthwise.base.threads import on_threads_if_several
from lengthwise.data import arrays
from lengthwise.formats.lines import count_lines
from lengthwise.formats.table.delimited import DelimitedBlock
from lengthwise.formats.table.dialect import GROUPING, MISSING, decimal_of, is_number
from lengthwise.formats.table.table import Table
from lengthwise.formats.vocabs import Where

CODED = pa.dictionary(pa.int32(), pa.string())  # This is the type of text that repeats.
Types = dict[int, pa.DataType]
Cells = dict[int, np.ndarray | pa.Array]  # Numbers are in NumPy, with NaN for what is missing, and text is in Arrow.


def cells_of(table: Table, types: Types, threads: int = 1) -> Iterator[Cells]:
    """Some columns, block by block. Whole numbers may turn out to be floats."""
    return on_threads_if_several(partial(cells_in, types=types), table.delimited_blocks(), threads)


def joined(path: object, parts: Sequence[Cells]) -> Cells:
    if not any(len(column) for part in parts for column in part.values()):
        raise ValueError(f"{path} has a header but no rows.")
    if len(parts) == 1:
        return parts[0]
    columns = {at: [part[at] for part in parts] for at in parts[0]}
    return {at: (np.concatenate if isinstance(c[0], np.ndarray) else pa.concat_arrays)(c) for at, c in columns.items()}


def cells_of_each(tables: Sequence[Table], types: Types) -> list[Cells] | None:
    """All cells of each of some tables of one dialect, or None if any has a fault or a blank row."""
    with suppress(ValueError):
        each = [list(table.delimited_blocks()) for table in tables]
        blocks = [block for some in each for block in some]
        if all(each) and len({block.quoted for block in blocks}) == 1:
            lines = blocks[0].lines._replace(data=b"".join(block.lines.data for block in blocks))
            edges = arrays.starts_of([sum(count_lines(block.lines.data) for block in some) for some in each]).tolist()
            cells = _parsed(replace(blocks[0], lines=lines), types)
            if cells and len(next(iter(cells.values()))) == edges[-1]:
                return [{at: column[start:stop] for at, column in cells.items()} for start, stop in pairwise(edges)]
    return None


def _parsed(block: DelimitedBlock, types: Types) -> Cells | None:
    """The cells, if pyarrow takes them as they are and no row is blank or repeats the header."""
    if block.may_hide_header([at for at, kind in types.items() if arrays.is_number(kind)]):
        return None
    with suppress(pa.ArrowInvalid):
        columns = block.parse(types)
        if not all(column.null_count or not arrays.is_number(column.type) for column in columns):
            return dict(zip(types, map(as_cells, columns)))
    return None


def as_cells(column: pa.Array) -> np.ndarray | pa.Array:
    if not arrays.is_number(column.type):
        return column
    values = arrays.to_numpy(column)
    return np.where(arrays.to_numpy(column.is_valid()), values, np.nan) if column.null_count else values


def cells_in(block: DelimitedBlock, types: Types) -> Cells:
    return _parsed(block, types) or _from_texts(block, types)


def _from_texts(block: DelimitedBlock, types: Types) -> Cells:
    cells, names = {}, block.dialect.names
    for (at, kind), texts in zip(types.items(), block.texts(list(types))):
        if arrays.is_number(kind):
            cells[at] = numbers_of(texts, kind, block.dialect.decimal, block.where, names[at] if names else at)
        else:
            cells[at] = texts.cast(pa.string()).dictionary_encode() if kind == CODED else texts
    return cells


def numbers_of(given: pa.Array, kind: pa.DataType, decimal: str | None, where: Where, column: object) -> np.ndarray:
    """Numbers as people write them. `decimal` is None where nothing has shown the mark yet."""
    texts = pc.if_else(pc.match_substring_regex(given, MISSING), None, given)
    texts = pc.replace_substring(pc.utf8_ltrim(texts, "+"), "\u2212", "-")
    texts = pc.replace_substring_regex(texts, GROUPING, r"\1")
    if decimal is None and len(commas := texts.filter(pc.match_substring(texts, ","))):
        decimal = decimal_of(where(arrays.first_true(pc.match_substring(texts, ","))), commas[:1000].to_pylist())
    if decimal == ",":
        texts = pc.replace_substring(pc.replace_substring(texts, ".", "?"), ",", ".")
    else:
        has_thousands = pc.match_substring_regex(texts, r"^-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$")
        texts = pc.if_else(has_thousands, pc.replace_substring(texts, ",", ""), texts)
    for each in (kind, pa.float64()):
        with suppress(pa.ArrowInvalid):
            return as_cells(texts.cast(each))
    valid = [text is None or (is_number(text) and text.isascii() and "," not in text) for text in texts.to_pylist()]
    row = int(np.argmin(valid))
    place = "" if column is None else f" in column {column!r}"
    raise ValueError(
        f"{where(row)}: {brief(given[row].as_py())}{place} is not a plain number with a decimal "
        f"{'comma' if decimal == ',' else 'point'}. Fix the cell."
    )
