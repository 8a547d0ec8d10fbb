"""Tables and arrays that hold one whole series in each row, as those of the UCR archive and UCI HAR do."""

from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from lengthwise.base.checks import listed
from lengthwise.data import arrays
from lengthwise.formats.faults import Ambiguous, Faults
from lengthwise.formats.lines import numbered_lines
from lengthwise.formats.table.dialect import class_name
from lengthwise.formats.table.numbers import CODED, joined
from lengthwise.formats.table.table import NameOrPosition, Table
from lengthwise.formats.traces import series_lines
from lengthwise.formats.traces.sheets import Sheet, Source, arrays_in, name_of
from lengthwise.formats.traces.stream import Cuts, Series
from lengthwise.formats.traces.tables import TableReader

_START_SERIES = 1000  # These settle the channels, and whether a column looks like classes.


def series_in(source: Source, in_rows: bool, tables: TableReader, faults: Faults, only_start: bool) -> Series | None:
    """None unless a table is said to have them `in_rows`, or an array has three axes."""
    label, most = tables.label, _START_SERIES if only_start else None
    column = None if label is False or isinstance(label, Path) else label
    named = arrays_in(source) or {}
    axes = {array.ndim for array in named.values()}
    if not in_rows and 3 not in axes:
        return None
    if 3 in axes or ("" not in named and max(axes, default=0) > 1):
        values, labels = _of_arrays(name_of(source), named, column, tables.time)
        found = _of_one_length(name_of(source), values[:most], labels[:most])
    else:
        table = tables.open(source)
        at = None if column is None else table.find(column)
        if isinstance(table, Table):
            found = series_lines.series_of(table, at, tables, faults, most)
        else:
            values, labels = _of_sheet(table, at)
            found = _of_one_length(name_of(source), values[:most], labels[:most])
        faults.settle(**{name: readings[0] for name, readings in table.notes.settled.items()})
        if label is None:
            _refuse_unnamed_classes(name_of(source), found)
    if not isinstance(label, Path):
        return found
    labels = [class_name(line) for _, line in islice(numbered_lines(label, tables.options.encoding), most)]
    if len(labels) != (count := len(found.cuts.lengths)):
        raise ValueError(f"{name_of(source)} has {count:,} series, and {label} has {len(labels):,} labels.")
    return found._replace(cuts=found.cuts._replace(labels=labels))


def _of_one_length(path: str, values: np.ndarray, labels: list[str | None]) -> Series:
    """From (series, samples, channels)."""
    count, length, channels = values.shape
    copied = np.array(values, np.float32, order="C").reshape(count * length, channels)
    return Series(copied.T, Cuts(np.full(count, length), labels, [f"{path}, row {at}" for at in range(count)]), {})


def _of_sheet(sheet: Sheet, label: int | None) -> tuple[np.ndarray, list[str | None]]:
    types = {at: CODED if at == label else pa.float32() for at in range(sheet.width)}
    cells = joined(sheet.path, list(sheet.cells(types)))
    if not (samples := [cells[at] for at in types if at != label]):
        raise ValueError(f"{sheet.path} has no column besides its labels.")
    values = np.array(samples, np.float32).T[:, :, None]
    return values, [None] * len(values) if label is None else list(map(class_name, cells[label].to_pylist()))  # type: ignore[union-attr]


def _of_arrays(
    path: str, named: dict[str, np.ndarray], label: NameOrPosition | None, time: NameOrPosition | None
) -> tuple[np.ndarray, list[str | None]]:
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
    values = values[:, :, None] if values.ndim == 2 else values.swapaxes(1, 2 if time == 2 else 1)
    name_of_class = cache(lambda value: class_name(str(value)))
    labels: list[str | None] = [None] * len(values)
    if label is not None:
        labels = list(map(name_of_class, named[str(label)].ravel()))
    if len(labels) != len(values):
        raise ValueError(f"{path} has {len(values):,} series, and {len(labels):,} labels in {label!r}.")
    return values, labels


def _refuse_unnamed_classes(path: str, found: Series) -> None:
    """The archives put each series' class before it, or after it."""
    first = np.split(found.values[0], arrays.starts_of(found.cuts.lengths[:_START_SERIES])[1:])[:-1]
    rows = [row for row, place in zip(first, found.cuts.places) if len(row) > 2 and place not in found.faults]
    if not rows or all((row[1:-1] == np.rint(row[1:-1])).all() for row in rows):
        return
    for at in (0, len(rows[0]) - 1):
        ends = np.array([row[0 if at == 0 else -1] for row in rows])
        if (ends == np.rint(ends)).all() and ends.any():
            raise Ambiguous(
                f"{path}: column {at} holds only whole numbers, so it may be a class. Pass label={at} (--label {at}), "
                "or label=False (--no-labels) if it is a sample."
            )
