"""Work out from its first lines how a delimited file is laid out."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

SPACES = " "  # as a delimiter: any run of spaces or tabs
_DELIMITERS = ("\t", "|", ";", ",")  # on a tie, the one that is rarer in prose wins
_SAMPLE_LINES = 40
MISSING = r"^(|#?N/A|n/a|NA|NULL|null|None|\?)$"  # in a column of numbers
DATE_OR_TIME = re.compile(r"\d:\d\d")
_SIGN = "[-+\u2212]?"
_NUMBER = re.compile(rf"{_SIGN}((\d+[.,]?\d*|[.,]\d+)(e{_SIGN}\d+)?|nan|inf)", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(rf"{_SIGN}\d*,\d+([eE]{_SIGN}\d+)?")
_HEADER_WORDS = {"text", "sentence", "name", "word", "label", "id", "title", "source", "target", "prompt", "path"}


@dataclass(frozen=True, eq=False)
class Dialect:
    delimiter: str
    width: int
    names: tuple[str, ...] | None  # None if there is no header
    skip: int  # the lines before the first row
    above: int  # those of them that are neither the header nor blank
    decimal_comma: bool
    sample: tuple[tuple[str, ...], ...]  # the first rows


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A column name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold()) or name.strip()


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def split(line: str, delimiter: str) -> list[str]:
    if delimiter == SPACES:
        return line.split()
    cells = line.split(delimiter)
    if '"' in line:
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=delimiter, strict=True))
    return [cell.strip() for cell in cells]


def sniff(
    data: bytes, expect: Collection[str], numeric: bool, delimiter: str | None, header: bool | None
) -> Dialect | None:
    """The dialect of a file that starts with `data`, or None if it is blank.

    `expect` are names that mark the header. In a `numeric` table, the rows start where the numbers do.
    """
    lines = _sample(data)
    if lines and (told := re.fullmatch(r'"?sep=(.)"?', lines[0][1], re.IGNORECASE)):
        delimiter, lines = delimiter or told[1], lines[1:]
    if not lines:
        return None
    wanted = set(map(plain, expect))
    candidates = [delimiter] if delimiter else [*_DELIMITERS, SPACES] if numeric else list(_DELIMITERS)
    tables = {each: [(at, split(line, each)) for at, line in lines] for each in candidates}
    delimiter = max(tables, key=lambda each: _score([row for _, row in tables[each]], wanted, numeric))
    rows = [(at, row) for at, row in tables[delimiter] if any(row)]
    if not rows:
        return None
    cells = [row for _, row in rows]
    head, start = _numeric_start(cells) if numeric else _text_start(cells, wanted)
    if header is not None and header != (head is not None):
        head, start = (start, start + 1) if header else (None, head or 0)
    names = None if head is None else tuple(cells[head])
    body = cells[start:]
    width = len(names or body[0])
    trailing = sum(len(row) == width + 1 and not row[-1] for row in body)
    if names and trailing > sum(len(row) == width for row in body):  # only the rows end in a separator
        names, width = (*names, ""), width + 1
    skip = rows[start][0] if head is None else rows[start - 1][0] + 1
    comma = numeric and any(_DECIMAL_COMMA.fullmatch(cell) for row in body for cell in row)
    return Dialect(delimiter, width, names, skip, start - (head is not None), comma, tuple(map(tuple, body)))


def _sample(data: bytes) -> list[tuple[int, str]]:
    """The first lines that are not blank, with their numbers; in a long preamble of comments, more."""
    lines: list[tuple[int, str]] = []
    counted = start = number = 0
    while counted < _SAMPLE_LINES and (end := data.find(b"\n", start)) >= 0:
        if (line := data[start:end].decode()).strip():
            lines.append((number, line))
            counted += not line.startswith("#") or number > 1000
        start, number = end + 1, number + 1
    return lines


def _score(rows: list[list[str]], wanted: set[str], numeric: bool) -> tuple[float, ...]:
    """How well a delimiter explains the lines."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    even = max(widths.values(), default=0) / len(rows)
    if numeric:
        cells = [cell for cell in rows[-1] if cell]
        return sum(map(is_number, cells)) > 0, even
    head = next((row for row in rows if wanted.intersection(map(plain, row))), None) if wanted else None
    # A table of one column is best served by the delimiter that its cells hold least.
    return (True, False, -even) if head and len(head) == 1 else (bool(head), bool(head), even)


def _numeric_start(rows: list[list[str]]) -> tuple[int | None, int]:
    """The header, if any, and the first row of numbers. Titles and a row of units are passed over."""
    counts = [sum(map(is_number, row)) for row in rows]
    numbered = rows[0][not rows[0][0] :]  # pandas heads columns that have no names 0, 1, 2, ...
    if (
        len(numbered) > 1
        and numbered == list(map(str, range(len(numbered))))
        and rows[1:]
        and all("." in cell for cell in rows[1][1:])
    ):
        return 0, 1
    width = Counter(len(row) for row, count in zip(rows[::-1], counts[::-1]) if count).most_common(1)
    if not width:
        return 0, 1
    full = [at for at, row in enumerate(rows) if len(row) == width[0][0] or len(row) + 1 == width[0][0] > 2]
    numbers = [at for at in full if counts[at]]
    places = [at for at, cell in enumerate(rows[numbers[-1]]) if is_number(cell)]
    # "Rate,100" above the header is not a row: the header is the last thing before the numbers go on.
    begun = next((at for at in numbers if _starts_as_data(rows[at], rows[numbers[-1]])), numbers[-1])
    words = [at for at in full if at < begun and not counts[at] and sum(map(bool, rows[at])) * 2 >= width[0][0]]
    words = [at for at in words if not all(re.match(MISSING, cell) for p in places for cell in rows[at][p : p + 1])]
    if not words:
        return None, numbers[0]
    head = max(
        words, key=lambda at: (len(set(filter(None, rows[at]))), at + 1 not in words or at - 1 not in words, -at)
    )
    return head, words[-1] + 1


def _starts_as_data(row: list[str], last: list[str]) -> bool:
    return is_number(row[0]) or row[0] == last[0] or all(DATE_OR_TIME.search(each[0]) for each in (row, last))


def _text_start(rows: list[list[str]], wanted: set[str]) -> tuple[int | None, int]:
    found = [len(wanted.intersection(map(plain, row))) for row in rows]
    if any(found):
        widest = Counter(map(len, rows)).most_common(1)[0][0]
        head = max(range(len(rows)), key=lambda at: (found[at] > 0, len(rows[at]) >= widest - 1, found[at], -at))
        return head, head + 1
    width = Counter(map(len, rows[::-1])).most_common(1)[0][0]
    at = next((at for at, row in enumerate(rows) if len(row) == width and sum(map(bool, row)) * 2 > width), 0)
    first, below = rows[at], [row for row in rows[at + 1 :] if len(row) == width]
    over_numbers = any(
        name.lower() not in ("", "n/a", "na", "null", "none", "?", "-")
        and any(cells)
        and all(map(is_number, filter(None, cells)))
        for name, *cells in zip(first, *below)
    )
    if not any(map(is_number, first)) and (over_numbers or _HEADER_WORDS.intersection(map(plain, first))):
        return at, at + 1
    return None, 0
