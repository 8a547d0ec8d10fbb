"""Delimited files as Arrow tables of numbers and text."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.data import arrays
from lengthwise.data.notes import Notes
from lengthwise.formats.table.dialect import MISSING, TableOptions, decimal_of, is_number
from lengthwise.formats.table.numbers import numbers_of
from lengthwise.formats.table.table import Table


def typed_tables(
    paths: list[Path], columns: list[str], texts: list[str], options: TableOptions
) -> Iterator[tuple[pa.Table, Notes]]:
    """A column holds numbers if the first block has nothing else in it. Those in `texts` never do."""
    numeric: dict[str, bool] = {}
    for path in paths:
        table = Table(path, options, columns + texts)
        names = columns or list(numeric) or [name for name in table.names if name]
        places, notes = list(map(table.find, names)), table.notes
        decimal = options.decimal or decimal_of(str(path), [cell for row in table.dialect.sample for cell in row])
        for block in table.delimited_blocks():
            found = dict(zip(names, block.texts(places, keeps_spaces=True)))
            numeric = numeric or {name: name not in texts and _are_numbers(cells) for name, cells in found.items()}
            for name in filter(numeric.get, names):
                values = numbers_of(pc.utf8_trim_whitespace(found[name]), pa.int64(), decimal, block.where, name)
                found[name] = arrays.from_numpy(values, values == values)
            yield pa.table(found), notes
            notes = Notes()


def _are_numbers(cells: pa.Array) -> bool:
    """A code such as "007" is text."""
    known = [cell for cell in cells.unique().to_pylist() if not re.match(MISSING, cell)]
    return bool(known) and all(is_number(cell) and not re.match(r"0\d", cell) for cell in known)
