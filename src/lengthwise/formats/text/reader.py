"""Read lines of text, or text columns of a table."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.base.checks import listed, whole
from lengthwise.data import arrays
from lengthwise.data.dataset import Dataset, of_arrays
from lengthwise.formats import files
from lengthwise.formats.lines import BLOCK_BYTES, Lines, line_blocks
from lengthwise.formats.runner import RunOptions, run
from lengthwise.formats.table.dialect import is_number
from lengthwise.formats.table.table import SUFFIXES, Block, Table, TableOptions, table_options
from lengthwise.formats.tokenize import Tokenizer, TokenOptions, token_options
from lengthwise.formats.vocabs import Where, label_ids, labels_of

Column = str | int


class TextOptions(RunOptions, TableOptions, TokenOptions, total=False):
    pass


def read_text(
    path: files.Paths | Mapping[str, files.Paths],
    column: Column | Sequence[Column] | Mapping[str, Column] | None = None,
    tokenizer: Any = "char",
    vocab: Any = None,
    *,
    separator: str | None = None,
    label: Column | None = None,
    label_vocab: Any = None,
    min_length: int = 0,
    max_length: int | None = None,
    **options: Unpack[TextOptions],
) -> Dataset:
    """Tokenize text files into the column `text`: one row per line, or per row of a table's `column`.

    Several columns, or a dict of files that are aligned by line, give one column each, with one vocabulary.
    `separator` ends a row as a line end does. `label` is a table column of classes. Blank lines, and rows
    outside `min_length` and `max_length` tokens, are counted in `left_out`.
    """
    settings: dict[str, Any] = dict(options)
    layout = table_options(settings)
    limits = (whole("min_length", min_length, 0), None if max_length is None else whole("max_length", max_length))
    read = partial(
        _read, Tokenizer.of(tokenizer, vocab, **token_options(settings)), labels_of(label_vocab, vocab), *limits
    )
    encoding = layout.get("encoding", "utf-8")
    if separator is not None and (not separator or column is not None or isinstance(path, Mapping)):
        raise ValueError("`separator` splits the lines of a plain list. For the cells of a table, use `delimiter`.")
    if isinstance(path, Mapping):
        sides = {name: files.files_in(each) for name, each in path.items()}
        source = files.named([file for side in sides.values() for file in side])
        return run(read, _aligned(sides, encoding), source=source, **settings)
    paths = files.files_in(path)

    def is_table(file: Path) -> bool:
        if (ending := files.suffix(file)) in (".parquet", ".arrow"):
            raise ValueError(f"{file} is not a text file. Read it with from_arrow(path, text=COLUMN).")
        return column is not None or label is not None or (ending in SUFFIXES and separator is None)

    def tasks() -> Iterator[_Lines | _Cells]:
        for are_tables, some in groupby(paths, is_table):
            if are_tables:
                yield from (task for file in some for task in _cells(file, column, label, layout))
            else:
                yield from _gathered((block for file in some for block in line_blocks(file, encoding)), separator)

    return run(read, tasks(), source=files.named(paths), **settings)


@dataclass
class _Texts:
    columns: dict[str, pa.Array]
    where: Where
    left_out: dict[str, int] = field(default_factory=dict)
    labels: list[Any] | None = None


def _split_lines(data: bytes) -> pa.Array:
    """The lines, without their ends and trailing spaces."""
    ends = np.flatnonzero(np.frombuffer(b"\n" + data, np.uint8) == 10)
    return pc.utf8_rtrim_whitespace(arrays.binaries(data, ends, pa.large_string()))


@dataclass(frozen=True)
class _Lines:
    blocks: list[Lines]
    separator: str | None

    def texts(self) -> _Texts:
        data = b"".join(block.data for block in self.blocks)
        if self.separator is None:
            items = _split_lines(data)
        else:
            items = pc.utf8_ltrim_whitespace(_split_lines(data.replace(self.separator.encode(), b"\n")))
        filled = np.diff(arrays.offsets_of(items)) > 0
        kept = items if filled.all() else items.filter(arrays.from_numpy(filled))
        return _Texts({"text": kept}, partial(self._where, filled), {"blank lines": len(items) - len(kept)})

    def _where(self, filled: np.ndarray, row: int) -> str:
        item = int(np.flatnonzero(filled)[row])
        end = re.compile(re.escape((self.separator or "\n").encode()) + b"|\n")
        for block in self.blocks:
            if item < len(ends := end.findall(block.data)):
                break
            item -= len(ends)
        return block.where(b"".join(ends[:item]).count(b"\n"))


def _gathered(blocks: Iterator[Lines], separator: str | None) -> Iterator[_Lines]:
    """Tiny files share a task, which costs more than any of them."""
    some, size = [], 0
    for block in blocks:
        some.append(block)
        if (size := size + len(block.data)) >= BLOCK_BYTES // 2:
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

    def texts(self) -> _Texts:
        cells = self.block.texts(list(self.columns.values()))
        labels = None if self.label is None else self.block.labels(self.label)
        return _Texts(dict(zip(self.columns, cells)), self.block.where, self.left_out, labels)


def _cells(file: Path, column: Any, label: Column | None, layout: TableOptions) -> Iterator[_Cells]:
    if isinstance(column, Mapping):
        wanted = dict(column)
    elif isinstance(column, Sequence) and not isinstance(column, str):
        wanted = {str(each): each for each in column}
    else:
        wanted = {"text": "text" if column is None else column}
    if not wanted or (label is not None and "label" in wanted):
        raise ValueError(f"Give at least one text column, and none named 'label' beside `label`: {listed(wanted)}")
    table = Table(file, [each for each in [*wanted.values(), label] if isinstance(each, str)], **layout)
    if column is None and not table.matches("text"):
        if table.width > 1:
            raise ValueError(f"{file} is a table: choose its text with `column` (--column). {table.describe()}")
        wanted = {"text": 0}
    columns = {name: table.find(each) for name, each in wanted.items()}
    label, left_out = None if label is None else table.find(label), table.left_out
    for block in table.blocks():
        yield _Cells(block, columns, label, left_out)
        left_out = {}


def _aligned(sides: dict[str, list[Path]], encoding: str) -> Iterator["_Pairs"]:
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
        held, line = {name: lines[count:] for name, lines in held.items()}, line + count
    for name, lines in held.items():
        if any(len(arrays.bytes_of(rest)[0]) for rest in (lines, *streams[name])):
            raise ValueError(f"{source} are not aligned: {name!r} goes on after line {line - 1}, where another ends.")


@dataclass(frozen=True)
class _Pairs:
    columns: dict[str, pa.Array]
    place: Lines

    def texts(self) -> _Texts:
        rows = np.flatnonzero(sum(np.diff(arrays.offsets_of(lines)) for lines in self.columns.values()))
        kept = {name: lines.take(arrays.from_numpy(rows)) for name, lines in self.columns.items()}
        blank = len(next(iter(self.columns.values()))) - len(rows)
        return _Texts(kept, lambda row: self.place.where(rows[row]), {"blank lines": blank})


def _are_scores(labels: tuple[Any, ...]) -> bool:
    return all(is_number(str(label)) for label in labels) and any("." in str(label) for label in labels)


def _read(tokenizer: Tokenizer, label_vocab: Any, least: int, most: int | None, task: Any) -> Dataset:
    texts: _Texts = task.texts()
    ids, vocab = tokenizer(list(texts.columns.values()), texts.where)
    columns: dict[str, Any] = {name: (each, vocab) for name, each in zip(texts.columns, ids)}
    if texts.labels is not None:
        labels, classes = label_ids(texts.labels, label_vocab, texts.where)
        if label_vocab is None and _are_scores(classes.tokens):
            raise ValueError(
                f"{texts.where(0)}: labels such as {listed(classes.tokens, 3)} look like scores, not classes. Keep "
                "them as numbers with from_arrow(table, text=COLUMN), or list the classes in `label_vocab`."
            )
        columns["label"] = arrays.from_numpy(labels), classes
    left_out = dict(texts.left_out)
    if least or most:
        lengths = np.array([np.diff(arrays.offsets_of(each)) for each in ids])
        short = lengths.min(axis=0) < least
        long = (lengths.max(axis=0) > (most or np.inf)) & ~short
        left_out |= {"rows below min_length": short.sum(), "rows above max_length": long.sum()}
        kept = arrays.from_numpy(~(short | long))
        columns = {name: (array.filter(kept), vocab) for name, (array, vocab) in columns.items()}
    return of_arrays(columns, left_out)
