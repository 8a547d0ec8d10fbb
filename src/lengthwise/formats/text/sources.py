"""Cut text files into tasks, each of which gives some columns of strings."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.base.checks import listed
from lengthwise.data import arrays
from lengthwise.formats import files
from lengthwise.formats.lines import BLOCK_BYTES, Lines, line_blocks
from lengthwise.formats.table.table import Block, NameOrPosition, Table, TableOptions
from lengthwise.formats.vocabs import Where


class Texts(NamedTuple):
    columns: dict[str, pa.Array]
    where: Where
    left_out: dict[str, int]
    labels: Sequence[object] | None = None


class Source(Protocol):
    def texts(self) -> Texts: ...


def _split_lines(data: bytes) -> pa.Array:
    """The lines, without their ends and trailing spaces."""
    ends = np.flatnonzero(np.frombuffer(b"\n" + data, np.uint8) == 10)
    return pc.utf8_rtrim_whitespace(arrays.binaries(data, ends, pa.large_string()))


@dataclass(frozen=True)
class _Lines:
    blocks: list[Lines]
    separator: str | None

    def texts(self) -> Texts:
        data = b"".join(block.data for block in self.blocks)
        if self.separator is None:
            items = _split_lines(data)
        else:
            items = pc.utf8_ltrim_whitespace(_split_lines(data.replace(self.separator.encode(), b"\n")))
        filled = np.diff(arrays.offsets_of(items)) > 0
        kept = items if filled.all() else items.filter(arrays.from_numpy(filled))
        return Texts({"text": kept}, partial(self._where, filled), {"blank lines": len(items) - len(kept)})

    def _where(self, filled: np.ndarray, row: int) -> str:
        item = int(np.flatnonzero(filled)[row])
        end = re.compile(re.escape((self.separator or "\n").encode()) + b"|\n")
        for block in self.blocks:
            if item < len(ends := end.findall(block.data)):
                break
            item -= len(ends)
        return block.where(b"".join(ends[:item]).count(b"\n"))


def listed_lines(blocks: Iterator[Lines], separator: str | None) -> Iterator[Source]:
    """Tiny files share a task, which costs more than any of them."""
    some, size = [], 0
    for block in blocks:
        some.append(block)
        size += len(block.data)
        if size >= BLOCK_BYTES // 2:
            yield _Lines(some, separator)
            some, size = [], 0
    if some:
        yield _Lines(some, separator)


@dataclass(frozen=True)
class _Cells:
    block: Block
    columns: dict[str, int]
    label: int | None
    left_out: dict[str, int]

    def texts(self) -> Texts:
        cells = self.block.texts(list(self.columns.values()))
        labels = None if self.label is None else self.block.labels(self.label)
        return Texts(dict(zip(self.columns, cells)), self.block.where, self.left_out, labels)


def cells(file: Path, column: object, label: NameOrPosition | None, options: TableOptions) -> Iterator[Source]:
    if isinstance(column, Mapping):
        wanted = dict(column)
    elif isinstance(column, Sequence) and not isinstance(column, str):
        wanted = {str(each): each for each in column}
    else:
        wanted = {"text": "text" if column is None else column}
    if not wanted or (label is not None and "label" in wanted):
        raise ValueError(f"Give at least one text column, and none named 'label' beside `label`: {listed(wanted)}")
    table = Table(file, [each for each in [*wanted.values(), label] if isinstance(each, str)], options=options)
    if column is None and not table.matches("text"):
        if table.width > 1:
            raise ValueError(f"{file} is a table: choose its text with `column` (--column). {table.describe()}")
        wanted = {"text": 0}
    columns = {name: table.find(each) for name, each in wanted.items()}
    label = None if label is None else table.find(label)
    left_out = table.left_out
    for block in table.blocks():
        yield _Cells(block, columns, label, left_out)
        left_out = {}


def aligned(sides: dict[str, list[Path]], encoding: str) -> Iterator[Source]:
    """Blocks of as many lines from each side."""
    streams = {
        name: (_split_lines(block.data) for file in paths for block in line_blocks(file, encoding, one_kind=True))
        for name, paths in sides.items()
    }
    held = dict.fromkeys(sides, arrays.strings([]))
    source, line = " and ".join(files.named(paths) for paths in sides.values()), 1
    while True:
        held = {name: lines if len(lines) else next(streams[name], lines) for name, lines in held.items()}
        count = min(map(len, held.values()))
        if not count:
            break
        yield _Pairs({name: lines[:count] for name, lines in held.items()}, Lines(source, line, b""))
        held = {name: lines[count:] for name, lines in held.items()}
        line += count
    for name, lines in held.items():
        if any(len(arrays.bytes_of(rest)[0]) for rest in (lines, *streams[name])):
            raise ValueError(f"{source} are not aligned: {name!r} goes on after line {line - 1}, where another ends.")


@dataclass(frozen=True)
class _Pairs:
    columns: dict[str, pa.Array]
    place: Lines

    def texts(self) -> Texts:
        rows = np.flatnonzero(sum(np.diff(arrays.offsets_of(lines)) for lines in self.columns.values()))
        kept = {name: lines.take(arrays.from_numpy(rows)) for name, lines in self.columns.items()}
        blank = len(next(iter(self.columns.values()))) - len(rows)
        return Texts(kept, lambda row: self.place.where(rows[row]), {"blank lines": blank})
