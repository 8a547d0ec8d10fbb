"""Text files with one series a line. Lines may differ in length, so they are not parsed as a table."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.base.threads import on_threads_if_several
from lengthwise.data import arrays
from lengthwise.data.notes import Notes
from lengthwise.formats.lines import Lines, line_blocks
from lengthwise.formats.table.dialect import SPACES, Dialect, class_name, is_number, split
from lengthwise.formats.table.numbers import numbers_of
from lengthwise.formats.table.table import Table
from lengthwise.formats.traces.stream import Cuts, Series
from lengthwise.formats.traces.tables import TableReader

_BLOCK_CHARS = 1 << 19
_APART = "\0"  # It stands between cells, since no text file holds it.


def series_of(table: Table, label: int | None, tables: TableReader, notes: Notes, most: int | None) -> Series:
    """All lines, or the first `most`."""
    blocks = line_blocks(table.path, tables.options.encoding, _BLOCK_CHARS)
    texts = _first(most, (list(_lines_of(block, table.dialect, notes)) for block in blocks))
    parts = list(on_threads_if_several(partial(_parsed, table.dialect, label), texts, tables.threads))
    cuts = Cuts(
        np.concatenate([part.cuts.lengths for part in parts]),
        [name for part in parts for name in part.cuts.labels],
        [place for part in parts for place in part.cuts.places],
    )
    faults = {place: fault for part in parts for place, fault in part.faults.items()}
    return Series(np.concatenate([part.values for part in parts], axis=1), cuts, faults)


def _first(most: int | None, blocks: Iterator[list[tuple[str, str]]]) -> Iterator[list[tuple[str, str]]]:
    for lines in blocks:
        yield lines[:most]
        if most is not None and (most := most - len(lines)) <= 0:
            return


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


def _parsed(dialect: Dialect, label: int | None, lines: list[tuple[str, str]]) -> Series:
    places, texts = [place for place, _ in lines], [text for _, text in lines]
    split_lines = pc.split_pattern(arrays.strings(texts), _APART)
    cells, offsets = arrays.steps_of(split_lines.cast(pa.large_list(pa.large_string())))
    index = 0 if dialect.names[:1] == ("",) else None  # pandas writes its row numbers first, under no name.
    are_samples = np.ones(len(cells), bool)
    for at in {index, label} - {None}:
        are_samples[(offsets[:-1] + at)[np.diff(offsets) > at]] = False
    samples, offsets = cells.filter(arrays.from_numpy(are_samples)), arrays.starts_of(are_samples)[offsets]
    values, faults = _numbers(samples, offsets, dialect.decimal, places)
    labels = [None if label is None else class_name(_cell(text, label)) for text in texts]
    return Series(values[None], Cuts(np.diff(offsets), labels, places), faults)


def _cell(line: str, at: int) -> str:
    return "".join(line.split(_APART, at + 1)[at : at + 1])


def _numbers(
    cells: pa.Array, offsets: np.ndarray, decimal: str | None, places: list[str]
) -> tuple[np.ndarray, dict[str, ValueError]]:
    """The values, and the fault of each bad line. Lines are parsed apart only if there is one."""
    with suppress(ValueError):
        return _floats(cells, decimal, ""), {}
    values, faults = np.full(len(cells), np.nan, np.float32), {}
    for place, (start, stop) in zip(places, pairwise(offsets.tolist())):
        try:
            values[start:stop] = _floats(cells[start:stop], decimal, place)
        except ValueError as error:
            faults[place] = error
    return values, faults


def _floats(cells: pa.Array, decimal: str | None, place: str) -> np.ndarray:
    with suppress(pa.ArrowInvalid):
        if decimal != ",":
            return arrays.to_numpy(cells.cast(pa.float32()))
    cells = pc.utf8_trim_whitespace(cells)
    return np.asarray(numbers_of(cells, pa.float32(), decimal, lambda _: place, None), np.float32)
