"""Comma-, tab-, pipe-, semicolon- and space-separated files, parsed by pyarrow."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, reduce
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lengthwise.base import limits
from lengthwise.base.checks import brief
from lengthwise.dataset import arrays
from lengthwise.read.files import Lines
from lengthwise.read.table.dialect import SPACES, Dialect, is_number

_MISSING = r"^(|#?N/A|n/a|NA|NULL|null)$"


@cache
def _records(delimiter: str) -> re.Pattern[bytes]:
    """Matches the longest run of whole records that are well quoted."""
    d = re.escape(delimiter)
    if delimiter in ",;":  # a quote in the middle of a cell is just a quote
        quoted = rf'(?<![^{d}\n])"(?:[^"]++|"")*+" *+(?=[{d}\n])|(?<=[^{d}\n])"'
    else:  # here a cell that seems to span both lines and separators is two stray quotes
        quoted = rf'(?<![^{d}\n])"(?:(?:[^"\n]++|"")*+"|(?:[^"{d}]++|"")*+")(?=[{d}\n])'
    return re.compile(rf'(?:(?:[^"\n]++|{quoted})*+\n)*+'.encode())


def whole_records(blocks: Iterable[Lines], delimiter: str) -> Iterator[Lines]:
    """The blocks, cut so that none ends inside a quoted cell."""
    held: Lines | None = None
    for block in blocks:
        block = block if held is None else held._replace(data=held.data + block.data)
        data, held = block.data, None
        end = _records(delimiter).match(data).end() if b'"' in data else len(data)  # type: ignore[union-attr]
        if end < len(data):
            held = Lines(block.path, block.first + data.count(b"\n", 0, end), data[end:])
        if end:
            yield block._replace(data=data[:end])
        if held and (len(held.data) > limits.LINE_BYTES or not _may_close(held.data, delimiter)):
            break
    if held:
        raise BadQuote(
            f"{held.where(0)}: a cell opens with a quote that does not close at its end. Close it, or pass "
            "quoted=False (--no-quoted) if quotes in this file are plain text."
        )


def _may_close(data: bytes, delimiter: str) -> bool:
    return _records(delimiter).match(data + b'"\n').end() > 0 or delimiter in ",;"  # type: ignore[union-attr]


def _is_float(text: str) -> bool:
    return is_number(text) and text.isascii() and "," not in text


class BadQuote(ValueError):
    pass


@dataclass(frozen=True)
class DelimitedBlock:
    """Whole records, not yet parsed. Rows in which every cell is blank do not count."""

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
        if self.quoted and b'"' in data:  # keep only the line ends of quoted cells, as another byte
            cell = re.compile(rb'(?<![^%s\n])"((?:[^"]++|"")*+)"' % re.escape(delimiter))
            data = cell.sub(lambda found: b"\r" * found[1].count(b"\n") + b"x" * bool(found[1].strip()), data)
        line = 0
        for record in data.split(b"\n"):
            if record.replace(delimiter, b"").decode().strip():
                yield line, record.count(delimiter) + 1
            line += 1 + record.count(b"\r")

    def _data(self) -> bytes:
        data = self.lines.data
        if self.dialect.delimiter != SPACES:
            return data
        data = data.replace(b"\t", b" ")
        while b"  " in data:
            data = data.replace(b"  ", b" ")
        return data.replace(b" \n", b"\n").replace(b"\n ", b"\n").removeprefix(b" ")

    def _parse(self, types: dict[int, pa.DataType]) -> list[pa.Array]:
        """The given columns as the given types. Blank rows may still be among them."""
        dialect, data = self.dialect, self._data()
        blank = ' \t"' + dialect.delimiter
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=list(map(str, range(dialect.width)))
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char='"' if self.quoted else False,
                newlines_in_values=self.quoted,
                invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types={str(at): kind for at, kind in types.items()},
                include_columns=list(map(str, types)),
                decimal_point="," if dialect.decimal_comma else ".",
            ),
        )
        return [arrays.whole_array(column) for column in table.columns]

    def texts(self, columns: Sequence[int]) -> list[pa.Array]:
        """The cells of some columns, without the spaces around them."""
        try:
            cells = self._parse(dict.fromkeys(range(self.dialect.width), pa.large_string()))
        except pa.ArrowInvalid:
            line, width = next((row for row in self._rows() if row[1] != self.dialect.width), (0, 0))
            raise ValueError(
                f"{self.lines.where(line)}: the row has {width} cells, and the table has {self.dialect.width}. "
                f"Quote cells that hold {self.dialect.delimiter!r}, or name the right separator with `delimiter`."
            ) from None
        chosen = [pc.utf8_trim_whitespace(cells[at]) for at in columns]
        if not arrays.to_numpy(pc.binary_length(chosen[0])).all():
            filled = reduce(pc.add, (pc.binary_length(pc.utf8_trim_whitespace(cell)) for cell in cells))
            chosen = [column.filter(filled.cast(pa.bool_())) for column in chosen]
        return chosen

    def cells(self, types: dict[int, pa.DataType]) -> list[pa.Array]:
        """Some columns as numbers or text. Empty cells are missing values; whole numbers may turn out floats."""
        with suppress(pa.ArrowInvalid):
            columns = self._parse(types)
            if not all(column.null_count or column.type == pa.large_string() for column in columns):
                return columns  # so there is no blank row
        texts = self.texts(list(types))
        comma = self.dialect.decimal_comma or not any(pc.any(pc.match_substring(each, ".")).as_py() for each in texts)
        return [
            each if kind == each.type else self._numbers(each, at, kind, comma)
            for each, (at, kind) in zip(texts, types.items())
        ]

    def _numbers(self, given: pa.Array, column: int, kind: pa.DataType, comma: bool) -> pa.Array:
        texts = pc.if_else(pc.match_substring_regex(given, _MISSING), None, given)
        texts = pc.replace_substring(pc.utf8_ltrim(texts, "+"), "\u2212", "-")
        if comma:
            texts = pc.replace_substring(pc.replace_substring(texts, ".", "?"), ",", ".")
        for each in (kind, pa.float64()):
            with suppress(pa.ArrowInvalid):
                return texts.cast(each)
        row = next(row for row, text in enumerate(texts.to_pylist()) if text is not None and not _is_float(text))
        name = self.dialect.names[column] if self.dialect.names else column
        raise ValueError(
            f"{self.where(row)}: {brief(given[row].as_py())} in column {name!r} is not a plain number with a decimal "
            f"{'comma' if comma and self.dialect.decimal_comma else 'point'}. Fix the cell, or remove the row."
        )

    def labels(self, column: int) -> list[Any]:
        return [cell or None for cell in self.texts([column])[0].to_pylist()]

    def values(self) -> list[dict[Any, Any]]:
        """The rows, keyed by position."""
        columns = self.texts(range(self.dialect.width))
        return [dict(enumerate(row)) for row in zip(*(column.to_pylist() for column in columns))]
