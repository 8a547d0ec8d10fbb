"""Tables and arrays that hold one whole series in each row, as those of the UCR archive and UCI HAR do."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.base.checks import listed
from lengthwise.data import arrays
from lengthwise.data.notes import Notes
from lengthwise.formats.faults import Ambiguous, Faults
from lengthwise.formats.lines import Lines, line_blocks, numbered_lines
from lengthwise.formats.table.dialect import SPACES, Dialect, class_name, is_number, split
from lengthwise.formats.table.numbers import CODED, joined, numbers_of
from lengthwise.formats.table.table import NameOrPosition, Table
from lengthwise.formats.traces.sheets import Sheet, Source, arrays_in, name_of
from lengthwise.formats.traces.tables import TableReader

_START_SERIES = 1000  # These settle the channels, and whether a column looks like classes.
_BLOCK_CHARS = 1 << 18
_APART = "\0"  # It stands between cells, since no text file holds it.


class Series(NamedTuple):
    values: np.ndarray | ValueError  # (channels, samples), with NaN for what is missing; or why there are none.
    label: str | None
    where: str

    def numbers(self) -> np.ndarray:
        if isinstance(self.values, ValueError):
            raise self.values
        return self.values


def series_in(
    source: Source, in_rows: bool, tables: TableReader, faults: Faults, only_start: bool
) -> list[Series] | None:
    """None unless a table is said to have them `in_rows`, or an array has three axes."""
    label, most = tables.label, _START_SERIES if only_start else None
    column = None if label is False or isinstance(label, Path) else label
    named = arrays_in(source) or {}
    axes = {array.ndim for array in named.values()}
    if not in_rows and 3 not in axes:
        return None
    if 3 in axes or ("" not in named and max(axes, default=0) > 1):
        found = list(islice(_of_arrays(name_of(source), named, column, tables.time), most))
    else:
        table = tables.open(source)
        at = None if column is None else table.find(column)
        each = _of_lines(table, at, tables, faults) if isinstance(table, Table) else _of_sheet(table, at)
        found = list(islice(each, most))
        faults.settle(**{name: readings[0] for name, readings in table.notes.settled.items()})
        if label is None:
            _refuse_unnamed_classes(name_of(source), found)
    if not isinstance(label, Path):
        return found
    labels = [class_name(line) for _, line in islice(numbered_lines(label, tables.options.encoding), most)]
    if len(labels) != len(found):
        raise ValueError(f"{name_of(source)} has {len(found):,} series, and {label} has {len(labels):,} labels.")
    return [series._replace(label=name) for series, name in zip(found, labels)]


def _of_lines(table: Table, label: int | None, tables: TableReader, notes: Notes) -> Iterator[Series]:
    """Lines may differ in length, so they are split here and not as a table."""
    dialect = table.dialect
    others = [0] if dialect.names[:1] == ("",) else []  # pandas writes its row numbers first, under no name.
    others += [] if label is None else [label]
    for block in line_blocks(table.path, tables.options.encoding, _BLOCK_CHARS):
        lines = dict(_lines_of(block, dialect, notes))
        cells, offsets = arrays.steps_of(_cells_of(list(lines.values())))
        are_samples = np.ones(len(cells), bool)
        for at in others:
            are_samples[(offsets[:-1] + at)[np.diff(offsets) > at]] = False
        samples = pc.utf8_trim_whitespace(cells.filter(arrays.from_numpy(are_samples)))
        found = _numbers(samples, arrays.starts_of(are_samples)[offsets].tolist(), dialect.decimal, list(lines))
        for (where, line), values in zip(lines.items(), found):
            name = None if label is None else class_name("".join(line.split(_APART, label + 1)[label : label + 1]))
            yield Series(values, name, where)


def _lines_of(block: Lines, dialect: Dialect, notes: Notes) -> Iterator[tuple[str, str]]:
    """The place and the cells of each line that holds a series."""
    for at, line in enumerate(block.data.decode().split("\n")):
        line = line.rstrip().removesuffix(";") if dialect.terminated else line.rstrip()
        if line and block.first + at <= dialect.skip:
            # Without a header, a line above the table is a title only if it is no series, which may just be shorter.
            cells = split(line, dialect.delimiter) or [""]
            is_title = not is_number(cells[0]) and sum(map(is_number, cells)) < 2
            notes.left_out["lines above the table"] += is_title and not dialect.names
            if is_title or dialect.names:
                continue
        is_plain = dialect.delimiter != SPACES and '"' not in line
        line = line.replace(dialect.delimiter, _APART) if is_plain else _APART.join(split(line, dialect.delimiter))
        if line.strip(f"{_APART} \t"):
            yield block.where(at), line


def _cells_of(lines: list[str]) -> pa.Array:
    return pc.split_pattern(arrays.strings(lines), _APART).cast(pa.large_list(pa.large_string()))


def _numbers(
    cells: pa.Array, offsets: list[int], decimal: str | None, places: list[str]
) -> list[np.ndarray | ValueError]:
    """The values of each line. They are parsed together, and apart only if one is bad."""
    try:
        values = _floats(cells, decimal, places)
    except ValueError as error:
        if len(places) == 1:
            return [error]
        spans = zip(places, pairwise(offsets))
        return [_numbers(cells[start:stop], [0, stop - start], decimal, [where])[0] for where, (start, stop) in spans]
    return [values[None, start:stop] for start, stop in pairwise(offsets)]


def _floats(cells: pa.Array, decimal: str | None, places: list[str]) -> np.ndarray:
    with suppress(pa.ArrowInvalid):
        if decimal != ",":
            return arrays.to_numpy(cells.cast(pa.float32()))
    return np.asarray(numbers_of(cells, pa.float32(), decimal, lambda _: places[0], None), np.float32)


def _of_sheet(sheet: Sheet, label: int | None) -> Iterator[Series]:
    types = {at: CODED if at == label else pa.float32() for at in range(sheet.width)}
    cells = joined(sheet.path, list(sheet.cells(types)))
    values = np.array([cells[at] for at in types if at != label], np.float32).T
    names = [None] * len(values) if label is None else list(map(class_name, cells[label].to_pylist()))  # type: ignore[union-attr]
    return (Series(row[None], name, sheet.where(at)) for at, (row, name) in enumerate(zip(values, names)))


def _of_arrays(
    path: str, named: dict[str, np.ndarray], label: NameOrPosition | None, time: NameOrPosition | None
) -> Iterator[Series]:
    if label is not None and label not in named:
        raise ValueError(f"{path} has no array {label!r} of labels. Its arrays are {listed(named)}.")
    candidates = [name for name, array in named.items() if array.ndim > 1 and name != label]
    if len(candidates) != 1:
        raise Ambiguous(f"Any of {listed(candidates)} in {path} may hold the series. Load it, and give a dict of one.")
    values = named[candidates[0]]
    if values.ndim > 3 or values.dtype.kind not in "biuf":
        raise ValueError(f"{path} holds {values.dtype} of shape {values.shape}, which are not series of numbers.")
    if values.ndim == 3 and time not in (1, 2) and values.shape[1] <= values.shape[2]:
        raise Ambiguous(
            f"{path} has the shape {values.shape}, which may be (series, channels, time) or (series, time, channels). "
            "Pass time=2 (--time 2) for the first, or time=1 for the second."
        )
    values = values[:, None] if values.ndim == 2 else values.swapaxes(1, 2 if time != 2 else 1)
    name_of_class = cache(lambda value: class_name(str(value)))
    labels = [None] * len(values) if label is None else list(map(name_of_class, named[str(label)].ravel()))
    if len(labels) != len(values):
        raise ValueError(f"{path} has {len(values):,} series, and {len(labels):,} labels in {label!r}.")
    rows = zip(np.asarray(values), labels)
    return (Series(np.array(row, np.float32), name, f"{path}, row {at}") for at, (row, name) in enumerate(rows))


def _refuse_unnamed_classes(path: str, found: list[Series]) -> None:
    """The archives put each series' class before it, or after it."""
    rows = [
        series.values[0]
        for series in found[:_START_SERIES]
        if isinstance(series.values, np.ndarray) and series.values.size > 2
    ]
    if not rows or all((row[1:-1] == np.rint(row[1:-1])).all() for row in rows):
        return
    for at in (0, len(rows[0]) - 1):
        ends = np.array([row[0 if at == 0 else -1] for row in rows])
        if (ends == np.rint(ends)).all() and ends.any():
            raise Ambiguous(
                f"{path}: column {at} holds only whole numbers, so it may be a class. Pass label={at} (--label {at}), "
                "or label=False (--no-labels) if it is a sample."
            )
