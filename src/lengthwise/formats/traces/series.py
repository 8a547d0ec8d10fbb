"""Tables and arrays that hold one whole series in each row, as those of the UCR archive and UCI HAR do."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lengthwise.base.checks import listed
from lengthwise.data import arrays
from lengthwise.data.notes import Notes
from lengthwise.formats.faults import Ambiguous, Faults
from lengthwise.formats.lines import numbered_lines
from lengthwise.formats.table.dialect import class_name, is_number, split
from lengthwise.formats.table.numbers import CODED, joined, numbers_of
from lengthwise.formats.table.table import NameOrPosition, Table
from lengthwise.formats.traces.sheets import Sheet, Source, arrays_in, name_of
from lengthwise.formats.traces.tables import TableReader


class Series(NamedTuple):
    values: np.ndarray | ValueError  # (channels, samples), with NaN for what is missing; or why there are none.
    label: str | None
    where: str

    def numbers(self) -> np.ndarray:
        if isinstance(self.values, ValueError):
            raise self.values
        return self.values


def holds_series(source: Source) -> bool:
    """An array of three axes does, whatever the options say."""
    return any(array.ndim == 3 for array in (arrays_in(source) or {}).values())


def series_in(source: Source, tables: TableReader, faults: Faults) -> list[Series]:
    label = tables.label
    column = None if label is False or isinstance(label, Path) else label
    named = arrays_in(source)
    if named and (holds_series(source) or "" not in named) and any(array.ndim > 1 for array in named.values()):
        found = list(_of_arrays(name_of(source), named, column, tables.time))
    else:
        table = tables.open(source)
        at = None if column is None else table.find(column)
        found = list(_of_lines(table, at, tables, faults) if isinstance(table, Table) else _of_sheet(table, at))
        faults.settle(**{name: readings[0] for name, readings in table.notes.settled.items()})
        if label is None:
            _refuse_unnamed_classes(name_of(source), found)
    if not isinstance(label, Path):
        return found
    labels = [class_name(line) for _, line in numbered_lines(label, tables.options.encoding)]
    if len(labels) != len(found):
        raise ValueError(f"{name_of(source)} has {len(found):,} series, and {label} has {len(labels):,} labels.")
    return [series._replace(label=name) for series, name in zip(found, labels)]


def _of_lines(table: Table, label: int | None, tables: TableReader, notes: Notes) -> Iterator[Series]:
    """Lines may differ in length, so they are split here and not as a table."""
    dialect = table.dialect
    lines = numbered_lines(table.path, tables.options.encoding)
    has_index = dialect.names[:1] == ("",)  # pandas writes its row numbers first, under no name.
    for where, line in lines:
        cells = split(line.removesuffix(";") if dialect.terminated else line, dialect.delimiter)
        # Without a header, a line above the table is a title only if it is no series, which may just be shorter.
        is_above = int(where.rpartition(" ")[2]) <= dialect.skip
        is_title = is_above and not is_number(cells[0]) and sum(map(is_number, cells)) < 2
        if is_title:
            notes.left_out["lines above the table"] += not dialect.names
        if not any(cells) or is_title or (is_above and dialect.names):
            continue
        name = None if label is None else class_name("".join(cells[label : label + 1]))
        cells = [cell for at, cell in enumerate(cells) if at != label and not (has_index and at == 0)]
        yield Series(_numbers(cells, dialect.decimal, where), name, where)


def _numbers(cells: list[str], decimal: str | None, where: str) -> np.ndarray | ValueError:
    with suppress(ValueError):
        if decimal != ",":
            return np.array([cells], np.float32)
    try:
        return np.array([numbers_of(arrays.strings(cells), pa.float32(), decimal, lambda _: where, None)], np.float32)
    except ValueError as error:
        return error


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
    labels = [None] * len(values) if label is None else [class_name(str(each)) for each in named[str(label)].ravel()]
    if len(labels) != len(values):
        raise ValueError(f"{path} has {len(values):,} series, and {len(labels):,} labels in {label!r}.")
    return (
        Series(np.array(row, np.float32), name, f"{path}, row {at}")
        for at, (row, name) in enumerate(zip(values, labels))
    )


def _refuse_unnamed_classes(path: str, found: list[Series]) -> None:
    """The archives put each series' class before it, or after it."""
    rows = [
        series.values[0] for series in found[:1000] if isinstance(series.values, np.ndarray) and series.values.size > 2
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
