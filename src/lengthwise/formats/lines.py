"""Read a text file as blocks of whole lines."""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lengthwise.base import limits
from lengthwise.formats.files import chunks

BLOCK_BYTES = 1 << 20


class Lines(NamedTuple):
    """Whole lines of a file, as UTF-8 with a line feed after each."""

    path: str
    first: int  # the number of the first line, from 1
    data: bytes

    def where(self, line: int) -> str:
        return f"{self.path}, line {self.first + line}"


def line_blocks(
    path: str | Path, encoding: str = "utf-8", size: int = BLOCK_BYTES, one_kind: bool = False
) -> Iterator[Lines]:
    """A text file in blocks of whole lines, whatever its line ends, and without a byte-order mark.

    With `one_kind`, a lone carriage return ends a line only in a file that starts without line feeds.
    """
    try:
        codec = codecs.lookup(encoding).name
    except LookupError:
        raise ValueError(f"There is no encoding {encoding!r}. Common ones are 'utf-8' and 'cp1252'.") from None
    source = chunks(path, size)
    source = source if codec == "utf-8" else map(str.encode, codecs.iterdecode(source, codec))
    line, held, chunk = 1, bytearray(), b""
    try:
        chunk = next(source, b"").removeprefix(codecs.BOM_UTF8)
        lone = b"\r" if one_kind and b"\n" in chunk else b"\n"
        while chunk:
            following = next(source, b"")
            if b"\r" in chunk:
                chunk = chunk.removesuffix(b"\r") if following.startswith(b"\n") else chunk
                chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", lone)
            if not following and not chunk.endswith(b"\n"):
                chunk += b"\n"
            end = chunk.rfind(b"\n") + 1
            if len(held) + (chunk.find(b"\n") if end else len(chunk)) > limits.LINE_BYTES:
                limit = limits.LINE_BYTES >> 20
                raise ValueError(f"{path}, line {line}: it is over the limit of {limit} MiB. Split it.")
            if (nul := chunk.find(0)) >= 0:
                raise _not_text(path, line + chunk.count(b"\n", 0, nul), encoding, " (it holds a NUL byte)")
            if end:
                data = b"".join([held, memoryview(chunk)[:end]]) if held else chunk[:end]
                if not data.isascii():
                    data.decode()  # raises if it is not UTF-8
                yield Lines(str(path), line, data)
                line += count_lines(data) if following else 0
                held.clear()
            held += chunk[end:]
            chunk = following
    except UnicodeError as error:
        before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
        if codec != "utf-8":  # decoded a chunk ahead, and before the line ends are made one kind
            before = (chunk + before).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        raise _not_text(path, line + before.count(b"\n"), encoding) from None


def count_lines(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10))  # several times as fast as bytes.count


def numbered_lines(path: str | Path, encoding: str = "utf-8") -> Iterator[tuple[str, str]]:
    """Where each line that is not blank stands, and its stripped text."""
    for block in line_blocks(path, encoding):
        for at, line in enumerate(block.data.decode().split("\n")):
            if line := line.strip():
                yield block.where(at), line


def _not_text(path: str | Path, line: int, encoding: str, detail: str = "") -> ValueError:
    return ValueError(
        f"{path}, line {line}: this is not {encoding} text{detail}. Save the file as UTF-8, or name its "
        "encoding, as in encoding='cp1252' or 'utf-16' (--encoding)."
    )
