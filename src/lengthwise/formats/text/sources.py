"""Cut text files into tasks, each of which gives some columns of strings."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.base import limits
from lengthwise.base.checks import listed
from lengthwise.data import arrays
from lengthwise.data.notes import Notes
from lengthwise.formats import files
from lengthwise.formats.lines import BLOCK_CHARS, Lines, line_blocks
from lengthwise.formats.table.dialect import TableOptions
from lengthwise.formats.table.table import Block, NameOrPosition, Table
from lengthwise.formats.vocabs import Where

_LEADING_BLANK_LINES = re.compile(r"(?:\s*\n)?")


class Texts(NamedTuple):
    columns: dict[str, pa.Array]
    where: Where
    notes: Notes
    labels: Sequence[object] | None = None


class Source(Protocol):
    def texts(self) -> Texts: ...


def _blank(count: int) -> Notes:
    return Notes(Counter({"blank lines": count}))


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
        return Texts({"text": kept}, partial(self._where, filled), _blank(len(items) - len(kept)))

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
        if size >= BLOCK_CHARS // 2:
            yield _Lines(some, separator)
            some, size = [], 0
    if some:
        yield _Lines(some, separator)


@dataclass(frozen=True)
class _Cells:
    block: Block
    columns: dict[str, int]
    label: int | None
    notes: Notes

    def texts(self) -> Texts:
        cells = self.block.texts(list(self.columns.values()), keeps_spaces=True)
        labels = None if self.label is None else self.block.labels(self.label)
        return Texts(dict(zip(self.columns, cells)), self.block.where, self.notes, labels)


def cells(file: Path, column: object, label: NameOrPosition | None, options: TableOptions) -> Iterator[Source]:
    if isinstance(column, Mapping):
        wanted = dict(column)
    elif isinstance(column, Sequence) and not isinstance(column, str):
        wanted = {str(each): each for each in column}
    else:
        wanted = {"text": "text" if column is None else column}
    if not wanted or (label is not None and "label" in wanted):
        raise ValueError(f"Give at least one text column, and none named 'label' beside `label`: {listed(wanted)}")
    expected = [each for each in [*wanted.values(), label] if isinstance(each, str)]
    table = Table(file, options, expected)
    if column is None and not table.matches("text"):
        if table.is_json and (chats := [name for name in table.names if name in ("messages", "conversations")]):
            next(table.blocks()).texts([table.find(chats[0])])  # This raises, and says what they are.
        if table.width > 1:
            raise ValueError(f"{file} is a table: choose its text with `column` (--column). {table.describe()}")
        wanted = {"text": 0}
    columns = {name: table.find(each) for name, each in wanted.items()}
    label = None if label is None else table.find(label)
    notes = table.notes
    for block in table.blocks():
        yield _Cells(block, columns, label, notes)
        notes = Notes()


@dataclass(frozen=True)
class _Passages:
    rows: list[str]
    places: list[str]
    notes: Notes

    def texts(self) -> Texts:
        return Texts({"text": arrays.strings(self.rows)}, self.places.__getitem__, self.notes)


def passages(paths: list[Path], encoding: str, separator: str | None) -> Iterator[Source]:
    """Rows of several lines: whole files, or their parts between separators. Blank lines around a row are not in it."""
    task, size = _Passages([], [], Notes()), 0
    for path in paths:
        for line, text in _parts(path, encoding, separator):
            start = _LEADING_BLANK_LINES.match(text).end()  # type: ignore[union-attr]
            if not (row := text[start:].rstrip()):
                task.notes.left_out["blank files" if separator is None else "blank rows"] += 1
                continue
            task.rows.append(row)
            task.places.append(f"{path}, line {line + text.count(chr(10), 0, start)}")
            size += len(row)
            if size >= BLOCK_CHARS:
                yield task
                task, size = _Passages([], [], Notes()), 0
    yield task


def _parts(path: Path, encoding: str, separator: str | None) -> Iterator[tuple[int, str]]:
    """The number of the first line of each part, and its text."""
    ends = re.compile(r"(\n\s*\n)" if separator == "\n\n" else f"({re.escape(separator)})") if separator else None
    held, line = "", 1
    for block in line_blocks(path, encoding):
        held += block.data.decode()
        *done, held = ends.split(held) if ends else [held]
        for text, end in zip(done[::2], done[1::2]):
            if text or line > 1:
                yield line, text
            line += text.count("\n") + end.count("\n")
        if len(held) > limits.LINE_BYTES:
            raise ValueError(f"{path}, line {line}: this row is over the limit of {limits.LINE_BYTES >> 20} MiB.")
    if held.strip() or ends is None:
        yield line, held


def _aligned_lines(paths: list[Path], encoding: str) -> Iterator[pa.Array]:
    """In a file that has line feeds, a stray carriage return must not shift the lines."""
    for path in paths:
        has_line_feeds = b"\n" in next(files.chunks(path, BLOCK_CHARS), b"")
        for block in line_blocks(path, encoding, newline="\n" if has_line_feeds else None):
            yield _split_lines(block.data)


def aligned(sides: dict[str, list[Path]], encoding: str) -> Iterator[Source]:
    """Blocks of as many lines from each side."""
    streams = {name: _aligned_lines(paths, encoding) for name, paths in sides.items()}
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
        return Texts(kept, lambda row: self.place.where(rows[row]), _blank(blank))
