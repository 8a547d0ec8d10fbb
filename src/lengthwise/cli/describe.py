"""Describe a dataset."""

from collections.abc import Iterator

import numpy as np

from lengthwise.base.checks import brief, listed
from lengthwise.cli.terminal import table
from lengthwise.data.column import Column
from lengthwise.data.dataset import Dataset
from lengthwise.data.split import count_distinct

_BARS, _BAR_WIDTH, _SHOWN = 10, 40, 5


def summary(dataset: Dataset) -> Iterator[str]:
    """The columns, and what was left out."""
    yield f"{len(dataset):,} rows"
    yield from table([["  " + name, _kind(column)] for name, column in dataset.by_name.items()], left=2)
    if dataset.settled:
        yield "Read with " + ", ".join(f"{name}={brief(value, 300)}" for name, value in dataset.settled.items())
    yield from (f"Left out: {count:,} {reason}" for reason, count in dataset.left_out.items())
    yield from (f"Skipped: {message}" for message in dataset.skipped[:_SHOWN])
    if len(dataset.skipped) > _SHOWN:
        yield f"The store's manifest.json lists all {len(dataset.skipped):,} that were skipped."


def details(dataset: Dataset, rows: int) -> Iterator[str]:
    """Also the lengths, vocabularies, settings, repeats and first rows."""
    yield from summary(dataset)
    for name, column in dataset.by_name.items():
        lines = [f"{key}: {brief(value, 400)}" for key, value in dataset.settings(name).items()]
        if column.stated.vocab is not None:
            lines.append(f"vocabulary of {len(column.stated.vocab):,}: {listed(column.stated.vocab.tokens, 60)}")
        if column.field.targets:
            lines.append(f"targets marked by: {listed(column.field.targets)}")
        if column.is_sequence and len(column):
            if column.is_encoded:  # Finding its repeats would decode it all.
                lines.append(f"encoded, {dataset.seconds(name).sum() / 3600:,.2f} hours")
            else:
                lines.append(f"repeated rows: {len(column) - count_distinct(column):,}")
            lines += _histogram(column.lengths)
        if lines:
            yield from ["", name, *(f"  {line}" for line in lines)]
    for row in range(min(rows, len(dataset))):
        cells = (f"{name}={_cell(column, row)}" for name, column in dataset.by_name.items())
        if not row:
            yield ""
        yield f"Row {row}: {', '.join(cells)}"


def _kind(column: Column) -> str:
    if not column.is_numeric:
        return str(column.type).replace("large_", "").replace("item: ", "")
    axes = ", ".join(map(str, ("T", *column.shape) if column.is_sequence else column.shape))
    parts = [column.field.kind, f"{column.dtype} ({axes})" if axes else column.dtype, column.field.vocab]
    return ", ".join(str(part) for part in parts if part is not None)


def _histogram(lengths: np.ndarray) -> list[str]:
    low, high, total = int(lengths.min()), int(lengths.max()), int(lengths.sum(dtype=np.int64))
    width = (high - low) // _BARS + 1
    counts = np.bincount((lengths - low) // width).tolist()
    firsts = range(low, high + 1, width)
    bars = [[f"{first:,} to", f"{min(first + width - 1, high):,}", f"{n:,}"] for first, n in zip(firsts, counts)]
    drawn = [f"{line} {'#' * -(-n * _BAR_WIDTH // max(counts))}" for line, n in zip(table(bars, left=0), counts)]
    return [f"lengths {low:,} to {high:,}, mean {total / len(lengths):,.1f}, total {total:,}", *drawn]


def _cell(column: Column, row: int) -> str:
    if column.is_encoded:  # It is not decoded just to show its shape.
        return f"{column.dtype} ({column.lengths[row]},)"
    value = column[row]
    if column.stated.vocab is not None and value is not None:
        return brief(column.stated.vocab.decode(value.argmax() if column.shape else value))
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.shape}" if value.size > 12 else brief(value.tolist())
    return brief(value, 40)
