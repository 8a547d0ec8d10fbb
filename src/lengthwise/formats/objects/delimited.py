"""Delimited files as Arrow tables of numbers and text."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.base.threads import on_threads_if_several
from lengthwise.data import arrays
from lengthwise.data.notes import Notes
from lengthwise.formats.table.delimited import DelimitedBlock
from lengthwise.formats.table.dialect import MISSING, NUMBER, TableOptions, decimal_of
from lengthwise.formats.table.numbers import cells_in
from lengthwise.formats.table.table import Table

_Types = dict[str, pa.DataType | None]  # None is for text.
_NUMBER = f"^(?:{NUMBER})$".replace(r"\d", r"\p{Nd}")  # As in Python, digits of any script count.


def typed_tables(
    paths: list[Path], columns: list[str], texts: list[str], options: TableOptions, threads: int
) -> Iterator[tuple[pa.Table, Notes]]:
    """A column holds numbers if the first block has nothing else in it. Those in `texts` never do."""
    types: _Types = {}
    for path in paths:
        table = Table(path, options, columns + texts)
        names = columns or list(types) or [name for name in table.names if name]
        places, notes = {name: table.find(name) for name in names}, table.notes
        decimal = options.decimal or decimal_of(str(path), [cell for row in table.dialect.sample for cell in row])
        dialect = replace(table.dialect, decimal=decimal)
        blocks: Iterator[DelimitedBlock] = (replace(block, dialect=dialect) for block in table.delimited_blocks())
        if not types and (first := next(blocks, None)):
            found = dict(zip(places, first.texts(list(places.values()), keeps_spaces=True)))
            types = {name: None if name in texts else _number_type(cells, decimal) for name, cells in found.items()}
            blocks = chain([first], blocks)
        for typed in on_threads_if_several(partial(_typed, places, types), blocks, threads):
            yield typed, notes
            notes = Notes()


def _number_type(cells: pa.Array, decimal: str | None) -> pa.DataType | None:
    """A code such as "007" is text."""
    known = cells.filter(pc.invert(pc.match_substring_regex(cells, MISSING)))
    if not pc.all(pc.match_substring_regex(known, _NUMBER, ignore_case=True)).as_py():
        return None
    if pc.any(pc.match_substring_regex(known, r"^0\d")).as_py():
        return None
    return pa.float64() if pc.any(pc.match_substring(known, decimal or ".")).as_py() else pa.int64()


def _typed(places: dict[str, int], types: _Types, block: DelimitedBlock) -> pa.Table:
    numeric = {at: types[name] for name, at in places.items() if types[name] is not None}
    numbers = cells_in(block, numeric) if numeric else {}
    found = {at: arrays.from_numpy(values, values == values) for at, values in numbers.items()}
    others = [at for at in places.values() if at not in numeric]
    found |= zip(others, block.texts(others, keeps_spaces=True))
    return pa.table({name: found[at] for name, at in places.items()})
