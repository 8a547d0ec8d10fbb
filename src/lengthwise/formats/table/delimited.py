"""Comma-, tab-, pipe-, semicolon- and space-separated files, parsed by pyarrow."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lengthwise.base import limits
from lengthwise.data import arrays
from lengthwise.formats.lines import Lines
from lengthwise.formats.table.dialect import SPACES, Dialect, class_name, is_number, split


@cache
def _well_quoted(delimiter: str) -> re.Pattern[bytes]:
    """Matches up to the first quote that neither opens a well-closed cell nor is plain text."""
    d = re.escape(delimiter)
    if delimiter in ",;":  # a quote in the middle of a cell is just a quote
        quoted = rf'(?<![^{d}\n])"[^"]*+(?:""[^"]*+)*+" *+(?=[{d}\n])|(?<=[^{d}\n])"'
    else:  # here a cell that seems to span both lines and separators is two stray quotes
        quoted = rf'(?<![^{d}\n])"(?:(?:[^"\n]++|"")*+"|(?:[^"{d}]++|"")*+")(?=[{d}\n])'
    return re.compile(rf'[^"]*+(?:(?:{quoted})[^"]*+)*+'.encode())


@cache
def quoted_cell(delimiter: str) -> re.Pattern[bytes]:
    return re.compile(rb'(?<![^%s\n])"((?:[^"]++|"")*+)"' % re.escape(delimiter.encode()))


def _whole_records(data: bytes, delimiter: str) -> int:
    """The bytes of the records before the first that is not well quoted, or not yet whole."""
    end = len(data)
    while b'"' in data and (good := _well_quoted(delimiter).match(data, 0, end).end()) < end:  # type: ignore[union-attr]
        end = data.rfind(b"\n", 0, good) + 1
    return end


def whole_records(blocks: Iterable[Lines], delimiter: str) -> Iterator[Lines]:
    """The blocks, cut so that none ends inside a quoted cell."""
    held: Lines | None = None
    for block in blocks:
        block = block if held is None else held._replace(data=held.data + block.data)
        data, held = block.data, None
        end = _whole_records(data, delimiter)
        if end < len(data):
            held = Lines(block.path, block.first + data.count(b"\n", 0, end), data[end:])
        if end:
            yield block._replace(data=data[:end])
        if held and (len(held.data) > limits.LINE_BYTES or not _whole_records(held.data + b'"\n', delimiter)):
            break
    if held:
        raise BadQuote(
            f"{held.where(0)}: a cell opens with a quote that does not close at its end. Close it, or pass "
            "quoted=False (--no-quoted) if quotes in this file are plain text."
        )


def _shielded(cell: re.Match[bytes]) -> bytes:
    return b'"\0' + cell[1] + b'\0"' if cell[1].strip() not in (cell[1], b"") else cell[0]


class BadQuote(ValueError):
    pass


@dataclass(frozen=True)
class DelimitedBlock:
    """Whole records, not yet parsed. Rows that are blank, or that repeat the header, do not count."""

    lines: Lines
    dialect: Dialect
    quoted: bool

    def where(self, row: int) -> str:
        return next(islice(self.places(), row, None))

    def places(self) -> Iterator[str]:
        return (self.lines.where(line) for line, _ in self._rows())

    def _rows(self) -> Iterator[tuple[int, int]]:
        """The line and the number of cells of each row. pyarrow keeps neither, and messages need them."""
        data, delimiter = self._data(), self.dialect.delimiter.encode()
        lines, header = data.decode().split("\n"), self._header
        if self.quoted and b'"' in data:  # keep only the line ends of quoted cells, as another byte
            cell = quoted_cell(self.dialect.delimiter)
            data = cell.sub(lambda found: b"\r" * found[1].count(b"\n") + (b"x" if found[1].strip() else b""), data)
        line = 0
        for record in data.split(b"\n"):
            text = lines[line]
            is_header = header and header[1] in text and tuple(split(text, self.dialect.delimiter)) == header
            if record.replace(delimiter, b"").decode().strip() and not is_header:
                yield line, record.count(delimiter) + 1
            line += 1 + record.count(b"\r")

    @property
    def _header(self) -> tuple[str, ...]:
        """What files that were joined end to end repeat. A single name, or only numbers, could be a row."""
        names = self.dialect.names
        return names if self.dialect.width > 1 and not all(map(is_number, names)) else ()

    def may_hide_header(self, numeric: list[int]) -> bool:
        """Whether a repeated header could be among the rows, and pass for numbers in these columns."""
        header = self._header
        if not header or not all(not header[at] or is_number(header[at]) for at in numeric):
            return False
        words = (name for name in header if name and not is_number(name))
        sign = next(words, f"\n{self.dialect.delimiter.join(header)}\n")
        return sign.partition('"')[0].encode() in b"\n" + self.lines.data

    def _data(self) -> bytes:
        data = self.lines.data
        if self.dialect.terminated:
            data = re.sub(rb"; *\n", b"\n", data) if b"; " in data else data.replace(b";\n", b"\n")
        if self.dialect.delimiter != SPACES:
            return data
        data = data.replace(b"\t", b" ")
        while b"  " in data:
            data = data.replace(b"  ", b" ")
        return data.replace(b" \n", b"\n").replace(b"\n ", b"\n").removeprefix(b" ")

    def parse(self, types: dict[int, pa.DataType]) -> list[pa.Array]:
        """The given columns as the given types. Blank rows may still be among them."""
        dialect, data = self.dialect, self._data()
        quoted = self.quoted and b'"' in data
        blank = ' \t"' + dialect.delimiter
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=list(map(str, range(dialect.width)))
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char='"' if quoted else False,
                newlines_in_values=quoted,
                invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                null_values=[""],
                column_types={str(at): kind for at, kind in types.items()},
                include_columns=list(map(str, types)),
                decimal_point=dialect.decimal or ".",
            ),
        )
        return [arrays.whole_array(column) for column in table.columns]

    def texts(self, columns: Sequence[int], keeps_spaces: bool = False) -> list[pa.Array]:
        """The cells of some columns, without the spaces around them. If it `keeps_spaces`, those inside quotes stay."""
        if not columns:
            return []
        if keeps_spaces and self.quoted and b'"' in self.lines.data and self._has_spaces_in_quotes():
            # No line holds a NUL, so one can shield each end of a cell while it is trimmed.
            data = quoted_cell(self.dialect.delimiter).sub(_shielded, self.lines.data)
            shielded = replace(self, lines=self.lines._replace(data=data)).texts(columns)
            return [pc.utf8_trim(column, "\0") for column in shielded]
        try:
            cells = self.parse(dict.fromkeys(range(self.dialect.width), pa.large_string()))
        except pa.ArrowInvalid:
            line, width = next((row for row in self._rows() if row[1] != self.dialect.width), (0, 0))
            raise ValueError(
                f"{self.lines.where(line)}: the row has {width} cells, and the table has {self.dialect.width}. "
                f"Quote cells that hold {self.dialect.delimiter!r}, or name the right separator with `delimiter`."
            ) from None
        chosen = [pc.utf8_trim_whitespace(cells[at]) for at in columns]
        names = arrays.strings(list(self._header or [""] * len(cells)))
        sizes = arrays.to_numpy(pc.binary_length(chosen[0]))
        is_shielded = b"\0" in self.lines.data
        if is_shielded or not sizes.all() or pc.any(pc.equal(chosen[0], names[columns[0]])).as_py():
            cells = [pc.utf8_trim_whitespace(pc.utf8_trim(each, "\0 \t") if is_shielded else each) for each in cells]
            filled = reduce(pc.add, map(pc.binary_length, cells)).cast(pa.bool_())
            kept = pc.and_(filled, reduce(pc.or_, map(pc.not_equal, cells, names)))
            chosen = [column.filter(kept) for column in chosen]
        return chosen

    def _has_spaces_in_quotes(self) -> bool:
        data = np.frombuffer(self.lines.data, np.uint8)
        quotes = np.flatnonzero(data == ord('"'))
        # The data ends in a line feed, which so also stands before its first byte.
        before, after = data[quotes - 1], data[quotes + 1]
        edges = [ord(self.dialect.delimiter), ord("\n")]
        opens_on_space = np.isin(before, edges) & (after <= ord(" "))
        closes_on_space = np.isin(after, edges) & (before <= ord(" "))
        return bool((opens_on_space | closes_on_space).any())

    def labels(self, column: int) -> list[str | None]:
        return [class_name(cell) or None for cell in self.texts([column])[0].to_pylist()]

    def values(self) -> list[dict[int, str]]:
        """The rows, keyed by position."""
        columns = self.texts(range(self.dialect.width))
        return [dict(enumerate(row)) for row in zip(*(column.to_pylist() for column in columns))]
