"""Settle from its first lines how a delimited file is laid out, or say which two readings it has."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from lengthwise.base.checks import listed
from lengthwise.formats.faults import Ambiguous

SPACES = " "  # As a delimiter, this is any run of spaces or tabs.
MISSING = r"^(|#?N/A|n/a|NA|NULL|null|None|\?)$"  # In a column of numbers.
DATE_OR_TIME = re.compile(r"\d:\d\d|^\d{4}-\d\d-\d\d$")
GROUPING = r"[ '\x{a0}\x{202f}\x{2019}](\d{3})"  # Marks between thousands, which no one takes for a decimal point.
_DELIMITERS = ("\t", "|", ";", ",")
_SAMPLE_LINES = 40
_SIGN = "[-+\u2212]?"
_DIGITS = "(\\d{1,3}([ '\u00a0\u202f\u2019]\\d{3})+|\\d+)"
NUMBER = rf"{_SIGN}(({_DIGITS}[.,]?\d*|[.,]\d+)(e{_SIGN}\d+)?|nan|inf)"  # In either letter case.
_NUMBER = re.compile(NUMBER, re.IGNORECASE)
_THOUSANDS = re.compile(rf"{_SIGN}[1-9]\d{{0,2}},\d{{3}}")
_HEADER_WORDS = {"text", "sentence", "name", "word", "label", "id", "title", "source", "target", "prompt", "path"}
_Rows = list[list[str]]


class TableOptions(NamedTuple):
    """What settles an ambiguous table. With None, it is worked out from the file."""

    encoding: str = "utf-8"
    delimiter: str | None = None
    header: bool | None = None
    quoted: bool | None = None
    decimal: Literal[".", ","] | None = None


@dataclass(frozen=True, eq=False)
class Dialect:
    names: tuple[str, ...]  # Empty if there is no header.
    width: int
    sample: tuple[tuple[str, ...], ...]  # The first rows.
    delimiter: str = ","
    skip: int = 0  # The lines before the first row.
    above: int = 0  # Those of them that are neither the header nor blank.
    decimal: str | None = None  # None if the first rows do not show it.
    terminated: bool = False  # Each line ends in a semicolon, which is not the delimiter.


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A column name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold()) or name.strip()


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def class_name(cell: str) -> str:
    """A cell as a label, in which "3", "3.0" and "3.000e+00" are one."""
    cell = cell.strip()
    if (
        re.fullmatch(r"-?\d{1,15}[.,]\d+(e[-+]?\d\d?)?", cell)
        and (number := float(cell.replace(",", "."))).is_integer()
    ):
        return str(int(number))
    return cell


def split(line: str, delimiter: str) -> list[str]:
    if delimiter == SPACES:
        return line.split()
    cells = line.split(delimiter)
    if '"' in line:
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=delimiter, strict=True))
    return [cell.strip() for cell in cells]


def sniff(path: str, data: bytes, expect: Collection[str], numeric: bool, options: TableOptions) -> Dialect | None:
    """The dialect of a file that starts with `data`, or None if it is blank.

    `expect` are names that mark the header. In a `numeric` table, the rows start where the numbers do.
    """
    lines, delimiter = _sample(data), options.delimiter
    if lines and (told := re.fullmatch(r'"?sep=(.)"?', next(iter(lines.values())), re.IGNORECASE)):
        delimiter, lines = delimiter or told[1], dict(list(lines.items())[1:])
    only_at_the_end = sum(line.rstrip().find(";") == len(line.rstrip()) - 1 for line in lines.values())
    terminated = numeric and delimiter != ";" and 2 * only_at_the_end > len(lines)
    if terminated:
        lines = {at: line.rstrip().removesuffix(";") for at, line in lines.items()}
    if not lines:
        return None
    wanted = set(map(plain, expect))
    if delimiter is None:
        delimiter = _among_numbers(list(lines.values())) if numeric else _among_text(path, list(lines.values()), wanted)
    by_line = {at: row for at, line in lines.items() if any(row := split(line, delimiter))}
    places, rows = list(by_line), list(by_line.values())
    if not rows:
        return None
    head, start = _numeric_start(rows) if numeric else _text_start(path, rows, places, wanted, options.header)
    if numeric and options.header not in (None, head is not None):
        head, start = (start, start + 1) if options.header else (None, head or 0)
    names = () if head is None else tuple(rows[head])
    body = rows[start:]
    width = len(names or body[0])
    trailing = sum(len(row) == width + 1 and not row[-1] for row in body)
    if names and trailing > sum(len(row) == width for row in body):  # Only the rows end in a separator.
        names, width = (*names, ""), width + 1
    skip = places[start] if head is None else places[start - 1] + 1
    decimal = options.decimal or (decimal_of(path, [cell for row in body for cell in row]) if numeric else None)
    above = start - (head is not None)
    return Dialect(names, width, tuple(map(tuple, body)), delimiter, skip, above, decimal, terminated)


def _sample(data: bytes) -> dict[int, str]:
    """The first lines that are not blank, by their numbers; in a long preamble of comments, more."""
    lines = {}
    counted = start = number = 0
    while counted < _SAMPLE_LINES and (end := data.find(b"\n", start)) >= 0:
        if (line := data[start:end].decode()).strip():
            lines[number] = line
            counted += not line.startswith("#") or number > 1000
        start, number = end + 1, number + 1
    return lines


def decimal_of(path: str, cells: list[str]) -> str | None:
    """The decimal mark that some cells show."""
    commas = [cell for cell in cells if "," in cell and is_number(cell)]
    may_be_thousands = all(map(_THOUSANDS.fullmatch, commas))
    if may_be_thousands and any("." in cell and is_number(cell) for cell in cells):
        return "."
    if not commas:
        return None
    if may_be_thousands:
        raise Ambiguous(
            f"{path}: the comma in {commas[0]!r} may be a decimal mark, or set off thousands. Pass decimal=',' "
            "(--decimal ,) for the first, or decimal='.' for the second."
        )
    return ","


def _evenness(rows: _Rows) -> float:
    """The share of rows that have the usual number of cells, if that is over one."""
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0) / len(rows)


def _among_numbers(lines: list[str]) -> str:
    """The delimiter that leaves numbers in even rows. Commas come late, since they may be decimal marks."""

    def merit(delimiter: str) -> tuple[bool, float]:
        rows = [split(line, delimiter) for line in lines]
        return any(map(is_number, rows[-1])), _evenness(rows)

    return max((*_DELIMITERS, SPACES), key=merit)


def _among_text(path: str, lines: list[str], wanted: set[str]) -> str:
    tables = {each: [split(line, each) for line in lines] for each in _DELIMITERS}
    heads = {
        each: next((row for row in rows if wanted.intersection(map(plain, row))), []) for each, rows in tables.items()
    }
    if any(len(head) > 1 for head in heads.values()):
        return max(tables, key=lambda each: (len(heads[each]) > 1, _evenness(tables[each])))
    if any(heads.values()):  # A table of one column is best served by the delimiter that its cells hold least.
        return min(tables, key=lambda each: _evenness(tables[each]))
    best = max(map(_evenness, tables.values()))
    fitting = [each for each, rows in tables.items() if _evenness(rows) == best]
    # Prose has no tabs, and puts a space after its commas and semicolons.
    unlike_prose = [each for each in fitting if each in "\t|" or not any(f"{each} " in line for line in lines)]
    fitting = unlike_prose or fitting
    if len(fitting) > 1 and best and fitting[0] != "\t":
        readings = " or ".join(listed(tables[each][-1], 4) for each in fitting[:2])
        raise Ambiguous(
            f"{path}: a row may be {readings}. Pass delimiter={fitting[0]!r} or delimiter={fitting[1]!r} (--delimiter)."
        )
    return fitting[0]


def _numeric_start(rows: _Rows) -> tuple[int | None, int]:
    """The header, if any, and the first row of numbers. Titles and a row of units are passed over."""
    counts = [sum(map(is_number, row)) for row in rows]
    numbered = rows[0][not rows[0][0] :]  # pandas heads columns that have no names 0, 1, 2 and so on.
    is_numbered = len(numbered) > 1 and numbered == list(map(str, range(len(numbered))))
    if not any(counts) or (is_numbered and len(rows) > 1 and all("." in cell for cell in rows[1][1:])):
        return 0, 1
    width = Counter(len(row) for row, count in zip(rows[::-1], counts[::-1]) if count).most_common(1)[0][0]
    full = [at for at, row in enumerate(rows) if len(row) == width or len(row) + 1 == width > 2]
    numbers = [at for at in full if counts[at]]
    last = rows[numbers[-1]]
    # "Rate,100" above the header is not a row: the header is the last thing before the numbers go on.
    begun = next((at for at in numbers if _starts_as_data(rows[at], last)), numbers[-1])
    words = [at for at in full if at < begun and _may_head(rows[at], last)]
    if not words:
        return None, numbers[0]

    def merit(at: int) -> tuple[int, bool, int]:
        return len(set(filter(None, rows[at]))), at + 1 not in words or at - 1 not in words, -at

    return max(words, key=merit), words[-1] + 1


def _may_head(row: list[str], last: list[str]) -> bool:
    """Whether a row has names where `last` has numbers. They may count on from a name, as in "date,0,1,OT"."""
    names = [cell for cell, below in zip(row, last) if is_number(below) and not re.match(MISSING, cell)]
    if names[:3] in (["0", "1", "2"], ["1", "2", "3"]) and not is_number(row[0]):
        return any("." in cell for cell in last[1:])
    return bool(names) and 2 * sum(map(bool, row)) >= len(last) and not any(map(is_number, row))


def _starts_as_data(row: list[str], last: list[str]) -> bool:
    return is_number(row[0]) or row[0] == last[0] or all(DATE_OR_TIME.search(each[0]) for each in (row, last))


def _text_start(
    path: str, rows: _Rows, places: list[int], wanted: set[str], header: bool | None
) -> tuple[int | None, int]:
    """The header, if any, and the first row."""
    if header is False:
        return None, 0
    width = Counter(map(len, rows[::-1])).most_common(1)[0][0]
    found = [len(wanted.intersection(map(plain, row))) for row in rows]
    if any(found):
        head = max(range(len(rows)), key=lambda at: (found[at] > 0, len(rows[at]) >= width - 1, found[at], -at))
        above = rows[head - 1]
        if head and places[head - 1] + 1 == places[head] and len(above) == width and all(above) and not header:
            raise Ambiguous(
                f"{path}, line {places[head] + 1}: this may be the header under a title, or a row like those above. "
                "Pass header=True (--header) to leave those out, or header=False (--no-header) and a column's position."
            )
        return head, head + 1
    at = next((at for at, row in enumerate(rows) if len(row) == width and 2 * sum(map(bool, row)) > width), 0)
    if header or _is_header(path, rows[at], [row for row in rows[at + 1 :] if len(row) == width]):
        return at, at + 1
    return None, 0


def _is_header(path: str, first: list[str], below: _Rows) -> bool:
    """Whether the first row of a table names its columns, which are chosen by position."""
    columns = [(name, cells) for name, *cells in zip(first, *below) if name]
    if any(map(is_number, first)):
        return False
    for name, cells in columns:
        if any(cells) and all(map(is_number, filter(None, cells))):
            return not re.fullmatch(r"n/?a|null|none|[?-]", name, re.IGNORECASE)
    if any(_is_like_data(name, cells) for name, cells in columns):
        return False
    if _HEADER_WORDS.intersection(map(plain, first)):
        return True
    is_word_over_phrases = " " not in first[0] and all(" " in row[0] for row in below)
    if not below or (len(first) == 1 and not is_word_over_phrases):
        return False
    raise Ambiguous(
        f"{path}: its first row, {listed(first, 5)}, may be the header or a row. Pass header=True (--header) or "
        "header=False (--no-header)."
    )


def _is_like_data(cell: str, below: list[str]) -> bool:
    """A sentence, a file's name, or a value that comes again, if only with other digits."""
    if cell.count(" ") > 3 or re.search(r"[.!。]$|\.\w{2,4}$", cell):
        return True
    return re.sub(r"\d+", "0", cell) in {re.sub(r"\d+", "0", each) for each in below}
