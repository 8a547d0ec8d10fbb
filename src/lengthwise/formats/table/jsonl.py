"""JSON Lines, parsed by pyarrow."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

import pyarrow as pa
import pyarrow.json

from lengthwise.base.aliases import Json
from lengthwise.base.checks import brief
from lengthwise.data import arrays
from lengthwise.formats.lines import Lines

_DEPTH = 8


@dataclass(frozen=True)
class JsonBlock:
    lines: Lines
    names: tuple[str, ...] = ()

    def _lines(self) -> Iterator[tuple[int, bytes]]:
        return ((at, line) for at, line in enumerate(self.lines.data.split(b"\n")) if line.strip())

    def where(self, row: int) -> str:
        return next(islice(self.places(), row, None), self.lines.path)

    def places(self) -> Iterator[str]:
        return (self.lines.where(at) for at, _ in self._lines())

    def placed_lines(self) -> Iterator[tuple[str, bytes]]:
        return ((self.lines.where(at), line) for at, line in self._lines())

    def values(self, most: int | None = None) -> list[dict[str, Json]]:
        """The rows, with whatever keys and types each has. A key of a nested object reads as "outer.inner"."""
        rows = []
        for at, line in islice(self._lines(), most):
            try:
                row = json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise ValueError(f"{self.lines.where(at)}: not JSON ({cause}). Give one object a line.") from None
            if not isinstance(row, dict):
                raise ValueError(f"{self.lines.where(at)}: {brief(row)} is not a JSON object.")
            rows.append(flat(row) if line.count(b"{") > 1 else row)
        return rows

    def labels(self, column: int) -> list[Json]:
        return [row.get(self.names[column]) for row in self.values()]

    def texts(self, columns: Sequence[int], keeps_spaces: bool = True) -> list[pa.Array]:
        names = [self.names[at] for at in columns]
        data = self.lines.data
        with suppress(pa.ArrowInvalid):
            table = pyarrow.json.read_json(
                pa.BufferReader(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(
                    explicit_schema=pa.schema(dict.fromkeys(names, pa.large_string())),
                    unexpected_field_behavior="ignore",
                ),
            )
            table.validate(full=True)
            if not any(table[name].null_count for name in names):
                return [arrays.whole_array(table[name]) for name in names]
        rows = self.values()  # pyarrow does not say on which line, and refuses the NaN that Python writes
        for row, found in enumerate(rows):
            for name in names:
                value = found.get(name)
                if isinstance(value, list) and value and isinstance(value[0], dict):
                    raise ValueError(
                        f"{self.where(row)}: {name!r} is a list of messages, so this is a file of chats. Read it "
                        "with `read_chat`."
                    )
                if not isinstance(value, str):
                    what = brief(value) if name in found else "missing"
                    raise ValueError(f"{self.where(row)}: {name!r} is {what}, not text. Fix or remove the row.")
        return [arrays.strings([row[name] for row in rows]) for name in names]


def flat(row: dict[str, Json], prefix: str = "") -> dict[str, Json]:
    found: dict[str, Json] = {}
    for key, value in row.items():
        deeper = isinstance(value, dict) and prefix.count(".") < _DEPTH
        found |= flat(value, f"{prefix}{key}.") if deeper else {prefix + key: value}
    return found


def json_lines(blocks: Iterator[Lines]) -> Iterator[Lines]:
    """The blocks as they are or, if the file is one JSON array, a line for each of its elements."""
    for first in blocks:
        if re.match(rb"\s*\[", first.data):
            yield _from_array(chain([first], blocks))
        else:
            yield first
            yield from blocks


def _from_array(blocks: Iterator[Lines]) -> Lines:
    found = list(blocks)
    try:
        rows = json.loads(b"".join(block.data for block in found))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{found[0].path}: not a JSON array, nor one JSON object a line ({error}).") from None
    rows = [{"text": row} if isinstance(row, str) else row for row in rows]
    return Lines(found[0].path, 1, "".join(json.dumps(row) + "\n" for row in rows).encode(), "record")
