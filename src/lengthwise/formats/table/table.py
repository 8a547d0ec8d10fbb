"""Open a table of any kind, find its columns, and hand out its rows in blocks."""

import re
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path

from lengthwise.base.checks import brief, listed, one_of
from lengthwise.data.notes import Notes
from lengthwise.formats.faults import Ambiguous
from lengthwise.formats.files import suffix
from lengthwise.formats.lines import BLOCK_CHARS, Lines, count_lines, line_blocks
from lengthwise.formats.table.delimited import BadQuote, DelimitedBlock, quoted_cell, whole_records
from lengthwise.formats.table.dialect import SPACES, Dialect, TableOptions, plain, sniff
from lengthwise.formats.table.jsonl import JsonBlock, json_lines

Block = DelimitedBlock | JsonBlock
NameOrPosition = str | int
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
DELIMITED_SUFFIXES = (".csv", ".tsv", ".psv")
SUFFIXES = (*DELIMITED_SUFFIXES, *JSON_SUFFIXES)


class Header:
    """The columns of a table, in a file or in memory."""

    is_json = False  # Its rows are dicts by name.

    def __init__(self, path: str | Path, dialect: Dialect) -> None:
        self.path, self.dialect = path, dialect
        self.names, self.width = dialect.names, dialect.width
        self.notes = Notes()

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
        if self.names or not self.dialect.sample:
            return f"Its columns are {listed(self.names)}."
        return f"Its first row is {listed(self.dialect.sample[0])}. Give a position, counted from 0."


class Table(Header):
    """A file of rows. `expect` are names that mark its header; `numeric` says that the rows are numbers.

    `known` remembers dialects by their header line, which saves most of the time on many small files.
    """

    def __init__(
        self,
        path: str | Path,
        options: TableOptions,
        expect: Collection[str] = (),
        numeric: bool = False,
        block_chars: int = BLOCK_CHARS,
        known: dict[bytes, Dialect] | None = None,
    ) -> None:
        self._path, self._size, self._options = str(path), block_chars, _checked(options)
        self._rest = self._read()
        self._first = next(self._rest, Lines(self._path, 1, b""))
        data = self._first.data
        self.is_json = bool(data.strip()) and (suffix(path) in JSON_SUFFIXES or bool(re.match(rb'\s*\{\s*"', data)))
        if self.is_json:
            self._rest = json_lines(chain([self._first], self._rest))
            self._first = next(self._rest)
            names = tuple({key: None for row in JsonBlock(self._first).values(100) for key in row})
            super().__init__(path, Dialect(names, len(names), ()))
            return
        known, line = {} if known is None else known, data[: data.find(b"\n")]
        dialect = known.get(line) or sniff(self._path, data, expect, numeric, self._options)
        if dialect is None:
            raise ValueError(f"{path} is empty.")
        if dialect.names and dialect.skip == 1 and dialect.sample and dialect.decimal:
            known[line] = dialect
        super().__init__(path, dialect)
        self.notes.left_out["lines above the table"] = dialect.above
        self.notes.settle(delimiter=dialect.delimiter, header=bool(dialect.names))
        if dialect.decimal:
            self.notes.settle(decimal=dialect.decimal)

    def _read(self) -> Iterator[Lines]:
        return line_blocks(self._path, self._options.encoding, self._size)

    def _body(self, blocks: Iterator[Lines]) -> Iterator[Lines]:
        """The lines below the header, given all blocks but the first."""
        first, skip = self._first, self.dialect.skip
        start = 0
        for _ in range(skip):
            start = first.data.find(b"\n", start) + 1
        lines = chain([first._replace(first=first.first + skip, data=first.data[start:])], blocks)
        return (block for block in lines if block.data)

    def blocks(self) -> Iterator[Block]:
        """The rows below the header. This can be called once."""
        if self.is_json:
            return (JsonBlock(block, self.names) for block in self._body(self._rest) if not block.data.isspace())
        return self.delimited_blocks()

    def delimited_blocks(self) -> Iterator[DelimitedBlock]:
        quoted = self._is_quoted() if self._options.quoted is None else self._options.quoted
        self.notes.settle(quoted=quoted)
        lines = whole_records(self._body(self._rest), self.dialect.delimiter) if quoted else self._body(self._rest)
        return (DelimitedBlock(block, self.dialect, quoted) for block in lines if not block.data.isspace())

    def where(self, row: int) -> str:
        """The place of a row, found by reading the file again."""
        self._rest = islice(self._read(), 1, None)
        return next(islice((place for block in self.blocks() for place in block.places()), row, None))

    def _is_quoted(self) -> bool:
        """Tab- and pipe-separated corpora often hold bare quotes, so there quoting must be right, and have a reason."""
        delimiter = self.dialect.delimiter
        if delimiter in ",;" + SPACES:
            return delimiter != SPACES
        quoted_cells = quoted_cell(delimiter)
        needs_quotes = re.compile(rb'[",\n%s]' % re.escape(delimiter.encode()))  # Spreadsheets quote commas too.
        example, is_meant = None, False
        try:
            for block in whole_records(self._body(islice(self._read(), 1, None)), delimiter):
                if not is_meant and b'"' in block.data and (cells := quoted_cells.findall(block.data)):
                    example = cells[0]
                    is_meant = len(cells) >= count_lines(block.data) or any(map(needs_quotes.search, cells))
        except BadQuote:
            return False
        if example is not None and not is_meant:
            raise Ambiguous(
                f"{self.path}: the quotes around {brief(example.decode())} may enclose a cell, or be part of its text. "
                "Pass quoted=True (--quoted) or quoted=False (--no-quoted)."
            )
        return is_meant


def _checked(options: TableOptions) -> TableOptions:
    one_of("decimal", options.decimal, (".", ",", None))
    delimiter = "\t" if options.delimiter == "\\t" else options.delimiter
    if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii()):
        raise ValueError(f"delimiter must be one ASCII character, got {delimiter!r}")
    return options._replace(delimiter=delimiter)
