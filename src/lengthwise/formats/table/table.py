"""Open a table of any kind, find its columns, and hand out its rows in blocks."""

import re
from collections import deque
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from lengthwise.base.checks import brief, listed
from lengthwise.formats.files import suffix
from lengthwise.formats.lines import BLOCK_BYTES, Lines, line_blocks
from lengthwise.formats.table.delimited import BadQuote, DelimitedBlock, whole_records
from lengthwise.formats.table.dialect import SPACES, Dialect, plain, sniff
from lengthwise.formats.table.jsonl import JsonBlock, from_array

Block = DelimitedBlock | JsonBlock
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SUFFIXES = (".csv", ".tsv", ".psv", *JSON_SUFFIXES)
NameOrPosition = str | int


class TableOptions(NamedTuple):
    """What settles an ambiguous table. With None, it is worked out from the file."""

    encoding: str = "utf-8"
    delimiter: str | None = None
    header: bool | None = None
    quoted: bool | None = None


class Table:
    """A file of rows. `expect` are names that mark its header; `numeric` says that the rows are numbers.

    `known` remembers dialects by their header line, which saves most of the time on many small files.
    """

    def __init__(
        self,
        path: str | Path,
        expect: Collection[str] = (),
        numeric: bool = False,
        block_bytes: int = BLOCK_BYTES,
        known: dict[bytes, Dialect] | None = None,
        options: TableOptions = TableOptions(),  # noqa: B008 (It is a tuple.)
    ) -> None:
        self.path, self._size = path, block_bytes
        self._encoding, self._quoted = options.encoding, options.quoted
        delimiter = "\t" if options.delimiter == "\\t" else options.delimiter
        if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii()):
            raise ValueError(f"delimiter must be one ASCII character, got {delimiter!r}")
        self._rest = self._read()
        self._first = next(self._rest, Lines(str(path), 1, b""))
        self.dialect: Dialect | None = None
        data = self._first.data
        if data and not data.isspace() and (suffix(path) in JSON_SUFFIXES or re.match(rb'\s*\{\s*"', data)):
            if re.match(rb"\s*\[", data):
                self._first = from_array(chain([self._first], self._rest))
            self.names = tuple({key: None for row in JsonBlock(self._first).values(100) for key in row})
        else:
            known, line = {} if known is None else known, data[: data.find(b"\n")]
            self.dialect = known.get(line) or sniff(data, expect, numeric, delimiter, options.header)
            if self.dialect is None:
                raise ValueError(f"{path} is empty.")
            self.names = self.dialect.names or ()
            if self.names and self.dialect.skip == 1 and self.dialect.sample:
                known[line] = self.dialect
        self.width = self.dialect.width if self.dialect else len(self.names)
        self.left_out = {"lines above the table": self.dialect.above} if self.dialect and self.dialect.above else {}

    def _read(self) -> Iterator[Lines]:
        return line_blocks(self.path, self._encoding, self._size)

    def _read_again(self) -> Iterator[Lines]:
        """All blocks but the first."""
        return islice(self._read(), 1, None)

    def matches(self, name: str) -> list[int]:
        """The columns of this name; failing that, those that differ from it only in case and spacing."""
        exact = [at for at, each in enumerate(self.names) if each == name]
        return exact or [at for at, each in enumerate(self.names) if plain(each) == plain(name)]

    def find(self, column: NameOrPosition) -> int:
        """The position of the column with this name or position."""
        if not isinstance(column, str):
            if not 0 <= column < self.width:
                raise ValueError(f"{self.path} has no column {column}: it has {self.width}, counted from 0.")
            return column
        found = self.matches(column)
        if len(found) > 1:
            raise ValueError(f"{self.path} has {len(found)} columns {column!r}. Give a position: {listed(found)}.")
        if not found:
            raise ValueError(f"{self.path} has no column {brief(column)}. {self.describe()}")
        return found[0]

    def describe(self) -> str:
        if self.names or not self.dialect:
            return f"Its columns are {listed(self.names)}."
        return f"Its first row is {listed(self.dialect.sample[0])}. Give a position, counted from 0."

    def _body(self, blocks: Iterator[Lines]) -> Iterator[Lines]:
        first = self._first
        skip = self.dialect.skip if self.dialect else 0
        start = 0
        for _ in range(skip):
            start = first.data.find(b"\n", start) + 1
        return chain([Lines(first.path, first.first + skip, first.data[start:])], blocks)

    def blocks(self) -> Iterator[Block]:
        """The rows below the header. This can be called once."""
        if self.dialect is not None:
            return self.delimited_blocks()
        return (
            JsonBlock(block, self.names) for block in self._body(self._rest) if block.data and not block.data.isspace()
        )

    def delimited_blocks(self) -> Iterator[DelimitedBlock]:
        assert self.dialect is not None
        dialect, lines = self.dialect, self._body(self._rest)
        quoted = self._is_quoted(dialect.delimiter) if self._quoted is None else self._quoted
        lines = whole_records(lines, dialect.delimiter) if quoted else lines
        return (DelimitedBlock(block, dialect, quoted) for block in lines if block.data and not block.data.isspace())

    def where(self, row: int) -> str:
        """The place of a row, found by reading the file again."""
        self._rest = self._read_again()
        return next(islice((place for block in self.blocks() for place in block.places()), row, None))

    def _is_quoted(self, delimiter: str) -> bool:
        """Tab- and pipe-separated corpora often hold bare quotes, so there quoting must be right throughout."""
        if delimiter in ",;" + SPACES:
            return delimiter != SPACES
        try:
            deque(whole_records(self._body(self._read_again()), delimiter), maxlen=0)
        except BadQuote:
            return False
        return True
