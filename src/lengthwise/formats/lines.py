"""Read a text file as blocks of whole lines."""

import codecs
import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lengthwise.base import limits
from lengthwise.formats import kinds
from lengthwise.formats.files import unpacked

BLOCK_CHARS = 1 << 20


class Lines(NamedTuple):
    """Whole lines of a file, as UTF-8 with a line feed after each."""

    path: str
    first: int  # The number of the first line, from 1.
    data: bytes
    unit: str = "line"  # What each stands for in the file.

    def where(self, line: int) -> str:
        return f"{self.path}, {self.unit} {self.first + line}"


def line_blocks(
    path: str | Path, encoding: str = "utf-8", size: int = BLOCK_CHARS, newline: str | None = None
) -> Iterator[Lines]:
    """A text file in blocks of whole lines, without a byte-order mark. By default, every kind of line end counts."""
    try:
        codecs.lookup(encoding)
    except LookupError:
        raise ValueError(f"There is no encoding {encoding!r}. Common ones are 'utf-8' and 'cp1252'.") from None
    # A byte that does not decode becomes a character that does not encode, whose line can then be told.
    with io.TextIOWrapper(unpacked(path), encoding, "surrogateescape", newline) as file:
        line = 1
        try:
            text = file.read(size).removeprefix("\ufeff") or file.read(size)
            while text:
                rest = file.readline(limits.LINE_BYTES)
                if len(rest) == limits.LINE_BYTES:
                    line += text.count("\n")
                    raise ValueError(f"{path}, line {line}: it is over the limit of {len(rest) >> 20} MiB. Split it.")
                text += rest
                data = (text if text.endswith("\n") else text + "\n").encode()
                if (nul := data.find(0)) >= 0:
                    raise _not_text(path, line + data.count(b"\n", 0, nul), encoding, " (it holds a NUL byte)")
                yield Lines(str(path), line, data)
                text = file.read(size)
                line += count_lines(data) if text else 0
        except UnicodeError as error:
            before = error.object[: error.start] if isinstance(error, UnicodeEncodeError) else ""
            raise _not_text(path, line + before.count("\n"), encoding) from None


def count_lines(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10))  # This is several times as fast as bytes.count.


def numbered_lines(path: str | Path, encoding: str = "utf-8") -> Iterator[tuple[str, str]]:
    """Where each line that is not blank stands, and its stripped text."""
    for block in line_blocks(path, encoding, BLOCK_CHARS // 16):  # Some callers want only the first lines.
        for at, line in enumerate(block.data.decode().split("\n")):
            if line := line.strip():
                yield block.where(at), line


def _not_text(path: str | Path, line: int, encoding: str, detail: str = "") -> ValueError:
    return ValueError(
        kinds.foreign(path, takes_text=True)
        or f"{path}, line {line}: this is not {encoding} text{detail}. Save the file as UTF-8, or name its "
        "encoding, as in encoding='cp1252' or 'utf-16' (--encoding)."
    )
